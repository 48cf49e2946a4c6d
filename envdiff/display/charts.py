"""What a chart shows, whoever draws it: series that are sorted, binned or thinned."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from envdiff.base.fits import Fit
from envdiff.base.spelling import spell, spell_all
from envdiff.base.tiles import Tile
from envdiff.base.values import Array, Type
from envdiff.display import fits, scales
from envdiff.display.printing import counted
from envdiff.display.styles import Style, series_color, style_of

MOST_SERIES = 20
_MOST_BINS = 30


@dataclass(frozen=True, eq=False)
class Series:
    label: str
    x: Array
    y: Array
    color: str
    style: Style = Style()


@dataclass(frozen=True)
class Chart:
    kind: str  # a tile's
    x_label: str
    series: list[Series]
    x_type: Type = Type.NUMBER
    bars: list[str] = field(default_factory=list)  # the name of each, in a bar chart or a histogram
    note: str = ""  # what is left out
    log_scale: bool = False


def chart_of(tile: Tile, most_points: int, most_bars: int) -> Chart:
    """The chart of a tile that has at least one line."""
    if tile.kind == "histogram":
        return _histogram(tile)
    first, *others = tile.items
    x = first.column.widened() if tile.kind != "barchart" else np.arange(min(len(first.column), most_bars))
    series = []
    for position, item in enumerate(others):
        style = style_of(tile, item)
        y = item.column.take(slice(len(x))).widened()
        series.append(Series(item.label, x, y, style.color or series_color(position), style))
    if tile.kind == "barchart":
        left_out = len(first.column) - len(x)
        note = f"{counted(len(first.column), 'line')}, {left_out:,} not shown" if left_out else ""
        return Chart(tile.kind, first.label, series, bars=spell_all(first.column.take(x)), note=note)
    if tile.kind != "scatter" and np.any(x[1:] < x[:-1]):
        order = np.argsort(x, kind="stable")
        series = [replace(one, x=x[order], y=one.y[order]) for one in series]
    return _thinned(Chart(tile.kind, first.label, series, first.column.type), most_points)


def fit_charts(runs: Sequence[Fit], most_points: int) -> list[Chart]:
    """Of one run, the losses together and then each metric. Of several, one chart with the loss of each."""
    telling = {position: fit for position, fit in enumerate(runs, 1) if fits.has_telling_curves(fit)}
    if not telling:
        return []
    if len(runs) == 1:
        groups = [fits.loss_curves(runs[0]), *([curve] for curve in fits.metric_curves(runs[0]))]
    else:
        groups = [[fits.Curve(f"loss of run {position}", fit.loss) for position, fit in telling.items()]]
    charts = []
    for curves in groups:
        series = [
            Series(curve.name, np.arange(1.0, len(curve.values) + 1), curve.values, series_color(position))
            for position, curve in enumerate(curves[:MOST_SERIES])
        ]
        log_scale = fits.needs_log_scale(np.concatenate([one.y for one in series]))
        chart = _thinned(Chart("plot", fits.step_name(runs[0]), series, log_scale=log_scale), most_points)
        charts.append(replace(chart, note=f"the first {MOST_SERIES} runs") if len(curves) > MOST_SERIES else chart)
    return charts


def _thinned(chart: Chart, most: int) -> Chart:
    choose = scales.cloud if chart.kind == "scatter" else scales.outline
    kept = [choose(one.x, one.y, most) for one in chart.series]
    series = [replace(one, x=one.x[lines], y=one.y[lines]) for one, lines in zip(chart.series, kept, strict=True)]
    points = max((len(one.x) for one in chart.series), default=0)
    return replace(chart, series=series, note=f"{points:,} points, thinned for drawing" if points > most else "")


def _histogram(tile: Tile) -> Chart:
    item = tile.items[0]
    values = item.column.widened()
    whole = bool(np.all(values == np.floor(values)))
    most = min(max(math.ceil(3 * len(values) ** (1 / 3)), 10), _MOST_BINS)
    edges = np.array(scales.round_steps(values.min(), values.max(), most, whole))
    if values.min() == values.max() or len(edges) < 2:
        edges = np.array([values.min(), values.max()])
    bins = [
        spell(Type.NUMBER, low)
        if low == high or (whole and high - low == 1)
        else f"[{spell(Type.NUMBER, low)}, {spell(Type.NUMBER, high)})"
        for low, high in pairwise(edges)
    ]
    middles = edges[:-1] if whole and edges[1] - edges[0] == 1 else edges[:-1] / 2 + edges[1:] / 2
    counts = np.histogram(values, edges)[0].astype(float)
    color = style_of(tile, item).color or series_color(0)
    return Chart(tile.kind, item.label, [Series("count", middles, counts, color)], bars=bins)
