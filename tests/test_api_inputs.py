"""Scalars and tables from Python: what is accepted, what is refused, and that the caller's data is left alone."""

import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import envdiff
from envdiff import EnvdiffError
from envdiff.data.exchange.binding import bind
from envdiff.data.exchange.inputs import Typed

DAYS = [date(2026, 1, 15), date(1969, 12, 31), date(2024, 2, 29)]
DATA = {"Word": ["é", "007", "é"], "Qty": [3, -1, 2], "Price": [0.5, 1.25, 2.0], "Ok": [True, False, True], "Day": DAYS}
MAKERS = {
    "lists": dict,
    "pandas": pd.DataFrame,
    "pandas nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "pandas on arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas categories": lambda data: pd.DataFrame(data).astype("category"),
    "polars": pl.DataFrame,
    "polars series": lambda data: pl.DataFrame(data).to_dict(),
    "arrow": pa.table,
    "arrow chunks": lambda data: pa.concat_tables([pa.table(data)[:1], pa.table(data)[1:]]),
    "arrow dictionaries": lambda data: {name: pa.array(values).dictionary_encode() for name, values in data.items()},
    "arrow reader": lambda data: pa.table(data).to_reader(),
    "duckdb": lambda data: duckdb.connect().from_arrow(pa.table(data)),
}
each_maker = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def through(values):
    return envdiff.run("T.y = T.x", inputs={"T": {"x": values}})["T.y"].tolist()


def declared(type_, values):
    return envdiff.run(f'read "t.csv" as T with\n  x : {type_}', inputs={"T": {"x": values}})["T.x"].tolist()


def refusal(source, **inputs):
    with pytest.raises(EnvdiffError) as caught:
        envdiff.run(source, inputs=inputs)
    return caught.value


@each_maker
def test_every_type_arrives(make):
    result = envdiff.run('total = sum(T.Qty * T.Price) when (T.Ok and T.Word == "é")', inputs={"T": make(DATA)})
    assert result["total"] == 5.5
    assert {name: values.tolist() for name, values in result.table("T").items()} == DATA


@each_maker
@pytest.mark.parametrize("name", DATA)
def test_a_null_matters_only_where_it_is_used(make, name):
    data = {"Id": [1, 2, 3], name: [DATA[name][0], None, DATA[name][2]]}
    assert envdiff.run("n = sum(T.Id)", inputs={"T": make(data)})["n"] == 6
    error = refusal(f"n = 1\nT.y = T.{name}", T=make(data))
    assert f"The input `T`, line 2, column `{name}`: the cell is empty, null or NaN" in error.message
    assert error.line == 2

    type_, zero = {"Word": ("text", ""), "Ok": ("boolean", False), "Day": ("date", date(1970, 1, 1))}.get(
        name, ("number", 0)
    )
    read = f'read "t.csv" as T with\n  {name} : {type_}'
    assert "line 2" in refusal(read, T=make(data)).message
    filled = envdiff.run(read + "?", inputs={"T": make(data)})[f"T.{name}"]
    assert filled.tolist() == [DATA[name][0], zero, DATA[name][2]]


PARIS = [datetime(2026, month, 1, tzinfo=ZoneInfo("Europe/Paris")) for month in (1, 7)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        *((np.array([1, 100], dtype), [1, 100]) for dtype in ("i1", "u1", "i4", "u8", "f2", "f4", ">f8", ">i2", "g")),
        *((np.array(["b", "a", "b"], dtype), ["b", "a", "b"]) for dtype in ("U", "O", "T")),
        *((np.array(DAYS, f"datetime64[{unit}]"), DAYS) for unit in ("D", "s", "ns")),
        *((pa.array(DAYS).cast(type_), DAYS) for type_ in (pa.date64(), pa.timestamp("us"))),
        *((make(PARIS), [date(2026, 1, 1), date(2026, 7, 1)]) for make in (list, pd.Series, pl.Series, pa.array)),
        *((make([Decimal("0.1"), Decimal("-2.5")]), [0.1, -2.5]) for make in (list, pd.Series, pl.Series, pa.array)),
        (np.arange(6).reshape(3, 2)[:, 1], [1, 3, 5]),
        (np.ma.array([1, 2]), [1, 2]),
        (range(2), [0, 1]),
        (pd.arrays.SparseArray([0, 2]), [0, 2]),
        ((1, 2.5, np.float32(2), 2**53), [1, 2.5, 2, 2**53]),
        ([1e300, 1], [1e300, 1]),
        (pd.Categorical(["b", "a"], categories=[7, "b", "a"]), ["b", "a"]),
        (pl.Series(["b", "a"], dtype=pl.Categorical), ["b", "a"]),
        (pl.Series(["b", "a"], dtype=pl.Enum(["z", "b", "a"])), ["b", "a"]),
        (pl.Series([1, 2], dtype=pl.Int128), [1, 2]),
        (pa.chunked_array([pa.array([word]).dictionary_encode() for word in "bab"]), ["b", "a", "b"]),
        (pa.array([None, True, False])[1:], [True, False]),
    ],
)
def test_kinds_of_column(values, expected):
    assert through(values) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.array([1, np.nan]), "line 2.*missing value"),
        (np.ma.array([1, np.inf], mask=[0, 1]), "line 2.*missing value"),
        (["a", pd.NA], "line 2.*missing value"),
        (np.array(["2026-01-01", "NaT"], "datetime64[s]"), "line 2.*missing value"),
        (pa.array([None, None]), "line 1.*missing value"),
        (np.array([np.nan, -np.inf], "f4"), "line 2.*infinite"),
        (pa.array([None, 1, np.inf]), "line 3.*infinite"),
        (np.array([1, 2**53 + 1]), "line 2.*too many digits"),
        (np.array([1, 2**64 - 1], "u8"), "line 2.*too many digits"),
        *((make([None, 2**53 + 1]), "line 2.*too many digits") for make in (pl.Series, pa.array)),
        ([0.5, -(10**400)], "line 2.*too large"),
        (pa.array([Decimal(1), Decimal(2**53 + 1)]), "line 2.*too many digits"),
        (pd.Series([datetime(2026, 1, 1), datetime(2026, 1, 1, 9)]), "line 2.*time of day"),
        ([date(2026, 1, 1), datetime(2026, 1, 1, 9)], "line 2.*time of day"),
        (np.array(["2026-01-01", "12026-01-01"], "datetime64[D]"), "line 2.*12026-01-01"),
        (["a", "a", 1.5], "line 3.*mixed: text values, then the number `1.5`"),
        ([1, True], "line 2.*mixed"),
        (pd.Categorical([1j]), "unsupported type `complex`"),
        ([[1], [2]], "line 1.*unsupported type `list`"),
        (np.zeros((2, 2)), "2 dimensions"),
        *((np.zeros(2, dtype), "unsupported type") for dtype in ("c16", "S2")),
        (np.zeros(2, "m8[s]"), "duration"),
        (["a", "\ud800"], "line 2.*lone surrogate"),
        (pd.Series(pd.period_range("2026-01", periods=2, freq="M")), "unsupported type"),
        *((make([timedelta(1)]), "duration") for make in (list, pd.Series, pl.Series, pa.array)),
        *((make([[1], [2]]), "unsupported type") for make in (pd.Series, pl.Series, pa.array)),
        (pd.Series([[1]], dtype=pd.ArrowDtype(pa.list_(pa.int8()))), "unsupported type"),
        (pl.Series([object()]), "unsupported type"),
    ],
)
def test_unfit_columns(values, message):
    assert envdiff.run("n = count(T.*)", inputs={"T": {"x": values}})["n"] == len(values)
    with pytest.raises(EnvdiffError, match=f"The input `T`.*{message}"):
        through(values)


def test_a_named_index_is_a_column():
    frame = pd.DataFrame(DATA)
    assert list(envdiff.run("", inputs={"T": frame.set_index(["Day", "Ok"])}).table("T"))[:2] == ["Day", "Ok"]
    assert list(envdiff.run("", inputs={"T": frame.set_index("Day", drop=False)}).table("T")) == list(DATA)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((each, 2.0) for each in (2, np.uint8(2), np.float32(2), np.array(2), Decimal(2))),
        *((each, True) for each in (True, np.True_)),
        *((each, "007") for each in ("007", np.str_("007"))),
        *((each, DAYS[0]) for each in (datetime(2026, 1, 15), np.datetime64("2026-01-15"), pd.Timestamp(DAYS[0]))),
        (Typed("-1e3"), -1000.0),
        (Typed("false"), False),
        (Typed("2026-01-15"), DAYS[0]),
        *((Typed(text), text) for text in ("nan", "1e999", "2026-02-30", "1_000", "")),
    ],
)
def test_scalars(value, expected):
    found = envdiff.run("y = x", inputs={"x": value})["y"]
    assert (found, type(found)) == (expected, type(expected))


def test_typed_values_take_the_type_of_the_script():
    source = 'code = "a"\nw = week(2020, 1)\nm = month(2020, 1)\nrate = 1'
    result = envdiff.run(source, inputs={"code": Typed("007"), "w": Typed("2026-W03"), "m": Typed("2026-02")})
    assert (result["code"], result["w"], result["m"]) == ("007", date.fromisocalendar(2026, 3, 1), date(2026, 2, 1))
    assert refusal(source, rate=Typed("fast")).line == 4
    assert "is not a week" in refusal(source, w=Typed("2025-W53")).message


def test_declared_types():
    assert declared("week", DAYS) == [day - timedelta(day.weekday()) for day in DAYS]
    assert declared("month", DAYS) == [day.replace(day=1) for day in DAYS]
    assert declared("date", [day.isoformat() for day in DAYS]) == DAYS
    assert declared("date?", [None, "2026-01-15"]) == [date(1970, 1, 1), DAYS[0]]
    assert declared("text?", [np.nan, np.nan]) == ["", ""]
    assert envdiff.run("w = week(2020, 1)", inputs={"w": DAYS[0]})["w"] == date(2026, 1, 12)
    assert declared("date", ["2026-01-15", "15/01/2026"]) == [DAYS[0]] * 2
    assert declared("number", ["1,5", 1.234, 7]) == [1.5, 1.234, 7]
    assert declared("boolean", ["yes", "No"]) == declared("boolean", [1, 0]) == [True, False]
    assert declared("text", [7, 1.5]) == ["7", "1.5"]


def test_columns_that_differ_by_case_matter_only_where_they_are_used():
    frame = {"a": [1], "A": [2], "b": [3]}
    assert envdiff.run("n = sum(T.b)", inputs={"T": frame})["n"] == 3
    for source in ("n = sum(T.a)", 'read "t.csv" as T with\n  a : number'):
        assert "`a` and `A`" in refusal(source, T=frame).message


@pytest.mark.parametrize("type_", ["number", "text", "boolean", "date"])
def test_an_empty_column_fits_any_type(type_):
    empty = [[], np.array([], "U"), pa.array([], pa.date32()), pa.chunked_array([], pa.string()), pl.Series([])]
    assert [declared(type_, values) for values in empty] == [[]] * len(empty)


def test_read_reaches_any_header():
    source = 'read "t.csv" as T with\n  "units sold" as Qty : number'
    assert envdiff.run(source, inputs={"T": {" Units sold": [4]}})["T.Qty"].tolist() == [4]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"T": {"a": [1, 2], "b": [1]}}, "`a` has 2 and `b` has 1"),
        ({"T": {"a": 1}}, "must be an array"),
        ({"T": {}}, "no columns"),
        ({"T": pd.DataFrame([[1]])}, "column named 0"),
        ({"T": pl.LazyFrame(DATA)}, "collect"),
        ({"x": 1, "X": 2}, "two inputs"),
        *(({name: 1}, "cannot spell") for name in ("a b", "T.x", "1a", "", "if", 3)),
        *(({"x": make([1, 2])}, "bare") for make in (list, np.array, pd.Series, pl.Series, pa.array)),
        *(({"x": value}, "Give it a value") for value in (None, np.nan, pd.NaT)),
        ({"x": np.inf}, "infinite"),
        ({"x": 2**60 + 1}, "too many digits"),
        ({"x": datetime(2026, 1, 1, 9)}, "time of day"),
        ({"x": 1j}, "unsupported type `complex`"),
    ],
)
def test_refused_inputs(inputs, message):
    with pytest.raises(EnvdiffError, match=message):
        envdiff.run("", inputs=inputs)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1", "?"])
def test_numeric_arrays_are_shared_and_protected(dtype):
    values = np.ones(5, dtype)
    shared = bind({"T": {"x": values}})["T"].columns["x"].values
    assert np.shares_memory(shared, values) and not shared.flags.writeable and values.flags.writeable
    assert not np.shares_memory(bind({"T": {"x": values}}, copy=True)["T"].columns["x"].values, values)


@pytest.mark.parametrize("engine", ["python", "native"])
@pytest.mark.parametrize("make", [dict, pa.table, lambda data: pd.DataFrame(data, copy=False)])
def test_data_and_results_are_independent(make, engine):
    x, start = np.array([1.0, 2.0]), np.array([5.0, 6.0])
    source = 'T.y = T.x\nshow table "t" with T.x\nautodiff T with\n  params T.p\n  return (T.p - T.x)^2'
    session = envdiff.Session(engine=engine)
    result = session.run(source, inputs={"T": make({"x": x, "p": start})})
    assert (x.tolist(), start.tolist()) == ([1, 2], [5, 6]) and (result["T.p"] < start).all()
    x[:] = 0
    result["T.x"][:] = result.table("T")["y"][:] = 9
    assert result["T.x"].tolist() == result["T.y"].tolist() == result.tiles[0].items[0].column.values.tolist() == [1, 2]
    assert session.run("s = sum(T.y)")["s"] == 3


def test_arrays_load_no_library_and_text_only_pyarrow():
    program = """
import sys, numpy, envdiff
def loaded():
    print(*sorted({"pandas", "polars", "pyarrow", "IPython", "llvmlite", "scipy", "rich"} & set(sys.modules)))
table = {"x": numpy.ones(2), "y": [1, 2], "d": numpy.zeros(2, "M8[s]")}
envdiff.run('show table "Of {name}" with T.*, uppercase(name)', inputs={"T": table, "name": "a"}).table("T")
loaded()
envdiff.run("n = distinct(T.y)", inputs={"T": {"y": numpy.array(["a", "b"])}}).table("T")
loaded()
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["", "pyarrow"]
