"""The HTML inside the card of each tile and fit. Every text of the user's passes through `escaped`."""

from __future__ import annotations

import html
import re
from collections.abc import Callable

from envdiff.base.fits import Fit
from envdiff.base.tiles import Tile
from envdiff.base.values import Type
from envdiff.display import fits
from envdiff.display.cells import Cells, excerpt
from envdiff.display.markdown import html_markdown
from envdiff.display.printing import printable
from envdiff.display.styles import style_of


def escaped(text: str) -> str:
    return html.escape(printable(text, keep="\n\t"))


def note(text: str) -> str:
    return f'<p class="note">{escaped(text)}</p>' if text else ""


def tile_card(tile: Tile, most_lines: int, chart: Callable[[Tile], str]) -> str:
    title = f"<h2{_colored(style_of(tile).color)}>{escaped(tile.title)}</h2>" if tile.title else ""
    match tile.kind:
        case "label":
            return title
        case "assert":
            return f'{title}<p class="passed">✓ passed</p>'
        case "scalar":
            return title + _figure(excerpt(tile).columns[0], "p")
        case "summary":
            columns = excerpt(tile).columns
            pairs = "".join(f"<div><dt>{escaped(cells.label)}</dt>{_figure(cells, 'dd')}</div>" for cells in columns)
            return f"{title}<dl>{pairs}</dl>"
        case "markdown":
            return f'{title}<div class="prose">{html_markdown(tile)}</div>'
        case "table":
            return title + _table(tile, most_lines)
    return title + (chart(tile) if len(tile.items[0].column) else note("0 lines"))


def fit_card(fit: Fit) -> str:
    curves = "".join(
        f'<div><dt>{escaped(curve.name)}</dt><dd><span class="spark">{curve.sparkline}</span> '
        f"{curve.change.replace('->', '→')}</dd></div>"
        for curve in fits.loss_curves(fit) + fits.metric_curves(fit)
    )
    warnings = "".join(f'<p class="warning">{_with_code(message)}</p>' for message in fit.warnings)
    return f"<h2>{escaped(fits.heading(fit))}</h2>{note(fits.description(fit))}<dl>{curves}</dl>{warnings}"


def _table(tile: Tile, most_lines: int) -> str:
    shown = excerpt(tile, most_lines)
    header = "".join(f"<th{_aligned(cells)}>{escaped(cells.label)}</th>" for cells in shown.columns)
    columns = [
        [f"<td{_aligned(cells)}{_colored(cells.color)}>{escaped(text)}</td>" for text in cells.texts]
        for cells in shown.columns
    ]
    rows = [f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True)]
    if shown.gap:
        rows.insert(shown.gap, f'<tr><td class="gap" colspan="{len(columns)}">⋮</td></tr>')
    table = f"<table><thead><tr>{header}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
    return f'<div class="lines" tabindex="0">{table}</div>{note(shown.note if shown.lines != 1 else "")}'


def _with_code(message: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", escaped(message))


def _figure(cells: Cells, tag: str) -> str:
    return f'<{tag} class="figure"{_colored(cells.color)}>{escaped("".join(cells.texts))}</{tag}>'


def _aligned(cells: Cells) -> str:
    return ' class="number"' if cells.type is Type.NUMBER else ""


def _colored(color: str | None) -> str:
    return f' style="color: {color}"' if color else ""
