"""Each primitive's derivative against finite differences, and its machine code against its value."""

import inspect
import itertools
from dataclasses import replace

import numpy as np
import pytest
from tapes import map_on_tape, value_and_gradient

from envdiff.tape import primitives
from envdiff.tape.nodes import PRIMITIVES

POINTS = [(0.7, 1.9), (2.3, 0.4), (-0.6, 3.0), (0.05, -1.3)]
EDGES = [0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-310, 1e-9, 710.0, -746.0, 1e308, np.inf, -np.inf, np.nan]
# These are tested by name below: one takes a boolean, and the others' gradient is not their value's.
SMOOTH = [
    each
    for each in PRIMITIVES.values()
    if each.partials and each.name not in ("select", "with_gradient_of", "with_slope")
]


def arity(primitive):
    return len(inspect.signature(primitive.partials).parameters) - 1


def worst_error(primitive, engine):
    errors = []
    for point in (np.array(each[: arity(primitive)]) for each in POINTS):
        with np.errstate(all="ignore"):
            steps = np.eye(len(point)) * 1e-6
            slopes = [(primitive(*(point + step)) - primitive(*(point - step))) / 2e-6 for step in steps]
        if np.isfinite(slopes).all():
            gradient = value_and_gradient(primitive, point, engine)[1]
            errors.append(np.max(np.abs(np.subtract(gradient, slopes)) / (1 + np.abs(slopes))))
    assert len(errors) >= 2
    return max(errors)


@pytest.mark.parametrize("engine", ["python", "native"])
@pytest.mark.parametrize("primitive", SMOOTH, ids=lambda each: each.name)
def test_derivative(primitive, engine):
    assert worst_error(primitive, engine) < 1e-7


def test_a_wrong_rule_is_caught():
    assert worst_error(replace(primitives.sin, partials=lambda y, x: [-primitives.cos(x)]), "python") > 0.1


@pytest.mark.parametrize("primitive", SMOOTH, ids=lambda each: each.name)
def test_machine_code_at_the_edges(primitive):
    columns = np.array(list(itertools.product(EDGES, repeat=arity(primitive)))).T.copy()
    with np.errstate(all="ignore"):
        expected = primitive(*columns)
    np.testing.assert_allclose(map_on_tape(primitive, *columns), expected, rtol=1e-14, atol=1e-320)


@pytest.mark.parametrize("engine", ["python", "native"])
def test_select_and_borrowed_gradients(engine):
    assert value_and_gradient(primitives.select, [False, 2.0, 3.0], engine) == (3, [0, 0, 1])
    assert value_and_gradient(primitives.with_gradient_of, [2.0, 3.0], engine) == (2, [0, 1])
    assert value_and_gradient(primitives.with_slope, [2.0, 3.0, 5.0], engine) == (2, [1, 5, 0])


@pytest.mark.parametrize("exponent", range(-9, 19))
def test_small_powers_are_products(exponent):
    value, [slope] = value_and_gradient(lambda x: primitives.power(x, float(exponent)), [-1.1])
    assert (value, slope) == pytest.approx(((-1.1) ** exponent, exponent * (-1.1) ** (exponent - 1)))
