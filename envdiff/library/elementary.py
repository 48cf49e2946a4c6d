"""The elementary functions, and those that shape a gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable

from envdiff.base.values import CALENDAR_TYPES, Type
from envdiff.library.registry import Rule, define
from envdiff.tape import primitives
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import (
    equal,
    floor,
    is_finite,
    log,
    nearest,
    no_gradient,
    power,
    select,
    tanh,
    with_gradient_of,
)

WHOLE_FLOATS = 2.0**53  # from here on, a float has no digit left to round
_LOW_BITS = 27  # of a float's 53

define("abs(x)", "The absolute value. Its gradient at 0 is 0.")(primitives.absolute)
define("sqrt(x)", "The square root.")(primitives.sqrt)
define("exp(x)", "The exponential.")(primitives.exp)
define("expm1(x)", "`exp(x) - 1`, accurate near 0.")(primitives.expm1)
define("log(x)", "The natural logarithm.")(log)
define("log1p(x)", "`log(1 + x)`, accurate near 0.")(primitives.log1p)
define("sin(x)", "The sine of an angle in radians.")(primitives.sin)
define("cos(x)", "The cosine of an angle in radians.")(primitives.cos)
define("tan(x)", "The tangent of an angle in radians.")(primitives.tan)
define("atan(x)", "The arc tangent, in radians.")(primitives.atan)
define("tanh(x)", "The hyperbolic tangent.")(tanh)
define("noGrad(x)", "The value of `x`, with gradient 0.", alters_gradient=True)(no_gradient)

for _type in (Type.NUMBER, *CALENDAR_TYPES):
    _values = f"(a: {_type}, b: {_type}, ...) -> {_type}"
    define(f"min{_values}", "The smallest argument. A tie shares the gradient evenly.")(
        lambda *values: -_largest(*(-value for value in values))
    )
    define(f"max{_values}", "The largest argument. A tie shares the gradient evenly.")(
        lambda *values: _largest(*values)
    )


def _largest(*values: Operand) -> Operand:
    largest = functools.reduce(primitives.maximum, values)
    if len(values) == 2:
        return largest
    # Pairs would give three tied values a quarter, a quarter and a half.
    ties = [equal(value, largest) for value in values]
    total = sum(select(tie, value, 0.0) for tie, value in zip(ties, values, strict=True))
    return with_gradient_of(largest, total / sum(map(primitives.to_number, ties)))


@define(
    "log(x, base)",
    "The logarithm in another base.",
    Rule(lambda x: x > 0.0, "a logarithm needs a number above 0"),
    Rule(lambda base: (base > 0.0) & ~equal(base, 1.0), "a logarithm's base must be above 0, and not 1"),
)
def _log_in_base(x: Operand, base: Operand) -> Operand:
    ratio = log(x) / log(base)
    whole = nearest(ratio)  # the ratio alone would give 2.9999999999999996 for 1000 and 10
    return with_gradient_of(select(equal(power(base, whole), x) & is_finite(ratio), whole, ratio), ratio)


@define("floor(x)", "Rounds down. Its gradient is 1.", alters_gradient=True)
def _floor(x: Operand) -> Operand:
    return with_gradient_of(floor(x), x)


@define("ceiling(x)", "Rounds up. Its gradient is 1.", alters_gradient=True)
def _ceiling(x: Operand) -> Operand:
    return with_gradient_of(0.0 - floor(-x), x)


@define("round(x)", "Rounds to the nearest whole number, halves to even. Its gradient is 1.", alters_gradient=True)
def _round(x: Operand) -> Operand:
    return with_gradient_of(nearest(x), x)


@define("round(x, digits)", "Rounds to that many decimals. Its gradient is 1.", alters_gradient=True)
def _round_to_digits(x: Operand, digits: Operand) -> Operand:
    scale = power(10.0, primitives.absolute(digits))  # exact, where a negative power of 10 is not
    coarse = _nearest_exactly(x / scale, lambda half: x - half * scale) * scale
    fine = select(primitives.absolute(x * scale) < WHOLE_FLOATS, nearest_product(x, scale) / scale, x)
    return with_gradient_of(select(digits < 0.0, select(is_finite(coarse), coarse, 0.0 * x), fine), x)


def nearest_product(a: Operand, b: Operand) -> Operand:
    """The whole number nearest to the true product, as a format finds it. Dekker's halves multiply exactly."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return _nearest_exactly(
        a * b, lambda half: a_high * b_high - half + a_high * b_low + a_low * b_high + a_low * b_low
    )


def _halves(x: Operand) -> tuple[Operand, Operand]:
    high = primitives.from_bits(primitives.to_bits(x) & -(1 << _LOW_BITS))
    return high, x - high


def _nearest_exactly(rounded: Operand, excess_over: Callable[[Operand], Operand]) -> Operand:
    """A result that was rounded onto a half is no tie: its true excess over that half decides."""
    below = floor(rounded)
    excess = select(equal(rounded - below, 0.5), excess_over(below + 0.5), 0.0)
    return select(excess > 0.0, below + 1.0, select(excess < 0.0, below, nearest(rounded)))


# Beyond the knee, tanh is too flat to learn from, so its tangent takes over and repeats at each multiple of the knee.
_KNEE, _SLOPE_AT_KNEE, _TANH_AT_KNEE = 1.8, 0.10355837, 0.94680601


@define(
    "regularizationTerm(penalty, loss, alpha)",
    "A penalty squashed to about 0 to 1, then scaled to the share `alpha` of `loss`, which gets no gradient from it.",
    alters_gradient=True,
)
def _regularization_term(penalty: Operand, loss: Operand, alpha: Operand) -> Operand:
    sawtooth = _SLOPE_AT_KNEE * (penalty - floor(penalty / _KNEE) * _KNEE) + _TANH_AT_KNEE
    return alpha * no_gradient(loss) * select(penalty < _KNEE, tanh(penalty), sawtooth)
