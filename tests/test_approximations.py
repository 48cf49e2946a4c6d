"""The polynomial `exp`, `log` and `tanh` of vector loops, with products fused (native) and not (NumPy)."""

import math
import sys

import mpmath
import numpy as np
import pytest
from tapes import map_on_tape

from envdiff.engines.native.approximations import IN_LANES
from envdiff.tape.primitives import exp, expm1, log, log1p, tanh

RANDOM = np.random.default_rng(0)
TINY, HUGE = sys.float_info.min, sys.float_info.max
EDGES = [0.0, 5e-324, 1e-310, TINY, 1e-200, 1.0, 18.0, 20.0, 21.0, 709.78, 709.79, 710.0, 745.13, 745.14, 746.0, 1e4]
EDGES += [2.0**52, 2.0**63, HUGE, math.inf, math.nan]
ULPS = {exp: 1.2, log: 1.1, tanh: 3}


def between(*ranges):
    return np.concatenate([RANDOM.uniform(low, high, 1024) for low, high in ranges])


SAMPLES = {
    exp: between((-745, 709.7), (-745, -708), (709, 709.78), (-2, 2), (-1e-9, 1e-9)),
    log: np.exp(between((-744, 709.7), (-744, -708), (-1, 1), (-1e-9, 1e-9))),
    tanh: between((-25, 25), (-1, 1), (0.1, 0.3), (-1e-9, 1e-9)),
}


def on_columns(primitive, x):
    with np.errstate(all="ignore"):
        return IN_LANES[primitive](x)


def in_lanes(primitive, x):
    return map_on_tape(primitive, np.tile(x, 16))[: len(x)]  # the last few turns are not in lanes


def worst_ulps(function, x, results):
    with mpmath.workdps(30):
        exact = map(function, x.tolist())
        return max(abs(y - true) / math.ulp(float(true)) for y, true in zip(results.tolist(), exact, strict=True))


@pytest.mark.parametrize("run", [on_columns, in_lanes])
@pytest.mark.parametrize("primitive", IN_LANES, ids=lambda primitive: primitive.name)
class TestEach:
    def test_error_is_as_stated(self, primitive, run):
        x = SAMPLES[primitive]
        assert f"Within {ULPS[primitive]} ulp" in IN_LANES[primitive].__doc__
        assert worst_ulps(getattr(mpmath, primitive.name), x, run(primitive, x)) <= ULPS[primitive]

    def test_edges_agree_with_numpy(self, primitive, run):
        x = np.concatenate([EDGES, np.negative(EDGES)])
        with np.errstate(all="ignore"):
            expected = primitive(x)
        results, is_exact = run(primitive, x), np.isin(np.abs(expected), [0, 1, math.inf])
        np.testing.assert_allclose(results, expected, rtol=7e-16, atol=0)
        assert results[is_exact].tobytes() == expected[is_exact].tobytes()  # the sign of a zero too


@pytest.mark.parametrize("primitive", [log1p, expm1], ids=lambda primitive: primitive.name)
def test_functions_built_on_them_keep_their_digits_near_zero(primitive):
    x = between((-0.999, 3), (-1e-7, 1e-7), (-1e-15, 1e-15))
    assert worst_ulps(getattr(mpmath, primitive.name), x, in_lanes(primitive, x)) <= 4
