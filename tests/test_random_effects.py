"""Random effects, against the exact likelihood of linear models and a dense Laplace approximation in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from threadpoolctl import threadpool_limits

import envdiff
from envdiff.fitting.inference import outer
from envdiff.fitting.minimum import factors
from envdiff.fitting.objective import total

LINES, PRODUCTS, STORES = 240, 30, 6
random = np.random.default_rng(1)
P, S, X = np.arange(LINES) % PRODUCTS, random.integers(STORES, size=LINES), random.normal(size=LINES)
OF_PRODUCT, OF_STORE = np.eye(PRODUCTS)[P], np.eye(STORES)[S]
SIGNAL = 0.5 * X + random.normal(0, 0.8, PRODUCTS)[P] + random.normal(0, 0.6, STORES)[S]
Y = 2 + SIGNAL + random.normal(size=LINES)
TABLES = "table Products[p] = by T.P\ntable Stores[s] = by T.S\ntable Ranges[r] = by p mod 5\n"
CROSSED = """
autodiff T with
  params a, b auto
  params byProduct, byStore in [0 ..] auto
  params Products.A ~ normal(a, byProduct)
  params Stores.A ~ normal(0, byStore)
  fitted = Products.A + Stores.A + b * T.X
"""
LINEAR = CROSSED + "  params noise in [0 ..] auto\n  return -loglikelihood.normal(fitted, noise, T.Y)\n"
NAMES = ["a", "b", "byProduct", "byStore", "noise"]


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):  # on such small matrices, BLAS's threads only spin
        yield


def run(script, y=Y, engine="native"):
    data = {"P": P, "S": S, "X": X, "Y": y}
    return envdiff.run(TABLES + script.replace("; ", "\n") + "\n", inputs={"T": data}, engine=engine)


def linear_loss(y, mean, noise, *effects):
    covariance = noise**2 * np.eye(LINES) + sum(each @ each.T for each in effects)
    root = np.linalg.cholesky(covariance)
    return np.log(root.diagonal()).sum() - stats.norm.logpdf(np.linalg.solve(root, y - mean)).sum()


def slopes_and_curvature(loss, point, step=1e-3):
    moves = step * np.eye(len(point))
    slopes = [(loss(point + move / 50) - loss(point - move / 50)) * 25 / step for move in moves]
    bends = [[sum(s * t * loss(point + s * i + t * j) for s in (1, -1) for t in (1, -1)) for i in moves] for j in moves]
    return np.array(slopes), np.array(bends) / (4 * step**2)


def assert_is_the_maximum(result, names, loss):
    """Returns the covariance."""
    point, fit = np.array([result[name] for name in names]), result.fits[0]
    slopes, curvature = slopes_and_curvature(loss, point)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(-loss(point), abs=1e-6)
    assert_allclose(np.linalg.solve(curvature, slopes), 0, atol=1e-6)
    assert_allclose(fit.covariance(names), covariance := np.linalg.inv(curvature), rtol=1e-3, atol=1e-6)
    return covariance


@pytest.fixture
def structure(request, monkeypatch):
    if request.param == "bordered":
        monkeypatch.setattr(total, "_LARGEST_ALL_DENSE", 0)
        monkeypatch.setattr(factors, "_LARGEST_WHOLE_BLOCKS", 0)
        monkeypatch.setattr(factors, "_LARGEST_INTERIOR_BLOCK", 3)
        monkeypatch.setattr(outer, "_ALWAYS_MEASURED", 0)
        monkeypatch.setattr(outer, "_SECONDS_TO_MEASURE", 0)


BOTH_STRUCTURES = pytest.mark.parametrize("structure", ["whole", "bordered"], indirect=True)


@BOTH_STRUCTURES
def test_a_linear_model_gets_its_exact_likelihood(structure):
    result = run(LINEAR + "Products.S1 = stderr(Products.A)")

    def loss(x):
        return linear_loss(Y, x[0] + x[1] * X, x[4], x[2] * OF_PRODUCT, x[3] * OF_STORE)

    def modes(x):
        design, prior = np.hstack([OF_PRODUCT, OF_STORE]), np.repeat(x[2:4] ** -2.0, [PRODUCTS, STORES])
        inverse = np.linalg.inv(design.T @ design / x[4] ** 2 + np.diag(prior))
        return x[0] + (inverse @ design.T @ (Y - x[0] - x[1] * X) / x[4] ** 2)[:PRODUCTS], inverse.diagonal()[:PRODUCTS]

    covariance, point = assert_is_the_maximum(result, NAMES, loss), np.array([result[name] for name in NAMES])
    following = optimize.approx_fprime(point, lambda x: modes(x)[0])
    assert_allclose(result["Products.A"], modes(point)[0], atol=1e-7)
    assert_allclose(
        result["Products.S1"] ** 2, modes(point)[1] + np.diag(following @ covariance @ following.T), rtol=1e-4
    )


@pytest.mark.parametrize(("structure", "engine"), [("whole", "python"), ("bordered", "native")], indirect=["structure"])
def test_a_logistic_model_gets_laplaces_approximation(structure, engine):
    happened = np.random.default_rng(2).random(LINES) < special.expit(1.5 * SIGNAL)

    def loss(x):
        design, z = np.hstack([x[2] * OF_PRODUCT, x[3] * OF_STORE]), np.zeros(PRODUCTS + STORES)
        for _ in range(8):
            chance = special.expit(x[0] + x[1] * X + design @ z)
            hessian = design.T * (chance * (1 - chance)) @ design + np.eye(len(z))
            z -= np.linalg.solve(hessian, design.T @ (chance - happened) + z)
        return -stats.bernoulli.logpmf(happened, chance).sum() + z @ z / 2 + np.linalg.slogdet(hessian)[1] / 2

    result = run(CROSSED + "  return -loglikelihood.bernoulliLogit(fitted, T.Y)", happened, engine=engine)
    assert_is_the_maximum(result, NAMES[:4], loss)


NESTED = """
autodiff {} with
  params a, byRange, byProduct, noise auto
  params Ranges.A ~ normal(a, byRange)
  params Products.A ~ normal(Ranges.A, byProduct)
  return -sum(loglikelihood.normal(Products.A, noise, T.Y))
"""
OF_RANGE = np.eye(5)[P % 5]


@pytest.mark.parametrize("table", ["T", "Products", "Scalar"])
def test_nested_effects_whatever_the_observation(table):
    y = Y + 2.0 * (P % 5)
    result = run(NESTED.format(table), y)
    names = ["a", "byRange", "byProduct", "noise"]
    assert_is_the_maximum(result, names, lambda x: linear_loss(y, x[0], x[3], x[1] * OF_RANGE, x[2] * OF_PRODUCT))


@BOTH_STRUCTURES
def test_a_nested_deviation_ends_at_zero(structure):
    y = Y - 0.9 * (np.bincount(P, Y) / np.bincount(P))[P] + P % 5
    result = run(NESTED.format("T") + "s1 = stderr(byProduct) default -1", y)
    assert (result["byProduct"], result["s1"]) == (0, -1)
    assert_allclose(result["Products.A"], np.tile(result["Ranges.A"], 6), atol=1e-5)
    best = optimize.minimize(lambda x: linear_loss(y, x[0], x[2], x[1] * OF_RANGE), [2, 1, 1])
    assert_allclose([result[name] for name in ("a", "byRange", "noise")], best.x, atol=1e-4)
    assert result.fits[0].converged
    assert result.fits[0].log_likelihood == pytest.approx(-best.fun, abs=1e-4)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-6), (1e6, 1), (1e8, 1e6)])
def test_units_and_offsets_change_nothing(shift, scale):
    plain, moved = run(LINEAR), run(LINEAR, shift + scale * Y)
    assert moved.fits[0].warnings == []
    for name, (value, error) in plain.fits[0].estimates.items():
        found = moved.fits[0].estimates[name]
        assert ((found.value - shift * (name == "a")) / scale, found.standard_error / scale) == pytest.approx(
            (value, error), 1e-3
        )


def test_an_entry_with_no_data_holds_its_mean():
    result = run(LINEAR.replace("T with", "T train: T.P > 0 with") + "s1 = stderr(Products.A[0] - a)")
    assert (result["Products.A"][0], result["s1"]) == pytest.approx((result["a"], result["byProduct"]))


def test_a_known_law_is_a_prior():
    script = "autodiff T with;   params m ~ normal(1, 0.5);   return -loglikelihood.normal(m, 2, T.Y); s1 = stderr(m)"
    result, precision = run(script), 4 + LINES / 4
    assert (result["m"], result["s1"]) == pytest.approx(((4 + Y.sum() / 4) / precision, precision**-0.5))
    assert result.fits[0].log_likelihood == pytest.approx(-linear_loss(Y, 1, 2, np.full((LINES, 1), 0.5)))


def test_a_deviation_may_be_a_formula_and_a_penalty_stays_out_of_the_likelihood():
    script = "Products.Size = 1 + p / 30; autodiff T with;   params a, logSpread, noise auto;   penalize 20 * a^2"
    script += ";   params Products.A ~ normal(0, exp(logSpread) * Products.Size / avg(Products.Size))"
    result = run(script + ";   return -loglikelihood.normal(a + Products.A, noise, T.Y)")
    sizes = (1 + np.arange(PRODUCTS) / 30) / (1 + 14.5 / 30)

    def loss(x):
        return linear_loss(Y, x[0], x[2], np.exp(x[1]) * OF_PRODUCT * sizes)

    point = np.array([result[name] for name in ("a", "logSpread", "noise")])
    assert_allclose(slopes_and_curvature(lambda x: loss(x) + 20 * x[0] ** 2, point)[0], 0, atol=1e-5)
    assert result.fits[0].log_likelihood == pytest.approx(-loss(point))


def kinds(result):
    return [finding.kind for finding in result.fits[0].findings]


def test_fixed_entries_that_trade_off():
    script = LINEAR.replace("a, b auto", "a, b, Ranges.C auto").replace("b * T.X", "b * T.X + Ranges.C")
    result = run(script + "sa = stderr(a) default -1; sum1 = stderr(a + Ranges.C[0])")
    plain = run(
        LINEAR.replace("a, b auto", "b, Ranges.C auto").replace("(a,", "(Ranges.C,") + "sum1 = stderr(Ranges.C[0])"
    )
    assert (kinds(result), result.fits[0].converged, result["sa"]) == (["not_identified"], True, -1)
    assert result["sum1"] == pytest.approx(plain["sum1"], 1e-4)


def test_fixed_entries_that_trade_off_along_a_curve():
    result = run(LINEAR.replace("a, b auto", "a, b, c auto").replace("b * T.X", "b * c * T.X") + "s1 = stderr(b * c)")
    assert (kinds(result), result.fits[0].estimates["b"].standard_error) == (["not_identified"], None)
    assert result["s1"] == pytest.approx(run(LINEAR).fits[0].estimates["b"].standard_error, 1e-4)


def test_a_spread_that_cannot_be_told_from_the_noise():
    script = "autodiff T with;   params a auto;   params spread, noise in [0 ..] auto;   params T.A ~ normal(a, spread)"
    script += ";   return -loglikelihood.normal(T.A, noise, T.Y); s1 = stderr(spread) default -1; sa = stderr(a)"
    result = run(script)
    assert (result["spread"] ** 2 + result["noise"] ** 2, result["sa"]) == pytest.approx(
        (Y.var(), Y.std() / LINES**0.5), 1e-4
    )
    assert (kinds(result), result["s1"]) == (["not_identified"], -1)


def test_a_fixed_entry_runs_away_and_the_rest_is_right():
    counts = np.random.default_rng(3).poisson(np.exp(SIGNAL)) * (S > 0)
    script = "autodiff T {} with;   params Stores.A, spread auto;   params Products.A ~ normal(0, spread)"
    script += ";   return -loglikelihood.poisson(exp(Products.A + Stores.A), T.Y); s1 = stderr(spread)"
    result, without = run(script.format(""), counts), run(script.format("train: T.S > 0"), counts)
    assert kinds(result) == ["runaway"]
    assert "`Stores.A[0]`" in result.fits[0].warnings[0]
    assert (result["spread"], result["s1"]) == pytest.approx((without["spread"], without["s1"]), 1e-4)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("fitted, noise", "abs(fitted), noise", "smooth loss"),
        ("fitted, noise", "fitted + random.normal(), noise", "draws at random"),
        ("normal(0, byStore)", "normal(0, byStore - 5)", "law of `Stores.A` is undefined"),
    ],
)
def test_refusals(old, new, words):
    with pytest.raises(envdiff.EnvdiffError, match=words):
        run(LINEAR.replace(old, new))
