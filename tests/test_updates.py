"""The update rule against a plain transcription of its statement, for each way that a line reaches a parameter."""

import math
from collections import defaultdict

import numpy as np
import pytest

import envdiff
from envdiff.fitting import history
from envdiff.fitting.steps import method, scoring

RNG = np.random.default_rng(5)
STORE, ITEM, Y = RNG.integers(0, 4, 23), RNG.integers(0, 6, 23), RNG.normal(size=23)
SCHEMA = """
table Stores[store] = extend.range(5)
table Items[item] = extend.range(6)
table K[k] = extend.range(3)
expect Sales.store = Sales.S + 1
expect Sales.item = Sales.I + 1
table SK = cross(Stores, K)
table KS = cross(K, Stores)
"""
# For each case: the table, the parameter, a sum of its entries, and those entries for each line.
CASES = {
    "scalar": ("Sales", "P", "P", [[0]] * 23),
    "upstream": ("Sales", "Stores.P", "Stores.P", [[s] for s in STORE]),
    "own": ("Sales", "Sales.P", "Sales.P", [[n] for n in range(23)]),
    "whole": ("Sales", "K.P", "sum(K.P)", [[0, 1, 2]] * 23),
    "slice": ("Sales", "SK.P", "sum(SK.P)", [[3 * s + k for k in range(3)] for s in STORE]),
    "other side": ("Sales", "KS.P", "sum(KS.P)", [[5 * k + s for k in range(3)] for s in STORE]),
    "twice or missing": (
        "Sales",
        "Stores.P",
        "Stores.P + (Stores.P[item] default 0)",
        [[s] + [i] * int(i < 5) for s, i in zip(STORE, ITEM, strict=True)],
    ),
    "through downstream lines": ("Stores", "Items.P", "sum(Items.P into Sales)", [ITEM[s == STORE] for s in range(5)]),
    "downstream": ("Stores", "Sales.P", "sum(Sales.P)", [np.flatnonzero(s == STORE) for s in range(5)]),
}
SETTINGS = [
    {"optimizer": "adam", "batch": 1, "l2": 0, "l1": 0, "weightDecay": 0},
    {"optimizer": "adam", "batch": 4, "l2": 0.3, "l1": 0.8, "weightDecay": 0.01},
    {"optimizer": "sgd", "batch": 1, "l2": 0.3, "l1": 0.8, "weightDecay": 0.01},
]
RATE, LOWER, UPPER, EPOCHS = 0.1, -0.2, 0.55, 4


def by_the_book(size, entries, targets, optimizer, batch, l2, l1, weightDecay):
    theta, m, v, t, losses = [0.5] * size, [0] * size, [0] * size, [0] * size, []
    for _ in range(EPOCHS):
        losses.append(0)
        for first in range(0, len(entries), batch):
            sums, lines = defaultdict(float), defaultdict(set)
            for line in range(first, min(first + batch, len(entries))):
                gap = sum(theta[e] for e in entries[line]) - targets[line]
                losses[-1] += gap**2 / len(entries)
                for e in entries[line]:
                    sums[e] += 2 * gap
                    lines[e].add(line)
            for e in sums:
                g = sums[e] / len(lines[e]) + l2 * theta[e]
                step, scale = RATE * g, 1
                if optimizer == "adam":
                    t[e], m[e], v[e] = t[e] + 1, 0.9 * m[e] + 0.1 * g, 0.999 * v[e] + 0.001 * g * g
                    scale = math.sqrt(v[e] / (1 - 0.999 ** t[e])) + 1e-8
                    step = RATE * m[e] / (1 - 0.9 ** t[e]) / scale
                moved = theta[e] - step - weightDecay * theta[e]
                moved = math.copysign(max(abs(moved) - RATE * l1 / scale, 0), moved)
                theta[e] = min(max(moved, LOWER), UPPER)
                m[e] *= theta[e] == moved
    return theta, losses


@pytest.mark.parametrize("engine", ["python", "native"])
@pytest.mark.parametrize("settings", SETTINGS, ids=["adam", "adam with everything", "sgd with everything"])
@pytest.mark.parametrize("case", CASES)
def test_update(case, settings, engine):
    table, parameter, total, entries = CASES[case]
    options = " ".join(f"{name}: {value!r}".replace("'", '"') for name, value in settings.items())
    script = f"""{SCHEMA}
Stores.Y = store / 4
autodiff {table} epochs: {EPOCHS} learningRate: {RATE} shuffle: false {options} with
  params {parameter} in [{LOWER} .. {UPPER}] auto(0.5, 0)
  return ({total} - {table}.Y)^2"""
    result = envdiff.run(script, inputs={"Sales": {"S": STORE, "I": ITEM, "Y": Y}}, engine=engine)
    fitted = np.ravel(result[parameter])
    theta, losses = by_the_book(len(fitted), entries, Y if table == "Sales" else np.arange(1, 6) / 4, **settings)
    np.testing.assert_allclose(fitted, theta, atol=1e-10)
    np.testing.assert_allclose(result.fits[0].loss, losses, atol=1e-10)
    never = len(fitted) - len({e for line in entries for e in line})
    assert result.fits[0].untouched == ({parameter: never} if never else {})


@pytest.mark.parametrize("case", CASES)
def test_a_batch_that_is_split_among_threads(case, monkeypatch):
    monkeypatch.setattr(scoring, "_SECONDS_PER_PART", 1e-15)
    monkeypatch.setattr(scoring, "_SECONDS_PER_ENTRY", 0)
    monkeypatch.setattr(method, "Descent", None)
    test_update(case, SETTINGS[1], "native")


@pytest.mark.parametrize("validation", ["", "validation: T.N == 1"])
def test_a_long_curve_keeps_the_means_of_runs_of_epochs(monkeypatch, validation):
    monkeypatch.setattr(history, "MOST_POINTS", 8)
    script = f"""
table T = extend.range(2)
autodiff T epochs: 27 optimizer: "sgd" learningRate: 1 batch: 2 {validation} with
  params a auto(0, 0)
  return -a"""
    [fit] = envdiff.run(script).fits
    expected = -np.array([1.5, 5.5, 9.5, 13.5, 17.5, 21.5, 25])  # the loss of epoch n is 1 - n
    assert (fit.loss == expected).all()
    assert not validation or (fit.validation_loss == expected - 1).all()


@pytest.mark.parametrize("batch", [1, 3])
def test_adam_long_after_its_bias_corrections_have_settled(batch):
    targets = np.random.default_rng(0).normal(0.2, 0.3, 12_000 * batch)
    script = f"""
autodiff T epochs: {EPOCHS} learningRate: {RATE} shuffle: false batch: {batch} with
  params p in [{LOWER} .. {UPPER}] auto(0.5, 0)
  return (p - T.Y)^2"""
    theta, _ = by_the_book(1, [[0]] * len(targets), targets, **SETTINGS[0] | {"batch": batch})
    assert envdiff.run(script, inputs={"T": {"Y": targets}})["p"] == pytest.approx(theta[0], abs=1e-10)


@pytest.mark.parametrize("engine", ["python", "native"])
@pytest.mark.parametrize("batch", [1, 8])
def test_a_zero_factor_wins_also_when_it_first_matters_late(engine, batch):
    """`a` falls by 1 an epoch to its bound of 0, where the slope of the root is infinite and its weight is 0."""
    script = f"""
table T = extend.range(8)
T.Weight = 0
autodiff T epochs: 6 optimizer: "sgd" learningRate: {batch / 8} batch: {batch} with
  params a in [0 ..] auto(3, 0)
  params b auto(0, 0)
  return a + T.Weight * sqrt(a) - b"""
    heard = []
    result = envdiff.run(script, engine=engine, callback=lambda epoch: heard.append(epoch.parameters["b"]))
    assert (result["a"], result["b"], len(result.fits[0].loss)) == (0, 6, 6)
    assert heard == [1, 2, 3, 4, 5, 6]
