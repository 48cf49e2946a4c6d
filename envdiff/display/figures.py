"""Charts as figures for plotly.js, which draws them in the browser."""

from __future__ import annotations

import html
from typing import Any

import numpy as np

from envdiff.base.spelling import spell_all
from envdiff.base.values import Array, Column, Type
from envdiff.display.charts import Chart, Series
from envdiff.display.printing import printable, shortened

_GRID = "rgba(128, 136, 150, 0.18)"
_BAND_OPACITY = "30"  # of ff
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_LAST_IN_LEGEND = 1001  # plotly ranks a trace 1000
_FEW_POINTS = 30
_FEW_TICKS = 7
_LONGEST_TICK, _LONGEST_LABEL, _LONGEST_HOVER = 22, 50, 200
_CONFIG = {"responsive": True, "displaylogo": False, "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d", "toImage"]]}
_DATE_FORMATS = {Type.DATE: "%Y-%m-%d", Type.WEEK: "week of %Y-%m-%d", Type.MONTH: "%Y-%m"}


def library() -> str:
    from plotly.offline import get_plotlyjs

    return get_plotlyjs()


def figure(chart: Chart) -> dict[str, Any]:
    layout = {
        "xaxis": _x_axis(chart),
        "yaxis": _y_axis(chart),
        "showlegend": [series.label for series in chart.series] != [chart.y_label],
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "closest" if chart.kind == "scatter" or chart.bars else "x unified",
        "hoverlabel": {"bgcolor": "#fff", "font": {"color": "#1c2330"}, "namelength": -1},
        "bargap": 0.04 if chart.kind == "histogram" else 0.25,
        "barcornerradius": 3,
        "margin": {"l": 8, "r": 12, "t": 24, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#737c8c"},
        "modebar": {"bgcolor": "transparent", "color": "#a0a7b4", "activecolor": "#737c8c"},
        "paper_bgcolor": "transparent",
        "plot_bgcolor": "transparent",
    }
    bands = [trace for series in chart.series if series.high is not None for trace in _band(chart, series, series.high)]
    traces = [_trace(chart, series) for series in chart.series if series.high is None]
    return {"data": bands + traces, "layout": layout, "config": _CONFIG}


def _trace(chart: Chart, series: Series) -> dict[str, Any]:
    x = Column(chart.x_type, series.x)
    trace = {
        "name": _text(series.label),
        "x": _positions(x),
        "y": _heights(series.y),
        "yhoverformat": _format(series),
        "marker": {"color": series.color},
    }
    if chart.bars:
        names = [_text(name, _LONGEST_HOVER) for name in chart.bars]
        bars = {"type": "bar", "hovertext": names}
        return trace | bars | ({"x": spell_all(x)} if chart.kind == "barchart" else {})
    if chart.kind == "scatter":
        marker = {"color": series.color, "size": 7 if len(series.x) <= 500 else 4, "opacity": 0.65}
        return trace | {"mode": "markers", "marker": marker | {"symbol": series.dash}}
    trace["line"] = {"width": 2, "color": series.color, "dash": _DASHES[series.dash % len(_DASHES)]}
    if all(len(each.x) <= _FEW_POINTS for each in chart.series):
        return trace | {"mode": "lines+markers"}
    if not (alone := _is_alone(series.y)).any():
        return trace | {"mode": "lines"}
    dots = {"color": series.color, "size": (alone * 5).tolist(), "opacity": 1, "line": {"width": 0}}
    return trace | {"mode": "lines+markers", "marker": dots}


def _band(chart: Chart, series: Series, high: Array) -> list[dict[str, Any]]:
    """An outline to fill for each stretch between gaps, and an unseen line that tells both ends on hovering."""
    x, present = _positions(Column(chart.x_type, series.x)), np.isfinite(series.y)
    lows, highs = _heights(series.y), _heights(high)
    outline_x, outline_y = [], []
    for start, end in np.flatnonzero(np.diff(present, prepend=False, append=False)).reshape(-1, 2).tolist():
        outline_x += [*x[start:end], *reversed(x[start:end]), None]
        outline_y += [*lows[start:end], *reversed(highs[start:end]), None]
    shade = series.color + _BAND_OPACITY
    shared = {"name": _text(series.label), "legendgroup": _text(series.label), "mode": "lines"}
    # A band of one point has no area, and shows by its outline alone.
    edge = {"width": 4 if _is_alone(series.y).any() else 0, "color": shade}
    area = {"x": outline_x, "y": outline_y, "fill": "toself", "fillcolor": shade, "line": edge, "hoverinfo": "skip"}
    ends = f"%{{y:{_format(series)}}} to %{{customdata:{_format(series)}}}"
    hover = {"x": x, "y": lows, "customdata": highs, "hovertemplate": ends, "line": {"width": 0}, "showlegend": False}
    return [shared | area | {"legendrank": _LAST_IN_LEGEND}, shared | hover]


def _is_alone(y: Array) -> Array:
    """The points between two gaps, which no line would show."""
    present = np.concatenate([[False], np.isfinite(y), [False]])
    return present[1:-1] & ~present[:-2] & ~present[2:]


def _heights(y: Array) -> list[float | None]:
    return np.where(np.isfinite(y), y, None).tolist()  # type: ignore[call-overload]


def _format(series: Series) -> str:
    return ".6~g" if series.style.precision is None else f".{series.style.precision}f"


def _x_axis(chart: Chart) -> dict[str, Any]:
    x = chart.x
    axis = _axis(chart.x_label, x) | {"showgrid": chart.kind == "scatter", "showspikes": False}
    if chart.kind == "barchart":
        # Bars are numbered and then renamed, since plotly would merge two of the same name.
        names = {str(position): _text(name, _LONGEST_TICK) or " " for position, name in enumerate(chart.bars)}
        return axis | {"type": "category", "labelalias": names}
    if x.max() < x.min() + _FEW_TICKS and np.all(x == np.floor(x)):  # plotly would tick half days and half epochs
        ticks = Column(chart.x_type, np.arange(x.min(), x.max() + 1))
        axis |= {"tickvals": _positions(ticks), "ticktext": spell_all(ticks)}
    if chart.x_type is Type.NUMBER:
        return axis | {"type": "linear"}
    return axis | {"type": "date", "hoverformat": _DATE_FORMATS[chart.x_type]}


def _y_axis(chart: Chart) -> dict[str, Any]:
    units = {series.style.unit for series in chart.series}
    unit = units.pop() if len(units) == 1 else ""
    axis = _axis(chart.y_label, chart.y)
    scale = {"type": "log", "minorloglabels": "none"} if chart.log_scale else {"type": "linear"}
    return axis | scale | {"ticksuffix": f" {_text(unit)}"}


def _axis(label: str, values: Array) -> dict[str, Any]:
    exponents = "none" if 1e-4 <= np.abs(values).max() < 1e10 else "e"
    title = {"text": _text(label), "standoff": 10}
    return {
        "title": title,
        "automargin": True,
        "gridcolor": _GRID,
        "zerolinecolor": _GRID,
        "ticklabelstandoff": 4,
        "exponentformat": exponents,
    }


def _positions(x: Column) -> list[Any]:
    return x.values.tolist() if x.type is Type.NUMBER else np.datetime_as_string(x.to_numpy()).tolist()


def _text(text: str, length: int = _LONGEST_LABEL) -> str:
    """plotly reads tags and entities in every label."""
    return html.escape(shortened(printable(text), length), quote=False)
