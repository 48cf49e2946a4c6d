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
    "C": ["".join(RNG.choice([*"aab0é", ""], 2)) for _ in range(LINES)],
    "Wide": np.round(RNG.normal(size=LINES) * 10.0 ** RNG.integers(17, size=LINES))
    / 10.0 ** RNG.integers(-9, 23, LINES),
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
text(month(T.D)); text(T.D, "dddd ddd dd/MM/yy M MMMM"); text(T.D, "yyyy-ww"); text(week(T.D), "d.M.yyyy")
parseDate(text(T.D)); parseDate(text(T.D, " d MMMM  yy"), "d MMMM yy"); parseDate(text(T.D, "yyyyMd"), "yyyyMd")
parseDate(uppercase(text(T.D, "MMM.é(yyyy")), "MMM.é(yyyy"); parseDate(text(T.D, "yyyy-MM-30")); parseDate(T.Id, "dd")
text(T.D, if T.K > 0 then "yy" else "dd"); text(T.Wide); text(round(T.Wide)); substr(T.A, T.K, T.K + 3)
contains(T.A, T.C); indexOf(T.A, T.C); startsWith(T.A, T.C); endsWith(T.A, T.C); replace(T.A, T.C, T.Id)
replace("aaaaabab", T.C, T.B); field(T.A, concat("a", T.B), abs(T.K)); field(T.Id, T.B, 0); padLeft(T.B, T.Id, T.K * 5)
indexOf(concat(T.A, padLeft(T.C, "x", 300)), padLeft(T.C, "x", 256 + T.K)); padLeft(T.A, T.B, 9); contains(T.B, "")
contains(padLeft("ab", "xy", 999), T.A)
parseNumber(if T.K > 2 then "nan" else text(T.X)); substr(T.A, T.K / 2); text(T.X, "none"); text(T.D, "mm")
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


@pytest.mark.parametrize(
    "call",
    ["text(T.Wide)", 'text(T.D, "d MMM")', "parseDate(text(T.D))", "indexOf(T.A, T.Id)", "replace(T.A, T.Id, T.B)"],
)
def test_no_line_is_left_to_python(call, monkeypatch):
    left, one_by_one = [], text_calls._one_by_one
    monkeypatch.setattr(text_calls, "_one_by_one", lambda *given: left.extend(given[2]) or one_by_one(*given))
    assert len(outcome(call)) == LINES
    assert not left


def test_spaces_are_those_of_python():
    assert set(SPACES) == set(filter(str.isspace, map(chr, range(sys.maxunicode + 1))))


@pytest.mark.parametrize("lines", [FEW_TEXTS // 2, 2 * FEW_TEXTS])
def test_a_text_column_beyond_memory_is_refused(lines, monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 10**8)
    with pytest.raises(envdiff.EnvdiffError, match="this text column needs about") as caught:
        envdiff.run(f"table T = extend.range({lines})\nT.Y = concat(long, text(T.N))", inputs={"long": "x" * 10**6})
    assert caught.value.line == 2
