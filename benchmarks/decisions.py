"""Reorder points against NumPy and SciPy, and a simulation of stock against JAX."""

import itertools
import os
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


STOCK = """
table Weeks = extend.range({weeks})
Parts.Law = poisson(Parts.Mean)
Parts.Stock = Parts.Level
montecarlo {runs} with
  Parts.Coming = 0
  Parts.Lost = 0
  each Weeks scan auto
    keep Parts.Stock, Parts.Coming, Parts.Lost
    Parts.Demand = {demand}
    Parts.Lost = Parts.Lost + max(Parts.Demand - Parts.Stock, 0)
    Parts.Stock = max(Parts.Stock - Parts.Demand, 0) + Parts.Coming
    Parts.Coming = Parts.Level - Parts.Stock
  sample Parts.MeanLost = avg(Parts.Lost)
lost = sum(Parts.MeanLost)"""
DEMANDS = {
    "normal": "max(random.normal(Parts.Mean, sqrt(Parts.Mean)), 0)",
    "Poisson": "random.poisson(Parts.Mean)",
    "from a ranvar": "random.ranvar(Parts.Law)",
}
_PARTS, _WEEKS, _RUNS = 500, 52, 1024
_XLA_SETTINGS = ("", "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000")


def stocked_parts(count: int) -> dict[str, np.ndarray]:
    mean = np.random.default_rng(0).uniform(0.5, 8, count)
    return {"Mean": mean, "Level": np.ceil(2 * mean + np.sqrt(2 * mean))}


def _stock_in_jax(is_normal: bool, flags: str) -> tuple[float, float]:
    """The best of several generators and sizes of batch, in 64 bits, with what it gives.

    Counts come from a table of each part's cumulative law, which is many times quicker than `jax.random.poisson`.
    """
    os.environ["XLA_FLAGS"] = flags
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    mean, level = stocked_parts(_PARTS).values()
    below = stats.poisson.cdf(np.arange(stats.poisson.isf(1e-13, mean.max()))[:, None], mean)

    def hashed(step, shape):
        """SplitMix64, which XLA fuses with the rest."""
        bits = (
            step.astype(jnp.uint64) * np.prod(shape, dtype=np.uint64) + jax.lax.iota(jnp.uint64, np.prod(shape))
        ).reshape(shape)
        bits = (bits + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
        return (((bits ^ bits >> 31) >> 12).astype(jnp.int64) + 0.5) * 2.0**-52

    def built_in(generator):
        key = jax.random.key(0, impl=generator)
        return lambda step, shape: jax.random.uniform(jax.random.fold_in(key, step), shape, minval=1e-16)

    def simulate(uniform, runs, batch):
        def week(state, step):
            stock, coming, lost = state
            share = uniform(step, (runs, _PARTS))
            if is_normal:
                demand = jnp.maximum(mean + np.sqrt(2 * mean) * jax.lax.erf_inv(2 * share - 1), 0)
            else:
                demand = sum((share > row).astype(float) for row in below)
            left = jnp.maximum(stock - demand, 0) + coming
            return (left, level - left, lost + jnp.maximum(demand - stock, 0)), None

        zero = jnp.zeros((runs, _PARTS))
        return jax.lax.scan(week, (zero + level, zero, zero), batch * _WEEKS + jnp.arange(_WEEKS))[0][2].sum(0)

    trials = []
    for uniform, runs in itertools.product((hashed, built_in("threefry2x32"), built_in("rbg")), (16, 128, _RUNS)):
        batches = jax.jit(partial(jax.lax.map, partial(simulate, uniform, runs)))
        run = partial(lambda f, runs: float(f(jnp.arange(_RUNS // runs)).sum()) / _RUNS, batches, runs)
        lost = run()
        trials.append((seconds(run, 2), lost))
    return min(trials)


def stock_simulation() -> Rows:
    yield "demand", "envdiff, ms", "on one thread", "first run", "JAX, compiled", "JAX / envdiff"
    inputs = {"Parts": stocked_parts(_PARTS)}
    peers = {kind: min(in_new_process(_stock_in_jax, kind, flags) for flags in _XLA_SETTINGS) for kind in (True, False)}
    for name, demand in DEMANDS.items():
        script, (theirs, lost) = STOCK.format(weeks=_WEEKS, runs=_RUNS, demand=demand), peers[name == "normal"]
        run = partial(envdiff.compile(script).run, inputs=inputs)
        np.testing.assert_allclose(run()["lost"], lost, rtol=0.01)
        ours, alone, first = seconds(run), seconds(partial(run, threads=1)), in_new_process(_first_run, script, inputs)
        yield name, 1e3 * ours, 1e3 * alone, 1e3 * first, 1e3 * theirs, theirs / ours
