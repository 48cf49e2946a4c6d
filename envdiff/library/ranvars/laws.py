"""The named laws, tabulated."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from envdiff.base.arrays import Array
from envdiff.base.piecewise import Buckets, Ranvars
from envdiff.base.ragged import batches
from envdiff.library.ranvars.building import (
    EXACT_SPAN,
    TAIL,
    assembled,
    from_buckets,
    from_rows,
    in_chunks,
    require_near,
    require_room,
)

TAIL_EXPONENT = -np.log(TAIL)
DEVIATIONS = np.sqrt(2 * TAIL_EXPONENT)  # from the mean of a normal law to where its tail is negligible
_HEAVY_TAIL = 1e-11  # left out of a log-logistic law, whose last 1e-13 would be many times longer than all the rest
_SAMPLE_POINTS = 2 * EXACT_SPAN

# Given some lines as a column, and a row of integers k for each, the chance of a value above k.
Survival = Callable[[Array, Array], Array]


def dirac(values: Array) -> Ranvars:
    require_near(values)
    edges = np.column_stack([values, values + 1]).astype(np.int64).ravel()
    return Ranvars(Buckets(np.arange(0, len(edges) + 1, 2), edges, np.tile([1.0, 0.0], len(values))))


def neighbours(values: Array) -> Ranvars:
    """The two integers around each value, with the value as their mean."""
    require_near(values)

    def of_lines(lines: slice) -> Ranvars:
        lows, shares = np.divmod(values[lines], 1)
        return from_rows(lows.astype(np.int64), np.column_stack([1 - shares, shares]))

    return in_chunks(Ranvars, np.full(len(values), 2), of_lines)


def negative_binomial_ends(mean: Array, dispersion: Array) -> tuple[Array, Array]:
    """Chernoff's bounds on where the tails become negligible."""
    deviation, excess = np.sqrt(mean * dispersion), dispersion - 1
    high = np.full(len(mean), np.inf)
    for boldness in (0.4, 1.0, 4.0):
        # `rate` is expm1(t), which must stay below 1 / excess for the moment generating function to exist.
        rate = 1 / (deviation / (boldness * DEVIATIONS) + 1.05 * excess + TAIL)
        shortfall = np.maximum(excess * rate, TAIL)
        cumulant = -mean * rate * np.log1p(-shortfall) / shortfall
        high = np.minimum(high, (cumulant + TAIL_EXPONENT) / np.log1p(rate))
    return np.floor(np.maximum(mean - DEVIATIONS * deviation, 0)), np.where(mean > 0, np.ceil(high), 0)


def negative_binomial(mean: Array, dispersion: Array) -> Ranvars:
    def rows(lines: Array, k: Array) -> Array:
        """Each mass is a simple ratio times the one before."""
        ratios = (mean[lines] + (k - 1) * (dispersion[lines] - 1)) / (dispersion[lines] * np.maximum(k, 1))
        ratios[:, 0] = 1.0
        return np.cumprod(ratios, axis=1)

    def survival(lines: Array, k: Array) -> Array:
        from scipy.special import betainc, gammainc

        excess = dispersion[lines] - 1
        if not excess.any():
            return gammainc(k + 1, mean[lines])
        return betainc(k + 1, mean[lines] / excess, excess / dispersion[lines])

    return _tabulated(*negative_binomial_ends(mean, dispersion), survival, mean, rows)


def normal(mu: Array, sigma: Array) -> Ranvars:
    from scipy.special import ndtr

    def survival(lines: Array, k: Array) -> Array:
        return np.where(sigma[lines] > 0, ndtr((mu[lines] - k - 0.5) / sigma[lines]), k < np.rint(mu[lines]))

    return _tabulated(np.floor(mu - DEVIATIONS * sigma), np.ceil(mu + DEVIATIONS * sigma), survival, mu)


def exponential(rate: Array) -> Ranvars:
    def survival(lines: Array, k: Array) -> Array:
        return np.exp(-rate[lines] * (k + 0.5))

    return _tabulated(np.zeros(len(rate)), np.ceil(TAIL_EXPONENT / rate), survival, 0.5 / np.sinh(rate / 2))


def log_logistic(median: Array, shape: Array) -> Ranvars:
    from scipy.special import betainc

    def survival(lines: Array | int, k: Array) -> Array:
        return 1 / (1 + ((k + 0.5) / median[lines]) ** shape[lines])

    lows, highs = np.floor(median * _HEAVY_TAIL ** (1 / shape)), np.ceil(median * _HEAVY_TAIL ** (-1 / shape))
    require_near(highs)
    # The mean is the sum of the survivals, of which the later ones are as good as their integral.
    means, power = np.full(len(median), np.nan), 1 / shape
    for line in np.flatnonzero((highs - lows >= EXACT_SPAN) & (shape > 1)).tolist():
        ratio = betainc(1 - power[line], power[line], survival(line, np.array(EXACT_SPAN - 0.5)))
        means[line] = survival(line, np.arange(EXACT_SPAN)).sum() + median[line] / np.sinc(power[line]) * ratio
    means = np.where(lows >= EXACT_SPAN, median / np.sinc(power), means)
    return _tabulated(lows, highs, survival, means)


def _tabulated(lows: Array, highs: Array, survival: Survival, means: Array, rows: Survival | None = None) -> Ranvars:
    """`rows` is a quicker way to the masses, up to a factor. `means` matter only for wide laws."""
    require_near(lows, highs)
    firsts, spans = lows.astype(np.int64), (highs - lows + 1).astype(np.int64)
    require_room(spans)

    def differences(lines: Array, k: Array) -> Array:
        return np.maximum(-np.diff(survival(lines, k), prepend=1.0), 0.0) * (k <= highs[lines])

    def parts() -> Iterator[tuple[Array, Ranvars]]:
        narrow = np.flatnonzero(spans <= _SAMPLE_POINTS)
        for batch, width in batches(spans[narrow]):
            lines = narrow[batch, None]
            masses = (rows or differences)(lines, lows[lines] + np.arange(width))
            yield lines[:, 0], from_rows(firsts[lines[:, 0]], masses)
        for lines in np.flatnonzero(spans > _SAMPLE_POINTS)[:, None]:
            span = spans[lines[0]]
            # Even steps follow a bell, and growing ones a law that is crowded near its first value.
            offsets = np.concatenate([np.linspace(0, span, _SAMPLE_POINTS), np.geomspace(1, span, _SAMPLE_POINTS)])
            edges = firsts[lines] + np.unique(np.rint(offsets)).astype(np.int64)
            masses = differences(lines, edges[1:] - 1.0)
            yield lines, from_buckets(np.zeros(len(masses), np.int64), edges[:-1], np.diff(edges), masses, means[lines])

    return assembled(Ranvars, parts(), len(spans))
