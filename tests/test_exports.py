"""`export`, `train`, `columns` and `unpivot`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import envdiff

LINES = "table T = extend.range(6)\nT.Y = 2 * T.N\ntable U = extend.range(T.N)\n"


@pytest.mark.parametrize("engine", ["python", "native"])
def test_exports_reach_every_visible_line(engine):
    script = """
where T.N > 2
  autodiff T train: T.N < 6 validation: T.N == 3 with
    params b auto
    export U.Part = b * U.N
    export T.Total = sum(U.Part)
    export T.Label = if b * T.N > 9 then "high" else "low"
    T.Total = 0
    return (b * T.N - T.Y + 0 * log(5.5 - T.N))^2
"""
    result = envdiff.run(LINES + script, engine=engine)
    assert (result.fits[0].training_lines, result.fits[0].validation_lines) == (2, 1)
    assert_allclose(result["T.Total"], [0, 0, 12, 20, 30, 42])
    assert result["T.Label"].tolist() == ["", "", "low", "low", "high", "high"]


def test_a_block_on_scalar_exports_anything():
    body = "  params a auto\n  export T.F = a * T.N\n  export next = a + 1\n  return sum((T.F - T.Y)^2)"
    result = envdiff.run(f"{LINES}autodiff Scalar with\n{body}")
    assert_allclose([result["next"], *result["T.F"]], [3, 2, 4, 6, 8, 10, 12])


def test_an_export_may_replace_what_the_body_reads():
    body = "  params a auto\n  export U.Old = T.Y\n  export T.Y = T.Y - a\n  return T.Y^2"
    result = envdiff.run(f"{LINES}autodiff T with\n{body}")
    assert_allclose(result["T.Y"], [-5, -3, -1, 1, 3, 5])
    assert result["U.Old"][:3].tolist() == [2, 4, 4]


def test_a_fault_counts_only_if_it_reaches_an_export():
    body = "  params a auto\n  x = T.Y[T.N + 1] default fail\n  export T.F = if T.N < {} then x else 0\n  return a^2"
    assert envdiff.run(f"{LINES}autodiff T with\n{body.format(6)}")["T.F"].tolist() == [4, 6, 8, 10, 12, 0]
    with pytest.raises(envdiff.EnvdiffError, match="no line with the key 7"):
        envdiff.run(f"{LINES}autodiff T with\n{body.format(7)}")


@pytest.mark.parametrize(
    "option, statement, message",
    [
        ("", "export x = a", "would have one value"),
        ("", "export T.P = a", "is a parameter"),
        ("", "export T.F = a\n  export T.F = 1", "exported twice"),
        ("", "export T.F = sum(a * T.Y)", "just one line of `T`"),
        ("", "if a > 0\n    export T.F = a", "directly inside"),
        ("train: T.N > 9", "x = 1", "no line meets `train`"),
        ("train: T.N", "x = 1", "must be a boolean"),
        ("train: U.N > 1", "x = 1", "vector over `U`"),
    ],
)
def test_mistakes(option, statement, message):
    with pytest.raises(envdiff.EnvdiffError, match=message):
        envdiff.run(f"{LINES}autodiff T {option} with\n  params a, T.P auto\n  {statement}\n  return (a - T.P)^2")


WIDE = {"b2": [1, 2], "Unit price": [3.5, 4], "B1": [5, 6], "brand": ["x", "y"], "gap": [1, np.nan]}


@pytest.mark.parametrize("sides, values", [("T, F", [3.5, 1, 5, 4, 2, 6]), ("F, T", [3.5, 4, 1, 2, 5, 6])])
def test_columns_come_as_asked_then_as_the_table_has_them(sides, values):
    script = f'table F[name] = columns(T, "unit price", "b*", "B1")\ntable TF = cross({sides})\nTF.X = unpivot(F)'
    result = envdiff.run(script, inputs={"T": WIDE})
    assert (result["name"].tolist(), result["TF.X"].tolist()) == (["Unit price", "b2", "B1"], values)


def test_a_wide_regression_is_least_squares():
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(2100, 200)), generator.normal(size=2100)
    script = """
table F[name] = columns(T, "x*")
table TF = cross(T, F)
TF.X = unpivot(F)
autodiff T with
  params F.W auto
  return (sum(F.W * TF.X) - T.y)^2
"""
    result = envdiff.run(script, inputs={"T": {f"x{n}": x[:, n] for n in range(200)} | {"y": y}})
    assert_allclose(result["F.W"], np.linalg.lstsq(x, y)[0], atol=1e-9)


@pytest.mark.parametrize(
    "script, message",
    [
        ('table F[name] = columns(T, "brand")', "`T.brand` is a text"),
        ('table F[name] = columns(T, "price")', "No number column"),
        ('table F[name] = columns(T, "g*")', "line 2, column `gap`: the cell is empty"),
        ('table F = columns(T, "b*")', r"Write `table Features\[feature\]"),
        ('table F[name] = columns(T, "b*")\nT.X = unpivot(F)', r"cross\(T, F\)"),
        ("T.X = unpivot(T)", "that `columns.* made"),
    ],
)
def test_wide_mistakes(script, message):
    with pytest.raises(envdiff.EnvdiffError, match=message):
        envdiff.run(script, inputs={"T": WIDE})
