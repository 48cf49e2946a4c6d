"""The logarithm of the gamma function, and the remainder of Stirling's formula.

Each polynomial is `mpmath.chebyfit` of a *derivative*, at 60 digits. Its integral gives the value, so both are
accurate from one list of coefficients.
"""

from __future__ import annotations

import math

from envdiff.library.registry import Rule, define
from envdiff.tape.composites import polynomial, with_slopes
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import log, nearest, select

HALF_LOG_TWO_PI = 0.5 * math.log(math.tau)
STIRLING_FROM = 4

# x^2 (log(x) - 1/(2x) - digamma(x)), in 1/x^2 from 0 to 1/16.
_STIRLING = (
    0.0833333333333333, -0.00833333333322018, 0.003968253907681641, -0.00416665393289541, 0.007574376314502456,
    -0.021004729764303443, 0.07978585893797804, -0.3487583555569305, 1.317667749896685, -2.7632461441771197,
)  # fmt: skip
# digamma(2 + t), for t from -1/2 to 1/2.
_NEAR_TWO = (
    0.4227843350984671, 0.6449340668482265, -0.2020569031595463, 0.0823232337111142, -0.036927755148477855,
    0.017343061987002775, -0.008349277172941556, 0.004077356093467191, -0.0020083970991551137, 0.0009945772640778297,
    -0.0004941396908320866, 0.00024606209984845043, -0.00012304038908524188, 6.141163434356007e-05,
    -2.9327822939972998e-05, 1.4652136672418665e-05, -1.0185430052735478e-05, 5.0912346119533245e-06,
)  # fmt: skip


def stirling_remainder(inverse: Operand) -> Operand:
    """What `log_gamma(x)` adds to `(x - 1/2) log(x) - x + log(2 pi) / 2`. Takes 1/x, for x from 4 to infinity."""
    return inverse * polynomial(inverse * inverse, [term / (2 * n + 1) for n, term in enumerate(_STIRLING)])


def stirling_slope(inverse: Operand) -> Operand:
    """The derivative of that remainder in 1/x."""
    return polynomial(inverse * inverse, _STIRLING)


@define(
    "logGamma(x)",
    "The logarithm of the gamma function, so that `logGamma(n + 1)` is the logarithm of n factorial.",
    Rule(lambda x: x > 0.0, "the argument must be above 0"),
)
def log_gamma(x: Operand) -> Operand:
    """Within 12 ulp for all x > 0, and exactly 0 at 1 and 2.

    The gradient, digamma, is within 1e-15 of the larger of its size and 1.
    """
    is_large = x >= STIRLING_FROM
    # A small x goes to 2 + t by whole steps. Each divides or multiplies gamma by one factor.
    whole = nearest(x)
    t = x - whole
    factors = select(whole < 2.0, x, select(whole > 2.0, x - 1.0, 1.0)) * select(
        whole < 1.0, x + 1.0, select(whole > 3.0, x - 2.0, 1.0)
    )
    argument = select(is_large, x, factors)
    logarithm, inverse, sign = log(argument), 1.0 / argument, select(whole < 2.0, -1.0, 1.0)

    large = (x - 0.5) * (logarithm - 1.0) + (stirling_remainder(inverse) + (HALF_LOG_TWO_PI - 0.5))
    small = t * polynomial(t, [term / (n + 1) for n, term in enumerate(_NEAR_TWO)]) + sign * logarithm

    def digamma() -> list[Operand]:
        of_large = logarithm - inverse * (0.5 + inverse * stirling_slope(inverse))
        of_factors = select(
            whole < 2.0,
            select(whole < 1.0, 2.0 * x + 1.0, 1.0),
            select(whole > 3.0, 2.0 * x - 3.0, whole - 2.0),
        )
        return [select(is_large, of_large, polynomial(t, _NEAR_TWO) + sign * of_factors * inverse)]

    return with_slopes(select(is_large, large, small), [x], digamma)
