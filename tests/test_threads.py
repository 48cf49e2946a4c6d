"""Threads never change a bit of the result, and parallel mode keeps the quality of the default."""

import itertools
import pickle
import re

import numpy as np
import pytest

import envdiff
from envdiff.fitting.steps import parallel, sharding
from envdiff.fitting.steps.prefetch import RECORD_DISTANCE

RNG = np.random.default_rng(3)
LINES = 300_000
SHOP, PRODUCT = RNG.zipf(1.6, LINES) % 300, RNG.zipf(1.2, LINES) % 8000
SALES = {
    "Shop": SHOP,
    "Product": PRODUCT,
    "X": (X := RNG.normal(size=LINES)),
    "Y": np.sin(SHOP) + np.cos(PRODUCT) + 0.8 * X + RNG.normal(size=LINES),
}
SCRIPT = """
table Shops = by Sales.Shop
table Products = by Sales.Product
table Never = extend.range(2)
autodiff Sales {} with
  params Shops.A in [-0.9 .. 0.9] auto(0, 0.1)
  params Products.B auto(0, 0.1)
  params slope in [.. 0.79] auto(0, 0)
  gap = Shops.A + Products.B + slope * Sales.X - Sales.Y
  return (gap^2; size: abs(gap))
"""
OWN_PARAMETERS = """
autodiff Sales epochs: 3 with
  params Sales.A auto
  return (exp(Sales.A) + random.normal(0, 0.1) - Sales.Y)^2
"""


def fitted(script, threads=None):
    return envdiff.run(script, inputs={"Sales": SALES}, threads=threads)


def bits(result):
    fit = result.fits[0]
    names = [name for name in ("Shops.A", "Products.B", "slope", "Sales.A") if name in result]
    return np.concatenate([fit.loss, fit.validation_loss, *(np.ravel(result[name]) for name in names)]).tobytes()


@pytest.mark.parametrize(
    "script",
    [
        SCRIPT.format('mode: "parallel" epochs: 3'),
        SCRIPT.format('mode: "parallel" epochs: 2 batch: 16 optimizer: "sgd" validation: 0.2'),
        SCRIPT.format('mode: "gradient"'),
        SCRIPT.format("epochs: 2 batch: 140000"),
        SCRIPT.format('optimizer: "lbfgs" epochs: 3'),
        OWN_PARAMETERS,
    ],
    ids=["parallel", "parallel batches", "gradient", "large batches", "lbfgs", "own parameters"],
)
def test_same_bits_on_any_number_of_threads(script):
    assert len({bits(fitted(script, threads)) for threads in (1, 2, 5)}) == 1


@pytest.mark.parametrize("options", ["epochs: 5", "epochs: 5 learningRate: 0.0002"])
def test_parallel_mode_keeps_the_loss_and_the_bounds(options):
    default, sharded = (fitted(SCRIPT.format(f"{options} {mode}")) for mode in ("", 'mode: "parallel"'))
    assert bits(default) != bits(sharded)
    assert sharded.fits[0].loss[-1] < 1.01 * default.fits[0].loss[-1]
    assert np.abs(sharded["Shops.A"]).max() <= 0.9 and sharded["slope"] <= 0.79


def test_a_small_job_runs_in_sequence():
    script = "table T = extend.range(9)\nautodiff T epochs: 10 {} with\n  params a auto\n  return (a - T.N)^2"
    assert envdiff.run(script.format('mode: "parallel"'))["a"] == envdiff.run(script.format(""))["a"]


def test_a_shard_can_run_on_a_copy_elsewhere(monkeypatch):
    run_here, compared = parallel.Shard.__call__, []

    def run_twice(shard, *arguments):
        copy = pickle.loads(pickle.dumps(shard))
        failures = run_here(copy, *arguments), run_here(shard, *arguments)
        pairs = zip(shard.arrays.values(), copy.arrays.values(), strict=True)
        compared.extend(a is not b and (a == b).all() for a, b in pairs)
        return max(failures)

    monkeypatch.setattr(parallel.Shard, "__call__", run_twice)
    fitted(SCRIPT.format('mode: "parallel" epochs: 1'), threads=1)
    assert compared and all(compared)


def test_a_shard_has_its_own_lines_and_prefetches_from_its_own_order(monkeypatch):
    run, shards = parallel.Shard.__call__, {}
    monkeypatch.setattr(parallel.Shard, "__call__", lambda shard, *rest: run(shards.setdefault(shard, shard), *rest))
    fitted(SCRIPT.format('mode: "parallel" epochs: 1'), threads=1)
    orders, records = (
        [array for shard in shards for buffer, array in shard.arrays.items() if buffer.name == name]
        for name in ("order", "records")
    )
    assert len(shards) > 1 and sum(map(len, records)) == LINES
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(orders, 2))
    assert all(
        order.max() < len(own) <= len(order) - RECORD_DISTANCE for order, own in zip(orders, records, strict=True)
    )


def test_shards_do_not_depend_on_the_engine(monkeypatch):
    monkeypatch.setattr(sharding, "_SECONDS_PER_SEGMENT", 2e-6)
    powers = " + ".join(f"T.X^{n}.5" for n in range(15))  # dear, until they are computed once
    script = f"""
table T = extend.range(600)
T.X = T.N / 600
autodiff T mode: "parallel" epochs: 1 with
  params a auto
  return (a - ({powers}))^2"""
    python, native = (envdiff.run(script, engine=engine)["a"] for engine in ("python", "native"))
    assert native != pytest.approx(envdiff.run(script.replace('mode: "parallel"', ""))["a"])
    assert python == pytest.approx(native, rel=1e-9)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_retreat_leaves_no_trace_of_the_failed_round(monkeypatch, batch):
    retreat, retreats = parallel._Checkpoint.retreat, []
    monkeypatch.setattr(parallel._Checkpoint, "retreat", lambda *given: retreats.append(1) or retreat(*given))
    script = f"""
table Pair = extend.range(2)
autodiff Sales mode: "parallel" batch: {batch} optimizer: "sgd" learningRate: 0.25 epochs: 4 with
  params Pair.Spread auto(900, 0)
  params Sales.Visits auto(0, 0)
  spread = Pair.Spread[if Sales.X > 0 then 1 else 2] - 100
  return (if spread > 1 then 0.05 * spread else -0.05 * log(spread)) - 4 * Sales.Visits"""
    result = fitted(script)
    assert retreats
    assert (result["Sales.Visits"] == 4).all()  # each step adds 1
    assert result["Pair.Spread"] == pytest.approx([101, 101], abs=0.1)


def test_a_failure_in_a_part_of_a_batch_is_located():
    script = "autodiff Sales batch: 300000 with\n  params a auto\n  return log(a + Sales.X + 3.2)^2"
    with pytest.raises(envdiff.EnvdiffError, match="is undefined in epoch 1") as error:
        fitted(script)
    line = int(re.search(r"on line ([\d,]+) of", error.value.message)[1].replace(",", ""))
    assert X[line - 1] < -3.8


def test_a_failure_in_a_shard_is_located():
    with pytest.raises(envdiff.EnvdiffError, match=r"`log\(0.5 - slope\)` is undefined in epoch 1, on line \d"):
        fitted(SCRIPT.format('mode: "parallel"').replace("(gap^2;", "(gap^2 + 0 * log(0.5 - slope);"))


FACTORS = """
table Users = by R.User
table Items = by R.Item
table K = extend.range(16)
table UK = cross(Users, K)
table IK = cross(Items, K)
autodiff R epochs: 40 {} with
  params UK.P auto(0.3, 0.1)
  params IK.Q auto(0.3, 0.1)
  return (sum(UK.P * IK.Q) - R.Score)^2
"""


def test_passing_entries_between_shards_stays_stable_over_many_epochs():
    rng = np.random.default_rng(1)
    user, item = rng.integers(20_000, size=500_000), rng.integers(5_000, size=500_000)
    ratings = {"User": user, "Item": item, "Score": 2 + np.sin(user) * np.cos(item) + rng.normal(0, 0.3, len(user))}
    default, sharded = (
        envdiff.run(FACTORS.format(mode), inputs={"R": ratings}).fits[0].loss for mode in ("", 'mode: "parallel"')
    )
    assert (sharded < 1.15 * default).all()


@pytest.mark.parametrize("wall", [0, 100])
def test_a_shared_parameter_from_far_away_does_not_overshoot_its_domain(wall):
    script = f"""
autodiff Sales mode: "parallel" with
  params spread auto({wall + 3000}, 0)
  return -loglikelihood.normal(0, spread - {wall}, 3 * Sales.X)"""
    result = fitted(script)
    assert result["spread"] - wall == pytest.approx(3, rel=0.1)
    assert np.diff(result.fits[0].loss).max() < 0.01
