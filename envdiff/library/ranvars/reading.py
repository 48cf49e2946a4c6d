"""Numbers read off ranvars and zedfuncs. This is written on operands, so it serves both columns and tapes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from envdiff.base.arrays import Array
from envdiff.base.decisions import SHARE_TOLERANCE
from envdiff.base.piecewise import Piecewise
from envdiff.base.ragged import totals_before
from envdiff.tape.nodes import Buffer, Kind, Node, Operand
from envdiff.tape.primitives import equal, floor, maximum, no_gradient, select

Derived = TypeVar("Derived")


class Reader:
    """Some lines of a column: an array of their numbers, or a node that has one."""

    def __init__(self, column: Piecewise, lines: Operand) -> None:
        self.column, self.lines = column, lines
        self._buffers: dict[int, tuple[Array, Buffer]] = {}

    def at(self, array: Array, index: Operand, kind: Kind = Kind.NUMBER) -> Operand:
        if not isinstance(index, Node):
            return kind.cast(array[index])
        if id(array) not in self._buffers:
            self._buffers[id(array)] = array, index.builder.arrays.data("pieces", array, kind)
        return index.builder.load(self._buffers[id(array)][1], index)

    def moment(self, name: str) -> Operand:
        return self.at(getattr(self.column.source, name), self.at(self.column.codes, self.lines, Kind.INDEX))

    @property
    def pieces(self) -> Any:
        return self.column.pieces

    def derived(self, compute: Callable[[Any], Derived]) -> Derived:
        if compute not in self.pieces.derived:
            self.pieces.derived[compute] = compute(self.pieces)
        return self.pieces.derived[compute]

    @cached_property
    def ends(self) -> tuple[Operand, Operand]:
        """The first entry, and the closing one."""
        return self.at(self.column.starts, self.lines, Kind.INDEX), self.at(self.column.stops, self.lines, Kind.INDEX)

    def last_entry(self, array: Array, holds: Callable[[Operand], Operand]) -> Operand:
        """By bisection, the last piece whose value in the array passes the test, or else the first."""
        entry, stop = self.ends
        for bit in reversed(range((self.pieces.most_pieces - 2).bit_length())):
            probe = select(entry + (1 << bit) < stop, entry + (1 << bit), entry)
            entry = select(holds(self.at(array, probe)), probe, entry)
        return entry

    def entry_at(self, k: Operand) -> Operand:
        return self.last_entry(self.pieces.edges, lambda edge: edge <= k)

    def extent(self, entry: Operand) -> tuple[Operand, Operand]:
        """A piece's first value and its width."""
        low = self.at(self.pieces.edges, entry)
        return low, self.at(self.pieces.edges, entry + 1) - low


def ceiling(x: Operand) -> Operand:
    return 0.0 - floor(-x)


def _clipped(x: Operand, low: Operand, high: Operand) -> Operand:
    return maximum(low, -maximum(-x, -high))


def dispersion(law: Reader) -> Operand:
    mean, variance = law.moment("means"), law.moment("variances")
    return select(equal(mean, 0.0) & equal(variance, 0.0), 1.0, variance / mean)


def cdf(law: Reader, k: Operand) -> Operand:
    k = floor(no_gradient(k))
    entry = law.entry_at(k)
    low, width = law.extent(entry)
    share = _clipped((k + 1.0 - low) / width, 0.0, 1.0)
    return (1.0 - share) * law.at(law.pieces.below, entry) + share * law.at(law.pieces.below, entry + 1)


def mass(law: Reader, a: Operand, b: Operand) -> Operand:
    return maximum(cdf(law, b) - cdf(law, ceiling(a) - 1.0), 0.0)


def quantile(law: Reader, share: Operand) -> Operand:
    last, sought = law.at(law.pieces.edges, law.ends[1]) - 1.0, no_gradient(share) - SHARE_TOLERANCE
    entry = law.last_entry(law.pieces.below, lambda below: below < sought)
    low, width = law.extent(entry)
    needed = (sought - law.at(law.pieces.below, entry)) / law.at(law.pieces.values, entry)
    return select(share >= 1.0, last, low + _clipped(ceiling(needed * width) - 1.0, 0.0, width - 1.0))


def _coefficients(function: Reader, entry: Operand) -> list[Operand]:
    terms = function.pieces.values.shape[1]
    flat = function.pieces.values.reshape(-1)
    return [function.at(flat, entry * terms + power) for power in range(terms)]


def horner(coefficients: Any, k: Operand) -> Operand:
    """The polynomial with those coefficients of 1, k, k² and so on."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * k + coefficient
    return total


def value_at(function: Reader, k: Operand) -> Operand:
    whole = floor(no_gradient(k))
    here, after = (horner(_coefficients(function, function.entry_at(at)), at) for at in (whole, whole + 1.0))
    return here + (k - whole) * (after - here)


MOST_TERMS = 6  # of a polynomial that `_summed` is exact for


def _summed(coefficients: Any, low: Operand, count: Operand) -> Operand:
    """The polynomial's sum over `count` integers, from its Taylor series at their centre, whose odd terms cancel."""
    centre, variance = low + (count - 1.0) / 2.0, (count * count - 1.0) / 12.0
    total = horner(coefficients, centre)
    for order, moment in ((2, variance), (4, variance * (3.0 * count * count - 7.0) / 20.0)):
        coefficients = [each * (power + 1) * (power + 2) for power, each in enumerate(coefficients[2:])]
        if coefficients:
            total = total + horner(coefficients, centre) * moment / (2.0 if order == 2 else 24.0)
    return total * count


def integral(function: Reader, a: Operand, b: Operand) -> Operand:
    a, b, pieces = ceiling(no_gradient(a)), floor(no_gradient(b)), function.pieces
    first, last = function.entry_at(a), function.entry_at(b)
    is_one_piece = last <= first
    head_end = select(is_one_piece, b + 1.0, function.at(pieces.edges, first + 1))
    head = _summed(_coefficients(function, first), a, head_end - a)
    tail_start = function.at(pieces.edges, last)
    tail = _summed(_coefficients(function, last), tail_start, b + 1.0 - tail_start)
    totals = function.derived(_totals)
    between = function.at(totals, last) - function.at(totals, first + 1)
    return select(a > b, 0.0, select(is_one_piece, head, head + between + tail))


def _totals(pieces: Any) -> Array:
    """The sum of the inner pieces before each entry. The outer ones are endless, and would drown the others."""
    sums = _summed(list(pieces.values.T), pieces.edges.astype(float), pieces.widths().astype(float))
    sums[pieces.bounds[:-1]] = sums[pieces.bounds[1:] - 2] = 0.0
    return totals_before(sums, pieces.bounds)
