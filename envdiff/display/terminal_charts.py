"""Charts in the terminal, drawn by plotext.

plotext reads escape codes in labels, so it is given no text of the user's: names and legends are set around its
picture. It is given positions from 0 to 1, so that no range of values is too wide or too narrow for it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import numpy as np
import plotext
from rich.color import Color
from rich.console import Console
from rich.text import Text

from envdiff.base.spelling import spell
from envdiff.base.tiles import Tile
from envdiff.base.values import Array, Column, Type
from envdiff.display.cells import texts
from envdiff.display.charts import Chart, Series, chart_of
from envdiff.display.printing import printable, put, shortened
from envdiff.display.scales import round_steps, shares

_HEIGHT = 18
_NARROWEST, _WIDEST = 40, 110
_MOST_POINTS = 4000
_MOST_ROWS = 60
_POINT_SYMBOLS, _BAR_SYMBOLS = "*o+x#@%=", "#=+o*x@%"
_FIGURE_IN_USE = threading.Lock()  # plotext has one figure for the whole process


def draw_chart(tile: Tile, console: Console, dot: str = "braille") -> None:
    if not len(tile.items[0].column):
        put(console, Text("0 lines", "dim"))
        return
    chart = chart_of(tile, _MOST_POINTS, most_bars=max(_MOST_ROWS // max(len(tile.items) - 1, 1), 1))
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
    if not console.options.ascii_only and (colored or len(chart.series) == 1):
        return ["▇" if chart.bars else dot] * len(chart.series)
    characters = cycle(_BAR_SYMBOLS if chart.bars else _POINT_SYMBOLS)
    return [next(characters) for _ in chart.series]


def _points(chart: Chart, symbols: list[str], width: int) -> list[Text]:
    with _figure(width, _HEIGHT) as figure:
        across = _axis(figure, "x", np.concatenate([one.x for one in chart.series]), chart.x_type, width // 14)
        up = _axis(figure, "y", np.concatenate([one.y for one in chart.series]), Type.NUMBER, _HEIGHT // 3)
        for series, symbol in zip(chart.series, symbols, strict=True):
            signal = figure.signal(across(series.x), up(series.y), marker=_marker(series, symbol))
            figure.draw(signal.lines(chart.kind != "scatter"))
        return _rows(figure)


def _bars(chart: Chart, symbols: list[str], width: int, console: Console) -> list[Text]:
    """A row for each bar: its name, its picture and its value."""
    count = len(chart.series)
    names = [
        Text(shortened(printable(name, console.encoding), width // 2) if position == 0 else "")
        for name in chart.bars
        for position in range(count)
    ]
    spelled = [texts(Column(Type.NUMBER, series.y), series.style) for series in chart.series]
    values = [Text(printable(text, console.encoding)) for bar in zip(*spelled, strict=True) for text in bar]
    left, right = (max(text.cell_len for text in side) for side in (names, values))
    heights = np.concatenate([[0.0], *(series.y for series in chart.series)])
    with _figure(max(width - left - right - 2, 10), len(names)) as figure:
        figure.axes(False)
        figure.ruler("x").lim(0, 1).ticks([])
        figure.ruler("y").lim(-0.5, len(names) - 0.5).alignment(lim="edge").direction(-1).ticks([])
        for position, (series, symbol) in enumerate(zip(chart.series, symbols, strict=True)):
            for bar in np.flatnonzero(series.y).tolist():
                ends = shares(np.array([0, series.y[bar]]), heights.min(), heights.max()).tolist()
                figure.draw(figure.signal(ends, [bar * count + position] * 2, marker=_marker(series, symbol)).lines())
        pictures = _rows(figure)
    return [
        Text.assemble(" " * (left - name.cell_len), name, " ", picture, " " * (right - value.cell_len + 1), value)
        for name, picture, value in zip(names, pictures, values, strict=True)
    ]


def _legend(chart: Chart, symbols: list[str], console: Console) -> Text:
    legend = Text()
    for series, symbol in zip(chart.series, symbols, strict=True):
        name = f"{series.label} ({series.style.unit})" if series.style.unit else series.label
        legend.append("•" if symbol == "braille" else symbol, series.color)
        legend.append(f" {printable(name, console.encoding)}  ")
    return legend.append(f"by {printable(chart.x_label, console.encoding)}", "dim")


@contextmanager
def _figure(width: int, height: int) -> Iterator[Any]:
    with _FIGURE_IN_USE:
        plotext.terminal.limit(False, False)
        plotext.figure.clear()
        yield plotext.figure.plot_size(width, height).theme("colorless")


def _axis(figure: Any, name: str, values: Array, type_: Type, most_ticks: int) -> Callable[[Array], list[float]]:
    """Sets the ticks of an axis, and returns the function that places values on it."""
    low, high = values.min(), values.max()
    steps = round_steps(low, high, most_ticks, whole=bool(np.all(values == np.floor(values))))
    ticks = [step for step in steps if low <= step <= high]
    ticks = ticks if len(ticks) > 1 else sorted({low, high})

    def place(values: Array) -> list[float]:
        return shares(values, low, high).tolist()

    figure.ruler(name).lim(0, 1).ticks(place(np.array(ticks)), [spell(type_, tick) for tick in ticks])
    return place


def _marker(series: Series, symbol: str) -> Any:
    return plotext.marker(symbol, plotext.pixel(foreground=tuple(Color.parse(series.color).get_truecolor())))


def _rows(figure: Any) -> list[Text]:
    return list(Text.from_ansi(figure.build().string().rstrip("\n")).split(allow_blank=True))
