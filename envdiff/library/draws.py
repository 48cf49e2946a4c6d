"""Random draws. A gradient flows only through the arguments that transform a fixed law, as each description says."""

from __future__ import annotations

from functools import partial

from envdiff.library import sampling
from envdiff.library.densities import DEGREES, MEDIAN, POSITIVE_MEAN, SCALE
from envdiff.library.likelihoods import DISPERSION, MEAN, SHAPE, TRIALS, ZERO_INFLATION
from envdiff.library.logistic import sigmoid
from envdiff.library.registry import Rule, define
from envdiff.library.sampling import unit, where
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import exp, floor, is_whole, log, no_gradient, select, sqrt

_draw = partial(define, is_random=True)
_SIGMA = Rule(lambda sigma: sigma >= 0.0, "the deviation `sigma` must be at least 0")

_draw("random.normal()", "A draw from the normal law with mean 0 and standard deviation 1.")(sampling.normal)


@_draw(
    "random.normal(mu, sigma)",
    "A draw from the normal law with mean `mu` and standard deviation `sigma`, with a gradient in both.",
    _SIGMA,
)
def _normal(stream: Operand, mu: Operand, sigma: Operand) -> Operand:
    return mu + sigma * sampling.normal(stream)


@_draw(
    "random.uniform(b)",
    "A number drawn evenly between 0 and `b`, with a gradient in `b`.",
    Rule(lambda b: b >= 0.0, "the upper end must be at least 0"),
)
def _uniform_from_zero(stream: Operand, b: Operand) -> Operand:
    return b * unit(stream)


@_draw(
    "random.uniform(a, b)",
    "A number drawn evenly between `a` and `b`, with a gradient in both.",
    Rule(lambda a, b: a <= b, "the lower end must not be above the upper end"),
)
def _uniform(stream: Operand, a: Operand, b: Operand) -> Operand:
    return a + (b - a) * unit(stream)


@_draw(
    "random.integer(n)",
    "A whole number drawn evenly from 1 to `n`.",
    Rule(lambda n: (n >= 1.0) & is_whole(n), "the upper end must be a whole number of at least 1"),
)
def _integer(stream: Operand, n: Operand) -> Operand:
    return floor(no_gradient(n) * unit(stream)) + 1.0


@_draw(
    "random.binomial(p) -> boolean",
    "True with probability `p`.",
    Rule(lambda p: (p >= 0.0) & (p <= 1.0), "the probability must be from 0 to 1"),
)
def _binomial(stream: Operand, p: Operand) -> Operand:
    return unit(stream) < p


@_draw("random.poisson(mean)", "A count drawn from the Poisson law with that mean.", MEAN)
def _poisson(stream: Operand, mean: Operand) -> Operand:
    return sampling.poisson(stream, no_gradient(mean))


@_draw(
    "random.negativeBinomial(mean, dispersion)",
    "A count drawn from the negative binomial law whose variance is `dispersion * mean`.",
    MEAN,
    DISPERSION,
)
def _negative_binomial(stream: Operand, mean: Operand, dispersion: Operand) -> Operand:
    """A Poisson count whose mean is itself drawn from a gamma law."""
    mean, scale = no_gradient(mean), no_gradient(dispersion) - 1.0
    varies = (scale > 0.0) & (mean > 0.0)
    drawn = where(varies, sampling.gamma, branch(stream, 0), mean / scale)
    return sampling.poisson(branch(stream, 1), select(varies, scale * drawn, mean))


@_draw(
    "random.negativeBinomial(mean, dispersion, zeroInflation)",
    "0 with probability `zeroInflation`, and else a negative binomial count.",
    MEAN,
    DISPERSION,
    ZERO_INFLATION,
)
def _inflated_negative_binomial(stream: Operand, mean: Operand, dispersion: Operand, inflation: Operand) -> Operand:
    return select(unit(stream, 2) < inflation, 0.0, _negative_binomial(stream, mean, dispersion))


@_draw(
    "random.logLogistic(median, shape)", "A draw from the log-logistic law with that median and shape.", MEDIAN, SHAPE
)
def _log_logistic(stream: Operand, median: Operand, shape: Operand) -> Operand:
    share = unit(stream)
    return no_gradient(median * exp(log(share / (1.0 - share)) / shape))


@_draw("random.bernoulliLogit(logit) -> boolean", "True with probability `sigmoid(logit)`.")
def _bernoulli_logit(stream: Operand, logit: Operand) -> Operand:
    return unit(stream) < sigmoid(logit)


@_draw("random.binomialLogit(logit, n)", "The successes in `n` trials, each with probability `sigmoid(logit)`.", TRIALS)
def _binomial_logit(stream: Operand, logit: Operand, n: Operand) -> Operand:
    logit, n = no_gradient(logit), no_gradient(n)
    rarer = sampling.binomial(stream, select(logit < 0.0, logit, -logit), n)
    return select(logit < 0.0, rarer, n - rarer)


@_draw(
    "random.gamma(mean, shape)",
    "A draw from the gamma law whose variance is `mean^2 / shape`, with a gradient in `mean` only.",
    POSITIVE_MEAN,
    SHAPE,
)
def _gamma(stream: Operand, mean: Operand, shape: Operand) -> Operand:
    return mean * _gamma_around_one(stream, no_gradient(shape))


def _gamma_around_one(stream: Operand, shape: Operand) -> Operand:
    return sampling.gamma(stream, shape) / shape


@_draw("random.logNormal(mu, sigma)", "`exp(random.normal(mu, sigma))`, with a gradient in both.", _SIGMA)
def _log_normal(stream: Operand, mu: Operand, sigma: Operand) -> Operand:
    return exp(_normal(stream, mu, sigma))


@_draw(
    "random.studentT(mu, scale, degrees)",
    "A draw from Student's law, times `scale`, plus `mu`, with a gradient in those two only.",
    SCALE,
    DEGREES,
)
def _student(stream: Operand, mu: Operand, scale: Operand, degrees: Operand) -> Operand:
    precision = _gamma_around_one(branch(stream, 0), 0.5 * no_gradient(degrees))
    return _normal(branch(stream, 1), mu, scale / sqrt(precision))


@_draw(
    "random.weibull(scale, shape)",
    "A draw from the Weibull law with that scale and shape, with a gradient in both.",
    SCALE,
    SHAPE,
)
def _weibull(stream: Operand, scale: Operand, shape: Operand) -> Operand:
    return scale * exp(log(-log(unit(stream))) / shape)
