"""Second and third derivatives of every smooth function, at the points where its formulas change, against mpmath."""

import itertools

import mpmath
import numpy as np
import pytest
import test_likelihoods as exact
from tapes import derivative_tables
from test_likelihoods import grid

from envdiff.library import FUNCTIONS
from envdiff.tape.nodes import PRIMITIVES

TAILS = [-300, -40, -1, 0, 0.3, 40, 300]
SEAMS = [x + side for x in (0.5, 1, 1.5, 2.5, 3.5, 4) for side in (-1e-9, 0, 1e-9)]
COUNTS = [0, 1, 4, 5, 39]
SPREAD_COUNTS = grid([1e-6, 4, 900], [1, 1 + 1e-9, 1.03, 1.035, 2.5], COUNTS)

# The name, the exact function, the points, how many arguments have derivatives, and whether each derivative keeps
# its digits however small it is. Otherwise errors are relative to the largest of the same order.
CASES = [
    ("*", lambda a, b: a * b, grid([0, 2], [0, -3]), 2, True),
    ("/", lambda a, b: a / b, grid([0, 2], [1e-30, -3]), 2, True),
    ("/.", lambda a, b: a / b, grid([0, 2], [-3]), 2, True),
    ("^", lambda a, b: a**b, grid([1e-9, 1, 2.3], [-1.5, 0, 1, 2, 3]), 2, False),
    ("^", lambda a, b: a ** int(b), grid([0, -2], [0, 1, 2, 3]), 1, True),
    ("sqrt", mpmath.sqrt, grid([1e-30, 1, 1e30]), 1, True),
    ("exp", mpmath.exp, grid(TAILS), 1, True),
    ("expm1", mpmath.expm1, grid(TAILS), 1, True),
    ("log", mpmath.log, grid([1e-30, 1, 1e30]), 1, True),
    ("log", mpmath.log, grid([0.3, 1, 1000], [0.5, 10]), 2, False),
    ("log1p", mpmath.log1p, grid([-0.999, 0, 1e30]), 1, True),
    *[(name, getattr(mpmath, name), grid([-2, 0, 0.3]), 1, True) for name in ("sin", "cos", "tan", "atan", "tanh")],
    ("max", max, [(1.0, 2.0, 0.0)], 3, True),
    ("sigmoid", lambda x: 1 / (1 + mpmath.exp(-x)), grid(TAILS), 1, True),
    ("softplus", lambda x: mpmath.log1p(mpmath.exp(x)), grid(TAILS), 1, True),
    ("logGamma", mpmath.loggamma, grid([1e-20, *SEAMS, 2, 30, 1e20]), 1, True),
    ("normalCdf", mpmath.ncdf, grid([-30, -2, 0, 0.0625, 30]), 1, True),
    ("normalLogCdf", exact.exact_log_cdf, grid([-1e9, -300, -5, -1e-9, 0, 0.3, 30]), 1, True),
    ("norminv", exact.exact_quantile, grid([1e-20, 0.1, 0.488, 0.489, 0.5, 0.9]), 1, True),
    ("loglikelihood.normal", exact.exact_normal, grid([0, 3], [1e-6, 2], [3, 5]), 3, False),
    ("loglikelihood.poisson", exact.exact_poisson, grid([1e-20, 1, 4, 1e9], COUNTS), 1, True),
    ("loglikelihood.negativeBinomial", exact.exact_negative_binomial, SPREAD_COUNTS, 2, False),
    ("loglikelihood.negativeBinomial", exact.exact_inflated, grid([0.3, 9], [1, 2.5], [0, 0.2], [0, 5]), 3, False),
    ("loglikelihood.bernoulliLogit", exact.exact_bernoulli, grid(TAILS, [False, True]), 1, True),
    ("loglikelihood.binomialLogit", exact.exact_binomial, grid(TAILS, [12], [0, 5, 12]), 1, True),
    ("loglikelihood.gamma", exact.exact_gamma, grid([6], [0.01, 1, 3, 4, 1e6], [0.1, 6]), 3, False),
    ("loglikelihood.logNormal", exact.exact_log_normal, grid([0, 1], [0.5], [1, 1e9]), 3, False),
    ("loglikelihood.studentT", exact.exact_student, grid([1], [2], [1, 8, 32, 1e9], [1, 3, 1e4]), 4, False),
    ("loglikelihood.weibull", exact.exact_weibull, grid([30], [1, 1.7], [0.1, 30, 900], [False, True]), 3, False),
    ("loglikelihood.logLogistic", exact.exact_log_logistic, grid([6], [1, 3], [0.1, 6, 900], [False, True]), 3, False),
]  # fmt: skip
TOLERANCE = 1e-9


def exact_table(function, point, count, order):
    """By differences to the right, which at a dispersion of 1 or an inflation of 0 is the only side."""
    table, step, values = np.zeros((count,) * order), mpmath.mpf(10) ** -60, {}

    def at(moves):
        if moves not in values:
            values[moves] = function(*(mpmath.mpf(x) + step * moves.count(n) for n, x in enumerate(point)))
        return values[moves]

    for index in itertools.combinations_with_replacement(range(count), order):
        subsets = [each for size in range(order + 1) for each in itertools.combinations(index, size)]
        derivative = sum((-1) ** (order - len(each)) * at(each) for each in subsets) / step**order
        for same in itertools.permutations(index):
            table[same] = derivative
    return table


def form_of(name, point):
    return next(form for form in FUNCTIONS[name.lower()] if len(form.parameters) == len(point) or form.repeats_last)


@pytest.mark.parametrize(("name", "function", "points", "count", "is_relative"), CASES, ids=[each[0] for each in CASES])
def test_second_and_third_derivatives(name, function, points, count, is_relative):
    compute = form_of(name, points[0]).compute
    engines = [derivative_tables(compute, points[0], count, engine) for engine in ("python", "native")]
    for point in points:
        with mpmath.workdps(420 if is_relative else 290):
            expected = [exact_table(function, point, count, order) for order in (2, 3)]
        for tables in engines:
            for actual, table in zip(tables(point), expected, strict=True):
                # Where a derivative is 0, the differences leave a trace of the next one, or of their rounding.
                trace = 1e-50 * max(np.abs(each).max() for each in expected) + 1e-230
                floor = trace if is_relative else TOLERANCE * np.abs(table).max() + 1e-50
                np.testing.assert_allclose(actual, table, TOLERANCE, floor, err_msg=str(point))


@pytest.mark.parametrize("engine", ["python", "native"])
def test_edges_of_domains_have_finite_curvature(engine):
    for name, point in [("weibull", (6.0, 0.5, 0.0, True)), ("logLogistic", (6.0, 0.5, 0.0, True))]:
        compute = form_of(f"loglikelihood.{name}", point).compute
        assert not any(table.any() for table in derivative_tables(compute, point, 2, engine)(point))
    # With no count, this is `-mean * log(d) / (d - 1)`, whose series at d = 1 is `-mean * (1 - e/2 + e^2/3)`.
    point = (0.0, 1.0, 0.0)
    matrix, cube = derivative_tables(form_of("loglikelihood.negativeBinomial", point).compute, point, 2, engine)(point)
    assert (matrix.tolist(), cube[0, 1, 1]) == ([[0, 0.5], [0.5, 0]], pytest.approx(-2 / 3))


def test_no_likelihood_or_curved_primitive_is_left_out():
    tested = {form_of(name, points[0]).compute for name, _, points, _, _ in CASES}
    wanted = {forms[-1].compute for name, forms in FUNCTIONS.items() if name.startswith("loglikelihood.")}
    wanted |= {each for each in PRIMITIVES.values() if each.partials and each.cost > 5 and each.name != "modulo"}
    assert wanted <= tested
