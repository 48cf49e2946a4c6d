"""How the terms of a group combine into one number. This is written on operands, so it serves columns and tapes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import equal, exp, is_finite, log1p, maximum, no_gradient, select, with_gradient_of


class Fold(NamedTuple):
    """An associative operation."""

    combine: Callable[[Operand, Operand], Operand]
    ufunc: np.ufunc
    identity: float


ADD = Fold(operator.add, np.add, 0.0)
MULTIPLY = Fold(operator.mul, np.multiply, 1.0)
LARGEST = Fold(maximum, np.maximum, -math.inf)


class PeakSums(NamedTuple):
    """Two sums that are relative to the largest term, the peak. They carry the gradient, and the peak has none."""

    alone: Callable[[Operand], Sequence[Operand]]  # (term) -> the sums of a group with no other
    moved: Callable[..., Sequence[Operand]]  # (old peak, new peak, *sums) -> the sums relative to the new one
    result: Callable[..., Operand]  # (peak, *sums)
    changes_value: bool


class Reduction(NamedTuple):
    """A *state* sums up some lines: the fold of their terms, then any peak sums."""

    fold: Fold
    term: Callable[[Operand], Operand] = lambda value: value
    finish: Callable[[Operand, Operand], Operand] = lambda total, count: total
    sums: PeakSums | None = None
    uses_count: bool = False

    def empty(self) -> list[float]:
        return [self.fold.identity, 0.0, 0.0] if self.sums else [self.fold.identity]

    def alone(self, term: Operand) -> list[Operand]:
        return [term, *self.sums.alone(term)] if self.sums else [term]

    def sums_at(self, peak: Operand, state: Sequence[Operand]) -> Sequence[Operand]:
        return self.sums.moved(state[0], peak, *state[1:]) if self.sums else ()

    def merged(self, first: Sequence[Operand], second: Sequence[Operand]) -> list[Operand]:
        total = self.fold.combine(first[0], second[0])
        total = no_gradient(total) if self.sums else total
        return [total, *map(operator.add, self.sums_at(total, first), self.sums_at(total, second))]

    def result(self, state: Sequence[Operand], count: Operand) -> Operand:
        return self.finish(self.sums.result(*state) if self.sums else state[0], count)


# The terms that reach the peak, and their number. Their mean shares the gradient equally among them.
TIES = PeakSums(
    alone=lambda term: (term, 1.0),
    moved=lambda old, new, *sums: [select(equal(old, new), each, 0.0) for each in sums],
    result=lambda peak, tied, ties: with_gradient_of(peak, tied / ties),
    changes_value=False,
)


def _exponentials_moved(old: Operand, new: Operand, rest: Operand, ties: Operand) -> Sequence[Operand]:
    scale, still_tied = exp(select(is_finite(new), old - new, 0.0)), select(equal(old, new), ties, 0.0)
    return rest * scale + (ties * scale - still_tied), still_tied


# The sum of exp(term - peak), with the 1 of each term at the peak set apart, so that a tiny rest is not rounded away.
# The result is the same function of the terms whatever the peak, so all its derivatives are exact, at ties too.
EXPONENTIALS = PeakSums(
    alone=lambda term: (0.0, 1.0),
    moved=_exponentials_moved,
    result=lambda peak, rest, ties: peak + log1p(rest + (ties - 1.0)),
    changes_value=True,
)
