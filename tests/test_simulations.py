"""`montecarlo` and `def process` at sizes where they take lanes and threads."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import envdiff
from envdiff.library.ranvars.building import from_rows
from envdiff.library.ranvars.draws import _alias_table

WALK = """
table Parts = extend.range(5)
table Days = extend.range(30)
table PD = cross(Parts, Days)
montecarlo {runs} with
  Parts.Level = 0
  each Days scan auto
    keep Parts.Level
    Parts.Level = Parts.Level + random.normal(0, Parts.N)
  sample Parts.Square = avg(Parts.Level^2)
  sample Parts.Law = ranvar(Parts.Level * {scale})
Parts.Point = quantile(Parts.Law, 0.9) / {scale}
"""


@pytest.mark.parametrize("scale", [10, 1e6])
def test_a_walk_has_its_law_and_the_same_bits_on_any_threads(scale):
    program = envdiff.compile(WALK.format(runs=40_001, scale=scale))
    one, three = (program.run(threads=threads, engine="native") for threads in (1, 3))
    deviations = np.sqrt(30) * np.arange(1, 6)
    assert one["Parts.Square"] == pytest.approx(deviations**2, rel=0.03)
    assert one["Parts.Point"] == pytest.approx(stats.norm.ppf(0.9) * deviations, rel=0.03)
    assert one["Parts.Square"].tolist() == three["Parts.Square"].tolist()
    assert [law.masses.tolist() for law in one["Parts.Law"]] == [law.masses.tolist() for law in three["Parts.Law"]]


def test_the_engines_draw_alike():
    python, native = (envdiff.run(WALK.format(runs=19, scale=1), engine=engine) for engine in ("python", "native"))
    assert python["Parts.Square"] == pytest.approx(native["Parts.Square"], rel=1e-12)


def test_memory_does_not_grow_with_the_runs():
    def peak(runs):
        tracemalloc.start()
        envdiff.run(f"montecarlo {runs} with\n  sample r = ranvar(random.integer(6))", engine="native", threads=2)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(10)
    assert peak(16_000_000) < 1.5 * peak(4_000_000)


@pytest.mark.parametrize("law", ["negativeBinomial(4, 3) - 2", "mixture(dirac(-9000), 0.2, normal(0, 2000))"])
def test_draws_follow_their_ranvar(law):
    source = f"""
        r = {law}
        table T = extend.range(50000)
        inColumns = ranvar(random.ranvar(r into T))
        montecarlo 50000 with
          sample onTape = ranvar(random.ranvar(r))"""
    result = envdiff.run(source)
    for drawn in (result["inColumns"], result["onTape"]):
        assert np.abs(drawn.cdf(drawn.lows) - result["r"].cdf(drawn.lows)).max() < stats.kstwo.isf(1e-4, 50000)


@pytest.mark.parametrize("runs", [99, 100])
def test_counts_follow_their_law_with_and_without_tables(runs):
    source = f"""
        table Laws = extend.range(3)
        table Copies = extend.range(300)
        table T = cross(Laws, Copies)
        montecarlo {runs} with
          T.Drawn = random.negativeBinomial(Laws.N^2, 1 + Copies.N^0)
          sample T.Law = ranvar(T.Drawn)
        Laws.Law = mixture(T.Law)"""
    for mean, drawn in zip((1, 4, 9), envdiff.run(source)["Laws.Law"], strict=True):
        gaps = drawn.cdf(drawn.lows) - stats.nbinom.cdf(drawn.lows, mean, 0.5)
        assert np.abs(gaps).max() < stats.kstwo.isf(1e-4, 300 * runs)


def test_alias_tables_hold_the_masses():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 3, (3000, 30)) ** rng.integers(1, 9, (3000, 1)) * (rng.random((3000, 1)) < 0.9) + 0.0
    rows[:, ::29], rows[::7] = 1, 1
    buckets = from_rows(np.zeros(3000, int), rows).pieces
    shares, aliases, _ = _alias_table(buckets)
    is_cell = np.diff(buckets.edges, append=0) > 0
    held = np.bincount(aliases, (1 - shares) * is_cell) + shares * is_cell
    assert held / 30 == pytest.approx(buckets.values, abs=1e-10) and shares.min() > -1e-9


@pytest.mark.parametrize("is_even", [True, False])
def test_a_process_agrees_with_a_loop(is_even):
    rng, lines = np.random.default_rng(1), 300_000
    keys, moves = np.arange(lines) % 1003 if not is_even else np.arange(lines) % 1000, rng.normal(size=lines)
    source = """
        def process stock(move: number; start: number) with
          keep level = start
          level = max(0, level + move)
          return level
        T.Stock = stock(T.Move; T.Key) by T.Key scan auto"""
    levels, expected = list(range(1003)), []
    for key, move in zip(keys.tolist(), moves.tolist(), strict=True):
        levels[key] = max(0, levels[key] + move)
        expected.append(levels[key])
    assert envdiff.run(source, inputs={"T": {"Key": keys, "Move": moves}}, threads=3)["T.Stock"].tolist() == expected
