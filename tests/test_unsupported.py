"""Each feature of Envision that is lacking is refused by its name, with what to use instead."""

from pathlib import Path

import pytest

import envdiff
from envdiff.library import FUNCTIONS
from envdiff.syntax.unsupported import FEATURES, markdown_table
from envdiff.tables.aggregators import AGGREGATORS

USES = {
    "`schema`": "schema Sales with\n  Qty : number",
    "forms": "read form with\n  x : number",
    "`slice by`": 'table S[s] = slice by T.N title: "a"',
    "`while`": "x = 1\nwhile x < 3\n  x = x + 1",
    "the types": "def pure f(x: flagset) with\n  return 1",
    "tuples": "pair = (1, 2)",
    "`actionrwd`": "T.A, T.B = actionrwd.reward(\n  TimeIndex: T.N\n  Baseline: T.N)",
    "`ranvar.segment`": "T.R = ranvar.segment(start: 1, end: 9, step: 1, horizon: 7, date: T.N, quantity: T.N)",
    "`extend.split`": 'table U = extend.split("a,b", T.N)',
    "`show chart`": 'show chart "c" with\n  plotxy T.N\n    series T.N { seriesType: bar }',
}


def uses(feature):
    yield from (source for start, source in USES.items() if feature.title.startswith(start))
    yield from (f"x = {name}(T.N)" for name in feature.functions)
    yield from (f'show {kind} "title" with T.N' for kind in feature.tiles)


@pytest.mark.parametrize("feature", FEATURES, ids=lambda feature: feature.title)
def test_a_feature_is_refused_by_name(feature):
    assert list(uses(feature))
    for source in uses(feature):
        with pytest.raises(envdiff.EnvdiffError) as caught:
            envdiff.run(f"table T = extend.range(3)\n{source}")
        assert feature.title in caught.value.message and feature.instead in caught.value.message


def test_no_listed_function_exists():
    assert {name.lower() for feature in FEATURES for name in feature.functions} & {*FUNCTIONS, *AGGREGATORS} == set()


def test_the_manual_lists_them():
    page = (Path(__file__).parent.parent / "docs" / "language.md").read_text("utf-8")
    assert f"\n{markdown_table()}\n" in page, "run `python -m envdiff.interfaces.reference`"


@pytest.mark.parametrize(
    ("name", "suggested"), [("erf", None), ("sun", "sum"), ("poison", "poisson"), ("sqtr", "sqrt")]
)
def test_only_a_close_name_is_suggested(name, suggested):
    with pytest.raises(envdiff.EnvdiffError) as caught:
        envdiff.run(f"x = {name}(1)")
    assert caught.value.message.partition("Did you mean ")[2] == (f"`{suggested}`?" if suggested else "")
