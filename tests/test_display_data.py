"""Hand-built outputs for the display tests, and the tests of the formats that must give them back whole."""

import csv
import io
import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from envdiff.base.fits import Estimate, Finding
from envdiff.base.tiles import Area, TileItem
from envdiff.base.values import Column, Type, text_column
from envdiff.display.formats import write_csv, write_json
from envdiff.display.terminal import draw
from envdiff.interfaces.outputs import Fit, Tile

FINITE = st.floats(allow_nan=False, allow_infinity=False)
quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def numbers(label, values, type_=Type.NUMBER, **style):
    return TileItem(label, Column(type_, np.asarray(values)), style)


def words(label, values):
    return TileItem(label, text_column(values))


def tile(kind, *items, title="Title", area=None, **style):
    return Tile(kind, title, items, area, style)


def fit(loss=(8.0, 4.0, 1.0), **changes):
    facts = {
        "table": "Sales",
        "line": 3,
        "method": "adam",
        "engine": "python",
        "training_lines": 1000,
        "validation_lines": 0,
        "seconds": 12.345,
        "loss": np.array(loss, float),
        "validation_loss": np.array([]),
        "metrics": {},
        "converged": None,
        "on_bound": {},
        "untouched": {},
        "findings": (),
    }
    return Fit(**facts | changes)


def drawn(subject, drawer=draw, encoding="utf-8", width=80, color=None):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, newline="")
    drawer(subject, Console(file=stream, width=width, color_system=color, no_color=False, legacy_windows=False))
    stream.seek(0)
    return stream.read()


def written(writer, *outputs):
    stream = io.StringIO()
    writer(outputs, stream)
    return stream.getvalue()


def rows(*outputs):
    return list(csv.reader(io.StringIO(written(write_csv, *outputs), newline="")))


EVERY_TYPE = tile(
    "table",
    numbers("n", np.array([3], np.int8), unit="kg", precision="2"),
    numbers("b", [True], Type.BOOLEAN),
    words("t", ['é, "x"']),
    numbers("d", [365], Type.DATE),
    numbers("w", [1], Type.WEEK),
    numbers("m", [13], Type.MONTH),
    area=Area(1, 2, 3, 4),
)


def test_json_spells_every_type():
    (shown,) = json.loads(written(write_json, EVERY_TYPE))["tiles"]
    values = [column["values"] for column in shown["columns"]]
    assert values == [[3], [True], ['é, "x"'], ["1971-01-01"], ["1970-W02"], ["1971-02"]]
    assert shown["columns"][0] == {
        "label": "n",
        "type": "number",
        "style": {"unit": "kg", "precision": "2"},
        "values": [3],
    }
    assert shown["area"] == {"first_column": 1, "first_row": 2, "last_column": 3, "last_row": 4}


def test_json_holds_estimates_and_their_errors():
    estimates = {"a": Estimate(np.float64(2), 0.5), "b": Estimate(1, None)}
    (shown,) = json.loads(written(write_json, fit(estimates=estimates, errors="robust", log_likelihood=-np.inf)))[
        "fits"
    ]
    assert shown["estimates"] == {"a": {"value": 2, "standard_error": 0.5}, "b": {"value": 1, "standard_error": None}}
    assert (shown["errors"], shown["log_likelihood"]) == ("robust", None)


def test_json_holds_the_fit_and_stays_valid_without_a_finite_metric():
    one = fit(metrics={"mae": np.array([1, np.inf, np.nan])}, on_bound={"a": np.int64(2)})
    other = fit(findings=(Finding("rising", "Up."),))
    first, second = json.loads(written(write_json, one, other))["fits"]
    assert (first["loss"], first["metrics"], first["on_bound"]) == ([8, 4, 1], {"mae": [1, None, None]}, {"a": 2})
    assert second["findings"] == [{"kind": "rising", "message": "Up."}]


def test_csv_spells_every_type():
    assert written(write_csv, EVERY_TYPE) == 'n,b,t,d,w,m\n3,true,"é, ""x""",1971-01-01,1970-W02,1971-02\n'


def test_csv_holds_the_tiles_with_data_or_else_the_curves():
    one, other = tile("scalar", numbers("a", [1])), tile("table", numbers("b", []))
    assert rows(fit(), tile("label"), one, other) == [["a"], ["1"], [], ["b"]]
    assert rows(fit(), tile("label")) == [["epoch", "loss"], ["1", "8"], ["2", "4"], ["3", "1"]]


def test_csv_text_never_runs_as_a_formula_and_negative_numbers_stay_numbers():
    shown = tile("table", words("=head", ["=1+1", "@x"]), numbers("n", [-1, -2]))
    assert rows(shown) == [["'=head", "n"], ["'=1+1", "-1"], ["'@x", "-2"]]


def test_csv_keeps_line_breaks_and_empty_text():
    texts = ["a\rb", "a\nb", "", "a\r\n"]
    assert rows(tile("table", words("t", texts)))[1:] == [[text] for text in texts]


def test_csv_sends_no_escape_to_a_terminal():
    stream = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    write_csv([tile("table", words("t", ["a\x1b[2J"]))], stream)
    assert stream.getvalue() == "t\na\\x1b[2J\n"


@quick
@given(st.lists(FINITE, max_size=5))
def test_numbers_come_back_exactly(values):
    shown = tile("table", numbers("x", values, precision="1"))
    assert json.loads(written(write_json, shown))["tiles"][0]["columns"][0]["values"] == values
    assert [float(cell) for (cell,) in rows(shown)[1:]] == values


def test_long_tiles_are_whole():
    values = list(range(70_000))
    shown = tile("plot", numbers("x", values))
    assert json.loads(written(write_json, shown))["tiles"][0]["columns"][0]["values"] == values
    assert [int(cell) for (cell,) in rows(shown)[1:]] == values
