"""`stderr` sees through every kind of expression. The block's covariance is known, and gradients are differences."""

import pickle

import numpy as np
import pytest

import envdiff
from envdiff.evaluate.delta import jacobians, provenance

ENTRIES, VARIANCES = np.array([0.7, 1.9, 1.2, 0.4, 1.5, 0.8]), np.array([1, 4, 0.25, 9, 2, 0.5])
TABLES = """
table T = extend.range(12)
table G[g] = by T.N mod 5
table H[h] = by g mod 2
table W = extend.range(3)
table GW = cross(G, W)
G.Y = P.Y[g]
G.V = P.V[g]
def pure both(x: number, y: number) with
  loop 2
    x = x * y
  return (x, sin(y))
"""
FIT = """
autodiff Scalar errors: "likelihood" with
  params G.A, b auto
  return (sum((G.A - G.Y)^2 / G.V) + (b - P.Y[5])^2 / P.V[5]) / 2
"""
GIVEN = "G.A = G.Y\nb = P.Y[5]\n"


def run(script, entries=ENTRIES, engine="auto"):
    rows = "".join(
        f"  [| {n}, {y!r}, {v} |]\n" for n, (y, v) in enumerate(zip(entries.tolist(), VARIANCES, strict=True))
    )
    table = f"table P[p] = with\n  [| as p, as Y, as V |]\n{rows}"
    return envdiff.run(table + TABLES + script.replace("; ", "\n") + "\n", engine=engine)


def check(statements, name, engine="auto"):
    steps = 1e-6 * np.eye(len(ENTRIES))
    values = [[np.asarray(run(GIVEN + statements, ENTRIES + side * step)[name]) for side in (1, -1)] for step in steps]
    expected = np.sqrt(sum(v * ((up - down) / 2e-6) ** 2 for v, (up, down) in zip(VARIANCES, values, strict=True)))
    actual = run(f"{FIT}{statements}\n{name}Error = stderr({name})", engine=engine)[f"{name}Error"]
    assert np.max(expected) > 0.01
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)


CASES = [
    "T.X = exp(G.A / 10) * b + T.N^2 * G.A",
    "T.F = G.A * T.N; T.N2 = T.N; T.F = T.F * T.N2; T.N2 = 0; T.X = T.F + b",
    "T.X = if T.N > 4 then log(G.A * (T.N - 4)) else b",
    "T.X = match g with;   0 -> b;   1 .. 2 -> G.A^2;   .. -> 3",
    "T.Big = G.A > 1; T.X = if T.Big then b else 2 * b",
    "G.X = G.A - G.A[1]",
    "G.F = 2 * G.A; T.X = G.F[T.N] default b",
    "T.U, T.X = both(b, G.A)",
    "T.X, T.U = both(b, G.A)",
    "T.X = b; where T.N > 3;   T.X = G.A * T.X; where T.N > 9;   T.X = 1",
    "x = b; loop 4;   x = x * b + sum(G.A)",
    "G.X = G.A - avg(G.A)",
    "T.F = exp(G.A * b); T.X = T.F / sum(T.F) by (T.N > 5)",
    "H.X = product(G.A) when (g > 2 and g < 4) default b",
    "T.X = logSumExp(G.A * b) by h at (T.N mod 3) default b",
    "where T.N > 2;   x = max(G.A * T.N) + stdev(G.A * T.N) + stdevp(G.A) + median(T.N) * b",
    "H.X = last(G.A * b) sort (-g); H.X = H.X + same(b into G)",
    "GW.F = G.A * (W.N + b); H.X = sum(GW.F)",
    "T.X = cumsum(G.A * b) scan T.N",
    "T.X = cumsum(G.A * b) by g scan (-T.N) when (T.N != 7)",
    "x = b; T.X = each T scan auto;   keep x;   x = x * 0.5 + G.A;   return x^2",
    "x = b; T.U = each T scan auto;   keep x;   x = x * 0.5 + G.A;   return x^2; x = x * 2",
    "G.F = exp(G.A * b); G.X = avg(G.F) over g = [-2 .. 0]",
    "G.X = each G;   return sum(G.A^T.N) * b",
]


def last_assigned(statements):
    return next((name for name in ("T.X", "G.X", "H.X") if name in statements), "x")


@pytest.mark.parametrize("statements", CASES)
def test_errors_follow_the_gradient(statements):
    check(statements, last_assigned(statements))


@pytest.mark.parametrize("statements", [CASES[0], CASES[14], CASES[20]])
def test_on_machine_code(statements):
    check(statements, "T.X", "native")


@pytest.mark.parametrize(
    "statements",
    ["T.X = G.A - avg(G.A)", "T.F = G.A / sum(G.A) + product(G.A); T.X = cumsum(T.F * b) scan T.N"],
)
def test_wide_totals_stay_factored(statements, monkeypatch):
    monkeypatch.setattr(jacobians, "_NONZEROS_WORTH_SAVING", 0)
    check(statements, "T.X")


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ("s = stderr(G.Y[0])", "does not move"),
        ("b = 3; s = stderr(b)", "does not move"),
        ("s = stderr(if b > 0 then 1 else 0)", "does not move"),
        ("x = round(b); s = stderr(x)", "`round` has no true derivative"),
        ("s = stderr(b * random.normal())", "random draw"),
        ("s = stderr(median(G.A))", "`median` has no derivative"),
        ("G.X = max(G.A) over g = [-1 .. 0]; G.S = stderr(G.X)", "only `sum` and `avg`"),
        ("s = stderr(stderr(b))", "no derivative"),
        ('s = stderr(parseNumber("\\{b}"))', "a text that depends on the fit"),
        ("table K = with;   [| b as X |]; K.S = stderr(K.X)", "cannot see through `K.X`"),
        ("s = stderr(sqrt(b - b))", "not finite"),
        ("s = stderr(1 / (b - b))", "not finite"),
        ("autodiff Scalar epochs: 2 with;   params c auto;   return c^2; s = stderr(c)", "Drop its step options"),
        ("autodiff G with;   params c auto;   return (c - g)^2; s = stderr(b + c)", "Fit them in one block"),
        ("autodiff G with;   params c auto;   return (c - stderr(b))^2", "cannot be inside"),
        ("s = stderr(b, 2)", "Write `stderr(e)`"),
    ],
)
def test_refusals(statements, words):
    with pytest.raises(envdiff.EnvdiffError) as caught:
        run(FIT + statements)
    assert words in caught.value.message


def test_a_long_history_is_dropped(monkeypatch):
    monkeypatch.setattr(provenance, "_LARGE_HISTORY", 0)
    assert run(FIT + "x = b; loop 40;   x = x + b; s = stderr(x)")["s"] == pytest.approx(41 * np.sqrt(0.5))
    with pytest.raises(envdiff.EnvdiffError, match="too many assignments"):
        run(FIT + "x = b; loop 60;   x = x + b; s = stderr(x)")


def test_a_result_with_derived_variables_pickles():
    assert pickle.loads(pickle.dumps(run(FIT + "x = exp(b)")))["x"] == pytest.approx(np.exp(0.8))
