"""`over`, against each window taken by hand."""

import statistics

import numpy as np
import pytest

import envdiff

BY_HAND = {
    "sum(Sales.X)": (sum, 0),
    "avg(Sales.X)": (np.mean, 0),
    "min(Sales.X)": (min, 0),
    "product(Sales.X)": (np.prod, 1),
    "logSumExp(Sales.X)": (np.logaddexp.reduce, 0),
    "stdevp(Sales.X)": (np.std, 0),
    "percentile(Sales.X; 0.3)": (lambda x: np.quantile(x, 0.3), 0),
    "distinct(Sales.X)": (lambda x: len(set(x)), 0),
    "mode(Sales.X)": (lambda x: min(statistics.multimode(x)), 0),
    "argmax(-Sales.X, 2 * Sales.X)": (lambda x: 2 * min(x), 0),
    "last(Sales.X)": (lambda x: x[-1], 0),
    "sum(dirac(Sales.X))": (sum, 0),
    "ranvar(Sales.X)": (np.mean, 0),
}
TABLES = """
keep span date = [date(2025, 1, 1) .. date(2025, 1, 20)]
expect Sales.date = date(2025, 1, Sales.Day)
table Skus[sku] = by Sales.Sku
table SD = cross(Skus, Day)
"""


def sales():
    rng = np.random.default_rng(0)
    return {"Day": rng.integers(1, 21, 60), "Sku": rng.integers(3, size=60), "X": rng.integers(-2, 6, 60)}


def in_window(data, is_chosen, low, high):
    lines = np.flatnonzero(is_chosen & (data["Day"] >= low) & (data["Day"] <= high))
    return data["X"][lines[np.argsort(data["Day"][lines], kind="stable")]].tolist()


@pytest.mark.parametrize(("low", "high"), [(-6, 0), (1, 2), (-99, -1)])
@pytest.mark.parametrize("call", BY_HAND)
def test_a_window_stays_within_the_other_side_of_a_cross(call, low, high):
    (compute, empty), data = BY_HAND[call], sales()
    source = f"{TABLES}SD.Y = {call} over [{low} .. {high}] when (Sales.X != 3)"
    ours = [getattr(y, "mean", y) for y in envdiff.run(source, inputs={"Sales": data})["SD.Y"].tolist()]
    chosen = [(data["Sku"] == sku) & (data["X"] != 3) for sku in range(3)]
    windows = [in_window(data, own, day + low, day + high) for own in chosen for day in range(1, 21)]
    assert ours == pytest.approx([compute(x) if x else empty for x in windows])


def test_other_tables_and_ends():
    data = sales()
    source = f"""{TABLES}
Sales.Own = sum(Sales.X) by sku over date = [-2 .. 0]
Day.Since = sum(Sales.X) over date = [monday(date) .. date]
Week.Ahead = sum(Sales.X) over [1 ..]
Skus.Near = sum(Sales.X) over sku = [0 .. 1]
table Pairs = by [sku, date]
Pairs.Y = sum(Sales.X) over [-2 .. 0]
Sales.Again = Pairs.Y"""
    result, every = envdiff.run(source, inputs={"Sales": data}), np.ones(60, bool)
    own = [
        sum(in_window(data, data["Sku"] == sku, day - 2, day))
        for sku, day in zip(data["Sku"], data["Day"], strict=True)
    ]
    assert result["Sales.Own"].tolist() == result["Sales.Again"].tolist() == own
    assert result["Day.Since"].tolist() == [
        sum(in_window(data, every, day - (day + 1) % 7, day)) for day in range(1, 21)
    ]
    assert result["Week.Ahead"].tolist() == [sum(in_window(data, every, day, 99)) for day in (6, 13, 20, 27)]
    assert result["Skus.Near"].tolist() == [data["X"][np.isin(data["Sku"], (k, k + 1))].sum() for k in range(3)]


def test_a_running_mode_and_argmax():
    data = sales()
    source = "Sales.Mode = mode(Sales.X) by Sales.Sku scan auto\nSales.Best = argmax(Sales.X, Sales.Day) scan auto"
    result = envdiff.run(source, inputs={"Sales": data})
    so_far = [data["X"][: line + 1][data["Sku"][: line + 1] == sku] for line, sku in enumerate(data["Sku"])]
    assert result["Sales.Mode"].tolist() == [min(statistics.multimode(x)) for x in so_far]
    assert result["Sales.Best"].tolist() == [data["Day"][data["X"][:n].argmax()] for n in range(1, 61)]


def test_a_huge_value_costs_no_digits_to_other_windows():
    result = envdiff.run("T.Y = sum(T.X) over [-1 .. 0]", inputs={"T": {"X": [1e20, 0.25, 0.5, 1]}})
    assert result["T.Y"].tolist()[2:] == [0.75, 1.5]
