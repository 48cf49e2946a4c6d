"""Many texts go through Arrow's kernels, and must give what a few give through Python's own string methods."""

import sys

import numpy as np
import pytest

import envdiff
from envdiff.base import limits
from envdiff.base.dictionaries import FEW_TEXTS
from envdiff.base.spelling import SPACES
from envdiff.tables import text_calls

LINES = FEW_TEXTS + 500
RNG = np.random.default_rng(0)
PIECES = [*"aAbZ0 -,ßΣİé😀\t\u2003", "ab", "12", ""]
SIZES = RNG.choice([1e-7, 1e-4, 1, 1000, 1e10, 1e16, 1e22], LINES)
TABLE = {
    "A": ["".join(RNG.choice(PIECES, 6)) for _ in range(LINES)],
    "B": ["".join(RNG.choice(PIECES, 1)) for _ in range(LINES)],
    "Id": [f"Ord-{n}" for n in RNG.permutation(LINES)],
    "X": np.where(RNG.random(LINES) < 0.5, RNG.normal(size=LINES), RNG.integers(-999, 999, LINES) / 200) * SIZES,
    "K": RNG.integers(-3, 4, LINES),
    "D": np.datetime64("0900-01-01") + RNG.integers(10**6, size=LINES),
}
CALLS = """
lowercase(T.A); uppercase(T.A); uppercase(T.Id); trim(T.A); strlen(T.A); contains(T.A, "ab"); contains(T.A, T.B)
contains("abé", T.A); startsWith(T.A, T.B); endsWith(T.A, "é"); replace(T.A, "a", "ßß"); replace(T.A, T.B, "")
substr(T.A, T.K); substr(T.A, T.K, 2); substr(T.A, 1, 0); concat(T.A, "/", T.Id); min(T.A, T.B, "a"); max(T.A, T.Id)
T.A == T.B; T.A != "ab"; T.A < T.Id; "a" >= T.A; text(T.X); text(round(T.X)); text(T.D); text(week(T.D))
text(T.X, "0.00"); text(T.X, "#,##0.0#"); text(T.X, "$000"); text(T.X, "0.#%"); text(T.D, "d MMM yyyy")
parseNumber(text(T.X)); parseNumber(" +\\{strlen(T.A)}.e\\{substr(T.Id, -1)} "); parseNumber(substr(T.Id, 4))
~T.A; T.A ~~ T.B; T.B !~ "ss"; indexOf(T.A, "a"); indexOf(T.A, T.B); field(T.A, "a", 1); field(T.Id, "-", T.K)
padLeft(T.A, "é", 6); padLeft(T.A, "xy", 9); isNumber(T.A); isNumber(text(T.X))
parseNumber(if T.K > 2 then "nan" else text(T.X)); substr(T.A, T.K / 2); text(T.X, "none")
"""


def outcome(call):
    try:
        return envdiff.run(f"T.Y = {call}", inputs={"T": TABLE})["T.Y"].tolist()
    except envdiff.EnvdiffError as error:
        return error.message


@pytest.mark.parametrize("call", CALLS.strip().replace("\n", "; ").split("; "))
def test_a_kernel_agrees_with_the_definition(call, monkeypatch):
    by_kernel = outcome(call)
    assert isinstance(by_kernel, list) or "fails on line" in by_kernel
    monkeypatch.setattr(text_calls, "FEW_TEXTS", LINES)
    assert by_kernel == outcome(call)


def test_spaces_are_those_of_python():
    assert set(SPACES) == set(filter(str.isspace, map(chr, range(sys.maxunicode + 1))))


@pytest.mark.parametrize("lines", [FEW_TEXTS // 2, 2 * FEW_TEXTS])
def test_a_text_column_beyond_memory_is_refused(lines, monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 10**8)
    with pytest.raises(envdiff.EnvdiffError, match="this text column needs about") as caught:
        envdiff.run(f"table T = extend.range({lines})\nT.Y = concat(long, text(T.N))", inputs={"long": "x" * 10**6})
    assert caught.value.line == 2
