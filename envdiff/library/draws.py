"""Random draws. A gradient flows through `normal` and `uniform`, which shift and scale a fixed law."""

from __future__ import annotations

from functools import partial

from envdiff.library import sampling
from envdiff.library.likelihoods import DISPERSION, MEAN, MEDIAN, SHAPE, ZERO_INFLATION
from envdiff.library.registry import Rule, define
from envdiff.library.sampling import unit, where
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import exp, floor, is_whole, log, no_gradient, select

_draw = partial(define, is_random=True)

_draw("random.normal()", "A draw from the normal law with mean 0 and standard deviation 1.")(sampling.normal)


@_draw(
    "random.normal(mu, sigma)",
    "A draw from the normal law with mean `mu` and standard deviation `sigma`, with a gradient in both.",
    Rule(lambda sigma: sigma >= 0.0, "the deviation `sigma` must be at least 0"),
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
