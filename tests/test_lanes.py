"""Loops give NumPy's results at each vector width, for any count of turns left over, and however long the tape."""

from contextlib import nullcontext

import numpy as np
import pytest

import envdiff
from envdiff.tape.builder import Builder
from envdiff.tape.engines import Kernel
from envdiff.tape.engines.native import compiler
from envdiff.tape.nodes import RaiseTo, Turns
from envdiff.tape.primitives import exp, to_index

SIZE = 37


@pytest.fixture(params=[2, 4, 8])
def width(request, monkeypatch):
    """LLVM splits a vector that the processor lacks."""
    host = (*compiler._host()[:2], request.param)
    monkeypatch.setattr(compiler, "_host", lambda: host)
    monkeypatch.setattr(compiler, "_compiled", {})


@pytest.mark.parametrize("has_recurrence", [False, True])
def test_turns_left_over_count_once_and_touch_nothing_else(width, has_recurrence):
    rng, builder = np.random.default_rng(0), Builder()
    x, keys = rng.normal(size=SIZE), rng.integers(1, 6, SIZE)
    data, key_data = builder.arrays.data("x", x), builder.arrays.data("keys", keys.astype(float))
    outputs = [builder.arrays.state("output", np.zeros(SIZE)) for _ in range(5)]
    stored, added, scattered, total, largest = outputs
    with builder.loop(builder.input("count"), Turns(SIZE, SIZE)) as turn:
        key, cell = to_index(builder.load(key_data, turn)), builder.cell("value", exp(builder.load(data, turn)))
        builder.check(key > 0, turn)
        with builder.loop(3, Turns(3, 3), ordered=True) if has_recurrence else nullcontext():
            builder.add_to(cell, 0, builder.load(cell))
        value = builder.load(cell)
        builder.store(stored, turn, builder.load(stored, turn) + value)
        builder.add_to(added, turn, value)
        builder.add_to(scattered, builder.constant(6) // key, value)
        builder.add_to(total, 0, value)
        builder.store(largest, 0, value, RaiseTo)
    run = Kernel(builder.finish(), "native").runner(builder.arrays)
    for count in range(SIZE + 1):
        for buffer in outputs:
            builder.arrays[buffer][:] = 0
        assert run(count) == -1
        values = np.exp(x) * (8 if has_recurrence else 2) * (np.arange(SIZE) < count)
        first = np.arange(SIZE) == 0
        expected = [values, values, np.bincount(6 // keys, values, SIZE), first * values.sum(), first * values.max()]
        np.testing.assert_allclose([builder.arrays[buffer] for buffer in outputs], expected, rtol=1e-13)


@pytest.mark.parametrize("units", [5, 12, 19])
def test_the_gradient_of_a_dense_layer(width, units):
    script = f"""
table Cases = extend.range(21)
table Inputs = extend.range(7)
table Units = extend.range({units})
table Wires = cross(Units, Inputs)
Wires.W = sin(Units.N * Inputs.N)
autodiff Cases epochs: 1 batch: 21 optimizer: "sgd" learningRate: 1 with
  params Wires.W
  Units.Sum = sum(Wires.W * cos(Cases.N * Inputs.N))
  return sum(tanh(Units.Sum))"""
    wires, seen = np.sin(np.outer(range(1, units + 1), range(1, 8))), np.cos(np.outer(range(1, 22), range(1, 8)))
    expected = wires - (1 - np.tanh(seen @ wires.T) ** 2).T @ seen / 21
    np.testing.assert_allclose(envdiff.run(script, engine="native")["Wires.W"], expected.ravel(), atol=1e-13)


@pytest.mark.parametrize("batch", [1, 4])
def test_a_gradient_that_is_infinite_in_an_inner_loop_is_located(batch):
    script = f"""
table T = extend.range(8)
table K = extend.range(9)
autodiff T batch: {batch} with
  params K.A auto(3, 0)
  return sum(sqrt(K.A - (if T.N == 6 then 3 else 0)))"""
    with pytest.raises(envdiff.EnvdiffError, match=r"`sqrt\(.*line 6 of `T`"):
        envdiff.run(script.replace("with", "learningRate: 0 with"), engine="native")


@pytest.mark.parametrize("limit", [0, 10**9], ids=["unoptimised", "optimised"])
def test_a_long_block(monkeypatch, limit):
    monkeypatch.setattr(compiler, "_MOST_INSTRUCTIONS_OPTIMISED", limit)
    monkeypatch.setattr(compiler, "_compiled", {})
    script = """
table T = extend.range(3)
autodiff T mode: "gradient" with
  params a auto(1.001, 0)
  y = T.N
  loop 700
    y = a * y
  return y"""
    assert envdiff.run(script, engine="native")["a"] == pytest.approx(6 * 700 * 1.001**699, rel=1e-12)
