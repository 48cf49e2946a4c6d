"""How often a 95% interval holds the truth, in seeded simulations of each kind of standard error."""

from collections.abc import Callable

import numpy as np

import envdiff
from benchmarks.timing import Rows

SLOPE = 0.5
_LINES, _CLUSTERS = 400, 80  # of one study

# The studies share no entry, so one block fits them all.
_STUDIES = """
table Studies = by T.Study
autodiff T {} with
  params Studies.A, Studies.B auto
  fitted = Studies.A + Studies.B * T.X
  return {}
Studies.Error = stderr(Studies.B)
"""
_MIXED = """
table Groups = by T.Group
autodiff T with
  params a, b auto
  params spread in [0 ..] auto
  params Groups.A ~ normal(a, spread)
  return -loglikelihood.poisson(exp(Groups.A + b * T.X), T.Y)
Groups.Error = stderr(Groups.A)
"""


def covered(estimates: np.ndarray, errors: np.ndarray, truth: np.ndarray | float) -> float:
    return float(np.mean(np.abs(estimates - truth) < 1.96 * errors))


def _studies(count: int, option: str, loss: str, outcome: Callable[..., np.ndarray]) -> float:
    rng, line = np.random.default_rng(0), np.arange(count * _LINES)
    cluster = line // (_LINES // _CLUSTERS)
    x = (rng.normal(size=len(line)) + rng.normal(size=count * _CLUSTERS)[cluster]) / 2
    data = {"Study": line // _LINES, "Cluster": cluster, "X": x, "Y": outcome(rng, x, cluster)}
    result = envdiff.run(_STUDIES.format(option, loss), inputs={"T": data})
    return covered(result["Studies.B"], result["Studies.Error"], SLOPE)


def likelihood(count: int) -> float:
    loss = "-loglikelihood.poisson(exp(fitted), T.Y)"
    return _studies(count, "", loss, lambda rng, x, _: rng.poisson(np.exp(SLOPE * x)))


def robust(count: int) -> float:
    """The noise grows with x."""
    return _studies(count, "", "(fitted - T.Y)^2", lambda rng, x, _: rng.normal(SLOPE * x, 0.3 + np.abs(x)))


def clustered(count: int, option: str = "cluster: T.Cluster") -> float:
    def outcome(rng: np.random.Generator, x: np.ndarray, cluster: np.ndarray) -> np.ndarray:
        return rng.normal(SLOPE * x + rng.normal(size=cluster.max() + 1)[cluster])

    return _studies(count, option, "(fitted - T.Y)^2", outcome)


def mixed(seed: int, groups: int) -> tuple[float, float]:
    """Whether the slope is covered, which is of a number that whole groups share; and the share of effects that are."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(groups), 6)
    effects, x = rng.normal(1.5, 0.5, groups), rng.normal(size=groups)[group]
    data = {"Group": group, "X": x, "Y": rng.poisson(np.exp(effects[group] + SLOPE * x))}
    result = envdiff.run(_MIXED, inputs={"T": data}, engine="native")
    return covered(*result.fits[0].estimates["b"], SLOPE), covered(result["Groups.A"], result["Groups.Error"], effects)


def of_each_kind() -> Rows:
    yield "interval", "studies", "hold the truth (%)"
    for kind in (likelihood, robust, clustered):
        yield kind.__name__, "4,000", 100 * kind(4000)
    slope, effects = np.mean([mixed(seed, 100) for seed in range(1000)], axis=0)
    yield "mixed model, slope", "1,000", 100 * slope
    yield "mixed model, effects", "1,000", 100 * effects
