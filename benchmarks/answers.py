"""Time to the converged answer, from a frame, against the specialist for each job. No script sets an option."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import envdiff
from benchmarks.timing import Rows, seconds


class Job(NamedTuple):
    script: str
    columns: dict[str, np.ndarray]
    peer: str
    solve: Callable[[], Any]
    agrees: Callable[[envdiff.Result, Any], bool]


def wide_regression(rng: np.random.Generator, lines: int = 100_000, width: int = 200) -> Job:
    """A logistic regression on correlated columns of uneven scale."""
    x = (rng.normal(size=(lines, width)) + rng.normal(size=(lines, 1))) * rng.lognormal(0, 1, width)
    bought = rng.logistic(size=lines) < x @ (rng.normal(0, 0.08, width) / x.std(axis=0)) - 0.5
    script = """
table Features[feature] = columns(T, "X*")
table TF = cross(T, Features)
TF.X = unpivot(Features)
autodiff T with
  params level, Features.W auto
  return -loglikelihood.bernoulliLogit(level + sum(Features.W * TF.X), T.Bought)"""

    def solve() -> np.ndarray:
        from glum import GeneralizedLinearRegressor

        return GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8).fit(x, bought).coef_

    columns = {f"X{n}": x[:, n].copy() for n in range(width)} | {"Bought": bought}
    return Job(script, columns, "glum", solve, lambda ours, theirs: np.allclose(ours["Features.W"], theirs, 1e-5, 1e-8))


def weak_effects(rng: np.random.Generator, workers: int = 100_000, firms: int = 10_000, years: int = 8) -> Job:
    """Wages by worker and by firm. Few workers move, and only to a firm nearby, so the effects barely connect."""
    hops = (rng.random((workers, years)) < 0.05) * rng.integers(-40, 41, (workers, years))
    firm = ((rng.integers(firms, size=(workers, 1)) + hops.cumsum(axis=1)) % firms).ravel()
    worker = np.repeat(np.arange(workers), years)
    skill, premium = rng.normal(size=workers)[worker], np.sin(firm / 300) + rng.normal(0, 0.3, firms)[firm]
    hours = 0.5 * skill + premium + rng.normal(size=len(worker))
    columns = {"Worker": worker, "Firm": firm, "Hours": hours, "Wage": skill + premium + rng.normal(0.3 * hours, 0.5)}
    script = """
table Workers = by T.Worker
table Firms = by T.Firm
autodiff T with
  params slope, Workers.Skill, Firms.Premium auto
  return (Workers.Skill + Firms.Premium + slope * T.Hours - T.Wage)^2"""

    def solve() -> float:
        import pandas
        import pyfixest  # its default method does not converge here, so it gets its preconditioned one

        frame, quick = pandas.DataFrame(columns), {"vcov": "iid", "lean": True, "store_data": False}
        return (
            pyfixest.feols("Wage ~ Hours | Worker + Firm", frame, demeaner=pyfixest.LsmrDemeaner(), **quick)
            .coef()
            .iloc[0]
        )

    return Job(script, columns, "pyfixest", solve, lambda ours, theirs: np.isclose(ours["slope"], theirs, 1e-6))


def curves(rng: np.random.Generator, count: int = 5000, weeks: int = 40) -> Job:
    """The sales of each new product so far, as an S-shaped curve of its own."""
    week = np.arange(1.0, weeks + 1)
    top, middle, pace = rng.lognormal(6, 1.5, count), rng.uniform(12, 28, count), rng.uniform(0.2, 0.6, count)

    def curve(week: np.ndarray, top: Any, middle: Any, pace: Any) -> np.ndarray:
        return top / (1 + np.exp(pace * (middle - week)))

    sold = (
        curve(week, top[:, None], middle[:, None], pace[:, None]) + rng.normal(0, 0.03, (count, weeks)) * top[:, None]
    )
    script = """
table Products = by T.Product
Products.Top = max(T.Sold)
autodiff T with
  params Products.Top
  params Products.Middle auto(20, 0)
  params Products.Pace auto(0.3, 0)
  return (Products.Top / (1 + exp(Products.Pace * (Products.Middle - T.Week))) - T.Sold)^2"""

    def solve() -> np.ndarray:
        from scipy.optimize import curve_fit

        return np.array([curve_fit(curve, week, own, (own.max(), 20, 0.3))[0][1] for own in sold])

    columns = {"Product": np.repeat(np.arange(count), weeks), "Week": np.tile(week, count), "Sold": sold.ravel()}
    return Job(
        script,
        columns,
        "SciPy's curve_fit",
        solve,
        lambda ours, theirs: np.allclose(ours["Products.Middle"], theirs, 1e-4),
    )


JOBS = {"wide regression": wide_regression, "weakly connected effects": weak_effects, "separate curves": curves}


def against_specialists() -> Rows:
    warnings.simplefilter("ignore")
    yield "job", "specialist", "its seconds", "envdiff's", "times as fast"
    for name, make in JOBS.items():
        job = make(np.random.default_rng(0))

        def fit(job: Job = job) -> envdiff.Result:
            return envdiff.run(job.script, inputs={"T": job.columns})

        if not job.agrees(fit(), job.solve()):
            raise AssertionError(f"{name}: the answers differ")
        theirs, ours = seconds(job.solve, 2), seconds(fit)
        yield name, job.peer, theirs, ours, theirs / ours
