"""Charts in the terminal, drawn by plotext.

plotext reads escape codes in labels, so it is given no text of the user's: names and legends are set around its
picture. It is given positions from 0 to 1, so that no range of values is too wide or too narrow for it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, pairwise
from typing import Any

import numpy as np
import plotext
from rich.color import Color
from rich.console import Console
from rich.text import Text

from envdiff.base.spelling import spell
from envdiff.base.tiles import Tile, TileItem
from envdiff.base.values import Array, Column, Type
from envdiff.display.cells import item_texts
from envdiff.display.charts import Chart, Room, Series, chart_of
from envdiff.display.printing import printable, put, shortened
from envdiff.display.scales import round_steps, shares

_HEIGHT = 20
_NARROWEST, _WIDEST = 40, 110
_ROOM = Room(points=4000, bars=60, keys=8)
_POINT_SYMBOLS, _BAR_SYMBOLS = "*o+x#@%=", "#=+o*x@%"
_FIGURE_IN_USE = threading.Lock()  # plotext has one figure for the whole process


def draw_chart(tile: Tile, console: Console, dot: str = "braille") -> None:
    chart = chart_of(tile, _ROOM)
    if not chart.series:
        put(console, Text(chart.note, "dim"))
        return
    width = min(max(console.width, _NARROWEST), _WIDEST)
    symbols = _symbols(chart, dot, console)
    rows = _bars(chart, symbols, width, console) if chart.bars else _points(chart, symbols, width)
    put(console, Text("\n", no_wrap=True).join(rows), max(row.cell_len for row in rows))
    put(console, _legend(chart, symbols, console))
    if chart.note:
        put(console, Text(chart.note, "dim"))


def _symbols(chart: Chart, dot: str, console: Console) -> list[str]:
    """Fine marks where they can be printed and colour can tell the series apart, else a character for each."""
    colored = console.color_system is not None and not console.no_color
    is_fine = not console.options.ascii_only and (colored or sum(one.high is None for one in chart.series) == 1)
    characters = _BAR_SYMBOLS if chart.bars else _POINT_SYMBOLS
    in_turn, shades = cycle(characters), cycle(".:" if console.options.ascii_only else "░▒")

    def symbol(series: Series) -> str:
        if series.high is not None:
            return next(shades)
        if not is_fine:
            return next(in_turn)
        return "▇" if chart.bars else characters[series.dash % len(characters)] if series.dash else dot

    return [symbol(series) for series in chart.series]


def _points(chart: Chart, symbols: list[str], width: int) -> list[Text]:
    with _figure(width, _HEIGHT) as figure:
        across = _axis(figure, "x", chart.x, chart.x_type, width // 14)
        up = _axis(figure, "y", chart.y, Type.NUMBER, _HEIGHT // 3)
        bands_first = sorted(zip(chart.series, symbols, strict=True), key=lambda pair: pair[0].high is None)
        for series, symbol in bands_first:
            for part in _between_gaps(series):
                x, y = across(part.x), up(part.y)
                if part.high is not None:
                    x, y = _hatching(x, y, up(part.high), width)
                signal = figure.signal(x.tolist(), y.tolist(), marker=_marker(series, symbol))
                figure.draw(signal.lines(chart.kind != "scatter" or part.high is not None))
        return _rows(figure)


def _between_gaps(series: Series) -> list[Series]:
    ends = [-1, *np.flatnonzero(np.isnan(series.y)).tolist(), len(series.y)]
    return [series.take(slice(gap + 1, next_gap)) for gap, next_gap in pairwise(ends)]


def _hatching(x: Array, low: Array, high: Array, width: int) -> tuple[Array, Array]:
    """A line that fills a band, by going up and down at least once in each column."""
    strokes = np.union1d(x, np.arange(x[0], x[-1], 1 / width))
    edges = [np.interp(strokes, x, edge) for edge in (low, high, low)]
    return strokes.repeat(len(edges)), np.column_stack(edges).ravel()


def _bars(chart: Chart, symbols: list[str], width: int, console: Console) -> list[Text]:
    """A row for each bar: its name, its picture and its value."""
    count = len(chart.series)
    names = [
        Text(shortened(printable(name, console.encoding), width // 2) if position == 0 else "")
        for name in chart.bars
        for position in range(count)
    ]
    items = [TileItem("", Column(Type.NUMBER, series.y), gaps=np.isnan(series.y)) for series in chart.series]
    spelled = [item_texts(item, series.style, "") for item, series in zip(items, chart.series, strict=True)]
    values = [Text(printable(text, console.encoding)) for bar in zip(*spelled, strict=True) for text in bar]
    left, right = (max(text.cell_len for text in side) for side in (names, values))
    heights = np.append(chart.y, 0)
    with _figure(max(width - left - right - 2, 10), len(names)) as figure:
        figure.axes(False)
        figure.ruler("x").lim(0, 1).ticks([])
        figure.ruler("y").lim(-0.5, len(names) - 0.5).alignment(lim="edge").direction(-1).ticks([])
        for position, (series, symbol) in enumerate(zip(chart.series, symbols, strict=True)):
            for bar in np.flatnonzero(np.nan_to_num(series.y)).tolist():
                ends = shares(np.array([0, series.y[bar]]), heights.min(), heights.max()).tolist()
                figure.draw(figure.signal(ends, [bar * count + position] * 2, marker=_marker(series, symbol)).lines())
        pictures = _rows(figure)
    return [
        Text.assemble(" " * (left - name.cell_len), name, " ", picture, " " * (right - value.cell_len + 1), value)
        for name, picture, value in zip(names, pictures, values, strict=True)
    ]


def _legend(chart: Chart, symbols: list[str], console: Console) -> Text:
    """Lines break between entries."""
    entries = []
    for series, symbol in zip(chart.series, symbols, strict=True):
        name = f"{series.label} ({series.style.unit})" if series.style.unit else series.label
        mark = "•" if symbol == "braille" else symbol
        entries.append(Text.assemble((mark, series.color), f" {printable(name, console.encoding)}"))
    rows = [entries[0]]
    for entry in [*entries[1:], Text(f"by {printable(chart.x_label, console.encoding)}", "dim")]:
        if rows[-1].cell_len + len("  ") + entry.cell_len > console.width:
            rows.append(entry)
        else:
            rows[-1] = Text.assemble(rows[-1], "  ", entry)
    return Text("\n").join(rows)


@contextmanager
def _figure(width: int, height: int) -> Iterator[Any]:
    with _FIGURE_IN_USE:
        plotext.terminal.limit(False, False)
        plotext.figure.clear()
        yield plotext.figure.plot_size(width, height).theme("colorless")


def _axis(figure: Any, name: str, values: Array, type_: Type, most_ticks: int) -> Callable[[Array], Array]:
    """Sets the ticks of an axis, and returns the function that places values on it."""
    low, high = values.min(), values.max()
    steps = round_steps(low, high, most_ticks, whole=bool(np.all(values == np.floor(values))))
    ticks = [step for step in steps if low <= step <= high]
    ticks = ticks if len(ticks) > 1 else sorted({low, high})

    def place(values: Array) -> Array:
        return shares(values, low, high)

    figure.ruler(name).lim(0, 1).ticks(place(np.array(ticks)).tolist(), [spell(type_, tick) for tick in ticks])
    return place


def _marker(series: Series, symbol: str) -> Any:
    return plotext.marker(symbol, plotext.pixel(foreground=tuple(Color.parse(series.color).get_truecolor())))


def _rows(figure: Any) -> list[Text]:
    return list(Text.from_ansi(figure.build().string().rstrip("\n")).split(allow_blank=True))
