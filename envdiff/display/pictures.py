"""A ranvar as a small histogram and a zedfunc as a small curve, in characters or in SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from envdiff.base.decisions import Ranvar, Zedfunc
from envdiff.base.values import Array
from envdiff.display.printing import ASCII_BARS, BARS
from envdiff.display.scales import shares

Pictured: TypeAlias = Ranvar | Zedfunc

_TAIL = 0.002  # the share of mass or height left out at each end, or a long tail would squeeze the rest
_CHARACTERS = 16
_BAR_SHARE, _FEWEST_SLOTS = 0.86, 8  # a bar's part of its slot; a few values make bars, not slabs
_PROBES = 1024
_MARGIN_PARTS = 8
_DIGITS = 6
_LARGEST = np.finfo(float).max / 2  # so that differences are finite


class Picture(NamedTuple):
    first: int
    last: int
    heights: Array  # from 0 to 1, at even steps from the first integer to the last
    is_histogram: bool
    zero: float = 0  # the height of the axis


def caption(value: Pictured) -> str:
    """The key figures. A zedfunc that levels off on both sides is told by its extremes, another by two points."""
    if isinstance(value, Ranvar) or _is_constant(value) or value.coefficients[[0, -1], 1:].any():
        with np.errstate(all="ignore"):
            return str(value)
    values = _at(value, _probes(value))
    return f"lowest {values.min():z,.{_DIGITS}g}, highest {values.max():z,.{_DIGITS}g}"


def picture_of(value: Pictured | None, most_steps: int) -> Picture | None:
    """None for a gap or a constant, of which the caption says all."""
    if value is None or _is_constant(value):
        return None
    return _histogram(value, most_steps) if isinstance(value, Ranvar) else _curve(value, most_steps)


def in_characters(values: Sequence[Pictured | None], captions: Sequence[str], is_ascii: bool) -> list[str]:
    """Each picture between its first and last integers, then its caption. The pictures and the captions line up."""
    pictures = [picture_of(value, _CHARACTERS) for value in values]
    margin = max((len(str(picture.first)) for picture in pictures if picture), default=0)
    drawn = [f"{each.first:>{margin}} {_bars(each, is_ascii)} {each.last}  " if each else "" for each in pictures]
    width = max(map(len, drawn), default=0)
    return [text.ljust(width) + figures for text, figures in zip(drawn, captions, strict=True)]


def in_svg(value: Pictured | None, most_steps: int, color: str) -> str:
    """It stretches to the size that the stylesheet gives it."""
    if (picture := picture_of(value, most_steps)) is None:
        return ""
    count, tops = len(picture.heights), (100 - 100 * picture.heights).tolist()
    if picture.is_histogram:
        width = _BAR_SHARE * 100 / max(count, _FEWEST_SLOTS)
        lefts = np.linspace(0, 100 - width, count).tolist()
        bars = "".join(f"M{x:.1f} 100V{top:.1f}h{width:.1f}V100" for x, top in zip(lefts, tops, strict=True))
        shape = f'<path d="{bars}" fill="{color}"/>'
    else:
        points = " ".join(f"{x:.1f},{top:.1f}" for x, top in zip(np.linspace(0, 100, count), tops, strict=True))
        shape = f'<polyline points="{points}" stroke="{color}"/>'
    axis = f'<path class="axis" d="M0 {100 - 100 * picture.zero:.1f}H100"/>'
    svg = f'<svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">{axis}{shape}</svg>'
    return f'<span class="picture"><small>{picture.first}</small>{svg}<small>{picture.last}</small></span>'


def _is_constant(value: Pictured) -> bool:
    return bool(
        value.lows[0] == value.highs[-1] if isinstance(value, Ranvar) else not np.ptp(_at(value, _probes(value)))
    )


def _histogram(ranvar: Ranvar, most_steps: int) -> Picture:
    first, last = map(int, ranvar.quantile([_TAIL, 1 - _TAIL]))
    last = max(last, first + 1)
    width = math.ceil((last - first + 1) / most_steps)  # the same for all bars, so that their heights compare
    edges = np.arange(first, last + width + 1, width)
    masses = np.diff(ranvar.cdf(edges - 1))
    return Picture(first, int(edges[-1]) - 1, masses / masses.max(), is_histogram=True)


def _curve(zedfunc: Zedfunc, most_steps: int) -> Picture:
    """Without the ends where it has levelled off. Its lowest and highest values are always among the steps."""
    probes = _probes(zedfunc)
    values = _at(zedfunc, probes)
    unlike = [np.flatnonzero(np.abs(values - end) > _TAIL * np.ptp(values)) for end in (values[0], values[-1])]
    first, last = int(probes[unlike[0][0] - 1]), int(probes[unlike[1][-1] + 1])
    margin = (last - first) // _MARGIN_PARTS + 1
    first, last = max(first - margin, int(probes[0])), min(last + margin, int(probes[-1]))
    is_inside = (first <= probes) & (probes <= last)
    steps = np.linspace(first, last, min(last - first + 1, most_steps))
    shown, nearest = _at(zedfunc, steps.round()), (shares(probes[is_inside], first, last) * (len(steps) - 1)).round()
    for extreme in (values[is_inside].argmin(), values[is_inside].argmax()):
        shown[int(nearest[extreme])] = values[is_inside][extreme]
    heights = shares(np.append(shown, 0), min(shown.min(), 0), max(shown.max(), 0))
    return Picture(first, last, heights[:-1], is_histogram=False, zero=heights[-1])


def _at(zedfunc: Zedfunc, integers: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.clip(np.nan_to_num(zedfunc(integers)), -_LARGEST, _LARGEST)


def _probes(zedfunc: Zedfunc) -> Array:
    """Integers across its window, and on both sides of each knot."""
    across = np.linspace(*zedfunc.window(), _PROBES).round()
    return np.unique(np.concatenate([across, zedfunc.knots - 1, zedfunc.knots]))


def _bars(picture: Picture, is_ascii: bool) -> str:
    """In a histogram, a value that cannot occur is a blank, and a rare one is not."""
    bars = ASCII_BARS if is_ascii else BARS
    levels = (" " if picture.is_histogram else bars[0]) + bars
    return "".join(levels[math.ceil(round(height * len(BARS), 9))] for height in picture.heights.tolist())
