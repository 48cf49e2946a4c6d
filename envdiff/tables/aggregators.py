"""The aggregators. Each is one record, for totals, running totals and windows. A `Reduction` serves tapes too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from envdiff.base import limits
from envdiff.base.decisions import SHARE_TOLERANCE
from envdiff.base.errors import EnvdiffError
from envdiff.base.ragged import bounds_of, chunks, expand
from envdiff.base.values import (
    CALENDAR_TYPES,
    COMPARABLE_TYPES,
    ORDERED_TYPES,
    Array,
    Column,
    Type,
    concatenated,
    text_column,
)
from envdiff.library.ranvars import algebra, sums, zedfuncs
from envdiff.tables import piecewise_aggregators as piecewise
from envdiff.tables.folds import Ranges, Running, Totals
from envdiff.tables.keys import Groups, encode, ordering, sort_key
from envdiff.tables.reductions import ADD, EXPONENTIALS, LARGEST, MULTIPLY, TIES, Reduction
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import minimum

_MOST_LINES_IN_RANGES = 1_000_000_000  # about a minute's work


class Reach(IntEnum):
    """The most that a rule can do in one go. For more, it is given each result's lines as a group of their own."""

    GROUPS = 0
    RUNNING = 1
    WINDOWS = 2


class OnColumns(NamedTuple):
    """A rule that takes and gives columns: (totals, values, *further arguments)."""

    compute: Callable[..., Column]


_NUMBERS, _BOOLEANS, _ANY_TYPE = (Type.NUMBER,), (Type.BOOLEAN,), tuple(Type)


class Aggregator(NamedTuple):
    signature: str
    description: str
    rule: Reduction | OnColumns | Callable[..., Array]  # or (totals, values[, share]). An empty group's is not used
    takes: tuple[Type, ...] = _NUMBERS
    gives: Type | None = Type.NUMBER  # None: the type of its last argument, a share aside
    when_empty: float | None = None  # None: the type's zero
    fewest_lines: int = 1  # a group with fewer counts as empty
    further: tuple[tuple[Type, ...], ...] = ()  # the types of its other arguments, which have a value on each line
    reach: Reach = Reach.WINDOWS
    takes_nothing: bool = False
    takes_share: bool = False  # last, with a value for each result
    takes_weight: bool = False  # last, and optional. A line of no weight does not count
    always_runs: bool = False  # it needs `scan`
    needs_order: bool = False  # it needs `scan` or `sort`
    skips_lines: bool = False  # when it runs, a line that fails `when` gets the default, not the result so far
    takes_all_lines: bool = False  # `T.*`
    takes_keys: bool = False  # it tells its values apart, so they must be finite
    # For a tape: from a line's value, that of the line picked so far and whether there is one, whether it takes over.
    takes_over: Callable[[Operand, Operand, Operand], Operand] | None = None
    starts_at_one: bool = False  # with no line, it gives the zedfunc that is its first argument from 1 on

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0]

    @property
    def arities(self) -> range:
        least = 1 - self.takes_nothing + len(self.further) + self.takes_share
        return range(least, least + 1 + self.takes_weight)

    @property
    def in_blocks(self) -> bool:
        return isinstance(self.rule, Reduction)

    @property
    def is_zero_if_empty(self) -> bool:
        """Whether its rule gives 0 for no lines, so that they need no counting."""
        return self.rule is _SUM and not self.skips_lines

    def compute(self, totals: Totals, arguments: Sequence[Column], share: Array | None = None) -> Column:
        """A result for each group or range."""
        needed = Reach.RUNNING if isinstance(totals, Running) else Reach.WINDOWS
        if isinstance(totals, Ranges) and self.reach < needed:
            return self._range_by_range(totals, arguments)
        if isinstance(self.rule, OnColumns):
            return self.rule.compute(totals, *arguments)
        values = arguments[0].values
        if isinstance(self.rule, Reduction):
            return _typed(totals.reduce(self.rule, values), arguments[0], self.gives)
        return _typed(self.rule(totals, values, *([] if share is None else [share])), arguments[0], self.gives)

    def _range_by_range(self, ranges: Ranges, arguments: Sequence[Column]) -> Column:
        counts, parts = ranges.ends - ranges.starts, []
        if counts.sum() > _MOST_LINES_IN_RANGES:
            message = f"`{self.name}` would go over {counts.sum():,} lines, and the limit is {_MOST_LINES_IN_RANGES:,}."
            raise EnvdiffError(f"{message} Use shorter windows, or more groups.")
        filled = np.flatnonzero(counts)
        for some in (filled[chunk] for chunk in chunks(counts[filled])):
            groups, positions = expand(counts[some])
            lines = ranges.starts[some][groups] + positions
            parts.append(self.compute(Totals(len(lines), groups, len(some)), [each.take(lines) for each in arguments]))
        return concatenated(parts).take(np.maximum(np.cumsum(counts > 0) - 1, 0))


def _typed(results: Array, taken: Column, type_: Type | None) -> Column:
    if type_ is None and taken.dictionary is not None:
        return taken.holding(np.nan_to_num(results, posinf=0, neginf=0).astype(taken.values.dtype))
    type_ = type_ or taken.type
    return Column(type_, np.asarray(results.astype(type_.traits.dtype, copy=False)))


class ValuesDiffer(Exception):
    """Raised with which results are at fault, two values that each of those saw, what is wrong, and the cure."""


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


def _edge(edge: Callable[[Totals, Array], Array], totals: Totals, numbers: Array | None = None) -> Array:
    """The first or the last line that each result covers, or the least or the greatest of their numbers."""
    return (
        edge(totals, np.arange(totals.lines) if numbers is None else numbers).clip(0, totals.lines - 1).astype(np.intp)
    )


_FIRST = OnColumns(lambda totals, values: values.take(_edge(_min, totals)))
_LAST = OnColumns(lambda totals, values: values.take(_edge(_max, totals)))


def _deviation(lost_degrees: int) -> Callable[[Totals, Array], Array]:
    def compute(totals: Totals, values: Array) -> Array:
        gaps = values - totals.on_lines(values[_edge(_min, totals)]).astype(np.float64)  # so that little cancels below
        squares = _sum(totals, gaps * gaps) - _sum(totals, gaps) ** 2 / totals.counts
        return np.sqrt(np.maximum(squares, 0) / (totals.counts - lost_degrees))

    return compute


def _percentile(totals: Totals, values: Array, share: Array | float = 0.5) -> Array:
    rank = share * np.maximum(totals.counts - 1, 0)
    below, above = totals.ranked(values.astype(np.float64, copy=False), np.floor(rank), np.ceil(rank))
    return np.where(np.isnan(_max(totals, values)), np.nan, below + (above - below) * (rank - np.floor(rank)))


def _distinct(totals: Totals, values: Array) -> Array:
    is_new = np.zeros(len(values), bool)
    is_new[Groups([totals.groups, values]).first_lines()] = True
    return _sum(totals, is_new)


def _least_reaching(totals: Totals, values: Array, share: Array) -> Array:
    rank = np.ceil((share - SHARE_TOLERANCE) * totals.counts) - 1
    return totals.ranked(values.astype(np.float64, copy=False), np.maximum(rank, 0))[0]


def _same(totals: Totals, column: Column) -> Column:
    column = column if column.type.traits.is_comparable else piecewise.with_one_code_each(column)
    low, high = _min(totals, column.values), _max(totals, column.values)
    if (low < high).any():
        seen = (_typed(each, column, None) for each in (low, high))
        raise ValuesDiffer(low < high, *seen, "differing values", "Aggregate them, or pick one with `first`.")
    return _typed(low, column, None)


def _single(totals: Totals, column: Column) -> Column:
    first, last = _FIRST.compute(totals, column), _LAST.compute(totals, column)
    if (totals.counts > 1).any():
        raise ValuesDiffer(totals.counts > 1, first, last, "several lines", "To take any one, use `whichever`.")
    return first


def _label_of_extreme(descends: bool) -> OnColumns:
    def compute(totals: Totals, values: Column, labels: Column) -> Column:
        keys = sort_key(values, descends)
        if not isinstance(totals, Ranges):  # then no sort is needed
            is_extreme = keys == totals.on_lines(_min(totals, keys))
            return labels.take(_edge(_min, totals, np.where(is_extreme, np.arange(totals.lines), np.inf)))
        order, ranks = ordering([keys]), np.empty(totals.lines, np.intp)
        ranks[order] = np.arange(totals.lines)
        return labels.take(order[_edge(_min, totals, ranks)])

    return OnColumns(compute)


def _mode(totals: Totals, values: Array) -> Array:
    """Each line has seen its own value some number of times. The line with the most has the mode."""
    (distinct, codes), times = encode(values), np.empty(totals.lines)
    pairs = Groups([totals.groups, codes]).codes
    times[ordering([pairs])] = expand(np.bincount(pairs))[1]
    best = _max(totals, times * len(distinct) + (len(distinct) - 1 - codes.astype(np.int64)))
    return distinct[::-1][np.maximum(best, 0).astype(np.int64) % len(distinct)]


def _join(totals: Totals, texts: Column, separators: Column) -> Column:
    order, ranges = totals.as_ranges()
    words, firsts = texts.to_numpy()[order].tolist(), order.take(ranges.starts, mode="clip")
    groups = list(zip(separators.take(firsts).to_numpy(), ranges.starts.tolist(), ranges.ends.tolist(), strict=True))
    letters = bounds_of(np.fromiter(map(len, words), np.int64))
    lengths = [letters[end] - letters[start] + len(separator) * (end - start - 1) for separator, start, end in groups]
    if max(lengths) > limits.TEXT_CHARACTERS:
        raise EnvdiffError(f"This text would be longer than {limits.TEXT_CHARACTERS:,} characters, which is the limit.")
    limits.require_memory(sum(lengths), "This text column", None)
    return text_column(separator.join(words[start:end]) for separator, start, end in groups)


def _picker(signature: str, description: str, rule: OnColumns) -> Aggregator:
    takes_over = {_FIRST: lambda value, best, has_one: ~has_one, _LAST: lambda value, best, has_one: has_one | ~has_one}
    return Aggregator(signature, description, rule, _ANY_TYPE, None, takes_over=takes_over.get(rule))


def _extreme(signature: str, description: str, descends: bool) -> Aggregator:
    def takes_over(value: Operand, best: Operand, has_one: Operand) -> Operand:
        return ~has_one | (value > best if descends else value < best)

    traits: dict[str, Any] = {"further": (_ANY_TYPE,), "takes_keys": True, "takes_over": takes_over}
    return Aggregator(signature, description, _label_of_extreme(descends), ORDERED_TYPES, None, **traits)


def _folding(signature: str, description: str, type_: Type, combine: piecewise.Combine) -> Aggregator:
    return Aggregator(signature, description, OnColumns(piecewise.folding(combine)), (type_,), None)


def _weighing(signature: str, description: str, type_: Type, rule: Callable[..., Column]) -> Aggregator:
    traits: dict[str, Any] = {"reach": Reach.GROUPS, "takes_weight": True, "takes_keys": True}
    return Aggregator(signature, description, OnColumns(rule), (type_,), Type.RANVAR, **traits)


def _price_breaks(signature: str, description: str, reprices: bool) -> Aggregator:
    traits: dict[str, Any] = {"reach": Reach.GROUPS, "further": (_NUMBERS, _NUMBERS), "takes_keys": True}
    rule = OnColumns(piecewise.price_breaks(reprices))
    return Aggregator(signature, description, rule, gives=Type.ZEDFUNC, starts_at_one=True, **traits)


_BOOLEAN, _TEXTS, _KEYS = Type.BOOLEAN, (Type.TEXT,), COMPARABLE_TYPES
FORMS = (
    Aggregator("sum(x)", "The total.", _SUM),
    Aggregator("avg(x)", "The mean.", _MEAN),
    Aggregator("min(x)", "The smallest value of a vector.", _MIN, _KEYS, None),
    Aggregator("max(x)", "The largest value of a vector.", _MAX, _KEYS, None),
    Aggregator("product(x)", "The product; 1 if empty.", Reduction(MULTIPLY), when_empty=1),
    Aggregator("logSumExp(x)", "`log(sum(exp(x)))`, with no overflow.", Reduction(LARGEST, sums=EXPONENTIALS)),
    Aggregator("count(condition)", "How many lines meet it; `T.*` is all of T.", _SUM, _BOOLEANS, takes_all_lines=True),
    Aggregator("ratio(condition)", "The share of the lines that meet it.", _MEAN, _BOOLEANS),
    Aggregator("any(condition)", "Whether some line meets it.", _ANY, _BOOLEANS, _BOOLEAN),
    Aggregator("all(condition)", "Whether all lines meet it.", _ALL, _BOOLEANS, _BOOLEAN, when_empty=1),
    Aggregator(
        "stdev(x)", "The sample deviation (n − 1). One line counts as none.", _deviation(1),
        fewest_lines=2, reach=Reach.RUNNING,
    ),
    Aggregator("stdevp(x)", "The population deviation (n).", _deviation(0), reach=Reach.RUNNING),
    Aggregator("median(x)", "The middle value, or the mean of the two in the middle.", _percentile),
    Aggregator(
        "percentile(x; p)", "The value at the share `p`, from 0 to 1, interpolated. `p` may be a column.", _percentile,
        takes_share=True,
    ),
    Aggregator(
        "percentile(x: date or text; p)", "The least value that a share `p` of the lines do not exceed.",
        _least_reaching, (*CALENDAR_TYPES, Type.TEXT), None, takes_share=True,
    ),
    Aggregator(
        "mode(x)", "The commonest value; the smallest on a tie.", _mode, _KEYS, None,
        reach=Reach.RUNNING, takes_keys=True,
    ),
    Aggregator(
        "distinct(x)", "How many different values there are.", _distinct, _KEYS, reach=Reach.RUNNING, takes_keys=True
    ),
    Aggregator(
        "areSame(x)", "Whether all lines hold one value.", lambda totals, x: _min(totals, x) >= _max(totals, x),
        _KEYS, _BOOLEAN, when_empty=1, takes_keys=True,
    ),
    _picker("same(x)", "The one value that all lines hold. Differing values are an error.", OnColumns(_same)),
    _picker("single(x)", "The value of the only line. Two lines are an error.", OnColumns(_single)),
    _picker("whichever(x)", "The value of any one line.", _FIRST),
    _picker("first(x)", "The first value, in the order of `sort` or of the table.", _FIRST),
    _picker("last(x)", "The last value, in the order of `sort` or of the table.", _LAST),
    _extreme("argmax(x, label)", "The label of the line with the largest `x`; the first on a tie.", descends=True),
    _extreme("argmin(x, label)", "The label of the line with the smallest `x`; the first on a tie.", descends=False),
    Aggregator(
        "join(t; separator)", "The texts end to end, in the order of `sort` or of the table.", OnColumns(_join),
        _TEXTS, Type.TEXT, further=(_TEXTS,), reach=Reach.GROUPS,
    ),
    Aggregator("cumsum(x)", "The running total, in the order of `scan`.", _SUM, always_runs=True),
    Aggregator(
        "rank()", "1, 2, 3… in the order of `scan`, without ties.", _SUM, _BOOLEANS,
        takes_nothing=True, always_runs=True, skips_lines=True,
    ),
    _weighing("ranvar(x[, weight])", "The law of the rounded values.", Type.NUMBER, piecewise.empirical),
    _weighing("mixture(r: ranvar[, weight])", "The law of a draw from a random line.", Type.RANVAR, piecewise.mixture),
    _folding("sum(r: ranvar)", "The law of the total of independent draws.", Type.RANVAR, sums.add),
    _folding("max(r: ranvar)", "The law of the largest of independent draws.", Type.RANVAR, algebra.maximum),
    _folding("min(r: ranvar)", "The law of the smallest of independent draws.", Type.RANVAR, algebra.minimum),
    _folding("sum(z: zedfunc)", "The total, point by point.", Type.ZEDFUNC, zedfuncs.add),
    _folding("max(z: zedfunc)", "The largest, point by point.", Type.ZEDFUNC, zedfuncs.maximum),
    _folding("min(z: zedfunc)", "The smallest, point by point.", Type.ZEDFUNC, zedfuncs.minimum),
    _price_breaks("pricebrk.m(start, from, price)", "The k-th unit's price, if a break reprices the order.", True),
    _price_breaks("pricebrk.f(start, from, price)", "The k-th unit's price, if a break holds from there on.", False),
)  # fmt: skip


def forms_of(name: str) -> list[Aggregator]:
    return [form for form in FORMS if form.name.lower() == name]


AGGREGATORS = {form.name.lower(): forms_of(form.name.lower())[0] for form in FORMS}
