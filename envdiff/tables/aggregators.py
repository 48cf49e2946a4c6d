"""The aggregators. Each is written once, for totals and running totals. A `Reduction` serves tapes too."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array, Type
from envdiff.tables.folds import Totals
from envdiff.tables.keys import Groups
from envdiff.tables.reductions import ADD, EXPONENTIALS, LARGEST, MULTIPLY, TIES, Reduction
from envdiff.tape.primitives import minimum


class Aggregator(NamedTuple):
    signature: str
    description: str
    rule: Reduction | Callable[..., Array]  # or (totals, values, *settings). An empty group's result is not used
    takes: Type | None = Type.NUMBER  # None: any type
    gives: Type | None = Type.NUMBER  # None: the type that it took
    when_empty: float | None = None  # None: the type's zero
    fewest_lines: int = 1  # a group with fewer counts as empty
    arity: int = 1  # the value, then the settings
    always_runs: bool = False  # it needs `scan`
    skips_lines: bool = False  # when it runs, a line that fails `when` gets the default, not the result so far
    takes_all_lines: bool = False  # `T.*`
    takes_keys: bool = False  # it tells its values apart, so they must be finite

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0]

    @property
    def in_blocks(self) -> bool:
        return isinstance(self.rule, Reduction)

    @property
    def is_zero_if_empty(self) -> bool:
        """Whether its rule gives 0 for no lines, so that they need no counting."""
        return self.rule is _SUM and not self.skips_lines

    def compute(self, totals: Totals, values: Array, *settings: float) -> Array:
        if isinstance(self.rule, Reduction):
            return totals.reduce(self.rule, values)
        return self.rule(totals, values, *settings)


class ValuesDiffer(Exception):
    """Raised by `same`, with which results are at fault and the two values that each one saw."""


_SUM = Reduction(ADD)
_MEAN = Reduction(ADD, finish=lambda total, count: total / count, uses_count=True)
_MAX = Reduction(LARGEST, sums=TIES)
_MIN = Reduction(LARGEST, lambda x: 0.0 - x, lambda largest, count: 0.0 - largest, TIES)
# Booleans count as 1 and 0, and arithmetic on them lets a fault through.
_ANY = Reduction(ADD, finish=lambda trues, count: minimum(trues, 1.0))
_ALL = Reduction(ADD, lambda x: 1.0 - x, lambda falses, count: 1.0 - minimum(falses, 1.0))


def _on_columns(reduction: Reduction) -> Callable[[Totals, Array], Array]:
    return lambda totals, values: totals.reduce(reduction, values)


_sum, _min, _max = _on_columns(_SUM), _on_columns(_MIN), _on_columns(_MAX)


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
    below, above = totals.ranked(values.astype(np.float64, copy=False), np.floor(rank), np.ceil(rank))
    return np.where(np.isnan(_max(totals, values)), np.nan, below + (above - below) * (rank - np.floor(rank)))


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
    aggregator.name.lower(): aggregator
    for aggregator in (
        Aggregator("sum(x)", "The total.", _SUM),
        Aggregator("avg(x)", "The mean.", _MEAN),
        Aggregator("min(x)", "The smallest value of a vector.", _MIN, takes=None, gives=None),
        Aggregator("max(x)", "The largest value of a vector.", _MAX, takes=None, gives=None),
        Aggregator("product(x)", "The product; 1 if empty.", Reduction(MULTIPLY), when_empty=1),
        Aggregator("logSumExp(x)", "`log(sum(exp(x)))`, with no overflow.", Reduction(LARGEST, sums=EXPONENTIALS)),
        Aggregator(
            "count(condition)", "How many lines meet it; `T.*` is all of T.", _SUM, _BOOLEAN, takes_all_lines=True
        ),
        Aggregator("any(condition)", "Whether some line meets it.", _ANY, _BOOLEAN, _BOOLEAN),
        Aggregator("all(condition)", "Whether all lines meet it.", _ALL, _BOOLEAN, _BOOLEAN, when_empty=1),
        Aggregator("stdev(x)", "The sample deviation (n − 1). One line counts as none.", _deviation(1), fewest_lines=2),
        Aggregator("stdevp(x)", "The population deviation (n).", _deviation(0)),
        Aggregator("median(x)", "The middle value, or the mean of the two in the middle.", _percentile),
        Aggregator("percentile(x; p)", "The value at the share `p`, from 0 to 1, interpolated.", _percentile, arity=2),
        Aggregator("distinct(x)", "How many different values there are.", _distinct, takes=None, takes_keys=True),
        Aggregator("same(x)", "The one value that all lines hold. Differing values are an error.", _same, None, None),
        Aggregator("first(x)", "The first value, in the order of `sort` or of the table.", _first, None, None),
        Aggregator("last(x)", "The last value, in the order of `sort` or of the table.", _last, None, None),
        Aggregator("cumsum(x)", "The running total, in the order of `scan`.", _SUM, always_runs=True),
        Aggregator(
            "rank()",
            "1, 2, 3… in the order of `scan`, without ties.",
            _SUM,
            arity=0,
            always_runs=True,
            skips_lines=True,
        ),
    )
}
