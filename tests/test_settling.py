"""The Adam that chooses its own steps, against optima that mathematics gives."""

from statistics import NormalDist

import numpy as np
import pytest

import envdiff

Z = NormalDist().inv_cdf(0.9)  # the newsvendor's best stock, when a shortage costs 9 leftovers


def scalar(*lines, **settings):
    return envdiff.run("autodiff Scalar with\n  " + "\n  ".join(lines), **settings)


def settled(*lines, **settings):
    result = scalar(*lines, **settings)
    assert result.fits[0].converged is None and "not_converged" not in [each.kind for each in result.fits[0].findings]
    return result


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("mean", "spread"), [(300, 40), (3e6, 4e5), (3e6, 1), (1e-3, 2e-4), (-50, 5), (0, 1)])
def test_a_quantile_at_any_scale(mean, spread, seed):
    draw = f"wanted = random.normal({mean:f}, {spread:f})"
    result = settled("params stock auto", draw, "return max(9 * (wanted - stock), stock - wanted)", seed=seed)
    assert result["stock"] == pytest.approx(mean + Z * spread, abs=0.04 * spread)


@pytest.mark.parametrize("factor", ["10^-20", "10^20"])
def test_the_unit_of_the_loss_does_not_matter(factor):
    result = settled("params a auto", f"return {factor} * (a - random.normal(40, 1))^2")
    assert result["a"] == pytest.approx(40, abs=0.03)


@pytest.mark.parametrize(("mean", "spread"), [(5, 0.001), (3e6, 1000)])
def test_steps_back_from_where_the_loss_is_undefined(mean, spread):
    loss = f"return -loglikelihood.normal(m, s, random.normal({mean:f}, {spread}))"
    result = settled("params m auto", "params s auto", loss)
    assert [result["m"], result["s"]] == pytest.approx([mean, spread], abs=0.03 * spread)


def test_a_loss_that_no_step_size_can_save_is_an_error():
    with pytest.raises(envdiff.EnvdiffError, match=r"`log\(random.normal\(1, 1\)\)` is undefined"):
        scalar("params a auto", "return a^2 + log(random.normal(1, 1))")


def test_a_bound_holds_an_entry_exactly_and_does_not_push_one_that_is_near():
    loss = "return (a - random.normal(8, 5))^2 + (b - random.normal(0.2, 1))^2"
    result = settled("params a in [0 .. 7.1] auto", "params b in [0 ..] auto", loss)
    assert result["a"] == 7.1 and result["b"] == pytest.approx(0.2, abs=0.03)
    assert result.fits[0].on_bound == {"a": 1}


def test_rare_draws_count_in_full():
    result = settled("params a auto(3, 0)", "return (a - (if random.uniform(0, 1) < 0.002 then 500 else 0))^2")
    assert result["a"] == pytest.approx(1, abs=0.35)


def test_no_grad_reaches_the_fixed_point():
    assert settled("params a auto", "return (a - noGrad(a) / 2 - 100)^2")["a"] == pytest.approx(200, rel=1e-7)


def test_a_curved_valley():
    result = settled("params a auto(-1.2, 0)", "params b auto", "return (1 - a)^2 + 100 * (b - a^2)^2 + 0 * noGrad(a)")
    assert [result["a"], result["b"]] == pytest.approx([1, 1], abs=1e-6)


def test_a_penalty_holds_a_point_on_its_circle():
    result = settled(
        "params x in [0.01 ..] auto(0.35, 0)",
        "params y in [0.01 ..] auto(0.25, 0)",
        "pull = 1 / (x + y)^2",
        "radius = (x^2 + y^2)^2",
        "return pull + regularizationTerm(if radius > 1 then radius else 0, pull, 3)",
    )
    assert [result["x"], result["y"]] == pytest.approx([0.5**0.5] * 2, abs=1e-3)


@pytest.mark.parametrize(("target", "best"), [(41.3, 41), (41.7, 42), (41, 41)])
@pytest.mark.parametrize(("name", "rounded"), [("round", np.round), ("floor", np.floor)])
def test_a_rounded_parameter_ends_on_the_better_side(name, rounded, target, best):
    assert rounded(settled("params a auto", f"return ({name}(a) - {target})^2")["a"]) == best


def test_no_minimum_is_reported():
    [record] = scalar("params a auto", "params b auto", "return random.normal(-1, 1) * a + (b - 2)^2").fits
    assert record.converged is False
    assert [each.kind for each in record.findings] == ["not_converged"] and ": `a` kept moving" in record.warnings[0]


ITEMS = """
table Items = extend.range(2000)
Items.Mean = 10^(Items.N / 250 - 2)
autodiff Items with
  params Items.Stock auto
  wanted = random.normal(Items.Mean, Items.Mean / 10)
  return max(9 * (wanted - Items.Stock), Items.Stock - wanted)
"""


def test_each_entry_of_a_table_finds_its_own_scale_on_any_number_of_threads():
    one, three = (envdiff.run(ITEMS, threads=threads) for threads in (1, 3))
    assert one["Items.Stock"].tobytes() == three["Items.Stock"].tobytes()
    assert one["Items.Stock"] == pytest.approx(one["Items.Mean"] * (1 + Z / 10), rel=0.02)
    assert one.fits[0].warnings == []


def test_common_rare_and_untouched_entries_beside_a_shared_slope():
    rng = np.random.default_rng(0)
    key = np.concatenate([np.arange(300), rng.zipf(1.3, 10_000) % 300])
    script = """
table Keys[key] = extend.range(301)
expect T.key = T.K + 1
autodiff T validation: T.IsHeldOut with
  params Keys.Level auto
  params slope auto
  return (Keys.Level + slope * T.X - random.normal(100 * sin(T.K) + 300 * T.X, 0.1))^2"""
    lines = {"K": key, "X": rng.normal(size=len(key)), "IsHeldOut": np.arange(len(key)) > 10_000}
    result = envdiff.run(script, inputs={"T": lines})
    assert result["slope"] == pytest.approx(300, abs=0.01)
    assert result["Keys.Level"][:300] == pytest.approx(100 * np.sin(np.arange(300)), abs=0.03)
    [record] = result.fits
    assert record.untouched == {"Keys.Level": 1} and record.converged is None
    assert record.validation_loss[-1] == pytest.approx(0.01, rel=0.3)


def test_a_callback_hears_of_each_round_and_can_stop_the_fit():
    [record] = scalar("params a auto", "return random.normal(a, 1)^2", callback=lambda epoch: epoch.number == 3).fits
    assert record.epochs == 3 and [each.kind for each in record.findings] == ["stopped"]


@pytest.mark.parametrize("lines", [20, 200, 50_000])
@pytest.mark.parametrize("origin", [2020, 1.7e9])
def test_noise_does_not_hide_the_valley_of_an_uncentred_column(lines, origin):
    year = np.linspace(0, 4, lines)
    script = "autodiff T with\n  params a, b auto\n  return (a + b * T.Year + random.normal(0, 3) - T.Y)^2"
    result = envdiff.run(script, inputs={"T": {"Year": origin + year, "Y": 3 + 2 * year}})
    assert result["b"] == pytest.approx(2, abs=0.06)  # four standard errors of 32,768 draws
    assert result.fits[0].loss[-1] == pytest.approx(9, rel=0.02)
