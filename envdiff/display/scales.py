"""The arithmetic of charts: round numbers for ticks and bins, and the few points that stand for millions."""

from __future__ import annotations

import math
import sys
from decimal import Decimal
from itertools import pairwise

import numpy as np

from envdiff.base.values import Array


def shares(values: Array, low: float, high: float) -> Array:
    """Where values lie from `low` (0) to `high` (1). Halving first keeps the widest ranges from overflowing."""
    extent = high / 2 - low / 2
    return (values / 2 - low / 2) / extent if extent else np.full(len(values), 0.5)


def round_steps(low: float, high: float, most: int, whole: bool = False) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, from `low` or below to beyond `high`, in about `most` steps."""
    first, last = Decimal(repr(float(low))), Decimal(repr(float(high)))
    least = max((last - first or abs(first) or Decimal(1)) / most, Decimal(whole))
    step = next(step for digit in (1, 2, 5, 10) if (step := Decimal(digit).scaleb(least.adjusted())) >= least)
    multiples = range(math.floor(first / step), math.floor(last / step) + 2)
    return np.unique(np.clip([float(step * k) for k in multiples], -sys.float_info.max, sys.float_info.max)).tolist()


def outline(x: Array, y: Array, most: int) -> Array:
    """The positions that draw the same line: the first, last, lowest and highest of each slice of a sorted `x`."""
    if len(x) <= most:
        return np.arange(len(x))
    starts = np.searchsorted(shares(x, x[0], x[-1]), np.linspace(0, 1, most // 4, endpoint=False))
    slices = pairwise(np.unique([*starts, len(x)]))
    return np.unique([(a, a + y[a:b].argmin(), a + y[a:b].argmax(), b - 1) for a, b in slices])


def cloud(x: Array, y: Array, most: int) -> Array:
    """The positions of a sample, which shows density, and of a point in each cell of a grid, which keeps outliers."""
    if len(x) <= most:
        return np.arange(len(x))
    side = math.isqrt(most // 2)
    across, up = ((shares(axis, axis.min(), axis.max()) * (side - 1)).round().astype(np.int32) for axis in (x, y))
    occupants = np.full(side * side, -1)
    occupants[across * side + up] = np.arange(len(x))
    sample = np.random.default_rng(0).choice(len(x), most // 2, replace=False)
    return np.union1d(sample, occupants[occupants >= 0])
