"""What a block asks for: steps or the minimum, penalties, random effects, and whether its loss is a likelihood."""

import textwrap

import pytest

import envdiff
from envdiff.base.errors import Source
from envdiff.check.options import Options
from envdiff.check.scope import Schema
from envdiff.check.script import check
from envdiff.syntax.parser import parse

TABLES = """
table T = extend.range(6)
table G[g] = by T.N mod 2
def autodiff pure surprise(mean: number, k: number) with
  return -loglikelihood.poisson(mean, k)
"""


def checked(header, body):
    lines = textwrap.indent("params a auto\n" + body.replace("; ", "\n"), "  ")
    source = Source(f"{TABLES}autodiff {header} with\n{lines}\n".replace("LL", "loglikelihood.poisson"))
    return check(source, parse(source), Schema(), {}, False)[-1]


@pytest.mark.parametrize(
    ("given", "takes_steps"),
    [
        ({}, False),
        ({"validation": 0.2, "errors": "robust"}, False),
        ({"epochs": 10}, True),
        ({"l2": 0}, True),
        ({"shuffle": True}, True),
        ({"mode": "gradient"}, True),
        ({"optimizer": "sgd"}, True),
        ({"optimizer": "newton", "epochs": 3}, False),
        ({"optimizer": "lbfgs", "mode": "parallel"}, False),
    ],
)
def test_which_options_ask_for_steps(given, takes_steps):
    assert Options.of(given).takes_steps is takes_steps


@pytest.mark.parametrize(
    ("table", "body", "expected"),
    [
        ("T", "return -LL(a, T.N)", True),
        ("T", "return -1 * LL(a, T.N) - LL(a, 2)", True),
        ("T", "x = LL(a, T.N); x = x + LL(a, 1); return 0 - x", True),
        ("T", "return if T.N > 2 then surprise(a, T.N) else 0", True),
        ("T", "x = 0; if T.N > 1;   x = -LL(a, 1); return x", True),
        ("T", "x = 0; loop 3;   x = x - LL(a, 1); return x", True),
        ("G", "return -sum(LL(a, T.N)) when (T.N > 1)", True),
        ("G", "T.L = each T;   return LL(a, T.N); return sum(-T.L)", True),
        ("G", "x = 0; T.L = each T scan auto;   keep x;   x = x - LL(a, T.N);   return 0; return x", True),
        ("T", "return LL(a, T.N)", False),
        ("T", "return -2 * LL(a, T.N)", False),
        ("T", "return -LL(a, T.N) * T.N", False),
        ("T", "return -LL(a, T.N) + a^2", False),
        ("T", "return LL(a, 1) - LL(a, T.N)", False),
        ("T", "return if T.N > 2 then -LL(a, T.N) else a", False),
        ("T", "x = -LL(a, 1); y = x; loop 2;   x = y;   y = a; return x", False),
        ("G", "return -avg(LL(a, T.N))", False),
        ("T", "return (a - T.N)^2", False),
    ],
)
def test_a_likelihood_is_recognised(table, body, expected):
    assert checked(table, body).is_likelihood is expected


def test_a_penalty_and_a_law_see_whole_tables():
    block = checked("T", "params T.U ~ normal(a + avg(T.N), g); penalize sum(T.N * a); return -LL(T.U, T.N)")
    assert block.penalties[0].source is block.table
    assert [(each.is_bare_auto, bool(each.law)) for each in block.parameters] == [(True, False), (False, True)]


EFFECT = "params G.U ~ normal(0, a); return -LL(exp(G.U), T.N)"


@pytest.mark.parametrize(
    ("header", "body", "words"),
    [
        ('T optimizer: "newton" mode: "parallel"', "return a", "does not go with"),
        ('T optimizer: "newton" l2: 1', "return a", "`penalize` statement"),
        ("T epochs: 5", "penalize a^2; return a", "`epochs` asks for steps"),
        ('T optimizer: "adam"', EFFECT, "`optimizer` asks for steps"),
        ("T", "penalize T.N * a; return a", "must be one value"),
        ("T", "x = a; penalize x; return a", "cannot see `x`"),
        ("T", "penalize a * random.normal(); return a", "cannot be random"),
        ("T", "loop 2;   penalize a; return a", "directly inside"),
        ('T cluster: g errors: "likelihood"', "return a", "does not go with"),
        ("G cluster: T.N", "return a", "vector over `T`"),
        ("T cluster: g cluster: g", "return a", "given twice"),
        ("T cluster: g", EFFECT, "not independent"),
        ("T", "params G.U ~ normal(0, a); return (G.U - T.N)^2", "negated log-likelihood"),
        ("T", "params G.U ~ gamma(1, a); return a", "`normal(mean, deviation)`"),
        ("T", "params G.U in [0 ..] ~ normal(1, a); return a", "no bounds"),
        ("T", "params G.U ~ normal(T.N, a); return a", "vector over `T`"),
        ("T", "params G.U ~ normal(G.U[0], a); return a", "cannot use itself"),
        ("T", "params T.V ~ normal(G.U, a); " + EFFECT, "which is later"),
    ],
)
def test_refusals(header, body, words):
    with pytest.raises(envdiff.EnvdiffError) as caught:
        checked(header, body)
    assert words in caught.value.message
