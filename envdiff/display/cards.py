"""The HTML inside the card of each tile."""

from __future__ import annotations

import re
from collections.abc import Callable

from envdiff.base.styles import series_color, style_of
from envdiff.base.tiles import Tile
from envdiff.base.values import Type
from envdiff.display import markup
from envdiff.display.cells import ShownItem, excerpt
from envdiff.display.markdown import html_markdown
from envdiff.display.markup import escaped, note
from envdiff.display.pictures import in_svg

_STEPS_IN_CELL, _STEPS_ALONE = 30, 80  # of a picture


def heading(tile: Tile) -> str:
    return f"<h2{_colored(style_of(tile).color)}>{escaped(tile.title)}</h2>" if tile.title else ""


def body(tile: Tile, most_lines: int, chart: Callable[[Tile], str]) -> str:
    match tile.kind:
        case "label":
            return ""
        case "assert":
            return '<p class="passed">✓ passed</p>'
        case "scalar":
            return _figure(excerpt(tile).columns[0], "p")
        case "summary":
            columns = excerpt(tile).columns
            pairs = "".join(f"<div><dt>{escaped(cells.label)}</dt>{_figure(cells, 'dd')}</div>" for cells in columns)
            return f"<dl>{pairs}</dl>"
        case "markdown":
            return f'<div class="prose">{html_markdown(tile)}</div>'
        case "table":
            return _table(tile, most_lines)
    return chart(tile)


def _table(tile: Tile, most_lines: int) -> str:
    shown = excerpt(tile, most_lines)
    header = [f"<th{_aligned(cells)}>{escaped(cells.label)}</th>" for cells in shown.columns]
    columns = [_cells(item) for item in shown.columns]
    rows = ["".join(row) for row in zip(*columns, strict=True)]
    if shown.gap:
        rows.insert(shown.gap, f'<td class="gap" colspan="{len(columns)}">⋮</td>')
    return markup.table(header, rows) + note(shown.note if shown.lines != 1 else "")


def _cells(item: ShownItem) -> list[str]:
    contents = map(escaped, item.texts) if item.pictured is None else _pictures(item, _STEPS_IN_CELL)
    return [f"<td{_aligned(item)}{_colored(item.color)}>{content}</td>" for content in contents]


def _pictures(item: ShownItem, most_steps: int) -> list[str]:
    color = item.color or series_color(0)
    pictures = [in_svg(value, most_steps, color) for value in item.pictured or ()]
    return [f"{picture}<span>{escaped(text)}</span>" for picture, text in zip(pictures, item.texts, strict=True)]


def _figure(cells: ShownItem, tag: str) -> str:
    if cells.pictured is not None:
        return f'<{tag} class="pictured">{"".join(_pictures(cells, _STEPS_ALONE))}</{tag}>'
    text = "".join(cells.texts)
    if cells.type is Type.NUMBER:  # from five digits on, so that a year stays as it is
        text = re.sub(r"^-?\d{5,}", lambda whole: f"{int(whole[0]):,}", text)
    return f'<{tag} class="figure"{_colored(cells.color)}>{escaped(text)}</{tag}>'


def _aligned(cells: ShownItem) -> str:
    if cells.pictured is not None:
        return ' class="pictured"'
    return ' class="number"' if cells.type is Type.NUMBER else ""


def _colored(color: str | None) -> str:
    return f' style="color: {color}"' if color else ""
