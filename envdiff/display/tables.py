"""Tables in the terminal. Text wraps; numbers never do, and columns that do not fit continue below."""

from __future__ import annotations

from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from envdiff.base.tiles import Tile
from envdiff.base.values import Type
from envdiff.display.cells import ShownItem, excerpt
from envdiff.display.printing import literal, put, put_line, shortened

MOST_LINES = 60
_LONGEST_CELL = 400
_NARROWEST_TEXT = 16
_FRAME = 3  # a rule and two spaces for each column


class _Column(NamedTuple):
    header: Text
    cells: list[Text]
    type: Type

    def width(self, text_limit: int) -> int:
        cells = max(map(_widest_line, self.cells), default=0)
        unbreakable = 1 if self.type is Type.TEXT else cells
        return max(min(max(_widest_line(self.header), cells), text_limit), unbreakable, 1)


def draw_table(tile: Tile, console: Console) -> None:
    shown = excerpt(tile, MOST_LINES)
    columns = [_column(cells, shown.gap, console) for cells in shown.columns]
    for block in _blocks(columns, console.width) if columns else ():
        table = Table(box=box.ROUNDED, border_style="dim")
        for column, width in block:
            justify = "right" if column.type is Type.NUMBER else "left"
            table.add_column(column.header, width=width, justify=justify, overflow="fold")  # type: ignore[arg-type]
        for row in zip(*(column.cells for column, _ in block), strict=True):
            table.add_row(*row)
        put(console, table, _total([width for _, width in block]))
    if shown.gap or not shown.lines:
        put_line(console, Text(shown.note, "dim"))


def _column(cells: ShownItem, gap: int | None, console: Console) -> _Column:
    contents = cells.with_pictures(console.options.ascii_only)
    texts = [literal(shortened(text, _LONGEST_CELL), console, cells.color or "") for text in contents]
    if gap:
        texts.insert(gap, Text("...", "dim"))
    return _Column(literal(shortened(cells.label, _LONGEST_CELL), console), texts, cells.type)


def _blocks(columns: list[_Column], room: int) -> list[list[tuple[_Column, int]]]:
    """The columns with their widths, in groups that fit. Each group repeats a first column that names the lines."""
    limit = max(room, _NARROWEST_TEXT)
    while limit > _NARROWEST_TEXT and _total([column.width(limit) for column in columns]) > room:
        limit = max(limit * 9 // 10, _NARROWEST_TEXT)
    first, *others = [(column, column.width(limit)) for column in columns]
    blocks = [[first]]
    for column, width in others:
        if _total([*(taken for _, taken in blocks[-1]), width]) > room:
            repeats = len(column.cells) > 1 and _total([first[1], width]) <= room
            blocks.append([first] if repeats else [])
        blocks[-1].append((column, width))
    return blocks


def _total(widths: list[int]) -> int:
    return sum(widths) + _FRAME * len(widths) + 1


def _widest_line(text: Text) -> int:
    return max(map(cell_len, text.plain.split("\n")))
