"""Fits to the minimum, on problems whose answers are known from algebra or from another method."""

import numpy as np
import pytest
from scipy.optimize import brentq, linprog, nnls
from scipy.signal import lfilter
from scipy.special import expit

import envdiff

REGRESSION = """
table T = by C.Line
table K = by C.Column
table TK = cross(T, K)
TK.X = sum(C.X)
T.Y = max(C.Y)
autodiff T {} with
  params K.B %s
  z = sum(K.B * TK.X)
  %s"""


@pytest.fixture(params=["newton", "lbfgs"])
def fitted(request):
    """Runs a script, and checks that its findings are just these."""

    def run(script, *kinds, options="", **inputs):
        result = envdiff.run(script.format(f'optimizer: "{request.param}" {options}'), inputs=inputs)
        fit = result.fits[0]
        assert {finding.kind for finding in fit.findings} == set(kinds), fit.warnings
        assert fit.converged == {"runaway", "not_converged"}.isdisjoint(kinds)
        return result

    return run


def block(table, *lines):
    return f"autodiff {table} {{}} with" + "".join(f"\n  {line}" for line in lines)


def by_group(*lines):
    return "table G = by T.Key\n" + block("T", *lines)


def regression(count, lines=200):
    rng = np.random.default_rng(count)
    inputs = rng.normal(1, 1, (lines, count))
    return inputs, inputs @ rng.normal(size=count) + rng.normal(size=lines)


def cells(inputs, targets):
    lines, columns = np.indices(inputs.shape).reshape(2, -1)
    return {"Line": lines, "Column": columns, "X": inputs.ravel(), "Y": targets[lines]}


def grouped(values):
    return {"Key": np.repeat(np.arange(len(values)), np.shape(values)[1]), "Y": np.ravel(values) * 1.0}


def total_loss(result):
    return result.fits[0].loss[-1] * result.fits[0].training_lines


@pytest.mark.parametrize("start", ["auto(0, 0)", "auto(1, 0)"])
@pytest.mark.parametrize("count", [1, 8, 80])
def test_badly_scaled_regression(fitted, count, start):
    inputs, targets = regression(count)
    units = 10 ** np.random.default_rng(0).uniform(-9, 9, count)
    result = fitted(REGRESSION % (start, "return (z - T.Y)^2"), C=cells(inputs * units, targets))
    assert result["K.B"] * units == pytest.approx(np.linalg.lstsq(inputs, targets)[0], abs=1e-8)


def test_exact_fit_with_zeros_in_the_answer(fitted):
    inputs, truth = regression(8)[0], np.arange(8) % 3.0
    result = fitted(REGRESSION % ("auto", "return (z - T.Y)^2"), C=cells(inputs, inputs @ truth))
    assert result["K.B"] == pytest.approx(truth, abs=1e-9)


@pytest.mark.parametrize("count", [8, 80])
def test_ends_exactly_on_active_bounds(fitted, count):
    inputs, targets = regression(count)
    expected = nnls(inputs, targets + inputs.sum(axis=1) * 0.3)[0]
    result = fitted(REGRESSION % ("in [-0.3 ..] auto", "return (z - T.Y)^2"), "on_bound", C=cells(inputs, targets))
    assert ((result["K.B"] == -0.3) == (expected == 0)).all()
    assert result["K.B"] == pytest.approx(expected - 0.3, abs=1e-8)


def test_a_bound_holds_a_slope_on_timestamps(fitted):
    hours = np.arange(50.0)
    script = block("T", "params a auto", "params b in [.. 0.0001] auto(0, 0)", "return (a + b * T.X - T.Y)^2")
    result = fitted(script, "on_bound", T={"X": 1.7e9 + 60 * hours, "Y": hours})
    assert result["b"] == 1e-4
    assert result["a"] == pytest.approx(np.mean(hours - 1e-4 * (1.7e9 + 60 * hours)), rel=1e-12)


def test_poisson_regression_takes_few_iterations(fitted):
    rng = np.random.default_rng(0)
    inputs = np.column_stack([np.ones(300), rng.normal(size=(300, 9)) * np.arange(1, 10)])
    truth = rng.normal(0, 0.03, 10)
    result = fitted(REGRESSION % ("auto(0, 0)", "return exp(z) - T.Y * z"), C=cells(inputs, np.exp(inputs @ truth)))
    assert result["K.B"] == pytest.approx(truth, abs=1e-9)
    assert result.fits[0].epochs < 20


X = np.linspace(1, 10, 30)


@pytest.mark.parametrize(
    ("model", "truth", "start"),
    [
        ("a * (1 - exp(-b * 100 * x))", [300, 4e-4], [900, 1e-4]),
        ("a * exp(b / (x + c))", [0.01, 200, 20], [1, 1000, 200]),
        ("a / (1 + exp(b - c * x))", [5000, 3, 0.7], [0, 0, 0]),
        ("a * exp(-b * x) + c * exp(-d * x)", [2, 0.2, 5, 0.5], [1, 0.1, 1, 1]),
    ],
)
def test_recovers_curves(fitted, model, truth, start):
    names = "abcd"[: len(truth)]
    targets = eval(model, {"exp": np.exp, "x": X, **dict(zip(names, truth, strict=True))})
    parameters = [f"params {name} auto({value}, 0)" for name, value in zip(names, start, strict=True)]
    result = fitted(block("T", *parameters, "x = T.X", f"return ({model} - T.Y)^2"), T={"X": X, "Y": targets})
    assert [result[name] for name in names] == pytest.approx(truth, rel=1e-7)


@pytest.mark.parametrize("count", [2, 20, 70])
def test_rosenbrock(fitted, count):
    loss = "return 100 * (K.X[T.N + 1] - K.X[T.N]^2)^2 + (1 - K.X[T.N])^2"
    tables = f"table K[k] = extend.range({count})\ntable T = extend.range({count - 1})\n"
    assert fitted(tables + block("T", "params K.X auto(0, 0)", loss))["K.X"] == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(
    ("start", "loss", "size"),
    [
        (100, "x - 1e-8 * log(x)", 1e-8),  # full steps leave the domain
        (0, "(x^2 - 4)^2", 2),  # from a maximum
        (2, "(x - 2)^2", 2),
        (3, "x^4 + x^2", 0),
        (0, "abs(x - 1e9)", 1e9),
        (50, "(tanh(x) - 0.3)^2", np.arctanh(0.3)),  # 1 - tanh² is 0 there
    ],
)
def test_one_entry(fitted, start, loss, size):
    result = fitted(block("Scalar", f"params x auto({start}, 0)", f"return {loss}"))
    assert abs(result["x"]) == pytest.approx(size, rel=1e-9, abs=0 if size else 1e-9)


def test_a_minimum_without_curvature(fitted):
    assert fitted(block("Scalar", "params x auto", "return (x - 3)^4"))["x"] == pytest.approx(3, rel=1e-6)


@pytest.mark.parametrize("count", [6, 50_000])
def test_idle_and_pinned_entries_keep_their_start(fitted, count):
    rng, kind = np.random.default_rng(0), np.arange(count) % 3
    (start, targets), room = rng.normal(size=(2, count)), 100.0 * (kind != 1)
    weights = 10 ** rng.uniform(-4, 4, count) * (kind != 0)
    data = {"A": start, "Y": targets, "W": weights, "Low": start - room, "High": start + room}
    script = block("T", "params T.A in [T.Low .. T.High]", "return T.W * (T.A - T.Y)^2")
    found = fitted(script, "on_bound", "untouched", T=data)["T.A"]
    assert (found[kind < 2] == start[kind < 2]).all()
    assert found[kind == 2] == pytest.approx(targets[kind == 2], abs=1e-9)


@pytest.mark.parametrize("start", ["auto(0, 0)", "auto"])
@pytest.mark.parametrize(("stores", "weeks"), [(3, 5), (100, 52)])
def test_level_times_season_converges_though_its_scale_is_free(fitted, stores, weeks, start):
    rng = np.random.default_rng(0)
    sales = rng.poisson(np.outer(rng.lognormal(3, 1, stores), rng.lognormal(0, 0.3, weeks))) * 1.0
    script = "table W = by T.Week\n" + by_group(
        f"params G.Level {start}", f"params W.Season {start}", "return (G.Level * W.Season - T.Y)^2"
    )
    result = fitted(script, "not_identified", T=grouped(sales) | {"Week": np.tile(np.arange(weeks), stores)})
    assert total_loss(result) == pytest.approx((np.linalg.svd(sales)[1][1:] ** 2).sum(), rel=1e-10)


def test_a_factor_model_finds_the_singular_values(fitted):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(20, 3)) @ rng.normal(size=(3, 12)) + rng.normal(0, 0.3, (20, 12))
    tables = "table W = by T.Week\ntable G = by T.Key\ntable K = extend.range(3)\n"
    tables += "table GK = cross(G, K)\ntable WK = cross(W, K)\n"
    script = tables + block("T", "params GK.U auto", "params WK.V auto", "return (sum(GK.U * WK.V) - T.Y)^2")
    result = fitted(script, "not_identified", T=grouped(matrix) | {"Week": np.tile(np.arange(12), 20)})
    assert total_loss(result) == pytest.approx((np.linalg.svd(matrix)[1][3:] ** 2).sum(), rel=1e-10)


def test_only_a_product_is_known(fitted):
    script = block("T", "params a auto", "params b auto", "return (a * b * T.X - T.Y)^2")
    result = fitted(script, "not_identified", T={"X": X, "Y": np.sin(X) - 40 * X})
    assert result["a"] * result["b"] == pytest.approx((np.sin(X) - 40 * X) @ X / (X @ X), rel=1e-9)


def test_a_small_network_recovers_its_teacher(fitted):
    x = np.linspace(-3, 3, 60)
    script = "table K = extend.range(2)\nK.A = 2.5 - 1.5 * K.N\nK.B = 0.7 * K.N\nK.C = K.N - 1.5\n"
    script += block("T", "params K.A", "params K.B", "params K.C", "return (sum(K.A * tanh(K.B * T.X + K.C)) - T.Y)^2")
    assert total_loss(fitted(script, T={"X": x, "Y": 2 * np.tanh(x - 1) - np.tanh(2 * x + 1)})) < 1e-20


@pytest.mark.parametrize("loss", ["abs(z - T.Y)", "if z < T.Y then T.Y - z else z - T.Y", "max(z, T.Y) - min(z, T.Y)"])
@pytest.mark.parametrize("count", [1, 6])
def test_least_absolute_deviations_match_the_linear_programme(fitted, count, loss):
    inputs, targets = regression(count)
    dual = linprog(-targets, A_eq=inputs.T, b_eq=np.zeros(count), bounds=(-1, 1))
    result = fitted(REGRESSION % ("auto", f"return {loss}"), C=cells(inputs, targets))
    assert total_loss(result) == pytest.approx(-dual.fun, rel=1e-10)


@pytest.mark.parametrize("shape", [(1, 4), (1, 5), (100, 6), (100, 7)])
def test_medians(fitted, shape):
    values = np.random.default_rng(0).lognormal(2, 1, shape)
    result = fitted(by_group("params G.M auto", "return abs(G.M - T.Y)"), T=grouped(values))
    assert total_loss(result) == pytest.approx(abs(values - np.median(values, axis=1)[:, None]).sum(), rel=1e-10)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_huber_loss(fitted, offset):
    values = offset + np.random.default_rng(0).standard_cauchy((1, 40))
    script = by_group("params m auto", "gap = abs(m - T.Y)", "return if gap < 1 then gap^2 / 2 else gap - 0.5")
    expected = brentq(lambda m: np.clip(m + offset - values, -1, 1).sum(), -9, 9)
    assert fitted(script, T=grouped(values))["m"] - offset == pytest.approx(expected, abs=1e-7)


def test_minimax_line(fitted):
    """The best line through a parabola on [1, 10] misses it by 9² / 8 at both ends and in the middle."""
    x = np.linspace(1, 10, 31)
    script = block("Scalar", "params a auto", "params b auto", "return max(abs(a + b * T.X - T.Y))")
    result = fitted(script, T={"X": x, "Y": x**2})
    assert [result["b"], total_loss(result)] == pytest.approx([11, 81 / 8], rel=1e-8)


def test_lasso_meets_its_conditions_with_exact_zeros(fitted):
    inputs, targets = regression(8)
    script = REGRESSION % ("auto", "penalize 150 * sum(abs(K.B))\n  return (z - T.Y)^2 / 2")
    found = fitted(script, C=cells(inputs, targets))["K.B"]
    pulls, is_zero = (targets - inputs @ found) @ inputs, found == 0
    assert is_zero.any() and (abs(pulls[is_zero]) < 150).all()
    assert pulls[~is_zero] == pytest.approx(150 * np.sign(found[~is_zero]), rel=1e-7)


def test_hinge_that_reaches_zero(fitted):
    assert total_loss(fitted(block("Scalar", "params x auto(0, 0)", "return max(0, 3 - x)"), "not_identified")) == 0


@pytest.mark.parametrize(
    "loss", ["x", "-(x^2)", "1 + exp(x)", "softplus(-x)", "log(x)", "1 / x", "-abs(x)", "-tanh(x)"]
)
def test_says_when_there_is_no_minimum(fitted, loss):
    assert fitted(block("Scalar", "params x auto(1, 0)", f"return {loss}"), "runaway").fits[0].epochs < 300


def test_a_saturating_curve_on_a_straight_line_runs_away(fitted):
    script = block("T", "params a in [0 ..] auto", "params b in [0 ..] auto", "return (a * T.X / (b + T.X) - T.Y)^2")
    assert fitted(script, "runaway", T={"X": X, "Y": X + 0.01 * X**2}).fits[0].epochs < 1000


@pytest.mark.parametrize("count", [2, 5, 30])
def test_separable_classes_have_no_best_fit(fitted, count):
    inputs, _ = regression(count, lines=60)
    inputs *= np.sign(inputs[:, :1])
    result = fitted(REGRESSION % ("auto", "return softplus(-z)"), "runaway", C=cells(inputs, np.ones(60)))
    assert result.fits[0].epochs < 100
    assert expit(inputs @ result["K.B"]).min() > 0.999


def test_the_log_of_a_closed_stores_level_runs_away(fitted):
    sales = [[0], [3e5], [7e5]]
    result = fitted(by_group("params G.A auto", "return exp(G.A) - T.Y * G.A"), "runaway", T=grouped(sales))
    assert "`G.A[0]`:" in result.fits[0].warnings[0]
    assert np.exp(result["G.A"]) == pytest.approx(np.ravel(sales), abs=1e-3)


@pytest.mark.parametrize(("bounds", "deviation"), [("in [0 ..]", "G.S"), ("", "exp(G.S)")])
def test_a_deviation_collapses_beside_a_shared_slope(fitted, bounds, deviation):
    """The last group has one line, which its level meets exactly. The others are as without it."""
    rng = np.random.default_rng(0)
    data = {"Key": np.append(np.repeat(np.arange(4), 12), 4), "X": rng.normal(size=49)}
    data["Y"] = rng.normal(3 + 2 * data["X"], 0.5)
    parameters = ["params b auto", "params G.A auto", f"params G.S {bounds} auto"]
    script = by_group(*parameters, f"return -loglikelihood.normal(G.A + b * T.X, {deviation}, T.Y)")
    result, without = fitted(script, "runaway", T=data), fitted(script, T={name: data[name][:-1] for name in data})
    assert "`G.S[4]`" in result.fits[0].warnings[0] and "`b`" not in result.fits[0].warnings[0]
    assert [result["b"], *result["G.S"][:4]] == pytest.approx([without["b"], *without["G.S"]], rel=1e-6)


def test_a_jump_is_not_called_a_minimum(fitted):
    fitted(block("Scalar", "params x auto", "return if x > 0.5 then x else 2 - x"), "not_converged")


def test_a_parameter_without_entries(fitted):
    tables = "table E = extend.range(0)\ntable T = extend.range(3)\n"
    result = fitted(tables + block("T", "params E.A auto", "params a auto", "return (a + sum(E.A^2) - T.N)^2"))
    assert result["a"] == pytest.approx(2)


VALLEY = block("Scalar", "params x auto(-1.2, 0)", "params y auto(1, 0)", "return (1 - x)^2 + 100 * (y - x^2)^2")


def test_iterations_are_capped(fitted):
    fit = fitted(VALLEY, "not_converged", options="epochs: 3").fits[0]
    assert fit.epochs == 3 and "`epochs`" in fit.warnings[0]


def test_a_cap_that_is_just_enough_still_gets_a_verdict(fitted):
    assert fitted(VALLEY, options=f"epochs: {fitted(VALLEY).fits[0].epochs}")["x"] == pytest.approx(1)


def test_a_callback_stops_the_fit_where_it_stands():
    seen = []
    result = envdiff.run(VALLEY.format(""), callback=lambda epoch: seen.append(epoch) or epoch.number == 2)
    assert [epoch.number for epoch in seen] == [1, 2] and result.fits[0].converged is False
    assert (result["x"], result.fits[0].loss[-1]) == (seen[-1].parameters["x"], seen[-1].loss)


def test_held_out_lines_are_scored_and_not_fitted(fitted):
    script = block("T", "params a auto", "return ((a - T.Y)^2; miss: abs(a - T.Y))")
    result = fitted(script, options="validation: T.Y > 5", T={"Y": np.array([1.0, 2, 3, 10])})
    fit = result.fits[0]
    assert [result["a"], fit.validation_loss[-1], fit.metrics["miss"][-1]] == pytest.approx([2, 64, 2 / 3])


def test_a_start_that_cannot_be_mended_names_its_line():
    with pytest.raises(envdiff.EnvdiffError, match="at the start, on line 2 of `T`: division by zero"):
        envdiff.run("table T = extend.range(3)\n" + block("T", "params a auto", "return a / (T.N - 2)").format(""))


def test_steps_that_stop_short_are_told_where_the_minimum_is():
    [*_, warning] = (
        envdiff.run(block("Scalar", "params a auto", "return (a - 30)^2").format("epochs: 5")).fits[0].warnings
    )
    assert "`a` is furthest off" in warning and "against 30." in warning


@pytest.mark.parametrize(
    "loss", ["(a + b * T.X - T.Y)^2", "abs(a + b * T.X - T.Y)", "exp(a + b * T.X) - T.Y * (a + b * T.X)"]
)
def test_steps_that_arrive_raise_no_alarm(loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    script = block("T", "params a auto", "params b auto", f"return {loss}").format("epochs: 40 batch: 8")
    assert envdiff.run(script, inputs={"T": {"X": x, "Y": rng.poisson(np.exp(1 + x / 3))}}).fits[0].warnings == []


def test_first_steps_seldom_leap_over_the_lower_of_two_minima():
    """Smoothing often has a second minimum at a pace of 0. The reference is a grid, with the best start for each."""
    rng, count, weeks = np.random.default_rng(5), 5000, 80
    shocks = rng.normal(size=(weeks, count))
    sold = 50 + shocks + rng.uniform(0.1, 0.4, count) * (shocks.cumsum(axis=0) - shocks)
    script = """
table Items = by T.Item
Items.Start = first(T.Sold) sort T.Week
autodiff Items with
  params Items.Pace in [0.001 .. 0.999] auto(0.3, 0)
  params Items.Start
  level = Items.Start
  T.Gap = each T scan T.Week
    keep level
    gap = T.Sold - level
    level = level + Items.Pace * gap
    return gap
  export Items.Loss = sum(T.Gap^2)
  return Items.Loss"""
    week, item = np.indices(sold.shape).reshape(2, -1)
    losses = envdiff.run(script, inputs={"T": {"Item": item, "Week": week, "Sold": sold.ravel()}})["Items.Loss"]
    lowest = np.full(count, np.inf)
    for pace in np.linspace(0.05, 0.6, 56):
        gaps, echo = lfilter([1, -1], [1, pace - 1], sold, axis=0), (1 - pace) ** np.arange(weeks)
        lowest = np.minimum(lowest, (gaps**2).sum(axis=0) - (echo @ gaps) ** 2 / (echo @ echo))
    assert np.mean(losses > 1.0001 * lowest) < 0.005
