"""Written files read back to the same values, appear whole, and hold no formula."""

import csv
import signal
import subprocess
import sys
from datetime import date

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import envdiff
from envdiff.base.errors import EnvdiffError, Source, Span
from envdiff.base.spelling import FIRST_DAY, LAST_DAY
from envdiff.base.values import Column, Type, scalar, text_column
from envdiff.data.files import Field, PendingWrites, read_table

SPAN = Span(Source("write"), 0, 5)
NAMES = ["t.csv", "t.tsv", "t.csv.gz", "t.parquet", "t.xlsx"]
FORMULAS = ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1"]
TEXTS = [
    *FORMULAS,
    "'=1",
    "''=1",
    "'a",
    "'",
    "",
    " ",
    'a"b',
    "a,b;c\td",
    "a\r\nb\nc",
    "007",
    "é😀",
    "<r>x</r>",
    "_x0041_",
    "_x0041_x0042_",
    "{=1}",
]
ONE = {"A": scalar(Type.NUMBER, 1)}


def write(folder, name, columns):
    writes = PendingWrites(folder)
    writes.add(name, columns, SPAN)
    return writes.commit()


def assert_reads_back(folder, name, columns):
    assert write(folder, name, columns) == [folder / name]
    fields = [Field(label, column.type, column.type is Type.TEXT, SPAN) for label, column in columns.items()]
    for column, back in zip(columns.values(), read_table(folder, name, fields, [], SPAN), strict=True):
        assert back.column.to_numpy().tolist() == column.to_numpy().tolist()


@pytest.mark.parametrize("name", NAMES)
def test_every_type_reads_back(tmp_path, name):
    def column(type_, *values):
        return Column(type_, np.resize(values, len(TEXTS)))

    columns = {
        "=Text": text_column(TEXTS),
        'A "number", too': column(Type.NUMBER, 0.1 + 0.2, 1.234, -3, 5e-324, 1.7976931348623157e308, 2.0**53 + 2),
        "Flag": column(Type.BOOLEAN, True, False),
        "Day": column(Type.DATE, 20_000.0, FIRST_DAY, LAST_DAY, -25_509, -25_508),
        "Week": column(Type.WEEK, 2922, -1, 2661),
        "Month": column(Type.MONTH, 672, -1),
    }
    assert_reads_back(tmp_path, name, columns)
    assert_reads_back(tmp_path, name, {label: each.take(slice(0, 0)) for label, each in columns.items()})
    assert_reads_back(tmp_path, name, {"A": text_column(["", "x", " ", ""])})


@pytest.mark.parametrize("name", NAMES)
def test_any_text_and_number_read_back(tmp_path, name):
    texts = st.text(st.sampled_from("'\"=-,;\t\r\n aA\\\0\x01é\ufeff"), max_size=4) | st.text(max_size=4)

    @settings(max_examples=10, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.tuples(texts, st.floats(allow_nan=False, allow_infinity=False)), min_size=1))
    def check(rows):
        words, numbers = zip(*rows, strict=True)
        assert_reads_back(tmp_path, name, {"A": text_column(words), "B": Column(Type.NUMBER, np.array(numbers))})

    check()


def test_other_programs_see_text_and_types(tmp_path):
    count = len(FORMULAS)
    columns = {"T": text_column(FORMULAS), "N": Column(Type.NUMBER, np.full(count, -2, np.int8))}
    columns["D"] = Column(Type.DATE, np.full(count, 365))
    for name in NAMES:
        write(tmp_path, name, columns)
    with open(tmp_path / "t.csv", newline="") as stream:
        assert list(csv.reader(stream))[1:] == [
            [text if text[-2:] in ("+1", "-1") and len(text) == 2 else f"'{text}", "-2", "1971-01-01"]
            for text in FORMULAS
        ]
    assert pq.read_table(tmp_path / "t.parquet").to_pylist()[0] == {"T": "=1+1", "N": -2.0, "D": date(1971, 1, 1)}
    row = openpyxl.load_workbook(tmp_path / "t.xlsx").active[2]
    assert (row[0].value, [cell.data_type for cell in row]) == ("=1+1", ["s", "n", "d"])


def test_nothing_appears_before_the_commit(tmp_path):
    writes = PendingWrites(tmp_path)
    writes.add("out/a.csv", ONE, SPAN)
    with pytest.raises(EnvdiffError, match="already written"):
        writes.add("/out/./a.csv", ONE, SPAN)
    assert list(tmp_path.iterdir()) == []


def test_a_file_keeps_its_permissions(tmp_path):
    (tmp_path / "t.csv").touch(0o600)
    write(tmp_path, "t.csv", ONE)
    assert ((tmp_path / "t.csv").stat().st_mode & 0o777, (tmp_path / "t.csv").read_text()) == (0o600, "A\n1\n")


def test_a_full_disk_leaves_the_old_files_and_no_dataframe_library_is_needed(tmp_path):
    script = f"""
import resource, sys
sys.modules.update(pandas=None, polars=None)
from pathlib import Path
import numpy as np
from envdiff.base.errors import EnvdiffError
from envdiff.data.files import Field, PendingWrites, read_table
from envdiff.base.values import Column, Type, text_column

resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for name in {NAMES}:
    writes = PendingWrites(Path())
    writes.add(name, {{"A": text_column(["old"])}}, None)
    writes.commit()
    writes.add("new/first.csv", {{"A": text_column(["new"])}}, None)
    writes.add(name, {{"A": Column(Type.NUMBER, np.sqrt(np.arange(5000)))}}, None)
    try:
        writes.commit()
    except EnvdiffError as error:
        print(error, *read_table(Path(), name, [Field("A", Type.TEXT, False, None)], [], None)[0].column.words)
"""
    done = subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"`{name}` cannot be written: File too large. old" for name in NAMES], (
        done.stderr
    )
    assert done.stderr == ""
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(NAMES)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("../t.csv", "outside"),
        ("up/t.csv", "outside"),
        ("dangling.csv", "outside"),
        ("t*.csv", "one file"),
        ("folder.csv", "folder"),
        ("file.csv/t.csv", "is a file"),
        ("x" * 300 + ".csv", "too long"),
    ],
)
def test_impossible_paths_are_refused_at_once(tmp_path, path, message):
    (folder := tmp_path / "data").mkdir()
    (folder / "up").symlink_to(tmp_path)
    (folder / "dangling.csv").symlink_to(tmp_path / "t.csv")
    (folder / "folder.csv").mkdir()
    (folder / "file.csv").touch()
    with pytest.raises(EnvdiffError, match=message):
        PendingWrites(folder).add(path, ONE, SPAN)


@pytest.mark.parametrize("column", [Column(Type.NUMBER, np.zeros(2**20)), text_column(["x" * 32_768])])
def test_a_workbook_never_cuts_a_table_short(tmp_path, column):
    with pytest.raises(EnvdiffError, match="CSV or Parquet"):
        write(tmp_path, "t.xlsx", {"A": column})


def test_order_sheets_and_gaps(tmp_path):
    script = """
write T as "t.xlsx" sheet: "Down" with
  X = T.X
  order by T.X desc
write T as "t.xlsx" sheet: "Up" with
  Y = T.X
  order by T.X
"""
    envdiff.run(script, inputs={"T": {"X": [2, 3, 1]}}, data=tmp_path)
    sheets = {sheet.title: [cell for (cell,) in sheet.values] for sheet in openpyxl.load_workbook(tmp_path / "t.xlsx")}
    assert sheets == {"Down": ["X", 3, 2, 1], "Up": ["Y", 1, 2, 3]}
    with pytest.raises(EnvdiffError, match="already written on line 2"):
        envdiff.run(script.replace("Up", "down"), inputs={"T": {"X": [1]}}, data=tmp_path)


@pytest.mark.parametrize("name", NAMES)
def test_a_gap_reads_back_as_missing(tmp_path, name):
    writes = PendingWrites(tmp_path)
    writes.add(name, {"A": Column(Type.NUMBER, np.arange(3))}, SPAN, gaps={"A": np.array([False, True, False])})
    writes.commit()
    [back] = read_table(tmp_path, name, [Field("A", Type.NUMBER, True, SPAN)], [], SPAN)
    assert back.missing.values.tolist() == [False, True, False]


@pytest.mark.parametrize("name", NAMES)
def test_a_lone_surrogate_is_refused(tmp_path, name):
    with pytest.raises(EnvdiffError, match="lone surrogate"):
        write(tmp_path, name, {"A": text_column(["a\ud800"])})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_write_that_is_stopped_leaves_nothing(tmp_path, number):
    script = f"""
import signal
from envdiff.base.drafts import drafted
with drafted("a.csv"), drafted("b.csv"):
    signal.raise_signal({int(number)})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True).returncode == -number
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", NAMES)
def test_a_file_that_was_read_loses_no_column(tmp_path, name):
    write(tmp_path, name, ONE | {"B": scalar(Type.NUMBER, 2)})
    session, again = envdiff.Session(data=tmp_path), f'write T as "{name}" with\n  a = T.A + 1\n'
    session.run(f'read "{name}" as T with\n  A : number')
    with pytest.raises(EnvdiffError, match="would lose `B`"):
        session.run(again)
    assert session.run(again + "  B = 0").files == [tmp_path / name]
