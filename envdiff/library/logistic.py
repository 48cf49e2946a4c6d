"""The logistic function and its integral. Both take the exponential of `-abs(x)` only, which cannot overflow."""

from __future__ import annotations

from envdiff.library.registry import define
from envdiff.tape.composites import with_slopes
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import absolute, exp, log1p, select


@define("sigmoid(x)", "`1 / (1 + exp(-x))`, which rises from 0 to 1, free of overflow.")
def sigmoid(x: Operand) -> Operand:
    odds = exp(-absolute(x))
    larger = 1.0 / (1.0 + odds)
    smaller = odds * larger
    return with_slopes(select(x < 0.0, smaller, larger), [x], lambda: [smaller * larger])


@define("softplus(x)", "`log(1 + exp(x))`, a smooth `max(0, x)`, free of overflow.")
def softplus(x: Operand) -> Operand:
    return with_slopes(select(x > 0.0, x, 0.0) + log1p(exp(-absolute(x))), [x], lambda: [sigmoid(x)])
