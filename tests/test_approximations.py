"""The polynomial `exp`, `log`, `power` and `tanh` of vector loops, with products fused (native) and not (NumPy)."""

import math
import sys

import mpmath
import numpy as np
import pytest
from tapes import map_on_tape

from envdiff.tape.engines.native.approximations import IN_LANES
from envdiff.tape.primitives import exp, expm1, log, log1p, power, tanh

RANDOM = np.random.default_rng(0)
TINY, HUGE = sys.float_info.min, sys.float_info.max
EDGES = [0.0, 5e-324, 1e-310, TINY, 1e-200, 1.0, 18.0, 20.0, 21.0, 709.78, 709.79, 710.0, 745.13, 745.14, 746.0, 1e4]
EDGES += [0.5, 2.0, 3.0, 1074.0, 2.0**53 - 1, 2.0**52, 2.0**63, HUGE, math.inf, math.nan]
ULPS = {exp: 1.2, log: 1.1, power: 3, tanh: 3}


def between(*ranges):
    return np.concatenate([RANDOM.uniform(low, high, 1024) for low, high in ranges])


BASES = np.exp(between((-744, 709.7), (-1, 1), (0.3, 0.4), (-1e-9, 1e-9)))
SAMPLES = {
    exp: [between((-745, 709.7), (-745, -708), (709, 709.78), (-2, 2), (-1e-9, 1e-9))],
    log: [np.concatenate([BASES, np.exp(between((-744, -708)))])],
    power: [BASES, RANDOM.uniform(-745, 709.7, len(BASES)) / np.log(BASES)],
    tanh: [between((-25, 25), (-1, 1), (0.1, 0.3), (-1e-9, 1e-9))],
}


def on_columns(primitive, *columns):
    with np.errstate(all="ignore"):
        return IN_LANES[primitive](*columns)


def in_lanes(primitive, *columns):
    return map_on_tape(primitive, *columns)


def worst_ulps(primitive, run, *columns):
    with mpmath.workdps(30):
        exact = map(getattr(mpmath, primitive.name), *(column.tolist() for column in columns))
        pairs = zip(run(primitive, *columns).tolist(), exact, strict=True)
        return np.max([float(abs(y - true) / math.ulp(float(true))) for y, true in pairs])


@pytest.mark.parametrize("run", [on_columns, in_lanes])
@pytest.mark.parametrize("primitive", IN_LANES, ids=lambda primitive: primitive.name)
class TestEach:
    def test_error_is_as_stated(self, primitive, run):
        assert f"Within {ULPS[primitive]} ulp" in IN_LANES[primitive].__doc__
        assert worst_ulps(primitive, run, *SAMPLES[primitive]) <= ULPS[primitive]

    def test_edges_agree_with_numpy(self, primitive, run):
        edges = np.concatenate([EDGES, np.negative(EDGES)])
        columns = [each.ravel() for each in np.meshgrid(*[edges] * len(SAMPLES[primitive]))]
        with np.errstate(all="ignore"):
            expected = primitive(*columns)
        results, is_exact = run(primitive, *columns), np.isin(np.abs(expected), [0, 1, math.inf])
        np.testing.assert_allclose(results, expected, rtol=7e-16, atol=5e-324)
        assert results[is_exact].tobytes() == expected[is_exact].tobytes()  # the sign of a zero too


@pytest.mark.parametrize("run", [on_columns, in_lanes])
def test_small_powers_of_whole_numbers_are_exact(run):
    pairs = [(x, y) for x in range(-20, 21) for y in range(41) if float(x**y) == x**y]
    assert run(power, *np.array(pairs, float).T).tolist() == [x**y for x, y in pairs]


def test_a_power_may_have_a_constant_operand():
    x = np.arange(23.0)
    assert map_on_tape(lambda y: power(10.0, y), x).tolist() == [10**n for n in range(23)]
    assert map_on_tape(lambda square: power(square, 0.5), x * x).tolist() == x.tolist()


@pytest.mark.parametrize("primitive", [log1p, expm1], ids=lambda primitive: primitive.name)
def test_functions_built_on_them_keep_their_digits_near_zero(primitive):
    assert worst_ulps(primitive, in_lanes, between((-0.999, 3), (-1e-7, 1e-7), (-1e-15, 1e-15))) <= 4
