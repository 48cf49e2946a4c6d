"""xlsx. Cells are spelled as text, so that one set of rules serves every format."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.base.spelling import first_day, spell, spell_all
from envdiff.base.values import Column, Type
from envdiff.data.files import headers
from envdiff.data.files.cells import Cells, load_rows
from envdiff.data.files.request import Field, Request, shown
from envdiff.data.files.uncomputed import uncomputed_cells

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 1_048_576, 16_384, 32_767
_FIRST_DATE = date(1900, 3, 1)  # Excel counts earlier days wrongly, or not at all


class _Sheet(NamedTuple):
    name: str
    names: list[str]  # of its likeliest header
    header: int  # that row's number
    rows: list[tuple[int, list[Any]]]  # below it, with their numbers
    uncomputed: list[tuple[int, int]]  # of the whole workbook


def read(request: Request, database: Any) -> Cells:
    sheet = _choose(request, list(_sheets(request)))
    where = f"sheet {shown(sheet.name)}, row "
    positions = headers.positions(request, sheet.names, f"{where}{sheet.header}")
    rows = sheet.rows[: max(0, len(sheet.rows) - (request.settings.footer or 0))]
    columns = list(zip(request.fields, positions, strict=True))
    _require_computed(request, sheet, len(rows), {at: field for field, at in columns}, where)
    texts = ([_cell(request, field, row[at], f"{where}{number}") for field, at in columns] for number, row in rows)
    load_rows(database, texts, len(columns))
    last_row = [_spelled(cell) for _, row in rows[-1:] for cell in row]
    return Cells(request, database, lambda line: f"{where}{rows[line][0]}", last_row)


def _require_computed(request: Request, sheet: _Sheet, count: int, fields: dict[int, Field], where: str) -> None:
    """`count` rows come before the footer."""
    rows, end = dict(sheet.rows), sheet.rows[count][0] if count < len(sheet.rows) else _MOST_ROWS + 1
    for number, at in sheet.uncomputed:
        if sheet.header < number < end and at in fields and (number not in rows or rows[number][at] in (None, 0)):
            problem = "the cell's formula was never computed. Open the workbook in a spreadsheet, and save it."
            raise request.error(problem, f"{where}{number}", fields[at])


def _sheets(request: Request) -> Iterator[_Sheet]:
    """The sheet that is asked for, or else each visible one that is not empty."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    wanted = request.settings.sheet
    try:
        with zipfile.ZipFile(request.path) as archive:
            request.require_memory(4 * sum(part.file_size for part in archive.infolist()))
            uncomputed = list(uncomputed_cells(archive))
        with request.path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            names = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            if wanted is not None:
                names = [name for name in book.sheet_names if name.strip().lower() == wanted.strip().lower()]
                if not names:
                    hint = suggest(wanted, book.sheet_names) or f" It has {', '.join(map(shown, book.sheet_names))}."
                    raise request.error(f"there is no sheet `{wanted}`.{hint}")
            for name in names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                request.require_memory(40 * (sheet.total_height + 1) * (sheet.total_width + 1))
                grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
                if found := _table(request, name, grid, uncomputed):
                    yield found
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise request.error(f"this is not an xlsx workbook, or it is damaged or has a password ({error}).") from None


def _table(request: Request, name: str, grid: list[list[Any]], uncomputed: list[tuple[int, int]]) -> _Sheet | None:
    only_text = request.only_text
    rows = [
        (number, row)
        for number, row in enumerate(grid, 1)
        if number > request.settings.skip and any(cell is not None and (only_text or str(cell).strip()) for cell in row)
    ]
    if not rows:
        return None
    head = [list(map(_spelled, row)) for _, row in rows[: headers.SEARCHED_ROWS]]
    best = max(range(len(head)), key=lambda index: headers.likeness(request, head[index]))
    return _Sheet(name, head[best], rows[best][0], rows[best + 1 :], uncomputed)


def _choose(request: Request, sheets: list[_Sheet]) -> _Sheet:
    if not sheets:
        raise request.error("the sheet is empty.")
    complete = [sheet.name for sheet in sheets if headers.is_complete(request, sheet.names)]
    if len(complete) > 1:
        problem = f"the sheet to read is ambiguous, since {', '.join(map(shown, complete))} all have these columns."
        raise request.error(f'{problem} Name one, as in `sheet: "{complete[0]}"`.')
    return max(sheets, key=lambda sheet: headers.likeness(request, sheet.names))


def _spelled(value: Any) -> str:
    if isinstance(value, bool):
        return spell(Type.BOOLEAN, value)
    return spell(Type.NUMBER, value) if isinstance(value, float) else "" if value is None else str(value)


def _cell(request: Request, field: Field, value: Any, place: str) -> str:
    if type(value) is float and field.type is Type.NUMBER:
        # Without a decimal mark, it reads the same whichever one the column's text cells use.
        negative, digits, exponent = Decimal(repr(value)).as_tuple()
        return f"{'-' * negative}{''.join(map(str, digits))}e{exponent}"
    if type(value).__name__ == "CellError":
        raise request.error(f"the cell holds the error {shown(value.value)}.", place, field)
    return _spelled(value)


def check_fits(columns: Mapping[str, Column], span: Span) -> None:
    lines = max(map(len, columns.values()))
    if lines >= _MOST_ROWS or len(columns) > _MOST_COLUMNS:
        problem = f"A sheet holds at most {_MOST_ROWS - 1:,} lines and {_MOST_COLUMNS:,} columns"
        raise EnvdiffError(f"{problem}, and this table has {lines:,} and {len(columns):,}. Write CSV or Parquet.", span)
    for name, column in columns.items():
        if column.type is Type.TEXT and max(map(len, [name, *column.words[column.values]])) > _LONGEST_TEXT:
            problem = f"`{name}` has a text longer than the {_LONGEST_TEXT:,} characters that a sheet's cell holds."
            raise EnvdiffError(f"{problem} Write CSV or Parquet.", span)


class _Exact(float):
    """XlsxWriter formats a number with 16 digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self))


def write(path: Path, columns: Mapping[str, Column]) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    try:
        with TemporaryDirectory() as scratch, Workbook(path, {"tmpdir": scratch, "use_zip64": True}) as book:
            sheet, iso = book.add_worksheet(), book.add_format({"num_format": "yyyy-mm-dd"})
            sheet.freeze_panes(1, 0)
            for position, (name, column) in enumerate(columns.items()):
                sheet.set_column(position, position, min(max(12, len(name) + 2), 60))
                for row, value in enumerate([name, *_values(column)]):
                    if isinstance(value, str):
                        _write_text(sheet, row, position, value)
                    elif isinstance(value, date):
                        sheet.write_datetime(row, position, value, iso)
                    else:
                        sheet.write(row, position, value if isinstance(value, bool) else _Exact(value))
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError behind it


def _write_text(sheet: Any, row: int, position: int, text: str) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy it into the file as markup
        sheet.write_rich_string(row, position, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, position, text)


def _values(column: Column) -> list[Any]:
    if column.type is Type.DATE:
        days = (first_day(Type.DATE, value) for value in column.values.tolist())
        return [day if day >= _FIRST_DATE else day.isoformat() for day in days]
    return column.widened().tolist() if column.type in (Type.NUMBER, Type.BOOLEAN) else spell_all(column)
