"""Charts as figures for plotly.js, which draws them in the browser."""

from __future__ import annotations

import html
from typing import Any

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.spelling import spell_all
from envdiff.base.values import Array, Column, Type
from envdiff.display.charts import Chart, Series
from envdiff.display.printing import printable, shortened

_GRID = "rgba(128, 136, 150, 0.18)"
_FEW_POINTS = 30
_FEW_TICKS = 7
_LONGEST_TICK, _LONGEST_LABEL, _LONGEST_HOVER = 22, 50, 200
_CONFIG = {"responsive": True, "displaylogo": False, "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d", "toImage"]]}
_DATE_FORMATS = {Type.DATE: "%Y-%m-%d", Type.WEEK: "week of %Y-%m-%d", Type.MONTH: "%Y-%m"}


def library() -> str:
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise EnvdiffError(
            "Charts on an HTML page need plotly, which is not installed. "
            'Run `pip install ".[html]"` in the folder of the envdiff project.'
        ) from None
    return get_plotlyjs()


def figure(chart: Chart) -> dict[str, Any]:
    layout = {
        "xaxis": _x_axis(chart),
        "yaxis": _y_axis(chart),
        "showlegend": len(chart.series) > 1,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "hovermode": "closest" if chart.kind == "scatter" else "x",
        "bargap": 0.04 if chart.kind == "histogram" else 0.25,
        "barcornerradius": 3,
        "margin": {"l": 8, "r": 12, "t": 24, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#737c8c"},
        "modebar": {"bgcolor": "transparent", "color": "#a0a7b4", "activecolor": "#737c8c"},
        "paper_bgcolor": "transparent",
        "plot_bgcolor": "transparent",
    }
    return {"data": [_trace(chart, series) for series in chart.series], "layout": layout, "config": _CONFIG}


def _trace(chart: Chart, series: Series) -> dict[str, Any]:
    x = Column(chart.x_type, series.x)
    trace = {
        "name": _text(series.label),
        "x": _positions(x),
        "y": np.where(np.isfinite(series.y), series.y, None).tolist(),  # type: ignore[call-overload]
        "yhoverformat": ".6~g" if series.style.precision is None else f".{series.style.precision}f",
        "marker": {"color": series.color},
    }
    if chart.bars:
        bars = {"type": "bar", "hovertext": [_text(name, _LONGEST_HOVER) for name in chart.bars]}
        return trace | bars | ({"x": spell_all(x)} if chart.kind == "barchart" else {})
    if chart.kind == "scatter":
        size = 7 if len(series.x) <= 500 else 4
        return trace | {"mode": "markers", "marker": {"color": series.color, "size": size, "opacity": 0.65}}
    return trace | {"mode": "lines+markers" if len(series.x) <= _FEW_POINTS else "lines", "line": {"width": 2}}


def _x_axis(chart: Chart) -> dict[str, Any]:
    x = np.concatenate([series.x for series in chart.series])
    axis = _axis(chart.x_label, x) | {"showgrid": chart.kind == "scatter"}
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
    y = np.concatenate([series.y for series in chart.series])
    axis = _axis(chart.series[0].label if len(chart.series) == 1 else "", y)
    scale = {"type": "log", "minorloglabels": "none"} if chart.log_scale else {"type": "linear"}
    return axis | scale | {"ticksuffix": f" {_text(unit)}"}


def _axis(label: str, values: Array) -> dict[str, Any]:
    exponents = "none" if 1e-4 <= np.abs(values).max() < 1e10 else "e"
    title = {"text": _text(label), "standoff": 10}
    return {"title": title, "automargin": True, "gridcolor": _GRID, "zerolinecolor": _GRID, "exponentformat": exponents}


def _positions(x: Column) -> list[Any]:
    return x.values.tolist() if x.type is Type.NUMBER else np.datetime_as_string(x.to_numpy()).tolist()


def _text(text: str, length: int = _LONGEST_LABEL) -> str:
    """plotly reads tags and entities in every label."""
    return html.escape(shortened(printable(text), length), quote=False)
