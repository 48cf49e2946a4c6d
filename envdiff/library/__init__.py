"""The built-in functions. Each module of this package registers its own when it is imported."""

from envdiff.library import (
    dates,
    densities,
    draws,
    elementary,
    gamma,
    gaussian,
    likelihoods,
    logistic,
    operators,
    texts,
)
from envdiff.library.ranvars import buckets, functions
from envdiff.library.registry import FUNCTIONS, Function

__all__ = ["FUNCTIONS", "Function"]
_REGISTERED = (
    dates,
    densities,
    draws,
    elementary,
    gamma,
    gaussian,
    likelihoods,
    logistic,
    operators,
    texts,
    buckets,
    functions,
)
