"""Log-densities of skewed and heavy-tailed laws. Terms that grow with a shape cancel on paper, not in floats."""

from __future__ import annotations

from envdiff.library.gamma import HALF_LOG_TWO_PI, STIRLING_FROM, log_gamma, stirling_remainder
from envdiff.library.likelihoods import SHAPE, SIGMA, log_quotients, normal, poisson_at_mean
from envdiff.library.logistic import softplus
from envdiff.library.registry import Rule, define
from envdiff.tape.composites import with_slopes
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import exp, log, log1p, select

MEDIAN = Rule(lambda median: median > 0.0, "the median must be above 0")
POSITIVE_MEAN = Rule(lambda mean: mean > 0.0, "the mean must be above 0")
SCALE = Rule(lambda scale: scale > 0.0, "the scale must be above 0")
DEGREES = Rule(lambda degrees: degrees > 0.0, "the degrees of freedom must be above 0")
_OBSERVED = Rule(lambda x: x > 0.0, "the observed value must be above 0")
_OBSERVED_OR_BOUND = Rule(
    lambda x, isLowerBound: select(isLowerBound, x >= 0.0, x > 0.0),
    "the observed value must be above 0, or at least 0 if it is a lower bound",
)


@define(
    "loglikelihood.gamma(mean, shape, x)",
    "The log-density at `x` of the gamma law whose variance is `mean^2 / shape`.",
    POSITIVE_MEAN,
    SHAPE,
    _OBSERVED,
)
def gamma(mean: Operand, shape: Operand, x: Operand) -> Operand:
    ratio = x / mean
    return shape * (_log_of_quotient(x, mean) - (ratio - 1.0)) + poisson_at_mean(shape) + _log_of_quotient(shape, x)


@define(
    "loglikelihood.logNormal(mu, sigma, x)",
    "The log-density at `x` of the law whose logarithm is normal, with mean `mu` and standard deviation `sigma`.",
    SIGMA,
    _OBSERVED,
)
def log_normal(mu: Operand, sigma: Operand, x: Operand) -> Operand:
    return normal(mu, sigma, log(x)) - log(x)


@define(
    "loglikelihood.studentT(mu, scale, degrees, x)",
    "The log-density at `x` of Student's law with those degrees of freedom, times `scale`, plus `mu`.",
    SCALE,
    DEGREES,
)
def student(mu: Operand, scale: Operand, degrees: Operand, x: Operand) -> Operand:
    """Written in 1 / degrees where that is small, so that the normal limit keeps the digits of its gradient."""
    half, inverse, z = 0.5 * degrees, 1.0 / degrees, (x - mu) / scale
    remainders = stirling_remainder(1.0 / (half + 0.5)) - stirling_remainder(2.0 * inverse)
    of_many = remainders - 0.5 * inverse * log_quotients(1.0 + inverse, inverse)[1]
    of_few = log_gamma(half + 0.5) - log_gamma(half) - 0.5 * log(half)
    share = z * z * inverse
    tail = select(share < 1.0, 0.5 * z * z * log_quotients(1.0 + share, share)[0], half * log1p(share))
    return select(half < STIRLING_FROM, of_few, of_many) - (log(scale) + HALF_LOG_TWO_PI) - (tail + 0.5 * log1p(share))


@define(
    "loglikelihood.weibull(scale, shape, x)",
    "The log-density at `x` of the Weibull law with that scale and shape.",
    SCALE,
    SHAPE,
    _OBSERVED,
)
def weibull(scale: Operand, shape: Operand, x: Operand) -> Operand:
    return censored_weibull(scale, shape, x, False)


@define(
    "loglikelihood.weibull(scale, shape, x, isLowerBound: boolean)",
    "The Weibull log-density at `x`, or where `isLowerBound` is true, the log-probability of exceeding `x`.",
    SCALE,
    SHAPE,
    _OBSERVED_OR_BOUND,
)
def censored_weibull(scale: Operand, shape: Operand, x: Operand, is_lower_bound: Operand) -> Operand:
    exponent = shape * _log_of_quotient(x, scale)
    return select(is_lower_bound, 0.0, _log_of_quotient(shape, x) + exponent) - exp(exponent)


@define(
    "loglikelihood.logLogistic(median, shape, x)",
    "The log-density at `x` of the log-logistic law with that median and shape.",
    MEDIAN,
    SHAPE,
    _OBSERVED,
)
def log_logistic(median: Operand, shape: Operand, x: Operand) -> Operand:
    return censored_log_logistic(median, shape, x, False)


@define(
    "loglikelihood.logLogistic(median, shape, x, isLowerBound: boolean)",
    "The log-logistic log-density at `x`, or where `isLowerBound` is true, the log-probability of exceeding `x`.",
    MEDIAN,
    SHAPE,
    _OBSERVED_OR_BOUND,
)
def censored_log_logistic(median: Operand, shape: Operand, x: Operand, is_lower_bound: Operand) -> Operand:
    log_odds = shape * _log_of_quotient(x, median)
    log_survival = 0.0 - softplus(log_odds)  # never -0
    return select(is_lower_bound, log_survival, _log_of_quotient(shape, x) + (log_odds + 2.0 * log_survival))


def _log_of_quotient(a: Operand, b: Operand) -> Operand:
    return with_slopes(log(a / b), [a, b], lambda: [1.0 / a, -(1.0 / b)])
