"""Ranvars and zedfuncs in tiles."""

import json
import re

import numpy as np
import pytest
from scipy import stats
from test_display_data import drawn, rows, written

import envdiff
from envdiff.display.formats import write_json
from envdiff.display.page import fragment, page
from envdiff.display.pictures import caption, picture_of


def shown(expression):
    return envdiff.run(f'show scalar "" with {expression} as "x"').tiles[0]


def value(expression):
    return shown(expression).columns["x"][0]


@pytest.mark.parametrize("mean", [0.001, 2, 300])
def test_a_histogram_has_even_bars_in_proportion_to_their_mass(mean):
    picture = picture_of(value(f"poisson({mean})"), 16)
    edges = np.linspace(picture.first - 1, picture.last, len(picture.heights) + 1)
    masses = np.diff(stats.poisson.cdf(edges, mean))
    assert len(masses) <= 16
    assert masses.sum() > 0.995
    np.testing.assert_allclose(picture.heights, masses / masses.max(), atol=1e-8)


def test_the_terminal_leaves_a_blank_for_what_cannot_occur():
    assert drawn(shown("mixture(dirac(1), 0.2, dirac(4))")) == "1 ▂  █ 4  mean 3.4, 90% in 1..4\n"
    assert drawn(shown("dirac(3)")) == drawn(shown("constant(3)")) == "always 3\n"
    assert "\\u" not in drawn(shown("poisson(9)"), encoding="ascii")


@pytest.mark.parametrize("expression", ["linear(1e308)", "uniform.left(3)", "linear(1) * linear(1)", "poisson(1e7)"])
def test_any_value_has_a_short_picture(expression):
    assert len(re.findall("[▁-█]", drawn(shown(expression)))) in range(2, 17)
    assert "nan" not in fragment([shown(expression)])


def test_a_curve_keeps_a_spike():
    spiked = value("uniform(0, 100000) + 6 * uniform(777, 777) - 3 * uniform(50001, 50001)")
    picture = picture_of(spiked, 16)
    assert caption(spiked) == "lowest -2, highest 7"
    assert set(picture.heights.round(9)) == set(np.round([0, 2 / 9, 3 / 9, 1], 9))
    assert picture.zero == pytest.approx(2 / 9)


def test_every_output_has_the_key_figures_and_the_gaps():
    script = 'table T = extend.range(70)\nshow table "" with dirac(T.N) + poisson(2) where T.N != 2, linear(T.N)'
    (table,) = envdiff.run(script).tiles
    for text in (drawn(table), page([table], ""), fragment([table]), rows(table)[-1][0]):
        assert "mean 72, 90% in 70..75" in text
    assert len(re.findall("<svg", page([table], ""))) == 69 + 70
    assert rows(table)[2][0] == ""
    laws, lines = (column["values"] for column in json.loads(written(write_json, table))["tiles"][0]["columns"])
    assert (len(laws), laws[1], lines[69]) == (70, None, {"knots": [], "coefficients": [[0, 70]]})
    assert (laws[69]["mean"], laws[69]["variance"]) == pytest.approx((72, 2))
    assert laws[69]["quantiles"] == {"0.05": 70, "0.5": 72, "0.95": 75}
    np.testing.assert_allclose(laws[69]["masses"], stats.poisson.pmf(np.array(laws[69]["lows"]) - 70, 2), atol=1e-9)
