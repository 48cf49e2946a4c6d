"""What a chart shows, whoever draws it: series that are split by key, sorted, binned or thinned."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from envdiff.base.fits import Fit
from envdiff.base.spelling import spell, spell_all
from envdiff.base.styles import Style, series_color, style_of
from envdiff.base.tiles import BAND_ENDS, Tile, TileItem
from envdiff.base.values import Array, Type
from envdiff.display import fits, scales
from envdiff.display.printing import left_out
from envdiff.display.slices import key_names
from envdiff.tables.keys import Groups

_MOST_BINS = 30
_MOST_RUNS = 20
_GAP = np.nan


class Room(NamedTuple):
    """The most that a medium can draw."""

    points: int  # of one series
    bars: int  # of all series
    keys: int


@dataclass(frozen=True, eq=False)
class Series:
    label: str
    x: Array
    y: Array  # NaN in a gap
    color: str
    style: Style = Style()
    high: Array | None = None  # of a band, which `y` bounds below
    dash: int = 0  # tells apart the series that share a colour

    @property
    def edges(self) -> list[Array]:
        return [self.y] if self.high is None else [self.y, self.high]

    def take(self, lines: Array | slice) -> Series:
        return replace(self, x=self.x[lines], y=self.y[lines], high=None if self.high is None else self.high[lines])


@dataclass(frozen=True)
class Chart:
    kind: str  # a tile's
    x_label: str
    series: list[Series]  # none is all gaps
    x_type: Type = Type.NUMBER
    bars: list[str] = field(default_factory=list)  # the name of each, in a bar chart or a histogram
    notes: tuple[str, ...] = ()  # on what is left out
    log_scale: bool = False
    y_label: str = ""

    @property
    def note(self) -> str:
        return "; ".join(filter(None, self.notes))

    @property
    def x(self) -> Array:
        return np.concatenate([series.x for series in self.series])

    @property
    def y(self) -> Array:
        y = np.concatenate([edge for series in self.series for edge in series.edges])
        return y[np.isfinite(y)]


def chart_of(tile: Tile, room: Room) -> Chart:
    """A chart without series has nothing to draw, and its note says why."""
    if not tile.lines:
        return Chart(tile.kind, "", [], notes=("0 lines",))
    chart = _histogram(tile) if tile.kind == "histogram" else _of_series(tile, room)
    return chart if chart.series else replace(chart, notes=(*chart.notes, "nothing but gaps"))


def fit_charts(runs: Sequence[Fit], most_points: int) -> list[Chart]:
    """Of one run, the losses together and then each metric. Of several, one chart with the loss of each."""
    telling = {position: fit for position, fit in enumerate(runs, 1) if fits.has_telling_curves(fit)}
    if not telling:
        return []
    if len(runs) == 1:
        groups = [fits.loss_curves(runs[0]), *([curve] for curve in fits.metric_curves(runs[0]))]
    else:
        groups = [[fits.Curve(f"run {position}", fit.loss, fit.stride) for position, fit in telling.items()]]
    charts = []
    for curves in groups:
        series = [
            Series(curve.name, curve.steps, curve.values, series_color(position))
            for position, curve in enumerate(curves[:_MOST_RUNS])
        ]
        note, y_label = left_out(len(curves), len(series), "run"), curves[0].name if len(runs) == 1 else "loss"
        chart = _thinned(Chart("plot", fits.step_name(runs[0]), series, notes=(note,), y_label=y_label), most_points)
        charts += [replace(chart, log_scale=fits.needs_log_scale(chart.y))] if chart.series else []
    return charts


def _of_series(tile: Tile, room: Room) -> Chart:
    axis, keys = tile.having("value")[0], tile.having("series")
    x, bars = axis.column.widened(), np.arange(tile.lines)
    groups = Groups([key.column.values for key in keys]) if keys else None
    if tile.kind == "barchart":
        x, bars = (bars, bars) if groups is None else _shared_bars(axis.column.values, groups.codes)
    series = _item_series(tile, x)
    chart = Chart(tile.kind, axis.label, series, axis.column.type, y_label=series[0].label * (len(series) == 1))
    if groups is not None:
        names = key_names(keys, groups.first_lines()[: room.keys])
        lines = {name: np.flatnonzero(groups.codes == code) for code, name in enumerate(names)}
        note = left_out(len(groups), len(names), "key")
        chart = replace(chart, series=_by_key(series, lines, tile.kind), notes=(note,))
    if tile.kind != "barchart":
        return _thinned(chart, room.points)
    count = min(len(bars), max(room.bars // len(chart.series), 1))
    filled = [_on_bars(one, count) for one in chart.series]
    return replace(
        chart,
        series=[one for one in filled if np.isfinite(one.y).any()],
        x_type=Type.NUMBER,
        bars=spell_all(axis.column.take(bars[:count])),
        notes=(*chart.notes, left_out(len(bars), count, "label" if keys else "line")),
    )


def _item_series(tile: Tile, x: Array) -> list[Series]:
    """A band takes the colour of the line before it, or else of the first."""
    series, highs, position = [], iter(tile.having("high")), 0
    items = tile.having("value", "low")[1:]
    colors = [style_of(tile, item).color for item in items if item.role == "value"] or [None]
    colors = [color or series_color(number) for number, color in enumerate(colors)]
    for item in items:
        style, is_band = style_of(tile, item), item.role == "low"
        position += not is_band
        color = style.color or colors[max(position - 1, 0)] or ""
        label = item.label.removesuffix(BAND_ENDS["low"]) if is_band else item.label
        series.append(Series(label, x, _heights(item), color, style, _heights(next(highs)) if is_band else None))
    return series


def _heights(item: TileItem) -> Array:
    return item.column.widened() if item.gaps is None else np.where(item.gaps, _GAP, item.column.widened())


def _by_key(items: list[Series], lines: dict[str, Array], kind: str) -> list[Series]:
    """A colour for each key and a dash for each item. An item that is the same for all keys is drawn once."""
    split = [[item.take(each) for each in lines.values()] for item in items]
    keyed = [parts for parts in split if not all(_coincide(part, parts[0]) for part in parts[1:])]
    common = [parts[0] for parts in split if parts not in keyed]
    if not keyed:
        return common
    series: list[Series] = []
    for number, parts in enumerate(keyed):
        dash = sum(earlier[0].high is None for earlier in keyed[:number])
        for position, (name, part) in enumerate(zip(lines, parts, strict=True)):
            label = name if len(keyed) == 1 else f"{part.label}, {name}"
            color = series_color(len(series) if kind == "barchart" else position)
            series.append(replace(part, label=label, color=color, dash=dash))
    taken = len({one.color for one in series})
    return series + [replace(one, color=one.style.color or series_color(n)) for n, one in enumerate(common, taken)]


def _coincide(one: Series, other: Series) -> bool:
    pairs = zip([one.x, *one.edges], [other.x, *other.edges], strict=True)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def _shared_bars(labels: Array, keys: Array) -> tuple[Array, Array]:
    """Each line's place along the axis, and a line for each place. Keys share places, but repeats do not."""
    pairs = Groups([keys, labels]).codes
    order = np.argsort(pairs, kind="stable")
    repeats = np.empty_like(order)
    repeats[order] = np.arange(len(order)) - np.searchsorted(pairs[order], pairs[order])
    places = Groups([labels, repeats])
    firsts = places.first_lines()
    return firsts.argsort().argsort()[places.codes], np.sort(firsts)


def _on_bars(series: Series, count: int) -> Series:
    shown, heights = series.take(series.x < count), np.full(count, _GAP)
    heights[shown.x] = shown.y
    return replace(series, x=np.arange(count), y=heights)


def _thinned(chart: Chart, most: int) -> Chart:
    points = max(int(np.isfinite(one.y).sum()) for one in chart.series)
    series = [_thinned_series(one, chart.kind, most) for one in chart.series if np.isfinite(one.y).any()]
    note = f"{points:,} points, thinned for drawing" if points > most else ""
    return replace(chart, series=series, notes=(*chart.notes, note))


def _thinned_series(series: Series, kind: str, most: int) -> Series:
    """The points to draw, in order of x unless they are a cloud, with one point of each gap between them."""
    is_cloud = kind == "scatter" and series.high is None
    if not is_cloud and np.any(series.x[1:] < series.x[:-1]):
        series = series.take(np.argsort(series.x, kind="stable"))
    is_gap = ~np.isfinite(series.y)
    present, gaps = np.flatnonzero(~is_gap), np.flatnonzero(is_gap)
    if len(present) > most:
        choose, x = scales.cloud if is_cloud else scales.outline, series.x[present]
        present = present[np.unique(np.concatenate([choose(x, y[present], most) for y in series.edges]))]
    if is_cloud or not len(gaps):
        return series.take(present)
    gaps_before = np.searchsorted(gaps, present)
    return series.take(np.union1d(present, gaps[gaps_before[:-1][np.diff(gaps_before) > 0]]))


def _histogram(tile: Tile) -> Chart:
    item = tile.items[0]
    values = item.column.widened() if item.gaps is None else item.column.widened()[~item.gaps]
    if not len(values):
        return Chart(tile.kind, item.label, [])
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
    return Chart(tile.kind, item.label, [Series("count", middles, counts, color)], bars=bins, y_label="count")
