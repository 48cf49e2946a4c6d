"""Tiles and fit summaries in the terminal."""

import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from test_display_data import FINITE, drawn, fit, numbers, quick, tile, words

import envdiff
from envdiff.base.fits import Estimate, Finding
from envdiff.base.styles import Style
from envdiff.base.values import Column, Type
from envdiff.display.cells import texts
from envdiff.display.charts import Room, chart_of
from envdiff.display.terminal import draw_all

CURVES = ["linechart", "plot", "scatter"]


def every_kind(text):
    """An output of each kind, with the text wherever a user's text can be."""
    x, y, label = numbers(text, [1, 2]), numbers(text, [3, 4], unit=text), words(text, [text, "b"])
    return [
        tile("table", label, y, title=text),
        tile("scalar", words(text, [text]), title=text),
        tile("summary", words(text, [text]), numbers("n", [1], unit=text), title=text),
        tile("label", title=text),
        tile("markdown", words("text", [text]), title=text),
        tile("assert", numbers("holds", [True], Type.BOOLEAN), title=text),
        *(tile(kind, x, y, y, title=text) for kind in CURVES),
        tile("barchart", label, y, title=text),
        tile("histogram", y, title=text),
        fit(table=text, metrics={text: np.ones(3)}, findings=(Finding("rising", text),)),
        fit(table=text, line=9, estimates={text: Estimate(1, 2)}),
    ]


@pytest.mark.parametrize("text", ["[red]a[/]", ":smile:", "<b>a</b>", "[/]"])
def test_markup_stays_text(text):
    counts = [drawn(output, width=200).count(text) for output in every_kind(text)]
    assert counts == [drawn(output, width=200).count("WORD") for output in every_kind("WORD")]


def test_escapes_are_shown_and_never_sent():
    for output in every_kind("a\x1b[2J\x9b\x07\u202e\ud800"):
        screen = drawn(output, width=200)
        assert r"a\x1b[2J\x9b\x07\u202e\ud800" in screen
        assert screen.replace("\n", "").isprintable()


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_any_encoding_will_do(encoding):
    for output in every_kind("日"):
        screen = drawn(output, encoding=encoding)
        assert set(re.findall(r"\\u....", screen)) == {r"\u65e5"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.69450312], ["0.694503"]),
        ([1.23456789e-9, 2], ["1.23457e-09", "2"]),
        ([123456789012, -0.0], ["123456789012", "0"]),
        ([123456.789], ["123456.79"]),
        ([1.5, 10, 0.25], ["1.50", "10.00", "0.25"]),
    ],
)
def test_numbers(values, expected):
    assert texts(Column(Type.NUMBER, np.array(values)), Style()) == expected


@quick
@given(st.lists(FINITE, max_size=4))
def test_numbers_keep_six_digits(values):
    shown = texts(Column(Type.NUMBER, np.array(values)), Style())
    assert [float(text) for text in shown] == pytest.approx(values, rel=5.001e-6, abs=0)


def test_a_bare_scalar_is_its_value():
    assert drawn(tile("scalar", numbers("x", [2.5]), title="")) == "2.5\n"


def test_an_items_style_wins_and_bad_values_are_ignored():
    assert "1.23 €" in drawn(tile("scalar", numbers("x", [1.234], precision="2"), unit="€", precision="0"))
    assert "38;2;255;0;0m1" in drawn(tile("scalar", numbers("x", [1], color="#F00")), color="truecolor")
    for bad in ["-1", "many", "²", "999", "link a", ""]:
        assert drawn(tile("scalar", numbers("x", [1.234], precision=bad, color=bad), title="")) == "1.234\n"


def test_numbers_are_right_aligned_and_text_left():
    screen = drawn(tile("table", words("name", ["a", "bb"]), numbers("n", [1, 100])))
    assert "│ a    │   1 │\n│ bb   │ 100 │" in screen


def test_a_long_table_shows_its_ends_and_counts_the_rest():
    screen = drawn(tile("table", numbers("n", np.arange(10_000_000, dtype=np.int32))))
    shown = [int(cell) for cell in re.findall(r"│ +(\d+) │", screen)]
    assert (shown[0], shown[-1]) == (0, 9_999_999)
    assert f"10,000,000 lines, {10_000_000 - len(shown):,} not shown" in screen


@pytest.mark.parametrize("width", [8, 40, 80])
def test_a_wide_table_keeps_every_digit(width):
    values = [123456789012 + column for column in range(15)]
    columns = [numbers("a long header " * 3, [value, 1]) for value in values]
    screen = drawn(tile("table", words("name", ["日本語 " * 20, "b"]), *columns), width=width)
    assert all(f" {value} " in screen for value in values)
    assert max(map(cell_len, screen.splitlines())) <= max(width, 20)


@pytest.mark.parametrize("kind", ["table", *CURVES, "barchart", "histogram"])
def test_no_lines(kind):
    assert "0 lines" in drawn(tile(kind, numbers("x", []), numbers("y", [])))


def test_no_columns():
    assert drawn(tile("table", title="")) == "no columns\n"


@quick
@given(st.sampled_from([*CURVES, "barchart", "histogram"]), st.lists(st.tuples(FINITE, FINITE), min_size=1, max_size=3))
def test_a_chart_draws_any_finite_values(kind, points):
    x, y = zip(*points, strict=True)
    screen = drawn(tile(kind, numbers("x", x), numbers("y", y)), encoding="ascii")
    assert screen.count("#" if kind in ("barchart", "histogram") else "*") >= 1 + any(y)


def test_a_rising_line_rises():
    screen = drawn(tile("plot", numbers("x", [2, 0, 1]), numbers("y", [20, 0, 10])), encoding="ascii")
    columns = [row.index("*") for row in screen.splitlines() if "*" in row][:-1]
    assert len(columns) > 10
    assert columns == sorted(columns, reverse=True)


def test_a_calendar_axis_is_spelled():
    screen = drawn(tile("linechart", numbers("month", [0, 1, 2], Type.MONTH), numbers("y", [5, 5, 5])))
    assert re.search("1970-01 +1970-02 +1970-03", screen)


def test_bars_are_in_proportion_and_start_from_zero():
    screen = drawn(tile("barchart", words("s", ["up", "up", "down"]), numbers("y", [20, 10, -10])), encoding="ascii")
    long, short, down = (re.search("#+", row) for row in screen.splitlines()[1:4])
    assert len(long[0]) == pytest.approx(2 * len(short[0]), abs=2)
    assert long.start() == short.start() == down.end() - 1


def test_a_histogram_counts_each_value_once():
    chart = chart_of(tile("histogram", numbers("x", [1, 1, 2, 4])), Room(100, 100, 1))
    assert dict(zip(chart.bars, chart.series[0].y, strict=True)) == {"1": 2, "2": 1, "3": 0, "4": 1}
    values = np.r_[np.random.default_rng(0).normal(size=999), 1e15]
    assert chart_of(tile("histogram", numbers("x", values)), Room(100, 100, 1)).series[0].y.sum() == 1000


@pytest.mark.parametrize("kind", CURVES)
def test_thinning_keeps_a_spike(kind):
    y = np.zeros(300_000)
    y[[12_345, 200_001]] = 7, -3
    (series,) = chart_of(tile(kind, numbers("x", np.arange(len(y))[::-1]), numbers("y", y)), Room(1000, 100, 1)).series
    assert len(series.x) <= 1000
    assert (series.x[series.y.argmax()], series.y.max(), series.y.min()) == (299_999 - 12_345, 7, -3)


def test_fit_summary():
    summarised = fit(
        validation_lines=250,
        validation_loss=np.array([1.0, 1.0, 8.0]),
        metrics={"mae": np.full(3, 0.5)},
        findings=(Finding("overfitting", "It overfits."),),
    )
    assert drawn(summarised).splitlines() == [
        "autodiff Sales (line 3): Adam, 3 epochs on 1,000 lines, 250 held out, not checked",
        "  loss             █▄▁  8 -> 1",
        "  validation loss  ▁▁█  1 -> 8",
        "  mae              ▁▁▁  0.5 -> 0.5",
        "  warning: It overfits.",
        "",
    ]


def test_a_short_newton_fit_shows_where_it_ended_and_how_sure_that_is():
    estimates = {"slope": Estimate(-1.4, 0.123456), "s": Estimate(0, None)}
    summarised = fit(method="newton", converged=True, estimates=estimates, errors="cluster", log_likelihood=-12.5)
    assert drawn(summarised).splitlines() == [
        "autodiff Sales (line 3): Newton, 3 iterations on 1,000 lines, converged",
        "  loss            1",
        "  log-likelihood  -12.5",
        "  parameter  estimate  standard error (clustered)",
        "  slope          -1.4                       0.123",
        "  s                 0                         n/a",
        "",
    ]
    assert "█" in drawn(fit(np.arange(50), method="newton"))


def test_the_runs_of_a_block_are_told_together():
    sound = fit(method="newton", converged=True, estimates={"a": Estimate(2, 0.5)}, errors="robust")
    doubtful = fit([3], method="newton", converged=False, findings=(Finding("runaway", "No minimum."),))
    assert drawn([sound, tile("label"), doubtful], draw_all).splitlines() == [
        "autodiff Sales (line 3): Newton, 2 runs, 1 converged, 1 not converged",
        "  run  verdict        lines  iterations  loss        a",
        "  1    converged      1,000           3     1  2 ± 0.5",
        "  2    not converged  1,000           1     3         ",
        "  ± is the standard error (robust)",
        "  warning: Run 2: No minimum.",
        "",
        "Title",
        "",
    ]
    assert drawn([sound, doubtful], draw_all, "ascii").count("+/-") == 2
    screen = drawn([fit() for _ in range(99)] + [doubtful], draw_all)
    assert "100 runs, 80 not shown" in screen
    assert "Run 100: No minimum." in screen


@pytest.mark.parametrize("loss", [[], [1], [1, np.inf], [1e308, -1e308], np.ones(100_000)])
def test_any_curve_has_a_short_summary(loss):
    screen = drawn(fit(loss, method="lbfgs", converged=False))
    assert re.search(f"L-BFGS, {len(loss):,} iterations? on 1,000 lines, not converged", screen)
    assert len(screen) < 160


def test_the_terminal_module_imports_nothing_heavy():
    code = "import sys, envdiff.display.terminal, envdiff.display.diagnostics; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"plotext", "plotly", "pygments", "markdown_it", "rich.syntax"} & set(loaded)


@pytest.mark.parametrize(
    ("show", "axis", "series"),
    [
        ('linechart "" with T.Year, T.Sold', [2023, 2024, 2024], 1),
        ('linechart "" with T.Sold', [1, 2, 3], 1),
        ('linechart "" with T.Year, sum(T.Sold) group by T.Year', [2023, 2024], 1),
        ('linechart "" with min(T.Sold), max(T.Sold) group by T.Year', [2023, 2024], 2),
        ('linechart "" with Shops.Area, Shops.Sold', [70, 90], 1),
        ('linechart "" with Day.Sold, Day.Sold * 2', ["2025-03-01", "2025-03-02"], 2),
        ('barchart "" with T.Year, T.Sold', [2023, 2024, 2024], 1),
        ('barchart "" with Shops.Area, Shops.Sold', ["a", "b"], 2),
        ('plot "" with Day.Sold, Day.Sold * 2', [5, 5], 1),
    ],
)
def test_the_axis_of_a_chart_that_starts_with_a_number(show, axis, series):
    script = f"""
table T = with
  [| as Year, as Shop, as Sold |]
  [| 2023, "a", 7 |]
  [| 2024, "b", 8 |]
  [| 2024, "b", 9 |]
table Shops[name] = by T.Shop
Shops.Area = max(T.Sold) * 10
Shops.Sold = sum(T.Sold)
keep span date = [date(2025, 3, 1) .. date(2025, 3, 2)]
Day.Sold = 5
show {show}"""
    x, *others = envdiff.run(script).tiles[0].columns.values()
    assert (x.astype(type(axis[0])).tolist(), len(others)) == (axis, series)
