"""The laws of the draws, against scipy.stats, and their agreement between columns and the two engines."""

import math

import numpy as np
import pytest
from scipy import special, stats
from tapes import map_on_tape, value_and_gradient

from envdiff.library import FUNCTIONS
from envdiff.tape.hashing import branch

STREAMS = branch(np.int64(0), np.arange(200_000))
SIGNIFICANCE = 1e-4


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def form(name, arguments):
    (found,) = [each for each in FUNCTIONS[f"random.{name.lower()}"] if len(each.parameters) == len(arguments)]
    assert found.is_random
    return found


def draw(name, *arguments, streams=STREAMS):
    return np.broadcast_to(form(name, arguments).compute(streams, *map(np.float64, arguments)), np.shape(streams))


def negative_binomial(mean, dispersion):
    return stats.nbinom(mean / (dispersion - 1), 1 / dispersion)


def assert_counts_follow(counts, law):
    """A chi-squared test, on bins that reach into both tails."""
    assert np.array_equal(counts, np.floor(counts))
    tops = np.unique(law.ppf([1e-4, 1e-3, *np.linspace(0.01, 0.99, 50), 1 - 1e-3, 1 - 1e-4]))
    tops = tops[law.sf(tops) > 0]
    observed = np.bincount(np.searchsorted(tops, counts), minlength=len(tops) + 1)
    assert stats.chisquare(observed, len(counts) * np.diff([0, *law.cdf(tops), 1])).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(
    ("name", "arguments", "law"),
    [
        ("normal", [], stats.norm()),
        ("normal", [3, 0.5], stats.norm(3, 0.5)),
        ("uniform", [4], stats.uniform(0, 4)),
        ("uniform", [-2, 5], stats.uniform(-2, 7)),
        ("logLogistic", [6, 3], stats.fisk(3, scale=6)),
        ("logLogistic", [0.1, 0.4], stats.fisk(0.4, scale=0.1)),
        ("gamma", [6, 2.5], stats.gamma(2.5, scale=2.4)),
        ("gamma", [2, 0.1], stats.gamma(0.1, scale=20)),
        ("logNormal", [1, 0.5], stats.lognorm(0.5, scale=math.e)),
        ("studentT", [1, 2, 4.5], stats.t(4.5, 1, 2)),
        ("studentT", [0, 1, 0.8], stats.t(0.8)),
        ("weibull", [30, 1.7], stats.weibull_min(1.7, scale=30)),
    ],
)
def test_continuous_laws(name, arguments, law):
    shares = law.cdf(draw(name, *arguments))
    assert stats.kstest(shares, "uniform").pvalue > SIGNIFICANCE
    assert_counts_follow(np.floor(shares * 10_000), stats.randint(0, 10_000))
    assert stats.pearsonr(shares[1:], shares[:-1]).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(
    ("name", "arguments", "law"),
    [
        ("integer", [6], stats.randint(1, 7)),
        ("binomial", [0.3], stats.bernoulli(0.3)),
        ("bernoulliLogit", [-1], stats.bernoulli(special.expit(-1))),
        *[
            ("binomialLogit", [logit, n], stats.binom(n, special.expit(logit)))
            for logit, n in [(0.3, 3), (0, 19), (0, 20), (-2, 90), (3, 5000), (-20, 1e9), (1, 1e9)]
        ],
        *[("poisson", [mean], stats.poisson(mean)) for mean in (0.01, 1, 9.99, 10, 37.5, 1e4, 1e9)],
        *[
            ("negativeBinomial", arguments, negative_binomial(*arguments))
            for arguments in [(3, 2.5), (0.2, 5), (1, 2), (50, 1.01), (0.5, 300), (1e6, 40)]
        ],
        ("negativeBinomial", [20, 1], stats.poisson(20)),
        ("negativeBinomial", [20, 1 + 2**-52], stats.poisson(20)),
        ("negativeBinomial", [3, 2.5, 0], negative_binomial(3, 2.5)),
    ],
)
def test_discrete_laws(name, arguments, law):
    assert_counts_follow(draw(name, *arguments).astype(float), law)


def test_zero_inflation_adds_zeros_and_leaves_the_rest():
    counts, law = draw("negativeBinomial", 3, 2.5, 0.3), negative_binomial(3, 2.5)
    values = np.arange(200)
    assert_counts_follow(counts, stats.rv_discrete(values=(values, 0.7 * law.pmf(values) + 0.3 * (values == 0))))


@pytest.mark.parametrize(
    ("name", "arguments", "only"),
    [
        ("normal", [2, 0], 2),
        ("uniform", [3, 3], 3),
        ("integer", [1], 1),
        ("binomial", [0], False),
        ("binomial", [1], True),
        ("poisson", [0], 0),
        ("binomialLogit", [2, 0], 0),
        ("binomialLogit", [800, 7], 7),
        ("negativeBinomial", [0, 2], 0),
        ("negativeBinomial", [5, 2, 1], 0),
    ],
)
def test_certain_outcomes(name, arguments, only):
    found = form(name, arguments)
    assert all(found.test(rule, arguments) for rule in found.rules)
    assert set(draw(name, *arguments)) == {only}


MEANS, DISPERSIONS = np.resize([0, 0.3, 4, 9.9, 10, 25, 1e6], 105), np.resize([1, 1.001, 2.5, 40, 1e3], 105)
MIXED = [
    ("normal", [MEANS, DISPERSIONS]),
    ("uniform", [-MEANS, DISPERSIONS]),
    ("integer", [np.ceil(DISPERSIONS)]),
    ("binomial", [1 / DISPERSIONS]),
    ("poisson", [MEANS]),
    ("negativeBinomial", [MEANS, DISPERSIONS, np.full(105, 0.2)]),
    ("logLogistic", [DISPERSIONS, MEANS + 1]),
    ("binomialLogit", [np.log(DISPERSIONS) - 1, np.ceil(MEANS)]),
    ("gamma", [DISPERSIONS, MEANS + 0.5]),
    ("studentT", [MEANS, DISPERSIONS, MEANS + 1]),
]


@pytest.mark.parametrize(("name", "columns"), MIXED, ids=[name for name, _ in MIXED])
def test_a_draw_depends_on_its_stream_and_arguments_alone(name, columns):
    compute, streams = form(name, columns).compute, STREAMS[:105]
    together = compute(streams, *columns)
    np.testing.assert_allclose([compute(*line) for line in zip(streams, *columns, strict=True)], together, rtol=1e-13)
    for engine in ("python", "native"):
        np.testing.assert_allclose(map_on_tape(compute, streams, *columns, engine=engine), together, rtol=1e-13)


def test_scalars_and_columns_mix():
    streams, same = STREAMS[:105], np.full(105, 12.0)
    for arguments, widened in [([12, DISPERSIONS], [same, DISPERSIONS]), ([MEANS, 12], [MEANS, same])]:
        expected = draw("negativeBinomial", *widened, streams=streams)
        assert np.array_equal(draw("negativeBinomial", *arguments, streams=streams), expected)


@pytest.mark.parametrize("engine", ["python", "native"])
def test_gradient_flows_only_where_a_fixed_law_is_transformed(engine):
    def run(name, *arguments):
        compute = form(name, arguments).compute
        return value_and_gradient(lambda *nodes: compute(nodes[0].builder.constant(7), *nodes), arguments, engine)

    value, gradient = run("normal", 1.0, 2.0)
    assert gradient == pytest.approx([1, (value - 1) / 2])
    value, gradient = run("uniform", 1.0, 5.0)
    assert gradient == pytest.approx([(5 - value) / 4, (value - 1) / 4])
    value, gradient = run("gamma", 6.0, 2.5)
    assert gradient == pytest.approx([value / 6, 0])
    value, gradient = run("studentT", 1.0, 2.0, 4.0)
    assert gradient == pytest.approx([1, (value - 1) / 2, 0])
    value, gradient = run("weibull", 30.0, 2.0)
    assert gradient == pytest.approx([value / 30, -value * math.log(value / 30) / 2])
    for name, *arguments in [("integer", 9), ("poisson", 30), ("negativeBinomial", 30, 2, 0), ("logLogistic", 6, 3)]:
        value, gradient = run(name, *arguments)
        assert value == pytest.approx(draw(name, *arguments, streams=np.int64(7)))
        assert not any(gradient)


@pytest.mark.parametrize("engine", ["python", "native"])
def test_loops_end_whatever_the_arguments(engine):
    """Arguments are judged after the draw, and in a branch that is not taken, never."""
    odd = np.array([-1, math.nan, math.inf, -math.inf, 1e308, 5e-324, 3])
    columns = [STREAMS[:49], np.repeat(odd, 7), np.tile(odd, 7)]
    compute = form("negativeBinomial", columns[1:]).compute
    assert (
        map_on_tape(compute, *columns, engine=engine)[-1] == compute(*columns)[-1] == compute(STREAMS[48], *odd[[6, 6]])
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("normal", [0, -1]),
        ("uniform", [-1]),
        ("uniform", [2, 1]),
        ("integer", [0]),
        ("integer", [2.5]),
        ("binomial", [1.1]),
        ("poisson", [-1]),
        ("negativeBinomial", [1, 0.9]),
        ("negativeBinomial", [1, 2, -0.1]),
        ("logLogistic", [1, 0]),
    ],
)
def test_domains(name, arguments):
    found = form(name, arguments)
    assert sum(not found.test(rule, arguments) for rule in found.rules) == 1
