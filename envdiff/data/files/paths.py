"""From a script's path to files, which are always inside the data folder."""

from __future__ import annotations

import glob
import os
import posixpath
import re
from functools import cache
from pathlib import Path

from envdiff.base.errors import EnvdiffError, Span, suggest

TEXT_FORMATS = (".csv", ".tsv", ".txt")
_ENDINGS = (*TEXT_FORMATS, *(f"{ending}.gz" for ending in TEXT_FORMATS), ".parquet", ".xlsx")


def format_of(path: str) -> str:
    """The extension in lower case, leaving aside `.gz`. What has none that is known is a folder of Parquet files."""
    if not path.lower().endswith(_ENDINGS):
        return ".parquet"
    return "." + path.lower().removesuffix(".gz").rpartition(".")[2]


def usual_separator(path: str) -> str:
    return "," if format_of(path) == ".csv" else "\t"


def is_compressed(path: str) -> bool:
    return path.lower().endswith(".gz")


def relative(path: str, span: Span | None, may_be_folder: bool = False) -> str:
    """The path from the data folder down, with `/` between its parts."""
    if re.match(r"\s*[A-Za-z][\w+.-]+://", path):
        raise EnvdiffError(f"`{path}` is a URL, and a script can only use files in the data folder.", span)
    if re.search(r"[\x00-\x1f\ud800-\udfff]", path):
        raise EnvdiffError(f"The path {path!r} holds a control character. Write `/` between folders.", span)
    inside = posixpath.normpath(path.replace("\\", "/").lstrip("/"))
    if re.match(r"\.\.(/|$)|[A-Za-z]:", inside):
        cure = "Move the file into it, or choose another folder with `--data`."
        raise EnvdiffError(f"`{path}` is outside the data folder. {cure}", span)
    is_folder = may_be_folder and not re.search(r"\*|\.[A-Za-z]\w*$|^\s*$", path)
    if not is_folder and not path.lower().endswith(_ENDINGS):
        endings = "`.csv`, `.tsv` or `.txt` (`.gz` may follow), `.parquet` or `.xlsx`"
        raise EnvdiffError(f"The format of `{path}` is unknown: its extension must be {endings}.", span)
    return inside


def confined(folder: Path, name: str, span: Span | None) -> Path:
    """Where a relative path really leads, once links are followed."""
    real = Path(os.path.realpath(folder / name))
    if not real.is_relative_to(os.path.realpath(folder)):
        raise EnvdiffError(f"`{name}` goes through a link that leads outside the data folder.", span)
    return real


def matching(folder: Path, path: str, span: Span | None) -> dict[str, Path]:
    """The files that a path, a `*` pattern or a folder names, in the order of their names."""
    pattern = relative(path, span, may_be_folder=True)
    parent = confined(folder, posixpath.dirname(pattern.partition("*")[0]), span)
    found = glob.glob("*".join(map(glob.escape, pattern.split("*"))), root_dir=folder)
    if format_of(path) == ".parquet":
        found = [each for name in found for each in _parquet_files(folder, name, span)]
    # Excel keeps a `~$` lock file beside each open workbook.
    names = sorted(name.replace(os.sep, "/") for name in found if not os.path.basename(name).startswith("~$"))
    real_folder, files = cache(lambda name: confined(folder, name, span)), {}
    for name in names:
        real = real_folder(posixpath.dirname(name)) / posixpath.basename(name)
        if os.path.isfile(real := confined(folder, name, span) if os.path.islink(real) else real):
            files[name] = real
    if files:
        return files
    if "*" in pattern:
        raise EnvdiffError(f"No file matches `{path}` in the data folder, `{folder}`.", span)
    if (folder / pattern).is_dir():
        raise EnvdiffError(f"`{path}` is a folder with no Parquet file. Name the files in it with `*`.", span)
    nearby = (each.name for each in parent.glob("*") if each.name.lower().endswith(_ENDINGS))
    hint = suggest(posixpath.basename(pattern), nearby)
    raise EnvdiffError(f"The file `{path}` is not found in the data folder, `{folder}`.{hint}", span)


def _parquet_files(folder: Path, name: str, span: Span | None) -> list[str]:
    """Those in a folder and below, but for the hidden ones that writers keep for themselves."""
    if not confined(folder, name, span).is_dir():
        return [name] if name.lower().endswith(".parquet") else []
    inner = (each.relative_to(folder / name) for each in (folder / name).rglob("*"))
    shown = (each for each in inner if not any(re.match(r"[._][^=]*$", part) for part in each.parts))
    return [posixpath.normpath(f"{name}/{each.as_posix()}") for each in shown if each.suffix.lower() == ".parquet"]
