"""What a user waits for besides training, at a usual size and at ten times that."""

import functools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import envdiff
from benchmarks.timing import Rows, in_new_process, seconds

_SAMPLES = Path(__file__).parent.parent / "samples"


def _python(*arguments: object, text: str = "", repeats: int = 3) -> float:
    command = [sys.executable, *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, input=text.encode(), capture_output=True, check=True), repeats)


def start_up() -> Rows:
    yield "whole process", "ms", "against the imports"
    imports = _python("-c", "import numpy, lark, rich.console, rich.table", repeats=20)
    yield "importing NumPy, Lark and Rich", 1e3 * imports, 1.0
    for sample in ("in_circle.nvn", "store_lift.nvn"):
        ours = _python("-m", "envdiff", _SAMPLES / sample, repeats=20)
        yield f"`envdiff samples/{sample}`", 1e3 * ours, ours / imports


def _long_script(lines: int) -> float:
    body = "".join(f"T.X{n + 1} = T.X{n} * 0.5 + sqrt({n}) / max(T.N)\n" for n in range(lines))
    return _python("-m", "envdiff", "-", text=f"table T = extend.range(100)\nT.X0 = T.N\n{body}", repeats=2)


def _long_block(operations: int) -> float:
    body = "".join(f"  y = tanh(a * y + {n / operations}) - b * T.N\n" for n in range(operations // 5))
    script = f"table T = extend.range(8)\nautodiff T epochs: 1 with\n  params a, b auto\n  y = 0\n{body}  return y^2"
    return envdiff.run(script, engine="native").fits[0].seconds


def _show(lines: int, *options: str) -> float:
    script = f'table T = extend.range({lines})\nshow table "All" with T.N, sqrt(T.N), "k\\{{T.N mod 97}}"'
    return _python("-m", "envdiff", "-", *options, text=script, repeats=2)


def _repl_line(lines: int) -> float:
    def session(entries: int) -> float:
        typed = f"table T = extend.range({lines})\n" + "".join(f"sum(T.N) + {n}\n" for n in range(entries))
        return _python("-m", "envdiff", "repl", text=typed)

    return (session(201) - session(1)) / 200


def _repeated_run(lines: int) -> float:
    program = envdiff.compile("autodiff T epochs: 10 with\n  params a, b auto\n  return (a * T.X + b - T.Y)^2")
    rng = np.random.default_rng(0)
    return seconds(lambda: program.run(inputs={"T": {"X": rng.random(lines), "Y": rng.random(lines)}}), 10)


def _on_lines(script: str, lines: int) -> float:
    """The script has two unrelated tables, `T` and `U`, with a key `K` for every ten lines."""
    rng = np.random.default_rng(0)
    inputs = {name: {"X": rng.random(lines), "K": rng.integers(1, lines // 10 + 1, lines)} for name in "TU"}
    return seconds(functools.partial(envdiff.run, script.replace("LINES", str(lines)), inputs=inputs))


_PAIRS = """
table Shops[shop] = extend.range(10)
table Days[day] = extend.range(LINES / 10)
expect T.shop = 1 + floor(10 * T.X)
expect T.day = T.K
Shops.Best = each Shops
  Days.Sold = each Days
    return sum(T.X)
  return max(Days.Sold)"""
_PROCESS = "def process f(x: number) with\n  keep s = 0\n  s = max(0, s + x - 0.5)\n  return s\n"
_SCRIPTS = {
    "`avg` of n unrelated lines, in a block of n": (
        "autodiff T with\n  params a auto\n  return (a - T.X * avg(U.X))^2",
        10_000,
    ),
    "`by … at` on n lines, in an `each` of n": ("T.Y = each T\n  return sum(U.X) by U.K at T.K", 10_000),
    "n sales summed in `each Shops`, `each Days`": (_PAIRS, 10_000),
    "a lookup among n keys, in a `loop` of n / 100": (
        "table G = by T.X\nG.Y = 1\nloop i in 1 .. LINES / 100\n  y = G.Y[i]",
        30_000,
    ),
    "a `for` of n lines that averages them": ("T.Y = for x in T.X\n  return x - avg(T.X)", 100_000),
    "a window of 28 over n lines": ("T.Y = avg(T.X) over [-27 .. 0]", 100_000),
    "a process over n lines": (_PROCESS + "T.Y = f(T.X) by T.K scan auto", 100_000),
    "100 runs of `montecarlo` on n lines": ("montecarlo 100 with\n  sample T.R = ranvar(random.poisson(T.X))", 5_000),
    "a sum of ranvars, and its CRPS, on n lines": ("T.Y = crps(poisson(T.X) + negativeBinomial(T.X, 2), 1)", 10_000),
    "the ranvars of n values, by key": ("table G = by T.K\nG.R = ranvar(50 * T.X)", 100_000),
}
_TASKS: dict[str, tuple[Callable[[int], float], int]] = {
    "a script of n lines, whole process": (_long_script, 2_000),
    "compiling a block of n operations": (functools.partial(in_new_process, _long_block), 500),
    "`show table` of n lines, whole process": (_show, 100_000),
    "the same with `--format csv`": (lambda lines: _show(lines, "--format", "csv"), 100_000),
    "a REPL entry that sums n lines": (_repl_line, 100_000),
    "`program.run` again: 10 epochs on n new lines": (_repeated_run, 10_000),
} | {name: (functools.partial(_on_lines, script), size) for name, (script, size) in _SCRIPTS.items()}


def growth() -> Rows:
    yield "task", "n", "ms", "ms at 10 n"
    for name, (task, size) in _TASKS.items():
        yield name, f"{size:,}", 1e3 * task(size), 1e3 * task(10 * size)
