"""Likelihoods, logGamma, sigmoid and softplus, in value and gradient, against textbook formulas in mpmath."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from mpmath import mpf
from scipy import special
from tapes import map_on_tape, value_and_gradient

from envdiff.library import FUNCTIONS, densities, gaussian, likelihoods
from envdiff.library.gamma import log_gamma
from envdiff.library.logistic import sigmoid, softplus
from envdiff.tape.builder import Builder
from envdiff.tape.nodes import Role
from envdiff.tape.precompute import precompute
from envdiff.tape.printer import name_of
from envdiff.tape.reverse import differentiate

ENGINES = ["python", "native"]


@pytest.fixture(autouse=True)
def precision():
    with mpmath.workdps(200), np.errstate(all="ignore"):
        yield


def exact_normal(mu, sigma, x):
    return mpmath.log(mpmath.npdf(x, mu, sigma))


def exact_poisson(mean, k):
    return k * mpmath.log(mean) - mean - mpmath.loggamma(k + 1)


def exact_negative_binomial(mean, dispersion, k):
    if dispersion == 1:
        return exact_poisson(mean, k)
    size, p = mean / (dispersion - 1), 1 / dispersion
    ways = mpmath.loggamma(k + size) - mpmath.loggamma(size) - mpmath.loggamma(k + 1)
    return ways + size * mpmath.log(p) + k * mpmath.log(1 - p)


def exact_inflated(mean, dispersion, inflation, k):
    return mpmath.log(inflation * (k == 0) + (1 - inflation) * mpmath.exp(exact_negative_binomial(mean, dispersion, k)))


def exact_log_logistic(median, shape, x, is_lower_bound=False):
    odds = (x / median) ** shape
    return -mpmath.log1p(odds) if is_lower_bound else mpmath.log(shape / x * odds / (1 + odds) ** 2)


def exact_slope(exact, arguments, position):
    """From the right, which at a dispersion of 1 is the only side."""
    moved, step = list(arguments), mpf(10) ** -70
    moved[position] += step
    return (exact(*moved) - exact(*arguments)) / step


def check(function, exact, cases, differentiable, tolerance=1e-13, floor=1.0):
    """Errors are relative to the larger of the true size and the floor."""
    columns = [np.array(column) for column in zip(*cases, strict=True)]
    for case, *values in zip(cases, function(*columns), map_on_tape(function, *columns), strict=True):
        arguments = [mpf(each) for each in case]
        value, gradient = value_and_gradient(function, case)
        expected = pytest.approx(float(exact(*arguments)), rel=tolerance, abs=tolerance * floor)
        assert [value, *values] == [expected] * 3, case
        slopes = [float(exact_slope(exact, arguments, position)) for position in range(differentiable)]
        assert gradient[:differentiable] == pytest.approx(slopes, rel=tolerance, abs=tolerance * floor), case


def grid(*axes):
    return list(
        itertools.product(*([each if isinstance(each, bool) else float(each) for each in axis] for axis in axes))
    )


def test_log_gamma_is_within_12_ulp():
    random = np.random.default_rng(0)
    seams = [np.nextafter(x, side) for x in np.arange(0.5, 5, 0.5) for side in (0, 9)]
    x = np.concatenate([seams, [5e-324, 1e305], random.uniform(0, 8, 2000), np.exp(random.uniform(-700, 700, 200))])
    with mpmath.workdps(30):
        expected = np.array([float(mpmath.loggamma(each)) for each in x])
    for values in (log_gamma(x), map_on_tape(log_gamma, x)):
        np.testing.assert_array_max_ulp(values, expected, 12)


def test_log_gamma_is_exactly_zero_at_one_and_two():
    x = np.tile([1.0, 2.0], 9)
    assert log_gamma(x).tolist() == map_on_tape(log_gamma, x).tolist() == [0] * 18


def test_gradient_of_log_gamma_is_digamma():
    for x in [1e-300, 1e-8, *np.arange(1, 100) / 16, 30.0, 1e8, 1e300]:
        assert value_and_gradient(log_gamma, [x])[1] == pytest.approx([float(mpmath.digamma(x))], rel=1e-15, abs=1e-15)


def test_sigmoid_and_softplus_keep_their_digits_in_both_tails():
    cases = grid([-200, -40, -1, -1e-9, 0, 1e-9, 1, 40, 200])
    check(sigmoid, lambda x: 1 / (1 + mpmath.exp(-x)), cases, 1, tolerance=1e-15, floor=0)
    check(softplus, lambda x: mpmath.log1p(mpmath.exp(x)), cases, 1, tolerance=1e-15, floor=0)


@pytest.mark.parametrize("engine", ENGINES)
def test_sigmoid_and_softplus_do_not_overflow(engine):
    assert [value_and_gradient(sigmoid, [x], engine) for x in (-1e308, 1e308)] == [(0, [0]), (1, [0])]
    assert [value_and_gradient(softplus, [x], engine) for x in (-1e308, 1e308)] == [(0, [0]), (1e308, [1])]


def test_normal():
    check(likelihoods.normal, exact_normal, grid([-3, 1e9], [1e-6, 2, 1e200], [0.5, -3]), 3, tolerance=1e-15)


def test_poisson():
    cases = grid([1e-30, 0.01, 1, 3.5, 54.6, 1e20], [0, 1, 2, 3, 4, 5, 7, 60, 10**6])
    check(likelihoods.poisson, exact_poisson, cases, 1, tolerance=1e-14)


def test_negative_binomial_down_to_the_poisson_limit():
    dispersions = [1, 1 + 2**-52, 1 + 1e-12, 1 + 1e-8, 1.001, 1.04, 2.5, 1e3, 1e12]
    cases = grid([1e-20, 1e-6, 0.3, 4, 54.6, 1e9], dispersions, [0, 1, 3, 4, 5, 39, 10**5])
    check(likelihoods.negative_binomial, exact_negative_binomial, cases, 2)


@pytest.mark.parametrize("k", [1e4, 1e9, 1e14])
def test_large_counts_lose_digits_only_with_their_distance_from_the_mean(k):
    distance = 2.1 * math.sqrt(k)
    means, tolerance = [k - distance, k + 0.5, k + distance], 1e-15 * distance
    check(likelihoods.poisson, exact_poisson, grid(means, [k]), 1, tolerance)
    cases = grid(means, [1, 1 + 1e-8, 1.04, 2.5], [k])
    check(likelihoods.negative_binomial, exact_negative_binomial, cases, 2, tolerance)


def test_zero_inflation():
    cases = grid([1e-6, 4, 60], [1, 2.5], [0, 1e-9, 0.2, 1 - 1e-9], [0, 1, 7]) + grid([4], [1, 2.5], [1], [0])
    check(likelihoods.inflated_negative_binomial, exact_inflated, cases, 3)


@pytest.mark.parametrize("engine", ENGINES)
def test_no_inflation_survives_a_probability_that_underflows(engine):
    value, gradient = value_and_gradient(likelihoods.inflated_negative_binomial, [5000.0, 1.0, 0.0, 0.0], engine)
    assert [value, *gradient[:2]] == pytest.approx([-5000, -1, 2500], rel=1e-14)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_mean_of_zero_makes_a_count_of_zero_certain(engine):
    assert value_and_gradient(likelihoods.poisson, [0.0, 0.0], engine) == (0, [-1, 0])
    for dispersion, slope in [(1.0, -1), (3.0, -math.log(3) / 2)]:
        plain = value_and_gradient(likelihoods.negative_binomial, [0.0, dispersion, 0.0], engine)
        inflated = value_and_gradient(likelihoods.inflated_negative_binomial, [0.0, dispersion, 0.3, 0.0], engine)
        assert plain == (0, pytest.approx([slope, 0, 0]))
        assert inflated == (0, pytest.approx([0.7 * slope, 0, 0, 0]))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("k", [1.0, 9.0])
def test_impossible_counts_give_minus_infinity(engine, k):
    for function, *arguments in [
        (likelihoods.poisson, 0.0),
        (likelihoods.poisson, -0.0),
        (likelihoods.negative_binomial, 0.0, 1.0),
        (likelihoods.negative_binomial, 0.0, 2.0),
        (likelihoods.inflated_negative_binomial, 3.0, 2.0, 1.0),
    ]:
        assert value_and_gradient(function, [*arguments, k], engine)[0] == -math.inf


def test_log_logistic():
    axes = [0.01, 6], [0.2, 1, 3, 400], [1e-100, 4.5, 6, 1e100]
    check(densities.log_logistic, exact_log_logistic, grid(*axes), 2)
    check(densities.censored_log_logistic, exact_log_logistic, grid(*axes, [False, True]), 2)


def test_censored_tails_keep_their_digits():
    cases = grid([6], [0.5, 3], [1e-20, 0.1, 1e3, 1e40], [True])
    check(densities.censored_log_logistic, exact_log_logistic, cases, 3, floor=0)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_lower_bound_of_zero_says_nothing(engine):
    assert value_and_gradient(densities.censored_log_logistic, [6.0, 3.0, 0.0, True], engine) == (0, [0, 0, 0, 0])


def exact_binomial(logit, n, k):
    return mpmath.log(mpmath.binomial(n, k)) + k * logit - n * mpmath.log1p(mpmath.exp(logit))


def exact_bernoulli(logit, happened):
    return -mpmath.log1p(mpmath.exp(-logit if happened else logit))


def exact_gamma(mean, shape, x):
    return shape * (mpmath.log(shape * x / mean) - x / mean) - mpmath.loggamma(shape) - mpmath.log(x)


def exact_log_normal(mu, sigma, x):
    return mpmath.log(mpmath.npdf(mpmath.log(x), mu, sigma) / x)


def exact_student(mu, scale, degrees, x):
    height = mpmath.loggamma((degrees + 1) / 2) - mpmath.loggamma(degrees / 2) - mpmath.log(degrees * mpmath.pi) / 2
    return height - mpmath.log(scale) - (degrees + 1) / 2 * mpmath.log1p(((x - mu) / scale) ** 2 / degrees)


def exact_weibull(scale, shape, x, is_lower_bound=False):
    return (0 if is_lower_bound else mpmath.log(shape / scale * (x / scale) ** (shape - 1))) - (x / scale) ** shape


def exact_log_cdf(x):
    return mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x))


def exact_quantile(p):
    return mpmath.findroot(lambda x: exact_log_cdf(x) - mpmath.log(p), special.ndtri(float(p)))


def test_logits_keep_their_digits_in_both_tails():
    logits = [-200, -40, -1, 0, 1e-9, 3, 40, 200]
    check(likelihoods.bernoulli_logit, exact_bernoulli, grid(logits, [False, True]), 1, 1e-15, floor=0)
    counts = [(0, 0), (1, 0), (1, 1), (12, 5), (12, 12), (700, 1), (700, 699), (1e4, 5001)]
    cases = [(float(logit), float(n), float(k)) for logit in logits for n, k in counts]
    check(likelihoods.binomial_logit, exact_binomial, cases, 1, 1e-12, floor=0)


def test_gamma_up_to_huge_shapes():
    check(densities.gamma, exact_gamma, grid([1e-6, 6], [1e-8, 0.5, 1, 2.5, 4, 1e9], [1e-30, 4, 6, 1e9]), 2)


def test_log_normal():
    check(densities.log_normal, exact_log_normal, grid([-3, 40], [1e-3, 2], [1e-30, 1, 4, 1e200]), 3)


def test_student_up_to_the_normal_limit():
    cases = grid([1], [1e-3, 2], [0.01, 1, 4.5, 8, 33, 1e4, 1e14], [1, 1.0003, -7, 1e40])
    check(densities.student, exact_student, cases, 4)
    check(densities.student, exact_student, grid([0], [1], [1e6, 1e14], [0.5, 3]), 4, floor=0)


def test_weibull():
    axes = [0.01, 30], [0.2, 1, 1.7, 9], [1e-20, 12, 30, 1e9]
    check(densities.weibull, exact_weibull, grid(*axes), 2)
    check(densities.censored_weibull, exact_weibull, grid(*axes, [True]), 3, floor=0)
    assert value_and_gradient(densities.censored_weibull, [6.0, 0.5, 0.0, True]) == (0, [0, 0, 0, 0])


def test_the_normal_law_keeps_its_digits_in_both_tails():
    points = [-37.1, -20.3, -5, -1.3, -1e-9, 0, 1e-9, 0.4, 2, 8.2, 17.7]
    check(gaussian.normal_cdf, mpmath.ncdf, grid(points), 1, 2e-15, floor=0)
    check(gaussian.normal_log_cdf, exact_log_cdf, grid([-1e9, -300, *points, 37.1]), 1, 2e-15, floor=0)
    assert gaussian.normal_cdf(np.array([-np.inf, -1e300, 0, 1e300, np.inf])).tolist() == [0, 0, 0.5, 1, 1]


def test_normal_quantiles():
    tails = np.concatenate([np.geomspace(5e-324, 0.4, 300), np.linspace(0.4, 0.5, 300), [0.5 - 1e-12]])
    p = np.concatenate([tails, 1 - tails[tails > 1e-16]])
    for values in (gaussian.normal_quantile(p), map_on_tape(gaussian.normal_quantile, p)):
        np.testing.assert_allclose(values, special.ndtri(p), rtol=2e-14)


@pytest.mark.parametrize(
    ("name", "arguments", "culprit"),
    [
        ("loglikelihood.binomialLogit", [0, 2.5, 1], "trials must"),
        ("loglikelihood.binomialLogit", [0, 2, 3], "successes"),
        ("loglikelihood.gamma", [0, 1, 1], "mean"),
        ("loglikelihood.gamma", [1, 1, 0], "observed"),
        ("loglikelihood.logNormal", [0, 1, 0], "observed"),
        ("loglikelihood.studentT", [0, 1, 0, 0], "degrees"),
        ("loglikelihood.weibull", [0, 1, 1], "scale"),
        ("loglikelihood.weibull", [1, 1, 0, True], None),
        ("norminv", [1], "probability"),
        ("logGamma", [0], "argument"),
        ("loglikelihood.normal", [0, 0, 1], "sigma"),
        ("loglikelihood.poisson", [-1, 1], "mean"),
        ("loglikelihood.poisson", [1, -1], "count"),
        ("loglikelihood.poisson", [1, 1.5], "count"),
        ("loglikelihood.poisson", [0, 0], None),
        ("loglikelihood.negativeBinomial", [3, 0.5, 2], "dispersion"),
        ("loglikelihood.negativeBinomial", [3, 1, 1.1, 2], "inflation"),
        ("loglikelihood.negativeBinomial", [0, 1, 1, 0], None),
        ("loglikelihood.logLogistic", [0, 1, 1], "median"),
        ("loglikelihood.logLogistic", [1, 0, 1], "shape"),
        ("loglikelihood.logLogistic", [1, 1, 0], "observed"),
        ("loglikelihood.logLogistic", [1, 1, 0, False], "observed"),
        ("loglikelihood.logLogistic", [1, 1, 0, True], None),
    ],
)
def test_domains(name, arguments, culprit):
    (form,) = [form for form in FUNCTIONS[name.lower()] if len(form.parameters) == len(arguments)]
    broken = [rule.message for rule in form.rules if not form.test(rule, arguments)]
    assert [culprit in message for message in broken] == ([True] if culprit else [])


@pytest.mark.parametrize(
    ("function", "parameter_count", "logs", "divisions"),
    [(likelihoods.poisson, 1, 1, 1), (likelihoods.negative_binomial, 2, 3, 9)],
)
def test_a_training_step_is_cheap(function, parameter_count, logs, divisions):
    builder = Builder()
    parameters = [builder.load(builder.arrays.parameter("p", np.ones(1))) for _ in range(parameter_count)]
    loss = function(*parameters, builder.load(builder.arrays.data("k", np.arange(9.0)), builder.input("line")))
    gradient = differentiate(builder.finish([loss]))
    assert len(gradient.shadows) == parameter_count
    tape, _ = precompute(gradient.tape, builder.arrays)
    names = [name_of(node) for node in tape.root.walk()]
    assert (names.count("log"), names.count("divide")) == (logs, divisions)
    assert sum(buffer.role is Role.DATA for buffer in tape.buffers()) == 2  # the counts, and one term
