"""The built-in functions and operators of ranvars and zedfuncs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from envdiff.base.arrays import Array
from envdiff.base.piecewise import FARTHEST, Ranvars
from envdiff.base.values import Type
from envdiff.library.densities import MEDIAN
from envdiff.library.likelihoods import DISPERSION, MEAN, SHAPE, ZERO_INFLATION
from envdiff.library.ranvars import algebra, demand, draws, laws, reading, sums, zedfuncs
from envdiff.library.ranvars.building import require
from envdiff.library.registry import Rule, define
from envdiff.tape.primitives import absolute

_WEIGHT_TOLERANCE = 1e-12  # weights such as 0.7 and 0.3 may add up to a little over 1

_whole = partial(define, on_columns=True)
_promoting = partial(define, on_columns=True, promotes_numbers=True)


def _dirac(values: Array) -> Ranvars:
    require(values % 1 == 0, "a ranvar's values are whole numbers. Use `round`, or `transform` to scale one")
    return laws.dirac(values)


PROMOTIONS: dict[Type, Callable[[Array], Any]] = {Type.RANVAR: _dirac, Type.ZEDFUNC: zedfuncs.constant}


def _deferring(signature: str, description: str, *rules: Rule, compute: Callable[..., Ranvars]) -> None:
    """Keeping parameters costs less than finding which lines have the same."""
    _whole(signature, description, *rules, shortcut=lambda _, *operands: compute(*operands))(compute)


_whole("dirac(n) -> ranvar", "The law that is always `n`.")(_dirac)
_deferring(
    "poisson(mean) -> ranvar",
    "The Poisson law.",
    MEAN,
    compute=lambda mean: demand.negative_binomial(mean, np.ones(len(mean))),
)
_deferring(
    "negativeBinomial(mean, dispersion) -> ranvar",
    "The negative binomial law whose variance is `dispersion * mean`.",
    MEAN,
    DISPERSION,
    compute=demand.negative_binomial,
)


@_whole(
    "negativeBinomial(mean, dispersion, zeroInflation) -> ranvar",
    "0 with probability `zeroInflation`, and else that negative binomial law.",
    MEAN,
    DISPERSION,
    ZERO_INFLATION,
)
def _inflated(mean: Array, dispersion: Array, inflation: Array) -> Ranvars:
    return _mixture(laws.dirac(0 * mean), inflation, demand.negative_binomial(mean, dispersion))


_whole(
    "normal(mu, sigma) -> ranvar",
    "The normal law, rounded to the nearest integer.",
    Rule(lambda sigma: sigma >= 0.0, "the deviation `sigma` must be at least 0"),
)(laws.normal)
_whole(
    "exponential(rate) -> ranvar",
    "The exponential law of mean `1 / rate`, rounded to the nearest integer.",
    Rule(lambda rate: rate > 0.0, "the rate must be above 0"),
)(laws.exponential)
_whole("logLogistic(median, shape) -> ranvar", "The log-logistic law, rounded to the nearest integer.", MEDIAN, SHAPE)(
    laws.log_logistic
)


@_whole("mixture(a: ranvar, p, b: ranvar, q, c: ranvar) -> ranvar", "`a` with chance `p`, `b` with `q`, and else `c`.")
@_whole("mixture(a: ranvar, p, b: ranvar) -> ranvar", "`a` with chance `p`, and else `b`.")
def _mixture(*operands: Any) -> Ranvars:
    weights: list[Any] = [*operands[1::2], 1 - sum(operands[1::2])]
    require(np.min(weights, axis=0) >= -_WEIGHT_TOLERANCE, "the chances must be at least 0, and add up to 1 at most")
    return algebra.mixture(operands[::2], [*weights[:-1], np.where(weights[-1] > _WEIGHT_TOLERANCE, weights[-1], 0)])


_whole("transform(r: ranvar, a) -> ranvar", "The law of `round(a * X)`.")(algebra.transformed)
_whole("fillrate(r: ranvar) -> ranvar", "At each k from 1, the share of the demand `r` that a k-th unit would serve.")(
    algebra.fill_rate
)
_whole("^(a: ranvar, b) -> ranvar", "Adds `b` copies.", shortcut=lambda _, a, b: demand.power(a, laws.neighbours(b)))(
    lambda a, b: sums.power(a, laws.neighbours(b))
)
_promoting("^(a: ranvar, b: ranvar) -> ranvar", "Adds `b` copies.", shortcut=lambda _, a, b: demand.power(a, b))(
    sums.power
)


def _define_algebra(type_: Type, module: Any, add: Callable[[Any, Any], Any], meaning: str) -> None:
    pair = f"a: {type_}, b: {type_}"
    _promoting(f"+({pair}) -> {type_}", "Adds.")(add)
    _promoting(f"-({pair}) -> {type_}", "Subtracts.")(lambda a, b: add(a, module.negated(b)))
    _promoting(f"*({pair}) -> {type_}", "Multiplies.")(module.product)
    _whole(f"-(a: {type_}) -> {type_}", "Changes the sign.")(module.negated)
    _promoting(f"max({pair}, ...) -> {type_}", f"The largest, {meaning}.")(lambda *each: reduce(module.maximum, each))
    _promoting(f"min({pair}, ...) -> {type_}", f"The smallest, {meaning}.")(lambda *each: reduce(module.minimum, each))


_define_algebra(Type.RANVAR, algebra, sums.add, "of independent draws. A whole number stands for its `dirac`")
_define_algebra(Type.ZEDFUNC, zedfuncs, zedfuncs.add, "point by point. A number stands for its `constant`")

define("mean(r: ranvar)", "The law's mean.")(lambda law: law.moment("means"))
define("variance(r: ranvar)", "The law's variance.")(lambda law: law.moment("variances"))
define("dispersion(r: ranvar)", "The variance over the mean, and 1 for `dirac(0)`.")(reading.dispersion)
define(
    "quantile(r: ranvar, p)",
    "The least k for which the chance of at most k reaches `p`.",
    Rule(lambda p: (p >= 0.0) & (p <= 1.0), "the share `p` must be from 0 to 1"),
    shortcut=demand.quantiles,
)(reading.quantile)
define("cdf(r: ranvar, k)", "The chance of at most `k`.")(reading.cdf)
define("int(r: ranvar, a, b)", "The chance of a value from `a` to `b`, both included.")(reading.mass)
define("random.ranvar(r: ranvar)", "A draw from the law.", is_random=True)(draws.draw)
_whole("crps(r: ranvar, n)", "How far the law is from what happened: the continuous ranked probability score.")(
    lambda law, observed: algebra.crps(law, laws.dirac(np.ceil(observed)))
)
_whole("crps(a: ranvar, b: ranvar)", "The sum over the integers of the squared gap between the two `cdf`s.")(
    algebra.crps
)

_whole("cdf(r: ranvar) -> zedfunc", "At each k, the chance of at most k.")(zedfuncs.cumulative)
_whole("constant(a) -> zedfunc", "`a` at each k.")(zedfuncs.constant)
_whole("linear(a) -> zedfunc", "`a * k` at each k.")(zedfuncs.linear)
_whole("uniform(a, b) -> zedfunc", "1 from `a` to `b`, and 0 elsewhere.")(zedfuncs.uniform)
_whole("uniform(n) -> zedfunc", "1 from 0 to `n`, and 0 elsewhere.")(partial(zedfuncs.uniform, 0.0))
_whole("uniform.left(n) -> zedfunc", "1 up to `n`, then 0.")(partial(zedfuncs.uniform, -np.inf))
_whole("uniform.right(n) -> zedfunc", "1 from `n` on, and 0 before.")(partial(zedfuncs.uniform, highs=np.inf))
_whole("/(a: zedfunc, b) -> zedfunc", "Divides.", Rule(lambda b: absolute(b) > 0.0, "division by zero"))(
    lambda a, b: zedfuncs.product(a, zedfuncs.constant(1 / b))
)
_BEYOND = f"a zedfunc is defined within ±{FARTHEST:,}"
define(
    "valueAt(z: zedfunc, k)",
    "The value at `k`. Between integers it follows a straight line, which gives it a gradient.",
    Rule(lambda k: absolute(k) <= float(FARTHEST), _BEYOND),
)(reading.value_at)
define(
    "int(z: zedfunc, a, b)",
    "The sum of the values from `a` to `b`, both included.",
    Rule(lambda a, b: (a >= -float(FARTHEST)) & (b <= float(FARTHEST)), _BEYOND),
)(reading.integral)
