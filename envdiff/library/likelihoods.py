"""Log-likelihoods of the normal law and of counts, and the domains of their laws.

The textbook formulas for counts subtract terms of size `k log(k)`. Here those cancel on paper, as in Loader's
saddle-point method. Each formula keeps what depends on the count alone in one term, which training computes once.
A count gets no gradient.
"""

from __future__ import annotations

import math

from envdiff.library.gamma import HALF_LOG_TWO_PI, STIRLING_FROM, log_gamma, stirling_remainder, stirling_slope
from envdiff.library.logistic import chances, long_odds, softplus
from envdiff.library.registry import Rule, define
from envdiff.tape.composites import polynomial, with_slopes
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import absolute, exp, is_whole, log, log1p, select, sqrt, with_gradient_of

MEAN = Rule(lambda mean: mean >= 0.0, "the mean must be at least 0")
DISPERSION = Rule(lambda dispersion: dispersion >= 1.0, "the dispersion must be at least 1")
ZERO_INFLATION = Rule(
    lambda zeroInflation: (zeroInflation >= 0.0) & (zeroInflation <= 1.0), "the zero inflation must be from 0 to 1"
)
SIGMA = Rule(lambda sigma: sigma > 0.0, "the deviation `sigma` must be above 0")
TRIALS = Rule(lambda n: (n >= 0.0) & is_whole(n), "the trials must be a whole number of at least 0")
SHAPE = Rule(lambda shape: shape > 0.0, "the shape must be above 0")
_COUNT = Rule(lambda k: (k >= 0.0) & is_whole(k), "the count must be a whole number of at least 0")

# Below this size, ten terms of the series of log1p are exact. Above it, the direct formula loses at most 6 bits.
_SERIES_BELOW = 1 / 32


@define(
    "loglikelihood.normal(mu, sigma, x)",
    "The log-density at `x` of the normal law with mean `mu` and standard deviation `sigma`.",
    SIGMA,
)
def normal(mu: Operand, sigma: Operand, x: Operand) -> Operand:
    gap, precision = x - mu, 1.0 / sigma
    z = gap * precision
    value = -0.5 * z * z - (log(sigma) + HALF_LOG_TWO_PI)
    return with_slopes(value, [gap, sigma], lambda: [-z * precision, (z * z - 1.0) * precision])


@define(
    "loglikelihood.poisson(mean, k)",
    "The log-probability of the count `k` under the Poisson law with that mean.",
    MEAN,
    _COUNT,
)
def poisson(mean: Operand, k: Operand) -> Operand:
    """One logarithm and one division. The error grows with `abs(k - mean)`, not with k."""
    ratio = absolute(k / mean)  # the mean may be -0
    slope = select(k > 0.0, ratio - 1.0, -1.0)
    # This is k - mean, but by way of the ratio, so that its rounding cancels against that in the logarithm.
    gap = select(slope < math.inf, mean * slope, 0.0)
    # For k = 0 any logarithm will do, and libm is slow at 0 and takes a branch near 1.
    value = gap - k * log(select(k > 0.0, ratio, 2.0)) + poisson_at_mean(k)
    return with_slopes(value, [mean], lambda: [slope])


def poisson_at_mean(k: Operand) -> Operand:
    """`poisson(k, k)`, which is `k log(k) - k - log(k!)`."""
    logarithm = log(select(k > 0.0, k, 1.0))
    large = 0.5 * logarithm + HALF_LOG_TWO_PI + stirling_remainder(1.0 / k)
    return select(k < STIRLING_FROM, k * logarithm - k - log_gamma(k + 1.0), -large)


@define(
    "loglikelihood.negativeBinomial(mean, dispersion, k)",
    "The log-probability of the count `k` under the negative binomial law whose variance is `dispersion * mean`.",
    MEAN,
    DISPERSION,
    _COUNT,
)
def negative_binomial(mean: Operand, dispersion: Operand, k: Operand) -> Operand:
    """With e = dispersion - 1, the probability is `m (m + e) ... (m + (k-1) e) / (k! dispersion^(k + m/e))`.

    Up to four factors are taken as they are. The rest run from `low` to `high` and make a ratio of gamma functions,
    whose arguments `low/e` and `high/e` are large enough for Stirling's formula. Once that is written out, nothing is
    divided by e, so the Poisson limit is no special case. The error grows with `abs(k - mean)`, not with k.
    """
    extra, shrink = dispersion - 1.0, 1.0 / dispersion
    taken = select(k < STIRLING_FROM, k, float(STIRLING_FROM))
    rest = k - taken
    base = select(k > 0.0, mean, 1.0)  # for k = 0 the result is proportional to the mean, which may be 0
    low, high = base + taken * extra, base + k * extra
    per_low, per_high = 1.0 / low, 1.0 / high
    factors = [base + float(j) * extra for j in range(STIRLING_FROM)]
    product = math.prod(select(k > j, factor * per_low, 1.0) for j, factor in enumerate(factors))

    # The two large terms compare `centre`, which lies between the mean and the count, with each end.
    centre, per_count = high * shrink, 1.0 / select(k > 0.0, k, 1.0)
    to_count = k * _log_ratio(centre * per_count, (base - k) * shrink * per_count)
    gap = (rest - base - taken * extra) * per_low * shrink  # centre / low is 1 + extra * gap
    first_order, second_order = log_quotients(centre * per_low, extra * gap)
    remainders = select(rest > 0.0, stirling_remainder(extra * per_high) - stirling_remainder(extra * per_low), 0.0)
    small_terms = log(product * sqrt(low * per_high)) + remainders + (taken + poisson_at_mean(k))
    value = to_count + mean * gap * first_order + select(k > 0.0, small_terms, 0.0)

    def slopes() -> list[Operand]:
        inverses = [select(k > j, 1.0 / factor, 0.0) for j, factor in enumerate(factors)]
        at_low, at_high = stirling_slope(extra * per_low), stirling_slope(extra * per_high)
        bend = 0.5 * rest * per_high + at_low * per_low - at_high * per_high * (low * per_high)
        bend = select(rest > 0.0, bend, 0.0)
        in_low = gap * first_order + extra * per_low * bend
        of_rest = taken * in_low + select(k > 0.0, low, mean) * gap * gap * second_order - bend
        return [in_low + sum(inverses), of_rest + sum(j * inverse for j, inverse in enumerate(inverses) if j)]

    return with_slopes(select(base > 0.0, value, -math.inf), [mean, dispersion], slopes)


def _log_ratio(ratio: Operand, t: Operand) -> Operand:
    """`log(ratio)`, given also t = ratio - 1 with the digits that a ratio near 1 has lost."""
    return log(ratio) + select(absolute(t) < 0.5, t - (ratio - 1.0), 0.0)


def log_quotients(ratio: Operand, t: Operand) -> tuple[Operand, Operand]:
    """`log(1 + t) / t` and `(t - log(1 + t)) / t^2`, also at t = 0. The ratio is 1 + t."""
    is_small, inverse = absolute(t) < _SERIES_BELOW, 1.0 / t
    series = polynomial(t, [(-1) ** n / (n + 2) for n in range(10)])
    direct = _log_ratio(ratio, t) * inverse
    return select(is_small, 1.0 - t * series, direct), select(is_small, series, (1.0 - direct) * inverse)


@define(
    "loglikelihood.negativeBinomial(mean, dispersion, zeroInflation, k)",
    "The log-probability of the count `k` if it is 0 with probability `zeroInflation`, and else negative binomial.",
    MEAN,
    DISPERSION,
    ZERO_INFLATION,
    _COUNT,
)
def inflated_negative_binomial(mean: Operand, dispersion: Operand, inflation: Operand, k: Operand) -> Operand:
    plain, kept = negative_binomial(mean, dispersion, k), 1.0 - inflation
    chance = exp(plain)
    total = select(k > 0.0, kept, inflation + kept * chance)
    is_mixed = (k < 1.0) & (inflation > 0.0)  # otherwise `plain` stays a logarithm, since `chance` may underflow
    value = log(select(is_mixed, total, kept)) + select(is_mixed, 0.0, plain)

    def slopes() -> list[Operand]:
        # Without inflation the share is 1, but it still changes with the inflation.
        change = select((k < 1.0) & (total > 0.0), -inflation / total, 0.0)
        share = with_gradient_of(select(is_mixed, kept * chance / total, 1.0), change)
        return [share, select(k > 0.0, -1.0, 1.0 - chance) / total]

    return with_slopes(value, [plain, inflation], slopes)


@define(
    "loglikelihood.bernoulliLogit(logit, happened: boolean)",
    "The log-probability that an event happened, or did not, if its probability is `sigmoid(logit)`.",
)
def bernoulli_logit(logit: Operand, happened: Operand) -> Operand:
    return 0.0 - softplus(select(happened, -logit, logit))  # never -0


@define(
    "loglikelihood.binomialLogit(logit, n, k)",
    "The log-probability of `k` successes in `n` trials, each with probability `sigmoid(logit)`.",
    TRIALS,
    Rule(lambda n, k: (k >= 0.0) & (k <= n) & is_whole(k), "the successes must be a whole number from 0 to the trials"),
)
def binomial_logit(logit: Operand, n: Operand, k: Operand) -> Operand:
    fewer = select(k < n - k, k, n - k)
    entropy = select(fewer > 0.0, -fewer * log(fewer / n) - (n - fewer) * log1p(-fewer / n), 0.0)
    ways = select(fewer > 0.0, entropy + poisson_at_mean(k) + poisson_at_mean(n - k) - poisson_at_mean(n), 0.0)
    value = ways - select(logit < 0.0, -k, n - k) * logit - n * log1p(long_odds(logit))
    success, failure = chances(logit)
    return with_slopes(value, [logit], lambda: [k * failure - (n - k) * success])
