"""The file of a stored model: a ZIP archive of JSON and plain numbers. docs/models.md describes it.

Every later release must open what this one writes, so a change to the layout takes a new version.
"""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError
from envdiff.base.models import Contents, Kept, Site
from envdiff.base.values import FILE_TYPES, Column, Type, coded_text

FORMAT, VERSION = "envdiff model", 1
_MANIFEST, _NUMBER = "model.json", np.dtype("<f8")
_LARGEST_MANIFEST = 1 << 26
_BYTES_IN_MEMORY = 20  # at worst, for each byte of JSON
_LARGEST_PERIOD = 2**31 - 1  # days, weeks and months are held in 32 bits


def write(contents: Contents, stream: IO[bytes]) -> None:
    """The same contents give the same bytes."""
    columns = [
        *contents.scalars.values(),
        *(column for kept in contents.kept.values() for column in (*kept.keys, kept.values)),
    ]
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "name": contents.name,
        "script": contents.script,
        "modules": contents.modules,
        "tables": [
            {"name": name, "columns": [[header, str(type_)] for header, type_ in types.items()]}
            for name, types in contents.tables.items()
        ],
        "scalars": [{"name": name, "type": str(column.type)} for name, column in contents.scalars.items()],
        "kept": [
            site._asdict() | {"keys": [str(key.type) for key in kept.keys], "type": str(kept.values.type)}
            for site, kept in contents.kept.items()
        ],
    }
    text = json.dumps(manifest, indent=1).encode()
    if len(text) > _LARGEST_MANIFEST:
        raise EnvdiffError(f"The model's scripts and list of values exceed {_LARGEST_MANIFEST >> 20} MB, the limit.")
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for number, column in enumerate(columns):
            if column.type is Type.TEXT:
                column = column.compacted().ranked()  # or the texts of other lines would go into the file
                archive.writestr(zipfile.ZipInfo(f"{number}.json"), json.dumps(column.dictionary.strings()))
            archive.writestr(zipfile.ZipInfo(f"{number}.f8"), column.held.astype(_NUMBER).tobytes())


def read(stream: IO[bytes], name: str) -> Contents:
    size = stream.seek(0, 2)
    try:
        with zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
            _require(all(each.compress_type == zipfile.ZIP_STORED for each in members), "it is compressed")
            _require(sum(each.file_size for each in members) <= size, "its parts are larger than the whole")
            needed = sum(
                each.file_size * (2 if each.filename.endswith(".f8") else _BYTES_IN_MEMORY) for each in members
            )
            limits.require_memory(needed, f"The model {name}", None)
            return _contents(archive, _manifest(archive, name))
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError, RuntimeError, EOFError, OSError) as error:
        raise damaged(name, str(error.args[0] if error.args else "it ends early")) from None


def is_model(path: Path) -> bool:
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
        return _MANIFEST in archive.namelist()
    return False


def damaged(name: str, reason: str) -> EnvdiffError:
    return EnvdiffError(f"{name} is damaged, or is not an envdiff model ({reason.rstrip('.')}). Save the model again.")


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _typed(value: Any, kind: type) -> Any:
    _require(type(value) is kind, f"a {type(value).__name__} stands for a {kind.__name__}")
    return value


def _type(name: Any) -> Type:
    _require(Type(name) in FILE_TYPES, f"it holds a {name}")
    return Type(name)


def _manifest(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    _require(archive.getinfo(_MANIFEST).file_size <= _LARGEST_MANIFEST, f"{_MANIFEST} is too large")
    manifest = _typed(json.loads(archive.read(_MANIFEST)), dict)
    _require(manifest["format"] == FORMAT and _typed(manifest["version"], int) >= 1, "its format is unknown")
    if manifest["version"] > VERSION:
        raise EnvdiffError(
            f"{name} is a model of version {manifest['version']}, from a newer envdiff. This one opens those up to "
            f"version {VERSION}, so upgrade it."
        )
    return manifest


def _contents(archive: zipfile.ZipFile, manifest: dict[str, Any]) -> Contents:
    numbers = iter(range(len(archive.infolist()) + 1))
    scalars, kept = {}, {}
    for entry in manifest["scalars"]:
        column = _column(archive, numbers, entry["type"], is_finite=True)
        _require(len(column) == 1, "a scalar has several values")
        scalars[_typed(entry["name"], str)] = column.take(0)
    for entry in manifest["kept"]:
        keys = tuple(_column(archive, numbers, type_, is_finite=True) for type_ in entry["keys"])
        values = _column(archive, numbers, entry["type"], is_finite=False)
        _require(all(len(key) == len(values) for key in keys), "keys and values differ in number")
        site = Site(_typed(entry["name"], str), *(_typed(entry[field], int) for field in Site._fields[1:]))
        kept[site] = Kept(keys, values)
    tables = {
        _typed(entry["name"], str): {_typed(header, str): _type(type_) for header, type_ in entry["columns"]}
        for entry in manifest["tables"]
    }
    modules = {path: _typed(text, str) for path, text in _typed(manifest["modules"], dict).items()}
    return Contents(_typed(manifest["name"], str), _typed(manifest["script"], str), modules, scalars, tables, kept)


def _column(archive: zipfile.ZipFile, numbers: Iterator[int], type_name: Any, is_finite: bool) -> Column:
    type_, number = _type(type_name), next(numbers)
    values = np.frombuffer(archive.read(f"{number}.f8"), _NUMBER).astype(np.float64, copy=False)
    if type_ is Type.NUMBER:
        _require(not is_finite or bool(np.isfinite(values).all()), "a key or a scalar is not finite")
        return Column(type_, values)
    low, high, words = -_LARGEST_PERIOD, _LARGEST_PERIOD, []
    if type_ is Type.TEXT:
        words = [_typed(word, str) for word in _typed(json.loads(archive.read(f"{number}.json")), list)]
    if type_ in (Type.TEXT, Type.BOOLEAN):
        low, high = 0, len(words) - 1 if type_ is Type.TEXT else 1
    _require(bool(((values >= low) & (values <= high) & (values == np.floor(values))).all()), f"a {type_} is invalid")
    held = values.astype(bool if type_ is Type.BOOLEAN else np.int32)
    return coded_text(held, words) if type_ is Type.TEXT else Column(type_, held)
