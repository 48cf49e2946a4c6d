"""Turns columns into the bytes of each format."""

from __future__ import annotations

import gzip
import io
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from envdiff.base import arrow
from envdiff.base.arrow import Arrow
from envdiff.base.dictionaries import Texts
from envdiff.base.errors import EnvdiffError
from envdiff.base.machine import available_cores
from envdiff.base.spelling import SPACES, spell_all
from envdiff.base.values import Array, Column, Type
from envdiff.data.cells.request import shown
from envdiff.data.files import paths
from envdiff.data.files.formulas import protected
from envdiff.library.text_kernels import arrow_of, spelled

_SLICE_CELLS = 1 << 18  # of a text file, spelled at a time
_ROW_GROUP_LINES = 1 << 20
# Any separator is quoted, since a spreadsheet may split on another than ours and find a formula after it.
_SPLITTERS = ',;\t|"\r\n'
_NEEDS_QUOTES = f"[{_SPLITTERS}]|^[{SPACES}\ufeff]|[{SPACES}]$|^$"
_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 1_048_576, 16_384, 32_767
_CONTROL = "[\x00-\x08\x0b-\x1f\ufffe\uffff]"
_FIRST_DATE = date(1900, 3, 1)  # Excel counts earlier days wrongly, or not at all


class Lines(NamedTuple):
    """A table to write."""

    columns: Mapping[str, Column]
    gaps: Mapping[str, Array]  # for some columns, the lines whose cell stays empty

    @property
    def size(self) -> int:
        return max(map(len, self.columns.values()))

    def slices(self, step: int) -> Iterator[Lines]:
        for lines in (slice(start, start + step) for start in range(0, max(self.size, 1), step)):
            columns = {label: column.take(lines) for label, column in self.columns.items()}
            yield Lines(columns, {label: gaps[lines] for label, gaps in self.gaps.items()})

    def with_gaps(self, label: str, cells: Arrow) -> Arrow:
        return arrow.where(~self.gaps[label], cells) if label in self.gaps else cells


def write(path: Path, name: str, sheets: Mapping[str, Lines]) -> None:
    """Only a workbook has several sheets."""
    if paths.format_of(name) == ".xlsx":
        _write_workbook(path, sheets)
        return
    [table] = sheets.values()
    with path.open("wb") as file:
        if paths.format_of(name) == ".parquet":
            _write_parquet(file, table)
            return
        # Without a name and a time in gzip's header, the same table always gives the same bytes.
        with gzip.GzipFile("", "wb", 6, file, mtime=0) if paths.is_compressed(name) else file as stream:
            for piece in csv_bytes(table, paths.usual_separator(name)):
                stream.write(piece)


def csv_bytes(table: Lines, separator: str) -> Iterator[memoryview]:
    def rows(part: Lines) -> memoryview:
        cells = [part.with_gaps(label, _csv_cells(column)) for label, column in part.columns.items()]
        blank = arrow.literal('""' if len(cells) == 1 else "")  # a row must hold something
        cells = [each.fill_null(blank) if each.null_count else each for each in cells]
        return arrow.utf8(arrow.joined(*cells[:-1], arrow.joined(cells[-1], "\n"), separator=separator)).data

    yield memoryview((separator.join(_escaped(arrow.from_strings([*table.columns])).to_pylist()) + "\n").encode())
    slices, cores = table.slices(_SLICE_CELLS // len(table.columns) + 1), available_cores()
    with ThreadPoolExecutor(cores) as pool:
        while some := list(islice(slices, 2 * cores)):
            yield from pool.map(rows, some)


def _csv_cells(column: Column) -> Arrow:
    if column.type is not Type.TEXT:
        return spelled(column)
    if len(column.dictionary) > len(column):
        return _escaped(column.entries().arrow)
    return Column(column.type, column.held, Texts(_escaped(column.dictionary.arrow))).entries().arrow


def _escaped(texts: Arrow) -> Arrow:
    data = arrow.utf8(texts).tobytes()
    if not any(each in data for each in _SPLITTERS.encode()) and _start_and_end_plainly(texts):
        return texts
    texts = protected(texts)
    quoted = arrow.joined('"', pc.replace_substring(texts, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(texts, _NEEDS_QUOTES), quoted, texts)


def _start_and_end_plainly(texts: Arrow) -> bool:
    is_plain = np.array([bytes([byte]).isalnum() for byte in range(256)])
    return bool(is_plain[arrow.first_bytes(texts)].all() and is_plain[arrow.last_bytes(texts)].all())


def _write_parquet(file: Any, table: Lines) -> None:
    """Numbers are stored as doubles, and a week or a month as its first day."""
    import pyarrow.parquet as pq

    def batch(part: Lines) -> Any:
        arrays = [part.with_gaps(label, arrow_of(column)) for label, column in part.columns.items()]
        return pa.RecordBatch.from_arrays(arrays, names=list(part.columns))

    batches = map(batch, table.slices(_ROW_GROUP_LINES))
    first = next(batches)
    with pq.ParquetWriter(file, first.schema, store_schema=False) as writer:
        for each in chain([first], batches):
            writer.write_batch(each)


def require_room_in_sheet(table: Lines) -> None:
    lines, width = table.size, len(table.columns)
    if lines >= _MOST_ROWS or width > _MOST_COLUMNS:
        problem = f"A sheet holds at most {_MOST_ROWS - 1:,} lines and {_MOST_COLUMNS:,} columns"
        raise EnvdiffError(f"{problem}, and this table has {lines:,} and {width:,}. Write CSV or Parquet.")
    for name, column in table.columns.items():
        texts = column.compacted().dictionary.strings() if column.type is Type.TEXT else []
        if max(map(len, [name, *texts])) > _LONGEST_TEXT:
            problem = f"`{name}` has a text longer than the {_LONGEST_TEXT:,} characters that a sheet's cell holds."
            raise EnvdiffError(f"{problem} Write CSV or Parquet.")
        arrow.from_strings([name, *texts])  # refuses what is not Unicode


class _Exact(float):
    """XlsxWriter formats a number with 16 digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self))


def _write_workbook(path: Path, sheets: Mapping[str, Lines]) -> None:
    from xlsxwriter import Workbook

    content = io.BytesIO()
    book = Workbook(content, {"in_memory": True, "use_zip64": True})  # no `with`, which would save on Ctrl-C too
    iso = book.add_format({"num_format": "yyyy-mm-dd"})
    for title, table in sheets.items():
        sheet = book.add_worksheet(title)
        sheet.freeze_panes(1, 0)
        for position, (name, column) in enumerate(table.columns.items()):
            sheet.set_column(position, position, min(max(12, len(name) + 2), 60))
            rows = np.flatnonzero(~table.gaps[name]) if name in table.gaps else np.arange(len(column))
            for row, value in zip([0, *(rows + 1).tolist()], [name, *_sheet_values(column.take(rows))], strict=True):
                if isinstance(value, str):
                    _write_text(sheet, row, position, value)
                elif isinstance(value, date):
                    sheet.write_datetime(row, position, value, iso)
                else:
                    sheet.write(row, position, value if isinstance(value, bool) else _Exact(value))
    book.close()
    path.write_bytes(content.getbuffer())


def _write_text(sheet: Any, row: int, position: int, text: str) -> None:
    """xlsx spells a control character as `_x0001_`, so such a text is escaped. XlsxWriter misses those that overlap."""
    if not re.search(f"_x[0-9A-Fa-f]{{4}}(_x|{_CONTROL})", text):
        sheet.write_string(row, position, text)
    elif re.search(_CONTROL, text):
        raise EnvdiffError(f"A workbook cannot hold {shown(text)} as it is. Write CSV or Parquet.")
    else:  # cut into runs, it needs no escape
        sheet.write_rich_string(row, position, text[0], text[1], *filter(None, re.split("(?<=_)", text[2:])))


def _sheet_values(column: Column) -> list[Any]:
    if column.type is Type.DATE:
        return [day if day >= _FIRST_DATE else day.isoformat() for day in column.to_numpy().tolist()]
    return column.to_numpy().tolist() if column.type in (Type.NUMBER, Type.BOOLEAN) else spell_all(column)
