"""The sample that the tutorial walks through, against SciPy."""

import re
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from scipy import optimize, stats

import envdiff

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return shutil.copytree(ROOT / "samples", tmp_path_factory.mktemp("copy") / "samples")


@pytest.fixture(scope="module")
def result(folder):
    return envdiff.run_file(folder / "replenishment.nvn")


def negative_binomial(mean, dispersion):
    return stats.nbinom(mean / (dispersion - 1), 1 / dispersion)


def test_the_fit_is_the_most_likely_and_beats_the_naive_forecast(result):
    sold = result["PW.Sold"].reshape(24, -1)[:, :104].T

    def loss(parameters):
        (weight, dispersion), levels = parameters, [0.05 + sold[:8].mean(axis=0)]
        for units in sold[:-1]:
            levels.append(levels[-1] + weight * (np.maximum(units, 0.05) - levels[-1]))
        return -negative_binomial(np.array(levels), dispersion).logpmf(sold).sum()

    best = optimize.minimize(loss, [0.2, 2], method="Nelder-Mead", options={"xatol": 1e-6}).x
    assert [result["weight"], result["dispersion"]] == pytest.approx(best, abs=1e-5)
    assert best == pytest.approx([0.1, 2], rel=0.15)  # what the sales were made with
    assert [(fit.converged, list(fit.warnings)) for fit in result.fits] == [(True, [])] * 4
    assert result["gain"] > 0.05


def test_the_budget_goes_to_the_best_units(result, folder):
    weeks, units = np.arange(4, 60)[:, None], np.arange(1, 200)
    parts = zip(*(result[f"Parts.{name}"] for name in ("Part", "Level", "Lead", "Stock", "Cost", "Price")), strict=True)
    offers = []
    for part, level, lead, stock, cost, price in parts:
        sells = negative_binomial(weeks * level, result["dispersion"]).sf(stock + units - 1)
        chances = stats.poisson.pmf(weeks[:, 0] - 4, lead) @ sells
        offers += [(chance * (price / cost - 1) - (1 - chance) / 10, part, cost) for chance in chances]
    offers.sort(reverse=True)
    bought = [part for _, part, _ in offers[: np.searchsorted(np.cumsum([each[2] for each in offers]), 3000, "right")]]
    _, *rows = openpyxl.load_workbook(folder / "purchases.xlsx")["Order"].values
    assert {part: quantity for part, quantity, _ in rows} == {part: bought.count(part) for part in bought}


def test_the_tutorial_quotes_the_sample():
    sample = (ROOT / "samples" / "replenishment.nvn").read_text("utf-8")
    excerpts = re.findall(
        r"```envision excerpt\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text("utf-8"), re.DOTALL
    )
    assert len(excerpts) > 4 and [each for each in excerpts if each not in sample] == []
