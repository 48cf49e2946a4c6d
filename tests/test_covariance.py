"""Standard errors of each kind, on each path that computes them, against the textbook's matrices."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from threadpoolctl import threadpool_limits

import envdiff
from envdiff.evaluate.delta import jacobians
from envdiff.fitting.inference import forms
from envdiff.fitting.minimum import factors
from envdiff.fitting.objective import parts, total

LINES, PRODUCTS, STORES = 1200, 70, 9
random = np.random.default_rng(0)
P, S, X = np.arange(LINES) % PRODUCTS, random.integers(STORES, size=LINES), random.normal(size=LINES)
Y = random.poisson(np.exp(1 + 0.3 * X + random.normal(0, 0.4, PRODUCTS)[P] + random.normal(0, 0.3, LINES)))
DATA = {"P": P, "S": S, "X": X, "Y": Y, "Few": random.integers(6, size=LINES), "Many": random.integers(500, size=LINES)}
DESIGN = np.column_stack([np.eye(PRODUCTS)[P], np.eye(STORES)[S], X])  # one column too many
TABLES = "table Products[p] = by T.P\ntable Stores[s] = by T.S\n"
COUNTS = """
autodiff T {} with
  params Products.A, Stores.A, b auto
  return -loglikelihood.poisson(exp(Products.A + Stores.A + b * T.X), T.Y)
T.Fitted = Products.A + Stores.A + b * T.X
"""


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):  # on such small matrices, BLAS's threads only spin
        yield


def run(script, data=DATA):
    return envdiff.run(TABLES + script.replace("; ", "\n") + "\n", inputs={"T": data}, engine="native")


def sandwich(hessian, scores, clusters):
    totals = np.array([scores[clusters == each].sum(axis=0) for each in np.unique(clusters)])
    inverse = np.linalg.pinv(hessian, 1e-11)
    return inverse @ totals.T @ totals @ inverse * len(totals) / (len(totals) - 1)


def errors(rows, covariance):
    return np.sqrt(np.einsum("ij,jk,ik->i", rows, covariance, rows))


@pytest.fixture
def structure(request, monkeypatch):
    """Makes a small problem take the paths of large ones."""
    if request.param != "whole":
        monkeypatch.setattr(total, "_LARGEST_ALL_DENSE", 0)
        monkeypatch.setattr(factors, "_LARGEST_WHOLE_BLOCKS", 0)
        monkeypatch.setattr(jacobians, "_NONZEROS_WORTH_SAVING", 0)
        monkeypatch.setattr(forms, "_OPERATIONS_WORTH_COMPILING", 0)
        monkeypatch.setattr(forms, "_DENSE_OPERATIONS_PER_SPARSE", 1e-9)
    if request.param == "shared":
        monkeypatch.setattr(parts, "_LARGEST_BLOCKS", 0)
        monkeypatch.setattr(parts, "_NARROW", 0)
    return request.param


OPTIONS = ["", 'errors: "robust"', "cluster: T.Few", "cluster: T.Many"]


@pytest.mark.parametrize(
    ("structure", "option"),
    [*itertools.product(["whole", "bordered"], OPTIONS), ("shared", OPTIONS[2])],
    indirect=["structure"],
)
def test_each_kind_against_its_formula(option, structure):
    asked = "T.S1 = stderr(T.Fitted); Products.S = stderr(Products.A - avg(Products.A)); sb = stderr(b)"
    asked = asked.replace("T.S1 =", "where T.P < 1;   T.S1 =") if structure == "shared" else asked
    result = run(COUNTS.format(option) + asked + "; Stores.S1 = stderr(Stores.A) default -1")
    means = np.exp(result["T.Fitted"])
    hessian, clusters = DESIGN.T * means @ DESIGN, DATA.get(option.partition("T.")[2], np.arange(LINES))
    covariance = (
        sandwich(hessian, DESIGN * (means - Y)[:, None], clusters) if option else np.linalg.pinv(hessian, 1e-11)
    )
    centred = np.pad(np.eye(PRODUCTS) - 1 / PRODUCTS, ((0, 0), (0, STORES + 1)))
    asked_lines = (1 if structure == "shared" else PRODUCTS) > P
    assert_allclose(result["T.S1"], errors(DESIGN, covariance) * asked_lines, rtol=1e-6)
    assert_allclose(result["Products.S"], errors(centred, covariance), rtol=1e-6)
    assert result["Stores.S1"].tolist() == [-1] * STORES
    fit = result.fits[0]
    assert [result["sb"], fit.estimates["b"].standard_error] == pytest.approx([np.sqrt(covariance[-1, -1])] * 2)
    assert fit.errors == ("cluster" if "cluster" in option else "robust" if option else "likelihood")
    assert fit.log_likelihood == pytest.approx(stats.poisson.logpmf(Y, means).sum())


def test_a_penalty_is_in_the_hessian_and_not_in_the_scores():
    script = "autodiff T train: T.S < 7 with;   params Products.A, b auto;   penalize 3 * sum(Products.A^2)"
    result = run(script + ";   return (Products.A + b * T.X - T.Y)^2")
    design, y = DESIGN[S < 7][:, [*range(PRODUCTS), -1]], Y[S < 7]
    hessian = 2 * design.T @ design + np.diag([6] * PRODUCTS + [0])
    residuals = design @ np.linalg.solve(hessian, 2 * design.T @ y) - y
    expected = sandwich(hessian, 2 * design * residuals[:, None], np.arange(len(y)))
    assert_allclose(result.fits[0].covariance(["Products.A", "B"]), expected, atol=1e-12)
    assert result.fits[0].log_likelihood is None


def test_the_lines_of_an_observation_are_one_cluster():
    loss = "params a, b auto;   return {}((a + b * T.X - T.Y)^2)"
    fit = run("autodiff Products with;   " + loss.format("sum")).fits[0]
    design = np.column_stack([np.ones(LINES), X])
    residuals = design @ np.linalg.lstsq(design, Y)[0] - Y
    assert_allclose(fit.covariance(["a", "b"]), sandwich(design.T @ design, design * residuals[:, None], P))


@pytest.mark.parametrize("offset", [2000, 1e6, 1.7e9])
def test_an_offset_costs_no_digits(offset):
    script = 'autodiff T errors: "likelihood" with;   params a, b auto;   return (a + b * T.X - T.Y)^2 / 2'
    x = np.round(8 * X)
    result = run(script + "; T.S1 = stderr(a + b * T.X); sb = stderr(b); sa = stderr(a)", DATA | {"X": x + offset})
    squares = np.square(x - x.mean()).sum()
    assert_allclose(result["T.S1"], np.sqrt(1 / LINES + (x - x.mean()) ** 2 / squares), rtol=1e-4)
    assert_allclose([result["sb"], result["sa"]], np.array([1, offset + x.mean()]) / np.sqrt(squares), rtol=1e-5)


def test_held_entries_are_fixed_for_the_others():
    sold = np.where(P == 0, 0, Y)
    script = "autodiff T with;   params Products.A auto;   params b in [0.5 ..] auto"
    script += ";   return -loglikelihood.poisson(exp(Products.A + b * T.X), T.Y)"
    result = run(script + "; Products.S1 = stderr(Products.A) default -1", DATA | {"Y": sold})
    assert_allclose(result["Products.S1"], [-1, *np.bincount(P, sold)[1:] ** -0.5], rtol=1e-7)
    assert result.fits[0].estimates["b"] == (0.5, None)
    assert np.isnan(result.fits[0].covariance(["Products.A"])).sum() == 2 * PRODUCTS - 1
    for asked, words in [
        ("stderr(b)", "`b` is held by a bound"),
        ("sum(stderr(Products.A))", "`Products.A[0]` ran away"),
    ]:
        with pytest.raises(envdiff.EnvdiffError) as caught:
            run(f"{script}; x = {asked}", DATA | {"Y": sold})
        assert words in caught.value.message


@pytest.mark.parametrize(
    ("header", "loss", "asked", "words"),
    [
        ("T", "abs(a + b * T.X - T.Y)", "b", "kink"),
        ("T epochs: 3", "(a + b * T.X - T.Y)^2", "b", "took steps"),
        ('T optimizer: "newton" epochs: 1', "(a + b * T.X - T.Y)^4", "b", "stopped short"),
        ("T", "(a * b - T.Y)^2", "b", "does not determine"),
        ("T", "(a - T.Y)^2", "b", "no training line informs `b`"),
        ("T", "(a + b * (if T.X == top then 1 else 0) - T.Y)^2", "b", "just one informs `b`"),
        ("T", "(a + b * (if T.X == top then 0 else 1) - T.Y)^2", "a", "rest on one line"),
        ("T cluster: T.S", "(a + b * (if T.S == 2 then 1 else 0) - T.Y)^2", "b", "several clusters"),
        ("T cluster: 1", "(a + b * T.X - T.Y)^2", "b", "the block has one"),
    ],
)
def test_a_meaningless_error_is_never_a_number(header, loss, asked, words):
    script = f"top = max(T.X); autodiff {header} with;   params a, b auto;   return {loss}; x = stderr({asked})"
    with pytest.raises(envdiff.EnvdiffError) as caught:
        run(script)
    assert words in caught.value.message
    result = run(script + " default -1")
    assert result["x"] == -1
    assert all(each.standard_error is None for name, each in result.fits[0].estimates.items() if name == asked)


@pytest.mark.parametrize("seed", range(5))
def test_entries_that_trade_off_along_a_curve(seed):
    script = "autodiff T with\n  params a, b, c auto\n  return ({} * T.X + c - T.Y)^2\n"
    curved, plain = (envdiff.run(script.format(each), inputs={"T": DATA}, seed=seed) for each in ("a * b", "a"))
    errors = [each.standard_error for each in curved.fits[0].estimates.values()]
    assert errors == [None, None, pytest.approx(plain.fits[0].estimates["c"].standard_error)]


def test_blocks_under_filters_share_a_parameter():
    block = (
        "where {};   autodiff T with;     params Stores.A auto;     return -loglikelihood.poisson(exp(Stores.A), T.Y)"
    )
    result = run("; ".join([block.format("s < 4"), block.format("s >= 4"), "Stores.S1 = stderr(Stores.A)"]))
    assert_allclose(result["Stores.S1"], np.bincount(S, Y) ** -0.5, rtol=1e-7)


def test_an_export_has_the_error_of_its_expression():
    script = COUNTS.format("").replace("  return", "  export T.Mean = exp(Products.A + Stores.A + b * T.X)\n  return")
    result = run(script + "T.Ratio = stderr(T.Mean) / stderr(T.Fitted)")
    assert_allclose(result["T.Ratio"], np.exp(result["T.Fitted"]), rtol=1e-6)


def test_a_fit_in_python():
    fit = run(COUNTS.format("")).fits[0]
    with pytest.raises(envdiff.EnvdiffError, match="no parameter `Product.A`"):
        fit.covariance(["Product.A"])
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.estimates == {"b": fit.estimates["b"]}
    with pytest.raises(envdiff.EnvdiffError, match="pickled"):
        copy.covariance(["b"])
