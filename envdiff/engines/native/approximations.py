"""Versions of `exp`, `log` and `tanh` without branches, tables or library calls, for loops in vector lanes.

Each polynomial is `mpmath.chebyfit`, at 60 digits, of the function and range named above it. The stated errors
hold whether or not products fuse with sums. Special values give what NumPy gives.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

from envdiff.tape import primitives
from envdiff.tape.composites import polynomial
from envdiff.tape.nodes import Operand, Primitive
from envdiff.tape.primitives import absolute, equal, from_bits, select, shift_right, to_bits

# (exp(r) - 1 - r) / r^2, for r within 1.0001 log(2) / 2 of 0.
_EXP = (
    0.5000000000000001, 0.16666666666666669, 0.04166666666662413, 0.008333333333330062, 0.0013888888917213717,
    0.00019841269863053618, 2.4801521295954376e-05, 2.7557268459997064e-06, 2.7620088445409746e-07,
    2.510038549551032e-08,
)  # fmt: skip
# (2 atanh(s) - 2 s) / s^3, in s^2, for s up to 3 - 2 sqrt(2).
_LOG = (
    0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508, 0.18182889125261723,
    0.15331721600556042, 0.14616449685043406,
)  # fmt: skip
# The first part has 32 bits, so its product with an exponent is exact.
_LOG_TWO_HIGH, _LOG_TWO_LOW = 0.6931471803691238, 1.9082149292705877e-10

_FRACTION_BITS, _BIAS = 52, 1023
# From here to twice this, floats are the whole numbers, and their low bits are those of an integer.
# That converts between the two, for which AVX2 has no instruction.
_WHOLE = 2.0**_FRACTION_BITS
_SIGN_BIT = to_bits(-0.0)


def _split(x: Operand, offset: int) -> tuple[Operand, Operand]:
    """Writes exp(x) as 2^n (1 + rest). Gives an integer whose low bits are n + offset, and the rest."""
    shifted = x * (1 / math.log(2)) + (_WHOLE + offset)
    n = shifted - (_WHOLE + offset)
    r = x - n * _LOG_TWO_HIGH - n * _LOG_TWO_LOW
    return to_bits(shifted), r + r * r * polynomial(r, _EXP)


def _power_of_two(biased_exponent: Operand) -> Operand:
    return from_bits(biased_exponent << _FRACTION_BITS)


def exp(x: Operand) -> Operand:
    """Within 1.2 ulp."""
    x = select(x > 710.0, 710.0, x)  # overflows, and a NaN passes
    exponent, rest = _split(select(x < -746.0, -746.0, x), 2 * _BIAS)
    # 2^n goes in as two halves, since it may be too large or too small for a float.
    half = shift_right(exponent, 1)
    scale = _power_of_two(half)
    return (scale + scale * rest) * _power_of_two(exponent - half)


def tanh(x: Operand) -> Operand:
    """Within 3 ulp."""
    size = absolute(x)
    exponent, rest = _split(2.0 * select(size > 20.0, 20.0, size), _BIAS)
    scale = _power_of_two(exponent)
    grown = (scale - 1.0) + scale * rest  # exp(2x) - 1, with all its digits near 0
    return from_bits(to_bits(grown / (grown + 2.0)) | (to_bits(x) & _SIGN_BIT))


def log(x: Operand) -> Operand:
    """Within 1.1 ulp."""
    # Writes x as 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    is_subnormal, lowest = x < sys.float_info.min, to_bits(math.sqrt(0.5))
    bits = to_bits(select(is_subnormal, x * _WHOLE, x)) + (to_bits(1.0) - lowest)
    f = from_bits((bits & (2**_FRACTION_BITS - 1)) + lowest) - 1.0
    shifted = from_bits(shift_right(bits, _FRACTION_BITS) | to_bits(_WHOLE))
    n = shifted - select(is_subnormal, _WHOLE + _BIAS + _FRACTION_BITS, _WHOLE + _BIAS)
    # log(1 + f) is 2 atanh(s), and 2 s is f - s f. So the exact f leads, and rounding only touches a correction.
    s = f / (2.0 + f)
    correction = s * (f - s * s * polynomial(s * s, _LOG)) - n * _LOG_TWO_LOW
    special = select(equal(x, 0.0), -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), n * _LOG_TWO_HIGH + (f - correction), special)


IN_LANES: dict[Primitive, Callable[..., Operand]] = {primitives.exp: exp, primitives.log: log, primitives.tanh: tanh}
