"""Outputs as one HTML page that needs no network, or as a light fragment for a notebook."""

from __future__ import annotations

import base64
import hashlib
import io
from collections.abc import Sequence

from rich.console import Console

from envdiff.base.fits import Fit
from envdiff.base.tiles import CHARTS, Area, Tile
from envdiff.display import cards, figures, scripts, stylesheets
from envdiff.display.charts import Chart, Room, chart_of, fit_charts
from envdiff.display.fit_cards import fit_card, fit_section
from envdiff.display.markup import data_script, escaped, note, warning
from envdiff.display.repeats import gathered
from envdiff.display.selectors import Selectors
from envdiff.display.slices import first_few, is_sliced

_PAGE_LINES, _FRAGMENT_LINES = 2000, 20
_ROOM = Room(points=10_000, bars=2000, keys=30)
_LAST_COLUMN, _LAST_ROW = 52, 1000


def page(outputs: Sequence[Tile | Fit], title: str) -> str:
    """Tiles at their areas, then the other tiles in script order, then the fits."""
    placed, flowing, selectors = [], [], Selectors()
    taken: set[tuple[int, int]] = set()
    tiles = [output for output in outputs if isinstance(output, Tile)]
    for tile in tiles:
        card = selectors.sliced(tile, _body) if is_sliced(tile) else cards.heading(tile) + _body(tile)
        if tile.area and (place := _claim(tile.area, taken)):
            placed.append(f'<section class="{tile.kind}" style="{place}">{card}</section>')
        else:
            flowing.append(f'<section class="{tile.kind}">{card}</section>')
    fits = fit_section([output for output in outputs if isinstance(output, Fit)], _fit_plots)
    body = "\n".join(['<div class="placed">', *placed, '</div>\n<div class="flow">', *flowing, "</div>", fits])
    has_charts = '<div class="chart">' in body or any(is_sliced(tile) and tile.kind in CHARTS for tile in tiles)
    programs = [figures.library(), scripts.CHARTS] if has_charts else []
    programs += [scripts.SLICES] if any(map(is_sliced, tiles)) else []
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_policy(programs)}">
<title>{escaped(title)}</title>
<style>{stylesheets.CARDS}{stylesheets.PAGE}</style>
</head>
<body class="envdiff">
<h1>{escaped(title)}</h1>
{selectors.html()}
{body}
{"".join(f"<script>{script}</script>" for script in programs)}
</body>
</html>
"""


def fragment(outputs: Sequence[Tile | Fit]) -> str:
    """Outputs in script order, with no script: charts are those of the terminal."""
    contents = [_light_card(each) if isinstance(each, Tile) else fit_card(each) for each in gathered(outputs)]
    sections = "".join(f"<section>{card}</section>" for card in contents)
    # The two other classes keep a notebook from reading `$` as the start of a formula.
    return f'<div class="envdiff tex2jax_ignore mathjax_ignore"><style>{stylesheets.CARDS}</style>{sections}</div>'


def _claim(area: Area, taken: set[tuple[int, int]]) -> str | None:
    """The style that puts a tile at its area, unless it would cover another tile or lie off the grid."""
    left, right = sorted((area.first_column, area.last_column))
    top, bottom = sorted((area.first_row, area.last_row))
    if min(left, top) < 1 or right > _LAST_COLUMN or bottom > _LAST_ROW:
        return None
    cells = {(column, row) for column in range(left, right + 1) for row in range(top, bottom + 1)}
    if cells & taken:
        return None
    taken |= cells
    return f"grid-area: {top} / {left} / {bottom + 1} / {right + 1}; --rows: {bottom - top + 1}"


def _body(tile: Tile) -> str:
    return cards.body(tile, _PAGE_LINES, lambda tile: _chart(chart_of(tile, _ROOM)))


def _light_card(tile: Tile) -> str:
    tiles, remark = first_few(tile) if is_sliced(tile) else ([tile], "")
    shown = "".join(cards.heading(each) + cards.body(each, _FRAGMENT_LINES, _text_chart) for each in tiles)
    return shown + note(remark) + "".join(map(warning, tile.warnings))


def _chart(chart: Chart) -> str:
    picture = f'<div class="chart"><div></div>{data_script(figures.figure(chart))}</div>' if chart.series else ""
    return picture + note(chart.note)


def _fit_plots(runs: Sequence[Fit]) -> str:
    plots = "".join(f"<div>{_chart(chart)}</div>" for chart in fit_charts(runs, _ROOM.points))
    return f'<div class="curves">{plots}</div>'


def _text_chart(tile: Tile) -> str:
    from envdiff.display.terminal_charts import draw_chart

    console = Console(file=io.StringIO(), width=90, record=True, color_system="truecolor", force_jupyter=False)
    draw_chart(tile, console, dot="•")  # browsers take braille from a font of another width
    return console.export_html(code_format="<pre>{code}</pre>", inline_styles=True)


def _policy(programs: list[str]) -> str:
    """Tells the browser to fetch nothing, and to run these scripts alone."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in programs)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests) or "'none'"
    return f"default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:; script-src {allowed}"
