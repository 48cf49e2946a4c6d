"""Each sample finds the truth that it planted, or that mathematics gives, and its fits raise no warning."""

import csv
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import root

import envdiff

SAMPLES = Path(__file__).parent.parent / "samples"


@pytest.fixture
def result(request):
    """The run of the sample that the test is named after."""
    result = envdiff.run_file(SAMPLES / f"{request.node.name.removeprefix('test_')}.nvn")
    assert result.fits
    assert [warning for fit in result.fits for warning in fit.warnings] == []
    assert "table" in [tile.kind for tile in result.tiles]
    return result


def test_each_sample_has_a_test():
    tests = {*globals(), *(path.stem for path in Path(__file__).parent.glob("test_*.py"))}
    assert [path.name for path in SAMPLES.rglob("*.nvn") if f"test_{path.stem}" not in tests] == []


def test_seasonal_demand(result):
    assert_allclose(result["Seasons.Factor"], result["Seasons.TrueFactor"], atol=0.15)
    assert np.abs(result["Seasons.Factor"] - result["Seasons.TrueFactor"]).mean() < 0.03
    assert np.abs(result["Products.Level"] / result["Products.TrueLevel"] - 1).mean() < 0.04


def test_in_circle(result):
    assert_allclose([result["X"], result["Y"]], [0.694503, 0.694785], atol=1e-6)


def test_price_elasticity(result):
    assert_allclose(result["Products.Elasticity"], [-0.4, -1.2, -1.8, -2.6], atol=0.1)
    assert_allclose(result["Products.Base"], [120, 60, 80, 25], rtol=0.03)


def test_smoothing(result):
    weights = result["Skus.Weight"]
    assert_allclose(weights, [0.1, 0.4, 0.8], atol=0.07)
    # The recurrence in closed form: a day's sales count for less the older they are.
    shares = (1 - weights[:, None]) ** np.arange(1000)[::-1] * weights[:, None]
    assert_allclose(result["Skus.Next"], (shares * result["Sales.Units"].reshape(3, 1000)).sum(axis=1))


def test_stock_policy(result):
    items = [(40, 8, 9 / 10), (25, 5, 3 / 4), (30, 6, 1 / 5)]
    quantiles = [NormalDist(mean, spread).inv_cdf(share) for mean, spread, share in items]
    assert_allclose(result["Items.Level"], quantiles, atol=0.5)


def test_matrix_factors(result):
    truth = result["Tastes.Planted"].reshape(-1, 3) @ result["Styles.Planted"].reshape(-1, 3).T
    misses = (result["Ratings.Predicted"] - truth.ravel())[result["Ratings.IsHidden"]]
    assert np.sqrt(np.mean(misses**2)) < 0.2  # closer to the truth than the noisy ratings are


def test_weight_decay(result):
    steepness = result["Weights.Steepness"]
    for name in ("SgdL2", "SgdDecay", "AdamL2"):
        assert_allclose(result[f"Weights.{name}"], 3 * steepness / (steepness + 1), atol=1e-3)
    # Under a steady gradient Adam's step is the learning rate, which the decay cancels at rate / decay.
    assert_allclose(result["Weights.AdamDecay"], [1, 1, 1], atol=1e-3)


def test_backpropagation(result):
    assert [result["x"], result["y"], result["z"]] == [-4, -4, 3]
    step = envdiff.explain((SAMPLES / "backpropagation.nvn").read_text("utf-8"))
    assert {node.name: (node.value, node.gradient) for node in step.nodes if node.name} == {"q": (3, -4), "f": (-12, 1)}


def test_promotion_forecast(result):
    plan = list(csv.DictReader((SAMPLES / "next-week" / "data" / "sales.csv").read_text("utf-8").splitlines()))
    store, day, promotion = (np.array([line[name] for line in plan]) for name in plan[0])
    stores = np.searchsorted(result["store"], store)
    usual = result["Stores.Mean"][stores] * np.where(
        np.is_busday(day.astype("M8[D]")), result["weekday"], result["weekend"]
    )
    expected = usual * np.where(promotion == "true", result["Stores.Lift"][stores], 1)
    assert_allclose(result.model().predict(data=SAMPLES / "next-week")["Sales.Expected"], expected)
    assert result["weekend"] / result["weekday"] == pytest.approx(1.3, abs=0.05)


def test_store_lift(result):
    assert_allclose(result["Stores.Lift"], [1.1, 1.5, 1.25, 1.8], atol=0.1)
    assert result.fits[0].converged

    # The exact optimum of a Poisson regression: the residuals are orthogonal to each column of the design.
    sales = list(csv.DictReader((SAMPLES / "data" / "sales.csv").read_text("utf-8").splitlines()))
    store, day, promotion, units = (np.array([sale[name] for sale in sales]) for name in sales[0])
    stores = store[:, None] == result["Stores.Store"]
    design = np.column_stack([stores, stores & (promotion == "true")[:, None], ~np.is_busday(day.astype("M8[D]"))])
    logs = root(lambda logs: (np.exp(design @ logs) - units.astype(float)) @ design, [5] * 4 + [0] * 5).x
    assert_allclose([*result["Stores.Base"], *result["Stores.Lift"], result["weekend"]], np.exp(logs), rtol=1e-6)


def test_shrunk_elasticities(result):
    assert (np.abs(result["Categories.Elasticity"] - [-0.6, -1.5, -2.4]) < 3 * result["Categories.Error"]).all()
    assert_allclose([result["spread"], result["levelSpread"]], [0.4, 0.5], atol=0.07)
    assert 0.93 <= result["Products.IsCovered"].mean() <= 0.97


def test_brand_choice(result):
    assert (np.abs(result["Brands.Premium"] - [0, 0.5, 0.8, 1.5]) <= 3 * result["Brands.Error"]).all()
    assert result["Brands.Error"].max() < 0.05
    assert result["sensitivity"] == pytest.approx(2, abs=0.2)


def test_lead_times(result):
    medians = np.array([8, 25, 60]) * np.log(2) ** (1 / 2.5)
    assert (np.abs(result["Suppliers.Median"] - medians) < 3 * result["Suppliers.Error"]).all()
    assert result["Suppliers.Naive"][2] < medians[2] - 5 * result["Suppliers.Error"][2]
