"""Reads xlsx."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from xml.etree.ElementTree import ParseError

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from envdiff.base import arrow
from envdiff.base.arrow import Arrow
from envdiff.base.errors import suggest
from envdiff.base.spelling import spell
from envdiff.base.values import Array, Type
from envdiff.data.cells import headers
from envdiff.data.cells.request import BadCell, Part, Request, shown
from envdiff.data.files import rows
from envdiff.data.files.uncomputed import uncomputed_cells

Outcome = TypeVar("Outcome")

_HEAD_ROWS = 1000  # among which the header is sought, empty ones included
_BYTES_A_CELL = 40
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError)


class _Sheet(NamedTuple):
    content: Any
    names: list[str]  # of its likeliest header
    header: int  # that row, from 0


def read(request: Request, _: str, path: Path) -> Iterator[Part]:
    try:
        with zipfile.ZipFile(path) as archive:
            request.require_memory(4 * sum(part.file_size for part in archive.infolist()))
            sheet, elsewhere = _interruptibly(lambda: _choose(request, path))
            part = _part(request, sheet, archive)
            yield part._replace(sheet=sheet.content.name, elsewhere=elsewhere) if elsewhere else part
    except _DAMAGE as error:
        raise request.error(f"this is not an xlsx workbook, or it is damaged or has a password ({error}).") from None


def _interruptibly(task: Callable[[], Outcome]) -> Outcome:
    """A large sheet is parsed in one call of several seconds, during which its thread hears no Ctrl-C."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(task).result()
    finally:
        pool.shutdown(wait=False)


def _choose(request: Request, path: Path) -> tuple[_Sheet, list[str]]:
    """The sheet that is asked for, or else the visible one that has the columns; and what the others hold."""
    book, wanted = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes())), request.settings.sheet
    listed = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    names = [each.name for each in listed if each.visible == SheetVisibleEnum.Visible]
    if wanted is not None:
        names = [name for name in book.sheet_names if name.strip().lower() == wanted.strip().lower()]
        if not names:
            hint = suggest(wanted, book.sheet_names) or f" It has {', '.join(map(shown, book.sheet_names))}."
            raise request.error(f"there is no sheet `{wanted}`.{hint}")
    sheets, damage, unread = [], None, [each.name for each in listed if each.name not in names]
    for name in names:
        try:
            sheets += _with_header(request, book.get_sheet_by_name(name, load_merged_cells=True))
        except CalamineError as error:
            damage, unread = error, [*unread, name]
    complete = [sheet.content.name for sheet in sheets if headers.is_complete(request, sheet.names)]
    if damage and not complete:
        raise damage
    if not sheets:
        raise request.error("the sheet is empty.")
    if len(complete) > 1:
        problem = f"the sheet to read is ambiguous, since {', '.join(map(shown, complete))} all have these columns."
        raise request.error(f'{problem} Name one, as in `sheet: "{complete[0]}"`.')
    best = max(sheets, key=lambda sheet: headers.likeness(request, sheet.names))
    others = [name for sheet in sheets if sheet is not best for name in sheet.names]
    return best, others + [f"sheet {name}" for name in unread]


def _grid(request: Request, content: Any, count: int | None = None) -> Array:
    request.require_memory(_BYTES_A_CELL * min(content.total_height + 1, count or np.inf) * (content.total_width + 1))
    grid = content.to_python(skip_empty_area=False, nrows=count, preserve_errors=True, empty_as_none=True)
    return np.array(grid, object).reshape(len(grid), -1 if grid else 0)


def _with_header(request: Request, content: Any) -> list[_Sheet]:
    """Nothing for an empty sheet. A name that is merged across columns stands for the first."""
    skip = request.settings.skip
    grid = _grid(request, content, max((content.start or (0, 0))[0], skip) + _HEAD_ROWS)
    for (top, left), (bottom, _) in content.merged_cell_ranges:
        grid[top : bottom + 1, left : left + 1] = grid[top : top + 1, left : left + 1]
    texts = ((at, list(map(_name, row))) for at, row in enumerate(grid[skip:], skip))
    head = list(islice(((at, names) for at, names in texts if any(map(str.strip, names))), headers.SEARCHED_ROWS))
    if not head:
        return []
    at, names = max(head, key=lambda row: headers.likeness(request, row[1]))
    return [_Sheet(content, names, at)]


def _name(cell: Any) -> str:
    return spell(Type.NUMBER, cell) if isinstance(cell, float) else "" if cell is None else str(cell)


def _part(request: Request, sheet: _Sheet, archive: zipfile.ZipFile) -> Part:
    where, first = f"sheet {shown(sheet.content.name)}, row ", sheet.header + 1
    positions = headers.positions(request, sheet.names, f"{where}{first}")
    grid = _grid(request, sheet.content)
    merged = [corners for corners in sheet.content.merged_cell_ranges if corners[0][0] >= first]
    for (top, left), (bottom, right) in merged:
        grid[top : bottom + 1, left : right + 1] = grid[top : top + 1, left : left + 1]
    body = grid[first:]
    classes = np.fromiter(map(type, body.flat), object, body.size).reshape(body.shape)
    is_text, is_void = classes == np.array(str), classes == np.array(type(None))
    texts = list(map(_texts, body.T, is_text.T))
    is_filled = rows.filled(texts, request.only_text) | ~(is_text | is_void).all(axis=1)
    kept = rows.kept_rows(request, is_filled, request.settings.footer or 0)

    footer = np.flatnonzero(is_filled)[is_filled[kept].sum() :]
    fields, end = dict(zip(positions, request.fields, strict=True)), first + footer[0] if len(footer) else np.inf
    for row, column in uncomputed_cells(archive, sheet.content.name):
        if first <= row < end and column in fields:
            problem = "the cell's formula was never computed. Open the workbook in a spreadsheet, and save it."
            raise request.error(problem, f"{where}{row + 1}", fields[column])

    def place(line: int) -> str:
        return f"{where}{first + kept[line] + 1}"

    def cells(position: int) -> list[Any] | BadCell:
        items, is_error = body[kept, position], classes[kept, position] == np.array(CellError)
        if is_error.any():
            return BadCell(int(is_error.argmax()), f"the cell holds the error {shown(items[is_error][0].value)}.")
        items[items == ""] = None
        return items.tolist()

    undeclared = [each for at, each in enumerate(rows.on_rows(texts, kept)) if at not in fields]
    return Part(request, len(kept), list(map(cells, positions)), place, sheet.names, undeclared, has_footer=True)


def _texts(cells: Array, is_text: Array) -> Arrow:
    """Null for a cell of another kind."""
    return arrow.where(is_text, arrow.from_strings(np.where(is_text, cells, "").tolist()))
