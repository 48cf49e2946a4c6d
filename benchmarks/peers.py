"""The same training in JAX: 64 bits, the same update, and only the touched rows.

Unlike envdiff, it records no loss. A state's last axis holds the value, both moments and the powers of the betas.
"""

import os
import time
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.models import Model, model_named
from benchmarks.timing import in_new_process, seconds

# With the second, XLA turns a whole epoch into one native loop, which is usually several times faster.
_XLA_SETTINGS = ("", "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000")
RATE = 0.0005  # any higher, and rounding sends two programs that train a network down different paths


class Timing(NamedTuple):
    seconds_per_line: float
    compile_seconds: float
    values: np.ndarray  # of all parameters, after one epoch in table order


def _first_states(model: Model) -> list[np.ndarray]:
    return [np.stack(np.broadcast_arrays(each.start, 0.0, 0.0, 1.0, 1.0), -1) for each in model.weights]


def _lower_bounds(model: Model) -> np.ndarray:
    return np.concatenate([np.full(each.start.shape[1], each.lower) for each in model.weights])


def _adam(xp: Any, entries: Any, gradient: Any, lower: Any) -> Any:
    value, mean, square, first, second = (entries[:, field] for field in range(5))
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
    first, second = 0.9 * first, 0.999 * second
    value = value - RATE * mean / (1 - first) / (xp.sqrt(square / (1 - second)) + 1e-8)
    if lower is not None:
        value, mean = xp.maximum(value, lower), xp.where(value < lower, 0.0, mean)
    return xp.stack([value, mean, square, first, second], -1)


def best_of_jax(name: str) -> Timing:
    """The fastest of four programs: under two compiler settings, with the state in one array or in several."""
    trials = [in_new_process(_jax, name, flags, joined) for flags in _XLA_SETTINGS for joined in (False, True)]
    return min(trials, key=lambda trial: trial.seconds_per_line)


def _jax(name: str, flags: str, is_joined: bool) -> Timing:
    os.environ["XLA_FLAGS"] = flags
    import jax
    from jax import lax
    from jax import numpy as jnp

    def fold(turn: Any, start: Any, items: Any) -> Any:
        return lax.scan(lambda state, item: (turn(state, item), None), start, items)[0]

    jax.config.update("jax_enable_x64", True)
    functions = {
        each: getattr(jnp, each) for each in ("exp", "log", "tanh", "sqrt", "maximum", "minimum", "where", "stack")
    }
    xp, model = SimpleNamespace(**functions, softplus=jax.nn.softplus, lgamma=lax.lgamma, fold=fold), model_named(name)
    widths, lower = [each.start.shape[1] for each in model.weights], _lower_bounds(model)
    cuts, states = np.cumsum(widths)[:-1], [state.reshape(-1, 5) for state in _first_states(model)]
    offsets = np.cumsum([0, *map(len, states)]) * is_joined
    homes = [0 if is_joined else number for number in range(len(states))]
    firsts = [
        None if each.rows is None else (offset + each.rows * width).astype(np.int32)
        for each, offset, width in zip(model.weights, offsets, widths, strict=False)
    ]

    def step(arrays: list[Any], line: Any) -> list[Any]:
        starts = [int(offset) if first is None else first for first, offset in zip(line[0], offsets, strict=False)]
        places = list(zip(homes, starts, widths, strict=True))
        entries = jnp.concatenate([lax.dynamic_slice_in_dim(arrays[home], *run) for home, *run in places])
        gradient = jax.grad(lambda values: model.loss(xp, *jnp.split(values, cuts), *line[1]))(entries[:, 0])
        entries = _adam(xp, entries, gradient, lower if np.isfinite(lower).any() else None)
        for (home, start, _), rows in zip(places, jnp.split(entries, cuts), strict=True):
            arrays[home] = lax.dynamic_update_slice_in_dim(arrays[home], rows, start, 0)
        return arrays

    def epoch(arrays: list[Any], columns: Any, order: Any) -> list[Any]:
        order = order if model.batch == 1 else order.reshape(-1, model.batch)
        return fold(step, arrays, jax.tree.map(lambda column: column[order], columns))

    arrays, columns = jax.device_put(([np.concatenate(states)] if is_joined else states, (firsts, model.data)))
    started = time.perf_counter()
    compiled = jax.jit(epoch).lower(arrays, columns, np.arange(model.lines)).compile()
    compile_seconds, rng = time.perf_counter() - started, np.random.default_rng(0)
    arrays = jax.block_until_ready(compiled(arrays, columns, np.arange(model.lines)))
    best = seconds(lambda: jax.block_until_ready(compiled(arrays, columns, rng.permutation(model.lines))))
    return Timing(best / model.lines, compile_seconds, np.concatenate(arrays)[:, 0])
