"""What `show` computes: gaps, bands, slices, series and groups. Expected values are worked out from the rows below."""

import json
import re

import numpy as np
import pytest
from test_display_data import drawn, numbers, tile, written

import envdiff
from envdiff.base.tiles import TileItem
from envdiff.base.values import Column, Type
from envdiff.display.charts import Room, chart_of
from envdiff.display.formats import write_csv, write_json
from envdiff.display.slices import slices_of

DATA = """
table Sales = with
  [| as Sku, as Sold, as Shop, as Qty |]
  [| "b", date(2025, 3, 1), "x", 1 |]
  [| "a", date(2025, 3, 1), "x", 2 |]
  [| "a", date(2025, 3, 3), "y", 4 |]
  [| "a", date(2025, 3, 3), "x", 8 |]
table Skus[sku] = by Sales.Sku
table Shops[shop] = by Sales.Shop
expect Sales.date = Sales.Sold
table Steps = extend.range(2)
table Grid = cross(Skus, Steps)
Grid.Y = sum(Sales.Qty) by Sales.Sku at sku
Grid.Y = Grid.Y * Steps.N
"""
ROOM = Room(points=100, bars=100, keys=10)
NAN = np.nan


def shown(show):
    return envdiff.run(f"{DATA}show {show}").tiles[0]


def series(shown_tile):
    return {one.label: one.y.tolist() for one in chart_of(shown_tile, ROOM).series}


def by_slice(show):
    slices = slices_of(shown(show), 10)
    columns = [[values.tolist() for values in each.columns.values()] for each in slices.tiles]
    return {name: each[-1] for name, each in zip(slices.names, columns, strict=True)}


@pytest.mark.parametrize(
    ("show", "expected"),
    [
        ('linechart "" with sum(Sales.Qty) as "q"', {"q": [3, 0, 12]}),
        ('linechart "" with 2 * sum(Sales.Qty) as "q", count(Sales.*) as "n"', {"q": [6, 0, 24], "n": [2, 0, 2]}),
        ('linechart "" with avg(Sales.Qty) where count(Sales.*) > 0 as "q"', {"q": [1.5, NAN, 6]}),
        ('linechart "" with sum(Sales.Qty) as "q" group into Week', {"q": [3, 12]}),
        ('linechart "" with sum(Sales.Qty) - count(Day.*) as "q"', {"q": [0, -3, 9]}),
        ('barchart "" with sum(Sales.Qty) as "q" group into Shops', {"q": [11, 4]}),
        ('plot "" with Steps.N, Grid.Y', {"a": [14, 28], "b": [1, 2]}),
        ('plot "" with Grid.Y, Grid.Y + 1 as "z"', {"a": [15, 29], "b": [2, 3]}),
        ('linechart "" with Grid.Y', {"a": [14, 28], "b": [1, 2]}),
        ('plot "" with Steps.N, Grid.Y, Steps.N * 5 as "all"', {"a": [14, 28], "b": [1, 2], "all": [5, 10]}),
        ('plot "" with Steps.N, Grid.Y, -Grid.Y as "Z"',
         {"Y, a": [14, 28], "Y, b": [1, 2], "Z, a": [-14, -28], "Z, b": [-1, -2]}),
        ('scatter "" with Grid.Y, Grid.Y as "z"', {"z": [14, 28, 1, 2]}),
        ('barchart "" with Grid.Y', {"1": [14, 1], "2": [28, 2]}),
        ('barchart "" with shop, sum(Sales.Qty) group by shop, sku', {"a": [10, 4], "b": [1, NAN]}),
        ('linechart "" with sum(Sales.Qty) group by sku, date', {"a": [2, 12], "b": [1]}),
        ('histogram "" with Sales.Qty where Sales.Qty < 3', {"count": [1, 1]}),
    ],
)  # fmt: skip
def test_series(show, expected):
    np.testing.assert_equal(series(shown(show)), expected)


@pytest.mark.parametrize(
    ("show", "expected"),
    [
        ('scalar "" slices: sku with sum(Sales.Qty)', {"a": [14], "b": [1]}),
        ('table "" slices: sku with sku, Sales.Qty order by Sales.Qty desc limit 2', {"a": [8, 4], "b": [1]}),
        ('linechart "" slices: sku with sum(Sales.Qty)', {"a": [2, 0, 12], "b": [1, 0, 0]}),
        ('linechart "" slices: sku with Grid.Y', {"a": [14, 28], "b": [1, 2]}),
        ('table "" slices: sku with shop, sum(Sales.Qty)', {"a": [10, 4], "b": [1, 0]}),
        ('table "" slices: sku with shop, sum(Sales.Qty) group into Shops', {"a": [10, 4], "b": [1, 0]}),
        ('barchart "" slices: sku with sum(Sales.Qty) group by Sales.Shop', {"a": [10, 4], "b": [1]}),
        ('table "" slices: sku with Sales.Qty - (min(Sales.Qty) into Skus)', {"a": [0, 2, 6], "b": [0]}),
        ('scalar "" slices: sku with sum(Sales.Qty) - (sum(Sales.Qty) into Scalar)', {"a": [-1], "b": [-14]}),
        ('markdown "" slices: sku with "of \\{sku}"', {"a": ["of a"], "b": ["of b"]}),
    ],
)
def test_slices(show, expected):
    assert by_slice(show) == expected


def test_a_filter_hides_slices():
    (one,) = envdiff.run(f'{DATA}where sku == "b"\n  show linechart "" slices: sku with sum(Sales.Qty)').tiles
    assert slices_of(one, 10).names == ["b"]


def test_the_terminal_shows_the_first_slices_and_counts_the_rest():
    (one,) = envdiff.run('table T[t] = extend.range(5)\nshow scalar "Twice" slices: t with 2 * T.N').tiles
    assert drawn(one).splitlines()[:4] == [*(f"Twice (t: {n}): {2 * n}" for n in (1, 2, 3)), "5 slices, 2 not shown"]


def test_a_gap_holds_nothing_and_hides_a_fault():
    one = shown('table "" with log(Sales.Qty - 1) where Sales.Qty > 1, Sales.Sku where Sales.Qty > 2, date where false')
    logs, names, dates = one.columns.values()
    np.testing.assert_allclose(logs, [NAN, 0, np.log(3), np.log(7)])
    assert (names.tolist(), dates.tolist()) == ([None, None, "a", "a"], [None] * 4)
    assert json.loads(written(write_json, one))["tiles"][0]["columns"][1]["values"] == [None, None, "a", "a"]
    assert re.search(r"\n│ +│ +│ +│\n", drawn(one))
    assert drawn(shown('scalar "x" with 1 where false')).startswith("x: n/a")
    assert shown('assert "" with Sales.Qty > 2 where Sales.Shop == "y"').lines == 1


def test_a_band_has_two_ends_and_the_colour_of_its_line():
    one = shown('plot "" with Steps.N, 0, Steps.N as "y", band(Steps.N - 1, Steps.N * 3) as "range"')
    _, line, band = chart_of(one, ROOM).series
    assert (band.label, band.y.tolist(), band.high.tolist(), band.color) == ("range", [0, 1], [3, 6], line.color)
    assert list(one.columns)[-2:] == ["range (low)", "range (high)"]
    assert drawn(one).count("░") > 300


@pytest.mark.parametrize("count", [90, 9000])
def test_a_line_is_not_drawn_across_a_gap(count):
    x = np.arange(count)
    gaps = (count / 3 <= x) & (x < 2 * count / 3)
    one = tile("plot", numbers("x", x), TileItem("y", Column(Type.NUMBER, np.ones(count)), gaps=gaps))
    (line,) = chart_of(one, ROOM).series
    assert len(line.y) <= ROOM.points + 1
    assert np.isnan(line.y).tolist() == gaps[line.x.astype(int)].tolist()
    assert np.isnan(line.y).sum() == 1
    assert re.search(r"\*{20} {20,}\*{20}", drawn(one, encoding="ascii"))


def test_a_chart_of_gaps_alone_says_so():
    for show in ('plot "" with Steps.N, 1 where false', 'barchart "" with Steps.N where false'):
        assert drawn(shown(show)) == "nothing but gaps\n"


def test_keys_beyond_the_room_are_counted():
    chart = chart_of(shown('barchart "" with Grid.Y'), Room(points=9, bars=1, keys=1))
    assert (chart.bars, chart.note) == (["a"], "2 keys, 1 not shown; 2 labels, 1 not shown")


@pytest.mark.parametrize(
    ("style", "warning"),
    [('colour: "red"', "Did you mean `color`?"), ("color: gren", "Did you mean `green`?"), ("precision: x", "0 to 15")],
)
def test_a_misspelt_style_gets_a_warning(style, warning):
    (one,) = envdiff.run(f'\nshow scalar "" {{ unit: "kg"; seriesColor: "#F00" }} with 1 {{ {style} }}').tiles
    assert len(one.warnings) == 1
    assert re.search(f"warning: line 2: .*{re.escape(warning)}", drawn(one))


def test_a_tile_is_written_as_shown(tmp_path):
    show = (
        'show table "" write: "top.csv" with Sales.Shop, Sales.Qty where Sales.Qty < 8 order by Sales.Qty desc limit 2'
    )
    (one,) = envdiff.run(DATA + show, data=tmp_path).tiles
    assert (tmp_path / "top.csv").read_text() == written(write_csv, one) == "Shop,Qty\nx,\ny,4\n"


def test_a_label_is_any_text():
    assert shown("label first(Sales.Sku) a1b1").title == "b"


@pytest.mark.parametrize(
    ("show", "message"),
    [
        ('table "" slices: Sales.Qty with Sales.Qty', "takes a dimension"),
        ('table "" slice: sku with Sales.Qty', "Did you mean `slices`"),
        ('table "" slices: sku with Steps.N', "Nothing in this tile depends on `sku`"),
        ('scalar "" slices: sku with Sales.Qty', "takes scalars"),
        ('table "" slices: sku with Sales.Qty / sum(Sales.Qty)', "`(sum(Sales.Qty) into Skus)`"),
        ('table "" write: "a.exe" with Sales.Qty', ".csv"),
        ('table "" write: "a.csv" with poisson(Sales.Qty)', "quantile"),
        ('histogram "" with poisson(2)', "`show scalar`"),
        ('barchart "" with poisson(Sales.Qty), 1', "cannot be the axis"),
        ('table "" with band(1, 2)', "draws a band"),
        ('plot "" with Steps.N, band(1)', "band(low, high)"),
        ('plot "" with band(Steps.N, 2)', "along the axis"),
        ('plot "" with Steps.N where true, 1', "is the axis"),
        ('table "" with Sales.Qty where 1', "must be a boolean"),
        ('table "" with Steps.N group into Skus', "do not fit together"),
        ('table "" with Sales.Qty group into Skus', "differing values"),
    ],
)
def test_mistakes(show, message):
    with pytest.raises(envdiff.EnvdiffError, match=re.escape(message)):
        shown(show)
