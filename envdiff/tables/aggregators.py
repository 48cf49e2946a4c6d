"""The aggregators. Each is written once, for totals and for running totals alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array, Type
from envdiff.tables.folds import Totals
from envdiff.tables.keys import Groups


class Aggregator(NamedTuple):
    signature: str
    description: str
    compute: Callable[..., Array]  # (totals, values, *settings); what it gives for an empty group is not used
    takes: Type | None = Type.NUMBER  # None: any type
    gives: Type | None = Type.NUMBER  # None: the type that it took
    when_empty: float | None = None  # None: the type's zero
    fewest_lines: int = 1  # a group with fewer counts as empty
    in_blocks: bool = False

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0]


class ValuesDiffer(Exception):
    """Raised by `same`, with which results are at fault and the two values that each one saw."""


def _folding(operation: np.ufunc) -> Callable[[Totals, Array], Array]:
    return lambda totals, values: totals.fold(operation, values)


_sum, _min, _max = _folding(np.add), _folding(np.minimum), _folding(np.maximum)


def _at_edge(edge: Callable[[Totals, Array], Array]) -> Callable[[Totals, Array], Array]:
    return lambda totals, values: values[edge(totals, np.arange(len(values))).clip(0, len(values) - 1).astype(np.intp)]


_first, _last = _at_edge(_min), _at_edge(_max)


def _deviation(lost_degrees: int) -> Callable[[Totals, Array], Array]:
    def compute(totals: Totals, values: Array) -> Array:
        gaps = values - totals.on_lines(_first(totals, values)).astype(np.float64)  # so that little cancels below
        squares = _sum(totals, gaps * gaps) - _sum(totals, gaps) ** 2 / totals.counts
        return np.sqrt(np.maximum(squares, 0) / (totals.counts - lost_degrees))

    return compute


def _percentile(totals: Totals, values: Array, share: float = 0.5) -> Array:
    rank = share * np.maximum(totals.counts - 1, 0)
    below, above = totals.ranked(values.astype(np.float64), np.floor(rank), np.ceil(rank))
    return below + (above - below) * (rank - np.floor(rank)) + 0 * _max(totals, np.where(np.isnan(values), np.nan, 0))


def _distinct(totals: Totals, values: Array) -> Array:
    is_new = np.zeros(len(values), bool)
    is_new[Groups([totals.groups, values]).first_lines()] = True
    return _sum(totals, is_new)


def _same(totals: Totals, values: Array) -> Array:
    low, high = _min(totals, values), _max(totals, values)
    if (low < high).any():
        raise ValuesDiffer(low < high, low, high)
    return low


_BOOLEAN = Type.BOOLEAN
AGGREGATORS = {
    aggregator.name: aggregator
    for aggregator in (
        Aggregator("sum(x)", "The total.", _sum, in_blocks=True),
        Aggregator("avg(x)", "The mean.", lambda totals, x: _sum(totals, x) / totals.counts, in_blocks=True),
        Aggregator("min(x)", "The smallest value of a vector.", _min, None, None, in_blocks=True),
        Aggregator("max(x)", "The largest value of a vector.", _max, None, None, in_blocks=True),
        Aggregator("product(x)", "The product; 1 if empty.", _folding(np.multiply), when_empty=1, in_blocks=True),
        Aggregator("count(condition)", "How many lines meet it; `T.*` is all of T.", _sum, _BOOLEAN, in_blocks=True),
        Aggregator("any(condition)", "Whether some line meets it.", _max, _BOOLEAN, _BOOLEAN, in_blocks=True),
        Aggregator("all(condition)", "Whether all lines meet it.", _min, _BOOLEAN, _BOOLEAN, 1, in_blocks=True),
        Aggregator("stdev(x)", "The sample deviation (n − 1). One line counts as none.", _deviation(1), fewest_lines=2),
        Aggregator("stdevp(x)", "The population deviation (n).", _deviation(0)),
        Aggregator("median(x)", "The middle value, or the mean of the two in the middle.", _percentile),
        Aggregator("percentile(x; p)", "The value at the share `p`, from 0 to 1, interpolated.", _percentile),
        Aggregator("distinct(x)", "How many different values there are.", _distinct, None),
        Aggregator("same(x)", "The one value that all lines hold. Differing values are an error.", _same, None, None),
        Aggregator("first(x)", "The first value, in the order of `sort` or of the table.", _first, None, None),
        Aggregator("last(x)", "The last value, in the order of `sort` or of the table.", _last, None, None),
        Aggregator("cumsum(x)", "The running total, in the order of `scan`.", _sum, in_blocks=True),
        Aggregator("rank()", "1, 2, 3… in the order of `scan`, without ties.", _sum, _BOOLEAN, in_blocks=True),
    )
}
