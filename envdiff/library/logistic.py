"""The logistic function and its integral. Both take the exponential of `-abs(x)` only, which cannot overflow."""

from __future__ import annotations

from envdiff.library.registry import define
from envdiff.tape.composites import with_slopes
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import exp, log1p, select


def long_odds(x: Operand) -> Operand:
    """`exp(-abs(x))`. At 0 it has the derivatives of one side, where `abs` would have none."""
    return exp(select(x < 0.0, x, -x))


def chances(x: Operand) -> tuple[Operand, Operand]:
    """`sigmoid(x)` and `sigmoid(-x)`, from one exponential."""
    odds = long_odds(x)
    larger = 1.0 / (1.0 + odds)
    smaller = odds * larger
    rising = with_slopes(select(x < 0.0, smaller, larger), [x], lambda: [smaller * larger])
    return rising, with_slopes(select(x < 0.0, larger, smaller), [x], lambda: [-(smaller * larger)])


@define("sigmoid(x)", "`1 / (1 + exp(-x))`, which rises from 0 to 1, free of overflow.")
def sigmoid(x: Operand) -> Operand:
    return chances(x)[0]


@define("softplus(x)", "`log(1 + exp(x))`, a smooth `max(0, x)`, free of overflow.")
def softplus(x: Operand) -> Operand:
    return with_slopes(select(x > 0.0, x, 0.0) + log1p(long_odds(x)), [x], lambda: [sigmoid(x)])
