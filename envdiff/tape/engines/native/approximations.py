"""Versions of `exp`, `log`, `power` and `tanh` without branches, tables or library calls, for loops in vector lanes.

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
from envdiff.tape.primitives import absolute, equal, from_bits, is_whole, select, shift_right, to_bits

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
# (2 atanh(s) - 2 s - 2 s^3 / 3) / s^5, likewise.
_LONG_LOG = (
    0.4, 0.28571428571429364, 0.22222222221656232, 0.18181818335314404, 0.15384594970895457, 0.13334804238225345,
    0.11706248540922386, 0.11723051028097753,
)  # fmt: skip
# The first part has 32 bits, so its product with an exponent is exact.
_LOG_TWO_HIGH, _LOG_TWO_LOW = 0.6931471803691238, 1.9082149292705877e-10

_FRACTION_BITS, _BIAS = 52, 1023
# From here to twice this, floats are the whole numbers, and their low bits are those of an integer.
# That converts between the two, for which AVX2 has no instruction.
_WHOLE = 2.0**_FRACTION_BITS


def _split_exp(x: Operand, low: Operand, offset: int) -> tuple[Operand, Operand]:
    """Writes exp(x + low) as 2^n (1 + rest). Gives an integer whose low bits are n + offset, and the rest."""
    shifted = x * (1 / math.log(2)) + (_WHOLE + offset)
    n = shifted - (_WHOLE + offset)
    r = x - n * _LOG_TWO_HIGH - (n * _LOG_TWO_LOW - low)
    return to_bits(shifted), r + r * r * polynomial(r, _EXP)


def _power_of_two(biased_exponent: Operand) -> Operand:
    return from_bits(biased_exponent << _FRACTION_BITS)


def _with_sign_of(x: Operand, size: Operand) -> Operand:
    return from_bits(to_bits(size) | (to_bits(x) & to_bits(-0.0)))


def exp(x: Operand, low: Operand = 0.0) -> Operand:
    """Within 1.2 ulp. `low` holds further digits of x."""
    x = select(x > 710.0, 710.0, x)  # overflows, and a NaN passes
    exponent, rest = _split_exp(select(x < -746.0, -746.0, x), low, 2 * _BIAS)
    # 2^n goes in as two halves, since it may be too large or too small for a float.
    half = shift_right(exponent, 1)
    scale = _power_of_two(half)
    return (scale + scale * rest) * _power_of_two(exponent - half)


def tanh(x: Operand) -> Operand:
    """Within 3 ulp."""
    size = absolute(x)
    exponent, rest = _split_exp(2.0 * select(size > 20.0, 20.0, size), 0.0, _BIAS)
    scale = _power_of_two(exponent)
    grown = (scale - 1.0) + scale * rest  # exp(2x) - 1, with all its digits near 0
    return _with_sign_of(x, grown / (grown + 2.0))


def _split_log(x: Operand) -> tuple[Operand, Operand]:
    """Writes x as 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). Gives n and f."""
    is_subnormal, lowest = x < sys.float_info.min, to_bits(math.sqrt(0.5))
    bits = to_bits(select(is_subnormal, x * _WHOLE, x)) + (to_bits(1.0) - lowest)
    shifted = from_bits(shift_right(bits, _FRACTION_BITS) | to_bits(_WHOLE))
    n = shifted - select(is_subnormal, _WHOLE + _BIAS + _FRACTION_BITS, _WHOLE + _BIAS)
    return n, from_bits((bits & (2**_FRACTION_BITS - 1)) + lowest) - 1.0


def _or_special_log(x: Operand, logarithm: Operand) -> Operand:
    special = select(equal(x, 0.0), -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), logarithm, special)


def log(x: Operand) -> Operand:
    """Within 1.1 ulp."""
    n, f = _split_log(x)
    # log(1 + f) is 2 atanh(s), and 2 s is f - s f. So the exact f leads, and rounding only touches a correction.
    s = f / (2.0 + f)
    correction = s * (f - s * s * polynomial(s * s, _LOG)) - n * _LOG_TWO_LOW
    return _or_special_log(x, n * _LOG_TWO_HIGH + (f - correction))


def _cut(x: Operand, bits: int) -> tuple[Operand, Operand]:
    """The leading bits of x, and the rest. Products of short numbers are exact, fused or not."""
    high = from_bits(to_bits(x) & -(2 ** (_FRACTION_BITS + 1 - bits)))
    return high, x - high


def _long_log(x: Operand) -> tuple[Operand, Operand]:
    """log(x) to about 63 bits, as a part of 26 bits and the rest."""
    n, f = _split_log(x)
    inverse = 1.0 / (2.0 + f)
    s = f * inverse
    (s_high, _), (f_high, f_low) = _cut(s, 12), _cut(f, 26)
    s_low = (f - 2.0 * s_high - s_high * f_high - s_high * f_low) * inverse
    # Of 2 atanh(s) = 2 s + 2 s^3 / 3 + ..., the first two terms are exact for s_high. All else is below s / 500.
    square, cube, two_thirds = s * s, s_high * s_high * s_high, _cut(2 / 3, 16)[0]
    tail = square * square * s * polynomial(square, _LONG_LOG) + (2.0 - 3.0 * two_thirds) / 3.0 * cube
    tail = tail + s_low * (2.0 + 2 / 3 * (square + s * s_high + s_high * s_high)) + n * _LOG_TWO_LOW
    high, _ = _cut(n * _LOG_TWO_HIGH + 2.0 * s_high + two_thirds * cube + tail, 26)
    return _or_special_log(x, high), n * _LOG_TWO_HIGH - high + 2.0 * s_high + two_thirds * cube + tail


def power(x: Operand, y: Operand) -> Operand:
    """Within 3 ulp. The exponent `y log(x)` is kept in two parts, since `exp` magnifies its error up to 700 times."""
    (log_high, log_low), (y_high, y_low) = _long_log(absolute(x)), _cut(y, 26)
    is_in_range = absolute(y * log_high) < 750.0
    high, low = select(is_in_range, y_high, y) * log_high, select(is_in_range, y_low * log_high + y * log_low, 0.0)
    size = select(equal(y, 0.0) | equal(absolute(x), 1.0), 1.0, exp(high, low))
    of_fraction = select((x < 0.0) & (x > -math.inf), math.nan, size)
    return select(is_whole(y), select(is_whole(0.5 * y), size, _with_sign_of(x, size)), of_fraction)


IN_LANES: dict[Primitive, Callable[..., Operand]] = {
    primitives.exp: exp,
    primitives.log: log,
    primitives.power: power,
    primitives.tanh: tanh,
}
