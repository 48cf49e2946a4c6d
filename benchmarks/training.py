"""The speed of fits: against JAX, on several cores, and as the parameter tables grow."""

import time
from functools import partial
from typing import Any

import numpy as np

import envdiff
from benchmarks.models import MODELS, Model, demand, model_named, skewed
from benchmarks.peers import RATE, Timing, best_of_jax
from benchmarks.timing import Rows, figure, in_new_process, seconds

_EPOCHS = 20


def _fit(model: Model, options: str, **settings: Any) -> envdiff.Result:
    return envdiff.run(model.script.format(options), inputs=model.inputs, **settings)


def _seconds_per_line(model: Model, options: str = "") -> float:
    """Of a long run less a short one, which leaves out the set-up."""
    short, long = (seconds(lambda n=n: _fit(model, f"epochs: {n} {options}")) for n in (1, 1 + _EPOCHS))
    return (long - short) / _EPOCHS / model.lines


def _envdiff(name: str) -> Timing:
    model = model_named(name)
    envdiff.run("autodiff Scalar with\n  params a auto\n  return a^2", engine="native")  # loads LLVM
    first = _fit(model, "epochs: 1").fits[0].seconds
    compiling = first - min(_fit(model, "epochs: 1").fits[0].seconds for _ in range(2))
    result = _fit(model, f"epochs: 1 shuffle: false learningRate: {RATE}")
    values = np.concatenate([np.ravel(result[each]) for weights in model.weights for each in weights.names])
    return Timing(_seconds_per_line(model), compiling, values)


def against_peers(names: tuple[str, ...] = tuple(MODELS)) -> Rows:
    yield "model", "envdiff, ns a line", "JAX", "JAX / envdiff", "envdiff, ms to compile", "JAX"
    ratios = []
    for name in names:
        ours, jax = in_new_process(_envdiff, name), best_of_jax(name)
        np.testing.assert_allclose(ours.values, jax.values, 1e-5, 1e-6, err_msg=f"{name}: envdiff and JAX disagree")
        ratios.append(jax.seconds_per_line / ours.seconds_per_line)
        times = (ours.seconds_per_line, jax.seconds_per_line)
        yield name, *(1e9 * each for each in times), ratios[-1], 1e3 * ours.compile_seconds, 1e3 * jax.compile_seconds
    yield "geometric mean", "", "", "", float(np.exp(np.log(ratios).mean())), "", ""


def parallel_mode() -> Rows:
    yield "model", "default, ns a line", "parallel", "speed-up", "loss against the default's"
    for name in ("demand", "skewed", "logistic", "tastes", "ragged", "stock"):
        model, modes = model_named(name), ("", 'mode: "parallel"')
        default, parallel = (_seconds_per_line(model, mode) for mode in modes)
        losses = [_fit(model, f"epochs: 10 {mode}").fits[0].loss[-1] for mode in modes]
        yield name, 1e9 * default, 1e9 * parallel, default / parallel, f"{losses[1] / losses[0] - 1:+.2%}"


def whole_parallel_runs(lines: int = 3_000_000) -> Rows:
    yield "model", "default, s", "parallel", "speed-up"
    for make in (demand, skewed):
        run = partial(_fit, make(np.random.default_rng(0), lines))
        default, parallel = (seconds(partial(run, f"epochs: {_EPOCHS} {mode}")) for mode in ("", 'mode: "parallel"'))
        yield make.__name__, default, parallel, default / parallel


def entries(lines: int = 4_000_000) -> Rows:
    """The second case has a large table too, but stays in the cache: what the third adds to it is cache misses."""
    yield "entries", "entries that lines reach", "ns a line"
    rng = np.random.default_rng(0)
    for size, reached in ((1_000, 1_000), (1_000_000, 1_000), (1_000_000, 1_000_000)):
        script = f"table Keys[key] = extend.range({size})\nexpect T.key = T.K\n"
        script += "autodiff T {} with\n  params Keys.Level auto\n  return (Keys.Level - T.Y)^2"
        columns = {"K": 1 + rng.integers(reached, size=lines), "Y": rng.normal(size=lines)}
        model = Model(script, {"T": columns}, [], (columns["Y"],), abs)
        yield f"{size:,}", f"{reached:,}", 1e9 * _seconds_per_line(model)


def _first_run(lines: int, engine: str) -> float:
    script = f"table T = extend.range({lines})\nautodiff T epochs: 10 with\n  params a auto\n  params b auto\n"
    program = envdiff.compile(script + "  return (a * sin(T.N) + b - cos(T.N))^2")
    started = time.perf_counter()
    program.run(engine=engine)
    return time.perf_counter() - started


def engines() -> Rows:
    """Each run is its process's first, as on the command line."""
    yield "steps", "python, ms", "native", "auto", "auto / the better"
    for lines in (10, 50, 70, 100, 300, 3_000):
        times = [
            min(in_new_process(_first_run, lines, each) for _ in range(3)) for each in ("python", "native", "auto")
        ]
        yield figure(10.0 * lines), *(1e3 * each for each in times), times[2] / min(times[:2])
