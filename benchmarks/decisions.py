"""Reorder points against NumPy and SciPy, and a simulation of stock against JAX."""

from functools import partial

import numpy as np
from scipy import stats

import envdiff
from benchmarks.timing import Rows, in_new_process, seconds

_SERVICE = 0.95
REORDER_POINTS = f"""
Parts.Demand = negativeBinomial(Parts.Daily, Parts.Dispersion) ^ (poisson(Parts.Lead) + 1)
Parts.Reorder = quantile(Parts.Demand, {_SERVICE})"""


def spare_parts(count: int, daily: float) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        "Daily": np.minimum(rng.lognormal(np.log(daily), 1, count), 15),
        "Dispersion": rng.uniform(1.2, 3, count),
        "Lead": rng.integers(2, 11, count),
    }


def reorder_points_in_numpy(parts: dict[str, np.ndarray], block: int = 1024) -> np.ndarray:
    """Adds up the masses of 0, 1, 2… by their recurrence, in place, on blocks of like parts that fit the cache.

    This is several times quicker than a Fourier transform, or than bisection on SciPy's `nbinom.cdf`.
    """
    points = np.empty(len(parts["Daily"]))
    for lead in np.unique(parts["Lead"]):
        days = np.arange(1.0, stats.poisson.isf(1e-13, lead) + 2)
        chances = stats.poisson.pmf(days - 1, lead)
        alike = np.flatnonzero(parts["Lead"] == lead)
        alike = alike[np.argsort(parts["Daily"][alike])]
        for lines in np.array_split(alike, -(-len(alike) // block)):
            mean, dispersion = parts["Daily"][lines], parts["Dispersion"][lines]
            factors = np.outer(days, mean / (dispersion - 1))
            terms, growth = np.exp(-factors * np.log(dispersion)), 1 - 1 / dispersion
            scale, total, point, k = np.ones(len(lines)), chances @ terms, np.zeros(len(lines)), 0
            while (is_short := total < _SERVICE).any():
                point += is_short
                terms *= factors
                factors += 1
                k += 1
                scale *= growth / k
                if k % 32 == 0:
                    terms *= scale
                    scale[:] = 1
                total += scale * (chances @ terms)
            points[lines] = point
    return points


def _first_run(script: str, inputs: dict) -> float:
    envdiff.run("x = 1")
    return seconds(lambda: envdiff.run(script, inputs=inputs), 1)


def reorder_points() -> Rows:
    yield "100,000 parts", "envdiff, ms", "on one thread", "first run", "NumPy and SciPy", "NumPy / envdiff"
    program = envdiff.compile(REORDER_POINTS)
    for name, daily in (("slow movers", 0.3), ("fast movers", 3.0)):
        parts = spare_parts(100_000, daily)
        run = partial(program.run, inputs={"Parts": parts})
        np.testing.assert_array_equal(run()["Parts.Reorder"], reorder_points_in_numpy(parts))
        ours, alone = seconds(run, 5), seconds(partial(run, threads=1), 5)
        theirs = min(seconds(partial(reorder_points_in_numpy, parts, block)) for block in (256, 512, 1024, 2048))
        first = in_new_process(_first_run, REORDER_POINTS, {"Parts": parts})
        yield name, 1e3 * ours, 1e3 * alone, 1e3 * first, 1e3 * theirs, theirs / ours
