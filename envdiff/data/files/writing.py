"""`write`: nothing touches the disk until the script has succeeded, and then each file appears whole."""

from __future__ import annotations

import gzip
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.spelling import spell_all
from envdiff.base.values import Column, Type
from envdiff.data.files import parquet, paths, workbook
from envdiff.data.files.formulas import protected

_CHUNK_LINES = 1 << 16
# Any separator is quoted, since a spreadsheet may split on another than ours and find a formula after it.
_NEEDS_QUOTES = re.compile(r'[,;\t|"\r\n]|^[\s\ufeff]|\s$|^$')


@dataclass(frozen=True)
class _Write:
    name: str
    columns: Mapping[str, Column]
    span: Span


class PendingWrites:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writes: dict[Path, _Write] = {}

    def add(self, path: str, columns: Mapping[str, Column], span: Span) -> None:
        """Refuses now whatever can be foreseen. Columns never change, so holding them is enough."""
        paths.check_write(path, span)
        vectors = {label: column.holding(np.atleast_1d(column.values)) for label, column in columns.items()}
        write = _Write(paths.relative(path, span), vectors, span)
        target = self._target(write)
        if target in self._writes:
            raise EnvdiffError(f"`{path}` is already written on line {self._writes[target].span.line}.", span)
        if paths.format_of(path) == ".xlsx":
            workbook.check_fits(vectors, span)
        self._writes[target] = write

    def commit(self) -> list[Path]:
        """Writes every file under a hidden name, and only then gives each its own."""
        writes, self._writes = list(self._writes.values()), {}
        drafts: list[Path] = []
        made_folders: list[Path] = []
        try:
            for write in writes:
                target = self._target(write)
                with _reported(write):
                    made_folders += [folder for folder in reversed(target.parents) if not folder.exists()]
                    target.parent.mkdir(parents=True, exist_ok=True)
                    drafts.append(target.with_name(f".envdiff-{os.urandom(8).hex()}.tmp"))
                    _draft(write, drafts[-1], target)
            targets = list(map(self._target, writes))
            for write, draft, target in zip(writes, drafts, targets, strict=True):
                with _reported(write):
                    draft.replace(target)
            return targets
        except BaseException:
            for remove in [draft.unlink for draft in drafts] + [folder.rmdir for folder in reversed(made_folders)]:
                with suppress(OSError):
                    remove()
            raise

    def discard(self) -> None:
        self._writes.clear()

    def _target(self, write: _Write) -> Path:
        with _reported(write):
            target = paths.confined(self._folder, write.name, write.span)
            nearest = next(each for each in (target, *target.parents) if each.exists())
            if nearest == target and not target.is_file():
                raise OSError("a folder or a device has that name")
            if nearest != target and not nearest.is_dir():
                raise OSError(f"`{nearest.name}` is a file, not a folder")
            if not os.access(nearest, os.W_OK):
                raise OSError(f"`{nearest.name}` is read-only")
        return target


@contextmanager
def _reported(write: _Write) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnvdiffError(f"`{write.name}` cannot be written: {error.strerror or error}.", write.span) from None


def _draft(write: _Write, draft: Path, target: Path) -> None:
    draft.touch(exist_ok=False)
    if target.exists():
        shutil.copymode(target, draft)
    match paths.format_of(write.name):
        case ".parquet":
            parquet.write(draft, write.columns)
        case ".xlsx":
            workbook.write(draft, write.columns)
        case _:
            _write_delimited(draft, write)
    with draft.open("rb+") as stream:
        os.fsync(stream.fileno())


def _write_delimited(path: Path, write: _Write) -> None:
    # Without a name and a time in gzip's header, the same table always gives the same bytes.
    with (
        path.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) if paths.is_compressed(write.name) else file as stream,
    ):
        for piece in csv_pieces(write.columns, paths.usual_separator(write.name)):
            stream.write(piece.encode(errors="replace"))


def csv_pieces(columns: Mapping[str, Column], separator: str) -> Iterator[str]:
    yield separator.join(map(_text_cell, columns)) + "\n"
    for start in range(0, max(map(len, columns.values())), _CHUNK_LINES):
        cells = [_cells(column.take(slice(start, start + _CHUNK_LINES))) for column in columns.values()]
        yield "\n".join(map(separator.join, zip(*cells, strict=True))) + "\n"


def _cells(column: Column) -> list[str]:
    distinct, positions = np.unique(column.values, return_inverse=True)
    texts = spell_all(column.holding(distinct))
    return np.array(list(map(_text_cell, texts)) if column.type is Type.TEXT else texts, object)[positions].tolist()


def _text_cell(text: str) -> str:
    text = protected(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
