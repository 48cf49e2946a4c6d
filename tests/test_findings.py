"""A fit says when it should not be trusted, and keeps quiet when it should."""

import numpy as np
import pytest

import envdiff
from envdiff.fitting.findings import about_loss

LINE = """
table T = extend.range(400)
T.X = random.normal(0 into T, 1)
T.Y = random.normal(2 * T.X, 0.5)
autodiff T {} with
  params a {}
  return (a * T.X - T.Y)^2
"""
MEMORISING = """
table T = extend.range(60)
table K = extend.range(40)
table TK = cross(T, K)
TK.X = random.normal(0 into TK, 1)
T.Y = random.normal(0 into T, 1)
autodiff T validation: 0.3 epochs: 60 learningRate: 0.002 with
  params K.W auto(0, 0)
  return (sum(K.W * TK.X) - T.Y)^2
"""


def kinds(script):
    return {finding.kind for finding in envdiff.run(script).fits[0].findings}


@pytest.mark.parametrize(
    ("options", "start", "expected"),
    [
        ("epochs: 30", "auto", set()),
        ("epochs: 30 validation: 0.25", "auto", set()),
        ("epochs: 10", "auto(-200, 0)", {"still_falling", "above_minimum"}),  # 4,000 steps of 0.01 cannot cover 202
        ('optimizer: "sgd" batch: 400 learningRate: 1.5', "auto", {"rising", "above_minimum"}),  # the error doubles
        ("epochs: 30", "in [.. 1.5] auto", {"on_bound"}),
        ("", "auto(-200, 0)", set()),
        ('optimizer: "lbfgs"', "auto(-200, 0)", set()),
    ],
)
def test_a_line(options, start, expected):
    assert kinds(LINE.format(options, start)) == expected


def test_as_many_parameters_as_lines_of_noise_overfit():
    assert "overfitting" in kinds(MEMORISING)


def test_entries_without_lines_and_parameters_without_effect():
    fit = envdiff.run("""
table K[k] = extend.range(5)
table T = extend.range(3)
expect T.k = T.N
autodiff T epochs: 500 with
  params K.A auto(1, 0)
  params idle auto
  return (K.A - 1)^2""").fits[0]
    assert fit.untouched == {"K.A": 2}
    assert {finding.kind for finding in fit.findings} == {"untouched", "unused"}


def test_lbfgs_admits_that_it_ran_out_of_iterations():
    script = 'autodiff Scalar optimizer: "lbfgs" {} with\n  params x auto(-1.2, 0)\n  params y auto(1, 0)\n'
    script += "  return (1 - x)^2 + 100 * (y - x^2)^2"
    assert kinds(script.format("epochs: 3")) == {"not_converged"}
    assert envdiff.run(script.format("")).fits[0].converged


def test_a_loss_that_fell_and_then_settled_higher():
    curve = np.concatenate([[9, 4], np.full(18, 1.0), np.tile([3.0, 3.2], 10)])
    assert [finding.kind for finding in about_loss(curve)] == ["rising"]


@pytest.mark.parametrize("epochs", [10, 50, 1000])
def test_noise_on_a_settled_loss_rarely_raises_a_warning(epochs):
    curves = 1 + 5 * 0.05 ** np.arange(epochs) + np.random.default_rng(0).normal(0, 0.003, (200, epochs))
    assert sum(bool(list(about_loss(curve))) for curve in curves) <= 4


def test_a_penalty_is_named_when_the_loss_rises():
    script = 'a = 5\nautodiff Scalar epochs: 99 optimizer: "sgd" weightDecay: 0.01 with\n  params a\n  return (a - 5)^2'
    assert "`weightDecay`" in envdiff.run(script).fits[0].warnings[0]
