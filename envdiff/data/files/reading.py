"""`read`: each file is split by its format's module, typed, and appended to the ones before."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Column, Type, concatenated
from envdiff.data.files import delimited, parquet, paths, workbook
from envdiff.data.files.cells import Cells, connected, reason
from envdiff.data.files.columns import typed_columns
from envdiff.data.files.request import Field, Option, Request, settings_for, shown

_READERS = {".parquet": parquet.read, ".xlsx": workbook.read} | dict.fromkeys(paths.TEXT_FORMATS, delimited.read)


def read_table(folder: Path, path: str, fields: Sequence[Field], options: Sequence[Option], span: Span) -> list[Column]:
    """One column for each field."""
    settings = settings_for(path, options)
    parts: list[list[Column]] = [[] for _ in fields]
    try:
        for name, file in paths.matching(folder, path, span).items():
            columns = _read_file(Request(name, file, fields, settings, span), sum(map(len, parts[0])))
            for part in parts:
                part.append(columns.pop(0))
    except OSError as error:
        raise EnvdiffError(f"`{path}` cannot be read: {error.strerror or error}.", span) from None
    # Each column's parts are let go as soon as they are joined.
    return [_joined(parts.pop(0)) for _ in fields]


def _joined(parts: list[Column]) -> Column:
    return parts[0] if len(parts) == 1 else concatenated(parts)


def _read_file(request: Request, earlier_lines: int) -> list[Column]:
    import duckdb

    format_ = paths.format_of(request.name)
    try:
        with connected() as database:
            cells = _READERS[format_](request, database)
            limits.require_lines(earlier_lines + cells.count, request.name, request.span)
            request.require_memory(8 * cells.count * len(request.fields))
            columns = typed_columns(cells)
            _refuse_total_row(cells, columns)
            return columns
    except (MemoryError, duckdb.OutOfMemoryException):
        raise request.error("there is not enough memory to read it.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise request.error(f"this is not a gzip file, or it is damaged ({error}).") from None
    except duckdb.Error as error:
        # Only Parquet's bytes are left to DuckDB to judge. A bare `Error` comes from its decoder of their layout.
        is_damage = format_ == ".parquet" and type(error) in (duckdb.InvalidInputException, duckdb.Error)
        problem = "this is not a Parquet file, or it is damaged" if is_damage else "DuckDB failed while reading it"
        raise request.error(f"{problem} ({reason(error)}).") from None


def _refuse_total_row(cells: Cells, columns: list[Column]) -> None:
    """A last row that is called a total, and is one, would count everything twice."""
    if cells.count > 2 and (label := cells.total_label):
        with np.errstate(all="ignore"):
            sums = [(each.widened()[:-1].sum(), each.values[-1]) for each in columns if each.type is Type.NUMBER]
            if any(last and np.isclose(total, last, rtol=1e-3) for total, last in sums):
                problem = f"the row {shown(label)} adds up the ones above."
                cure = "Add `footer: 1` to the `read` to leave it out, or `footer: 0` to keep it."
                raise cells.request.error(f"{problem} {cure}", cells.place(cells.count - 1))
