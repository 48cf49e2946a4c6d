"""The standard normal law's cumulative function, its logarithm and its inverse.

All rest on the law's *hazard*: the density at t over the chance of exceeding t. It is t plus an excess that falls like
1/t. Approximating that excess alone leaves nothing to cancel in the tails, in values or in derivatives.
"""

from __future__ import annotations

import math

from envdiff.library.gamma import HALF_LOG_TWO_PI
from envdiff.library.registry import Rule, define
from envdiff.tape.composites import polynomial, with_slopes
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import absolute, exp, floor, log, log1p, select, sqrt

# `mpmath.chebyfit`, at 60 digits, of (t + 4) (hazard(t) - t), in 1 - 8 / (t + 4) from -1 to 1.
_EXCESS = (
    1.8048571559157687, -1.18220450151928, 0.4019567038062288, 0.06751792792284782, -0.1382244914787331,
    0.033703667650094894, 0.03165652747904836, -0.020800454244205673, -0.004488589747878166, 0.007961410396704833,
    -0.0003735871057491836, -0.0024857869352861305, 0.0005948618440949642, 0.0006654707220061016,
    -0.00028931222653499997, -0.0001502488126657709, 0.00010493709632404862, 2.5404992047037816e-05,
    -3.179295944371273e-05, -1.1300648223083446e-06, 8.214386508394698e-06, -1.5226685562731712e-06,
    -1.7714732778080915e-06, 9.006457466113773e-07, 2.97504135740363e-07, -3.3558506235372105e-07,
    -3.270878918127212e-08, 9.08708562218324e-08, 1.1214856428801848e-09, -1.6466605733343293e-08,
    1.5254235020434747e-10, 1.4904498288267256e-09,
)  # fmt: skip
_ROOT_TWO_PI = math.sqrt(math.tau)
_UNDERFLOW_FROM = 40.0  # deviations from the mean
_SERIES_BELOW = 0.03  # the quantiles that five terms of their series give exactly
_HIGHEST_DERIVATIVE = 3  # that of a log-determinant, in Laplace's approximation

define("pi()", "The ratio of a circle's length to its diameter.")(lambda: math.pi)


def _excess(t: Operand) -> Operand:
    inverse = 1.0 / (t + 4.0)
    return inverse * polynomial(1.0 - 8.0 * inverse, _EXCESS)


def _size(x: Operand) -> Operand:
    """`abs(x)`, with the slope of the branch that is taken at 0."""
    return select(x < 0.0, -x, x)


def _density(x: Operand) -> Operand:
    """A rounded square would cost ten bits in the tails, so the exponent goes in as an exact part and a small one."""
    x = select(absolute(x) > _UNDERFLOW_FROM, _UNDERFLOW_FROM, x)
    coarse = floor(16.0 * x) / 16.0
    return exp(-0.5 * (x - coarse) * (x + coarse)) / _ROOT_TWO_PI * exp(-0.5 * coarse * coarse)


def _smaller_tail(x: Operand) -> Operand:
    return _density(x) / (_size(x) + _excess(_size(x)))


@define("normalCdf(x)", "The probability that a normal draw with mean 0 and deviation 1 is below `x`.")
def normal_cdf(x: Operand) -> Operand:
    tail = select(absolute(x) > 0.0, _smaller_tail(x), 0.5 + x)
    return with_slopes(select(x < 0.0, tail, 1.0 - tail), [x], lambda: [_density(x)])


@define("normalLogCdf(x)", "`log(normalCdf(x))`, also where that would underflow or round to 0.")
def normal_log_cdf(x: Operand) -> Operand:
    hazard, tail = _size(x) + _excess(_size(x)), _smaller_tail(x)
    value = select(x < 0.0, -0.5 * x * x - HALF_LOG_TWO_PI - log(hazard), log1p(-tail))
    return with_slopes(value, [x], lambda: [select(x < 0.0, hazard, _density(x) / normal_cdf(x))])


@define(
    "norminv(p)",
    "The quantile of the normal law with mean 0 and deviation 1: the inverse of `normalCdf`.",
    Rule(lambda p: (p > 0.0) & (p < 1.0), "the probability must be above 0 and below 1"),
)
def normal_quantile(p: Operand) -> Operand:
    """Hastings' approximation (Abramowitz and Stegun, 26.2.23) has three digits. A step of Halley's triples them."""
    log_tail = log(select(p < 0.5, p, 1.0 - p))
    root = sqrt(-2.0 * log_tail)
    t = root - polynomial(root, (2.515517, 0.802853, 0.010328)) / polynomial(root, (1.0, 1.432788, 0.189269, 0.001308))
    for _ in range(2):
        excess = _excess(t)
        newton = (-0.5 * t * t - HALF_LOG_TWO_PI - log(t + excess) - log_tail) / (t + excess)
        t = t + newton / (1.0 + 0.5 * newton * excess)

    near = _ROOT_TWO_PI * (p - 0.5)
    series = near * polynomial(near * near, (1.0, 1 / 6, 7 / 120, 127 / 5040, 4369 / 362880))
    x = select(absolute(near) < _SERIES_BELOW, series, select(p < 0.5, -t, t))
    for _ in range(_HIGHEST_DERIVATIVE):  # the slope is a function of the result, so each round gains an order
        x = with_slopes(x, [p], lambda x=x: [1.0 / _density(x)])  # type: ignore[misc]
    return x
