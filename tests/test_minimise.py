"""The minimiser, on problems whose answers are known from algebra or from another method."""

import math

import numpy as np
import pytest
from scipy.optimize import linprog, nnls, rosen, rosen_der
from scipy.special import expit

from envdiff.fitting.minimise import minimise


def solve(objective, start, lower=-math.inf, upper=math.inf, max_iterations=10_000, most_calls=math.inf):
    """Minimises, and checks the promises that hold for every problem."""
    start = np.array(start, dtype=float)
    lower, upper = np.full_like(start, lower), np.full_like(start, upper)
    losses, calls = [], 0

    def watched(point):
        nonlocal calls
        calls += 1
        assert ((lower <= point) & (point <= upper)).all()
        loss, gradient = objective(point)
        return (loss if np.isfinite(loss) else math.inf), gradient

    found = minimise(watched, start, lower, upper, max_iterations, lambda point, loss: losses.append(loss))
    assert 1 <= len(losses) <= max_iterations
    assert calls <= most_calls
    assert found.loss == losses[-1] == objective(found.point)[0]
    assert found.converged == (found.reason == "")
    return found


def regression(count, lines=400):
    random = np.random.default_rng(count)
    inputs = random.normal(1, 1, (lines, count))
    return inputs, inputs @ random.normal(size=count) + random.normal(size=lines)


def squares(inputs, targets):
    return lambda b: (np.mean((inputs @ b - targets) ** 2), 2 * (inputs @ b - targets) @ inputs / len(targets))


def curve(model, targets):
    """Mean squared error, with its gradient by the complex step."""

    def objective(b):
        slopes = np.array([model(b + 1e-100j * axis).imag * 1e100 for axis in np.eye(len(b))])
        return np.mean((model(b) - targets) ** 2), 2 * slopes @ (model(b) - targets) / len(targets)

    return objective


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("count", [1, 8, 80])
def test_badly_scaled_regression(count, start):
    inputs, targets = regression(count)
    units = 10 ** np.random.default_rng(0).uniform(-9, 9, count)
    found = solve(squares(inputs * units, targets), [start] * count)
    assert found.converged
    assert found.point * units == pytest.approx(np.linalg.lstsq(inputs, targets)[0], abs=1e-9)


@pytest.mark.parametrize("count", [8, 80])
def test_exact_fit_with_zeros_in_the_answer(count):
    inputs, _ = regression(count)
    truth = np.arange(count) % 3.0
    found = solve(squares(inputs, inputs @ truth), [0] * count)
    assert found.converged
    assert found.point == pytest.approx(truth, abs=1e-9)


@pytest.mark.parametrize("count", [8, 80])
def test_ends_exactly_on_active_bounds(count):
    inputs, targets = regression(count)
    expected = nnls(inputs, targets + inputs.sum(axis=1) * 0.3)[0]
    found = solve(squares(inputs, targets), [1] * count, lower=-0.3)
    assert found.converged
    assert (expected == 0).any()
    assert ((found.point == -0.3) == (expected == 0)).all()
    assert found.point == pytest.approx(expected - 0.3, abs=1e-9)


def test_poisson_regression_takes_few_calls():
    random = np.random.default_rng(0)
    inputs = np.column_stack([np.ones(2000), random.normal(size=(2000, 9)) * np.arange(1, 10)])
    truth = random.normal(0, 0.03, 10)
    counts = np.exp(inputs @ truth)

    def objective(b):
        return np.mean(np.exp(inputs @ b) - counts * (inputs @ b)), (np.exp(inputs @ b) - counts) @ inputs / 2000

    found = solve(objective, [0] * 10, most_calls=100)
    assert found.converged
    assert found.point == pytest.approx(truth, abs=1e-11)


X = np.linspace(1, 10, 30)


@pytest.mark.parametrize(
    ("model", "truth", "start"),
    [
        (lambda b: b[0] * (1 - np.exp(-b[1] * 100 * X)), [300, 4e-4], [900, 1e-4]),
        (lambda b: b[0] * np.exp(b[1] / (X + b[2])), [0.01, 200, 20], [1, 1000, 200]),
        (lambda b: b[0] / (1 + np.exp(b[1] - b[2] * X)), [5000, 3, 0.7], [0, 0, 0]),
        (lambda b: b[0] * np.exp(-b[1] * X) + b[2] * np.exp(-b[3] * X), [2, 0.2, 5, 0.5], [1, 0.1, 1, 1]),
    ],
)
def test_recovers_curves(model, truth, start):
    found = solve(curve(model, model(truth)), start)
    assert found.converged
    assert found.point == pytest.approx(truth, rel=1e-8)


@pytest.mark.parametrize("count", [2, 20, 70])
def test_rosenbrock(count):
    found = solve(lambda x: (rosen(x), rosen_der(x)), [0] * count)
    assert found.converged
    assert found.point == pytest.approx(1, abs=1e-9)


def test_points_out_of_domain_shorten_the_step():
    found = solve(lambda x: (x[0] - 1e-8 * np.log(x[0]), 1 - 1e-8 / x), [100])
    assert found.converged
    assert found.point == pytest.approx(1e-8, rel=1e-10, abs=0)


@pytest.mark.parametrize("count", [6, 50_000])
def test_idle_and_pinned_entries_keep_their_start(count):
    random = np.random.default_rng(0)
    start, targets = random.normal(size=(2, count))
    kind = np.arange(count) % 3
    weights = 10 ** random.uniform(-4, 4, count) * (kind != 0)
    lower, upper = np.where(kind == 1, start, -math.inf), np.where(kind == 1, start, math.inf)
    found = solve(
        lambda x: (weights @ (x - targets) ** 2, 2 * weights * (x - targets)), start, lower, upper, most_calls=1000
    )
    assert found.converged
    assert (found.point[kind < 2] == start[kind < 2]).all()
    assert abs(found.point - targets)[kind == 2].max() < 1e-9


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize(("stores", "weeks"), [(3, 5), (100, 52)])
def test_level_times_season_converges_though_its_scale_is_free(stores, weeks, start):
    random = np.random.default_rng(0)
    sales = random.poisson(np.outer(random.lognormal(3, 1, stores), random.lognormal(0, 0.3, weeks)))

    def objective(x):
        gaps = np.outer(x[:stores], x[stores:]) - sales
        return np.mean(gaps**2), 2 * np.append(gaps @ x[stores:], x[:stores] @ gaps) / sales.size

    found = solve(objective, [start] * (stores + weeks))
    assert found.converged
    assert found.loss == pytest.approx((np.linalg.svd(sales)[1][1:] ** 2).sum() / sales.size, rel=1e-11)


@pytest.mark.parametrize("count", [1, 6])
def test_least_absolute_deviations_match_the_linear_programme(count):
    inputs, targets = regression(count)
    dual = linprog(-targets, A_eq=inputs.T, b_eq=np.zeros(count), bounds=(-1, 1))
    found = solve(lambda b: (abs(inputs @ b - targets).sum(), np.sign(inputs @ b - targets) @ inputs), [0] * count)
    assert found.converged
    assert found.loss == pytest.approx(-dual.fun, rel=1e-11)


@pytest.mark.parametrize("shape", [(1, 4), (1, 5), (100, 6), (100, 7)])
def test_medians(shape):
    values = np.random.default_rng(0).lognormal(2, 1, shape)

    def objective(x):
        return abs(x[:, None] - values).sum(), np.sign(x[:, None] - values).sum(axis=1)

    found = solve(objective, [0] * len(values))
    assert found.converged
    assert found.loss == pytest.approx(objective(np.median(values, axis=1))[0], rel=1e-9)


def test_hinge_that_reaches_zero():
    found = solve(lambda x: (max(0, 3 - x[0]), -1.0 * (x < 3)), [0])
    assert found.converged
    assert found.loss == 0


def test_leaves_a_maximum():
    found = solve(lambda x: ((x[0] ** 2 - 4) ** 2, 4 * x * (x**2 - 4)), [0])
    assert found.converged
    assert abs(found.point) == pytest.approx(2, rel=1e-12)


def test_start_at_the_minimum_stays_there():
    found = solve(lambda x: ((x[0] - 2) ** 2, 2 * (x - 2)), [2])
    assert found.converged
    assert found.point == 2


@pytest.mark.parametrize(
    ("objective", "reason"),
    [
        (lambda x: (x[0], np.ones(1)), "without limit"),
        (lambda x: (-(x[0] ** 2), -2 * x), "without limit"),
        (lambda x: (1 + np.exp(x[0]), np.exp(x)), "runs away"),
        (lambda x: (np.logaddexp(0, -x[0]), -expit(-x)), "runs away"),
        (lambda x: (np.log(x[0]), 1 / x), "no step lowers"),
    ],
)
def test_says_when_there_is_no_minimum(objective, reason):
    assert reason in solve(objective, [1]).reason


def test_a_saturating_curve_on_a_straight_line_runs_away():
    found = solve(curve(lambda b: b[0] * X / (b[1] + X), X + 0.01 * X**2), [1, 1], lower=0)
    assert not found.converged


def test_iterations_are_capped():
    assert "`epochs`" in solve(lambda x: (rosen(x), rosen_der(x)), [-1.2, 1], max_iterations=3).reason


def test_stops_when_told():
    seen, far = [], np.full(2, math.inf)
    found = minimise(lambda x: (rosen(x), rosen_der(x)), np.zeros(2), -far, far, 99, lambda x, _: not seen.append(x))
    assert not found.converged
    assert np.array_equal(seen, [found.point])


def test_is_deterministic():
    objective = squares(*regression(80))
    assert np.array_equal(solve(objective, [0] * 80).point, solve(objective, [0] * 80).point)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_separable_classes_have_no_best_fit(count):
    inputs, _ = regression(count, lines=50)
    inputs *= np.sign(inputs[:, :1])
    found = solve(lambda b: (np.logaddexp(0, -inputs @ b).mean(), -expit(-inputs @ b) @ inputs / 50), [0] * count)
    assert "runs away" in found.reason


def test_the_log_of_a_closed_stores_level_runs_away():
    sales = np.array([0, 3e5, 7e5])
    found = solve(lambda x: (np.sum(np.exp(x) - sales * x), np.exp(x) - sales), [0, 0, 0])
    assert "runs away" in found.reason
    assert np.exp(found.point) == pytest.approx(sales, abs=1e-3)
