"""A runaway script is refused quickly, and a merely large or empty one works."""

import itertools
import subprocess
import sys

import pytest

import envdiff
from envdiff.base import limits

TABLE = "table T = extend.range(3)\n"
BLOCK = 'a = 1\nautodiff Scalar mode: "gradient" with\n  params a\n'


def doubling(levels, body=""):
    first = f"def pure f0(x: number) with\n{body}  return x\n"
    return first + "".join(f"def pure f{n + 1}(x: number) with\n  return f{n}(x) + f{n}(-x)\n" for n in range(levels))


REFUSED = {
    "script size": ("x = 1\n" * 1_000_000, "longer than 5,000,000"),
    "nested calls": (f"x = {'abs(' * 2000}1{')' * 2000}", "nested more than"),
    "nested blocks": ("".join(f"{' ' * n}loop 1\n" for n in range(500)) + " " * 500 + "x = 1", "nested more than"),
    "long loop": ("loop 1e9\n  x = 1", "would turn more"),
    "computed loop": ("n = 1e300\nloop n\n  x = 1", "would turn more"),
    "nested loops": ("loop 1000\n  loop 1000\n    x = 1", "would turn more"),
    "doubling functions": (doubling(50), "One call of"),
    "dear loop": (doubling(12) + "loop 90000\n  y = f12(1)", "This loop would take"),
    "dear computed loop": (doubling(12) + "n = 90000\nloop n\n  y = f12(1)", "This loop would take"),
    "doubling text": ('x = "ab"\nloop 99\n  x = concat(x, x)', "text would be longer"),
    "squaring text": ('x = "aa"\nloop 99\n  x = replace(x, "a", x)', "text would be longer"),
    "range": ("table T = extend.range(1e12)", "too many for memory"),
    "cross": ("table T = extend.range(1m)\ntable U = extend.range(1m)\ntable C = cross(T, U)", "too many for memory"),
    "chain of tables": (
        "table T0 = extend.range(1)\n" + "".join(f"table T{n + 1} = where T{n}.N > 0\n" for n in range(250)),
        "tables upstream",
    ),
    "epochs": ("autodiff Scalar epochs: 1e12 with\n  params a auto\n  return a", "from 1 to 100,000,000"),
    "nothing to fit": ("table T = extend.range(0)\nautodiff T with\n  params a auto\n  return a", "it has no lines"),
    "nothing kept": (TABLE + "keep where T.N > 3\nautodiff T with\n  params a auto\n  return a", "no line passes"),
    "no training": (TABLE + "autodiff T validation: T.N > 0 with\n  params a auto\n  return a", "no line to train"),
    "no validation": (TABLE + "autodiff T validation: T.N > 3 with\n  params a auto\n  return a", "no line to valid"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    source, words = REFUSED[name]
    with pytest.raises(envdiff.EnvdiffError, match=words) as caught:
        envdiff.run(source)
    assert caught.value.line


def test_a_tape_has_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "TAPE_OPERATIONS", 1000)
    with pytest.raises(envdiff.EnvdiffError, match="more than 1,000 operations"):
        envdiff.run(BLOCK + "  loop 90000\n    a = sin(a)\n  return a")


def test_loops_of_computed_length_add_up_within_a_call(monkeypatch):
    monkeypatch.setattr(limits, "CALL_OPERATIONS", 1000)
    functions = doubling(4, "  loop abs(x)\n    y = x + x\n")
    assert envdiff.run(functions + "loop 20\n  y = f0(100)")["y"] == 100
    with pytest.raises(envdiff.EnvdiffError, match="One call of `f4`"):
        envdiff.run(functions + "y = f4(100)")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this cap")
def test_running_out_of_memory_is_a_located_error():
    program = (
        "import resource, psutil, envdiff\n"
        "envdiff.run('x = 1')\n"
        "cap = psutil.Process().memory_info().vms + 200_000_000\n"
        "resource.setrlimit(resource.RLIMIT_AS, (cap, cap))\n"
        "envdiff.run('table T = extend.range(100m)')"
    )
    stderr = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60).stderr
    assert "EnvdiffError: <script>:1:7: " in stderr and "memory" in stderr


LARGE = {
    "sum": ("a = " + " + ".join(map(str, range(5000))), 4999 * 5000 / 2),
    "sum in a block": (BLOCK + "  return " + " + ".join(f"a * {n}" for n in range(1000)), 999 * 1000 / 2),
    "brackets": (f"a = {'(' * 2000}7{')' * 2000}", 7),
    "else if": ("a = " + "if false then 0\n  else " * 1500 + "7", 7),
    "open interpolation": ('a = strlen("""\\{' + "[a]" * 50 + '""")', 152),
    "choices of a vector": (TABLE + BLOCK + "  T.X = a\n  loop 500\n    T.X = 0 where a < 0\n  return sum(T.X)", 3),
    "lookups of lookups": (
        TABLE + BLOCK + "  T.X = a\n  loop 40\n    T.X = T.X[T.N] + T.X[4 - T.N]\n  return sum(T.X)",
        3 * 2**40,
    ),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_but_fine(name):
    source, expected = LARGE[name]
    assert envdiff.run(source, engine="python")["a"] == expected


@pytest.mark.parametrize(("engine", "batch"), list(itertools.product(["python", "native"], [4, "1e15"])))
def test_a_batch_longer_than_the_table_is_one_step(engine, batch):
    block = f'autodiff T epochs: 1 batch: {batch} optimizer: "sgd" learningRate: 1 with\n  params a\n  return a * T.N'
    assert envdiff.run(f"{TABLE}a = 0\n{block}", engine=engine)["a"] == -2


@pytest.mark.parametrize("engine", ["python", "native"])
def test_an_empty_table_goes_everywhere(engine):
    source = f"""{TABLE}
table E[e] = extend.range(0)
table G[g] = by E.N
table C = cross(T, E)
C.X = T.N * E.N
kept = 4
E.Y = each E scan E.N
  keep kept
  kept = kept + E.N
  return kept
show table "none" with E.N, rank() scan E.N order by E.N
a = 1
autodiff T mode: "gradient" with
  params a
  params C.X
  return a * (kept + sum(C.X) + max(G.g) + E.Y[T.N] default 1)
"""
    result = envdiff.run(source, engine=engine)
    assert (result["a"], len(result["C.X"]), result.tiles[0].lines) == (15, 0, 0)
