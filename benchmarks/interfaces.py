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
    script = (
        f"table T = extend.range(8)\nautodiff T with\n  params a auto\n  params b auto\n  y = 0\n{body}  return y^2"
    )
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
    program = envdiff.compile("autodiff T with\n  params a auto\n  params b auto\n  return (a * T.X + b - T.Y)^2")
    rng = np.random.default_rng(0)
    return seconds(lambda: program.run(inputs={"T": {"X": rng.random(lines), "Y": rng.random(lines)}}), 10)


_TASKS: dict[str, tuple[Callable[[int], float], int]] = {
    "a script of n lines, whole process": (_long_script, 2_000),
    "compiling a block of n operations": (functools.partial(in_new_process, _long_block), 500),
    "`show table` of n lines, whole process": (_show, 100_000),
    "the same with `--format csv`": (lambda lines: _show(lines, "--format", "csv"), 100_000),
    "a REPL entry that sums n lines": (_repl_line, 100_000),
    "`program.run` again: 10 epochs on n new lines": (_repeated_run, 10_000),
}


def growth() -> Rows:
    yield "task", "n", "ms", "ms at 10 n"
    for name, (task, size) in _TASKS.items():
        yield name, f"{size:,}", 1e3 * task(size), 1e3 * task(10 * size)
