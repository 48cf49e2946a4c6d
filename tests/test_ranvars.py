"""Ranvar and zedfunc algebra, against exact fractions and SciPy."""

import itertools
import operator
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from scipy import signal, stats

import envdiff
from envdiff.library.ranvars import demand

LINES = 60


def run(source, **columns):
    return envdiff.run(source, inputs={"T": columns} if columns else {})


def law(expression):
    return run(f"r = {expression}")["r"]


def masses(ranvar, values):
    return ranvar.cdf(values) - ranvar.cdf(values - 1)


def random_laws(seed, low, high):
    """Laws of three values, as the columns of a `mixture` and as fractions."""
    rng = random.Random(seed)
    values = [[rng.randint(low, high) for _ in range(3)] for _ in range(LINES)]
    eighths = [[rng.randint(0, 4) for _ in range(2)] for _ in range(LINES)]
    exact = [
        collected(zip(own, (Fraction(p, 8), Fraction(q, 8), Fraction(8 - p - q, 8)), strict=True))
        for own, (p, q) in zip(values, eighths, strict=True)
    ]
    return [*np.transpose(values), *np.transpose(eighths) / 8], exact


def collected(pairs):
    totals = Counter()
    for value, mass in pairs:
        totals[value] += mass
    return +totals


def combined(operation, a, b):
    return collected((operation(x, y), p * q) for (x, p), (y, q) in itertools.product(a.items(), b.items()))


def repeated(a, copies):
    sums = list(itertools.accumulate([a] * max(copies), lambda x, y: combined(operator.add, x, y), initial={0: 1}))
    return collected((value, weight * mass) for n, weight in copies.items() for value, mass in sums[n].items())


def fill_rate(a):
    mean = sum(x * p for x, p in a.items())
    return {k: sum(p for x, p in a.items() if x >= k) / mean for k in range(1, max(a) + 1)} or {0: 1}


def exact_cdf(a, k):
    return sum(p for x, p in a.items() if x <= k)


def on_random_laws(expression, reach):
    (first, a), (second, b) = random_laws(1, -reach, reach), random_laws(2, 0, 6)
    columns = dict(zip("ABCPQDEFUV", [*first, *second], strict=True))
    source = f"""
        T.X = mixture(dirac(T.A), T.P, dirac(T.B), T.Q, dirac(T.C))
        T.Y = mixture(dirac(T.D), T.U, dirac(T.E), T.V, dirac(T.F))
        T.R = {expression}"""
    return zip(run(source, **columns)["T.R"], a, b, strict=True)


OPERATIONS = {
    "T.X + T.Y": lambda a, b: combined(operator.add, a, b),
    "T.X - T.Y": lambda a, b: combined(operator.sub, a, b),
    "T.X * T.Y": lambda a, b: combined(operator.mul, a, b),
    "3 - T.X * 2": lambda a, b: collected((3 - 2 * x, p) for x, p in a.items()),
    "max(T.X, T.Y)": lambda a, b: combined(max, a, b),
    "min(T.X, T.Y, 2)": lambda a, b: combined(min, combined(min, a, b), {2: 1}),
    "T.X ^ T.Y": repeated,
    "T.X ^ 2.25": lambda a, b: repeated(a, {2: Fraction(3, 4), 3: Fraction(1, 4)}),
    "2 ^ T.Y": lambda a, b: repeated({2: 1}, b),
    "transform(T.X, -0.75)": lambda a, b: collected((round(Fraction(-3, 4) * x), p) for x, p in a.items()),
    "fillrate(T.Y * 7)": lambda a, b: fill_rate({7 * y: p for y, p in b.items()}),
}


@pytest.mark.parametrize("reach", [4, 300])
@pytest.mark.parametrize("expression", OPERATIONS)
def test_algebra_agrees_with_fractions(expression, reach):
    for ours, a, b in on_random_laws(expression, reach):
        exact = OPERATIONS[expression](a, b)
        assert (ours.lows[0], ours.highs[-1]) == (min(exact), max(exact))
        assert masses(ours, np.array(list(exact))) == pytest.approx([float(p) for p in exact.values()], abs=1e-12)


NUMBERS = {
    "mean(T.X)": lambda a, b: sum(x * p for x, p in a.items()),
    "variance(T.X)": lambda a, b: sum(x * x * p for x, p in a.items()) - sum(x * p for x, p in a.items()) ** 2,
    "cdf(T.X, 1.5)": lambda a, b: exact_cdf(a, 1),
    "valueAt(cdf(T.X), -2)": lambda a, b: exact_cdf(a, -2),
    "int(T.X, -2.5, 3)": lambda a, b: exact_cdf(a, 3) - exact_cdf(a, -3),
    "int(T.X, 3, -3)": lambda a, b: 0,
    "quantile(T.X, 0.375)": lambda a, b: min(x for x in a if exact_cdf(a, x) >= Fraction(3, 8)),
    "quantile(T.X, 0)": lambda a, b: min(a),
    "quantile(T.X, 1)": lambda a, b: max(a),
    "crps(T.X, 2)": lambda a, b: sum((exact_cdf(a, k) - (k >= 2)) ** 2 for k in range(-9, 10)),
    "crps(T.X, T.Y)": lambda a, b: sum((exact_cdf(a, k) - exact_cdf(b, k)) ** 2 for k in range(-9, 10)),
}


@pytest.mark.parametrize("expression", NUMBERS)
def test_numbers_agree_with_fractions(expression):
    for ours, a, b in on_random_laws(expression, 9):
        assert ours == pytest.approx(float(NUMBERS[expression](a, b)), abs=1e-12)


def negative_binomial(mean, dispersion):
    return stats.nbinom(mean / (dispersion - 1), 1 / dispersion)


class Rounded:
    def __init__(self, continuous):
        self.cdf, self.mean = lambda k: continuous.cdf(k + 0.5), continuous.mean
        self.ppf = lambda p: np.ceil(continuous.ppf(p) - 0.5)


NARROW = {
    "poisson(1e-7)": stats.poisson(1e-7),
    "poisson(3.5)": stats.poisson(3.5),
    "poisson(60000)": stats.poisson(60000),
    "poisson(0.3) ^ 100000": stats.poisson(30000),
    "(poisson(0.3) + 0) ^ 100000": stats.poisson(30000),
    "poisson(2000) - poisson(1500)": stats.skellam(2000, 1500),
    "negativeBinomial(0.01, 90)": negative_binomial(0.01, 90),
    "negativeBinomial(900, 14)": negative_binomial(900, 14),
    "negativeBinomial(5, 1.0000000001)": stats.poisson(5),
    "mixture(dirac(1), 0.3, dirac(0)) ^ poisson(40)": stats.poisson(12),
    "mixture(dirac(1), 0.3, dirac(0)) ^ 5000": stats.binom(5000, 0.3),
    "normal(-7.3, 0.4)": Rounded(stats.norm(-7.3, 0.4)),
    "normal(1e9, 200)": Rounded(stats.norm(1e9, 200)),
    "exponential(0.01)": Rounded(stats.expon(scale=100)),
    "logLogistic(7, 4)": Rounded(stats.fisk(4, scale=7)),
}
WIDE = {
    "poisson(1e6)": stats.poisson(1e6),
    "poisson(2e5)": stats.poisson(2e5),
    "negativeBinomial(1e5, 3e4)": negative_binomial(1e5, 3e4),
    "negativeBinomial(3, 5000)": negative_binomial(3, 5000),
    "normal(-5e8, 1e7)": Rounded(stats.norm(-5e8, 1e7)),
    "exponential(1e-6)": Rounded(stats.expon(scale=1e6)),
    "logLogistic(5000, 1.5)": Rounded(stats.fisk(1.5, scale=5000)),
    "logLogistic(1e6, 30)": Rounded(stats.fisk(30, scale=1e6)),
    "normal(0, 3e5) - normal(1e6, 4e5)": Rounded(stats.norm(-1e6, 5e5)),
    "exponential(1e-5) ^ 3": Rounded(stats.gamma(3, scale=1e5)),
    "(poisson(1000) + 0) ^ 100000": stats.poisson(1e8),
    "min(exponential(1e-5), exponential(3e-5))": Rounded(stats.expon(scale=25000)),
    "fillrate(exponential(1e-5)) - 1": stats.geom(-np.expm1(-1e-5), loc=-1),
    "transform(normal(0, 1e5), 2.5) + 1000000": Rounded(stats.norm(1e6, 2.5e5)),
    "normal(1e6, 1e3) * normal(1e5, 1e2) - 99999999999": Rounded(stats.norm(1, 2**0.5 * 1e8)),
}
SHARES = np.array([0.001, 0.01, 0.1, 0.3, 0.5, 0.8, 0.95, 0.99, 0.999])


@pytest.mark.parametrize("expression", NARROW)
def test_narrow_laws_are_exact(expression):
    ours, theirs = law(expression), NARROW[expression]
    values = np.arange(ours.lows[0] - 3, ours.highs[-1] + 3)
    assert ours.cdf(values) == pytest.approx(theirs.cdf(values), abs=1e-9)


def assert_close(ours, quantile, mean):
    width = quantile(0.99) - quantile(0.01)
    assert ours.quantile(SHARES) == pytest.approx(quantile(SHARES), abs=max(1, width / 1000))
    assert ours.mean == pytest.approx(mean, rel=1e-8, abs=width * 1e-6)
    assert len(ours.masses) < 7000


@pytest.mark.parametrize("expression", WIDE)
def test_wide_laws_keep_their_mean_and_quantiles(expression):
    assert_close(law(expression), WIDE[expression].ppf, WIDE[expression].mean())


def test_a_heavy_tail_does_not_blur_the_core():
    values, lead = np.arange(4000), Rounded(stats.fisk(2, scale=7))
    days = np.diff(lead.cdf(np.arange(-1, 200_000)))
    mean_days = stats.fisk(2, scale=7).sf(np.arange(10**6) + 0.5).sum() + 49e-6
    expected = {
        "logLogistic(7, 2) + logLogistic(7, 2)": (signal.fftconvolve(days, days)[:4000].cumsum(), 2 * mean_days),
        "logLogistic(7, 2) ^ 2": (signal.fftconvolve(days, days)[:4000].cumsum(), 2 * mean_days),
        "poisson(4) ^ logLogistic(7, 2)": (
            stats.poisson.cdf(values[:1200, None], 4 * values[:400]) @ days[:400],
            4 * mean_days,
        ),
    }
    for expression, (cdf, mean) in expected.items():
        assert_close(law(expression), cdf.searchsorted, mean)


def test_a_likely_value_stays_exact_in_a_wide_law():
    result = run("r = negativeBinomial(1e6, 1e3, 0.3)\nzero = int(r, 0, 0)\nnear = int(r, 1, 1000)")
    assert (result["zero"], result["near"]) == pytest.approx((0.3, 0), abs=1e-7)


@pytest.mark.parametrize("lines", [50, demand.TERMS_WORTH_COMPILING // 16])
def test_reorder_points_agree_with_scipy(lines):
    """The larger column takes the recurrence, but for its fast movers and its extreme shares."""
    rng = np.random.default_rng(0)
    mean, dispersion = rng.lognormal(0, 1.6, lines), 1.01 + rng.exponential(1, lines)
    lead, share = rng.integers(2, 5, lines), np.where(rng.random(lines) < 0.01, 0, rng.random(lines))
    source = "T.Q = quantile(negativeBinomial(T.M, T.D) ^ (poisson(T.L) + 1), T.P)"
    ours, days = run(source, M=mean, D=dispersion, L=lead, P=share)["T.Q"], np.arange(1, 32)[:, None]
    below, at = (
        (negative_binomial(days * mean, dispersion).cdf(k) * stats.poisson.pmf(days - 1, lead)).sum(axis=0)
        for k in (ours - 1, ours)
    )
    is_narrow = mean < 50
    assert ((below < share + 1e-9) & (at > share - 1e-9))[is_narrow].all()
    assert (below < share + 2e-3).all() and (at > share - 2e-3).all()


ZEDFUNCS = {
    "constant(T.A)": lambda k, a, b: a + 0 * k,
    "linear(T.A) / 4 - T.B": lambda k, a, b: a * k / 4 - b,
    "uniform(T.A, T.B + 0.5)": lambda k, a, b: 1 * ((a <= k) & (k <= b)),
    "uniform(T.A) + 2 * uniform.left(T.B) - uniform.right(T.A)": lambda k, a, b: (
        1 * ((k >= 0) & (k <= a)) + 2 * (k <= b) - (k >= a)
    ),
    "max(linear(T.A), T.B, -linear(1))": lambda k, a, b: np.maximum(np.maximum(a * k, b), -k),
    "min((linear(1) - T.A) * (linear(1) - T.B) * linear(1), linear(T.A))": lambda k, a, b: np.minimum(
        (k - a) * (k - b) * k, a * k
    ),
    "linear(1) * linear(1) * linear(1) * linear(T.A) * (linear(1) + T.B)": lambda k, a, b: a * k**4 * (k + b),
}


@pytest.mark.parametrize("expression", ZEDFUNCS)
def test_zedfuncs_agree_with_their_values_point_by_point(expression):
    a, b, low, high = np.random.default_rng(3).integers(-20, 20, (4, LINES))
    source = f"T.Z = {expression}\nT.Sum = int(T.Z, T.L, T.H)\nT.Between = valueAt(T.Z, T.L + 0.25)"
    result, exact, k = run(source, A=a, B=b, L=low, H=high), ZEDFUNCS[expression], np.arange(-60, 61)[:, None]
    assert np.transpose([z(k[:, 0]) for z in result["T.Z"]]) == pytest.approx(exact(k, a, b))
    assert result["T.Sum"] == pytest.approx((exact(k, a, b) * ((low <= k) & (k <= high))).sum(axis=0), abs=1e-6)
    assert result["T.Between"] == pytest.approx(0.75 * exact(low, a, b) + 0.25 * exact(low + 1, a, b))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("poisson(1e15)", "past ±1,000,000,000,000"),
        ("dirac(1e7) * poisson(1e7)", "past ±1,000,000,000,000"),
        ("logLogistic(7, 0.3)", "past ±1,000,000,000,000"),
        ("poisson(3) ^ 1000000", "above 100,000"),
        ("normal(3, 1) ^ poisson(1e6)", "above 100,000"),
        ("poisson(3) ^ normal(1, 1)", "at least 0"),
        ("poisson(3) * 0.5", "`transform`"),
        ("poisson(-1)", "mean must be at least 0"),
        ("poisson(log(-1))", "not finite"),
        ("fillrate(normal(0, 1))", "no value below 0"),
        ("mixture(dirac(1), 0.7, dirac(2), 0.4, dirac(3))", "add up to 1"),
        ("quantile(poisson(1), 95)", "from 0 to 1"),
        ("linear(1e300) * linear(1e300)", "too large"),
        ("linear(1) * linear(1) * linear(1) * linear(1) * linear(1) * linear(1)", "degree"),
    ],
)
def test_refusals(expression, words):
    with pytest.raises(envdiff.EnvdiffError) as caught:
        law(expression)
    assert words in caught.value.message and caught.value.line == 1


def test_a_fault_counts_only_on_a_line_that_is_used():
    source = "T.M = mean(if T.X >= 0 and T.X < 1e9 then poisson(T.X) + 1 else dirac(-1))"
    assert run(source, X=[2, -1, 1e15, 0])["T.M"] == pytest.approx([3, -1, -1, 1])
    with pytest.raises(envdiff.EnvdiffError, match="on line 3 of `T`"):
        run("T.R = poisson(abs(T.X))", X=[2, -1, 1e15, 0])
