"""The same cells give the same table, or the same error, from every kind of file and frame."""

import csv
from contextlib import nullcontext
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import envdiff
from envdiff.data.files.proposal import propose

WORDS = ["007", "NA", "é😀", ' a "b", c ', "two\nlines", "1.200", "true"]
ZEROS = {"number": 0, "text": "", "boolean": False, "date": date(1970, 1, 1)}


def random_column(rng, count):
    """A type, its values, and those as cells: typed, or spelled in one of the ways that people use."""
    type_ = str(rng.choice(list(ZEROS)))
    if type_ == "number":
        values = [0.5, *(rng.integers(-(10**7), 10**7, count - 1) / 100).tolist()]
        ways = [float, repr, lambda x: f"{x:,.2f}", lambda x: f"{x:_.2f}".replace(".", ",").replace("_", ".")]
    elif type_ == "date":
        values = [
            date(2025, 3, 14),
            *(date(1950, 1, 1) + timedelta(int(n)) for n in rng.integers(40_000, size=count - 1)),
        ]
        patterns = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %B %Y", "%Y%m%d", "%Y-%m-%dT00:00:00"]
        ways = [lambda day: day, *(lambda day, pattern=pattern: day.strftime(pattern) for pattern in patterns)]
    elif type_ == "boolean":
        values, ways = (rng.random(count) < 0.5).tolist(), [bool, int, lambda flag: "Yes" if flag else "no"]
    else:
        values, ways = rng.choice(WORDS, count).tolist(), [str]
    return type_, values, list(map(ways[rng.integers(len(ways))], values))


def runs(folder, cells, declarations):
    """For each way in, a function that reads the cells."""
    rows = [list(cells), *zip(*cells.values(), strict=True)]
    with open(folder / "t.csv", "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(rows)
    pq.write_table(pa.table(cells), folder / "t.parquet", row_group_size=3)
    with xlsxwriter.Workbook(folder / "t.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)

    def run(name="t.csv", **settings):
        return lambda: envdiff.run(f'read "{name}" as T with\n{declarations}', data=folder, **settings).table("T")

    frames = [run(inputs={"T": make(cells)}) for make in (dict, pd.DataFrame, pl.DataFrame, pa.table)]
    return [run("t.csv"), run("t.parquet"), run("t.xlsx"), *frames]


@pytest.mark.parametrize("seed", range(25))
def test_the_same_cells_give_the_same_table(tmp_path, seed):
    rng, count = np.random.default_rng(seed), 8
    cells, expected, declarations, marks = {}, {}, "", ""
    for name in "ABC":
        type_, values, spelled = random_column(rng, count)
        gaps = [False, *(rng.random(count - 2) < 0.5).tolist(), False]
        cells[name] = [None if gap else cell for gap, cell in zip(gaps, spelled, strict=True)]
        expected[name] = [ZEROS[type_] if gap else value for gap, value in zip(gaps, values, strict=True)]
        expected[f"No{name}"] = gaps
        declarations += f"  {name} : {type_}?\n"
        marks += f"T.No{name} = isMissing(T.{name})\n"
    for run in runs(tmp_path, cells, declarations + marks):
        assert {name: values.tolist() for name, values in run().items()} == expected


@pytest.mark.parametrize(
    ("type_", "cells"),
    [
        ("number", [1.5, None, 2.0]),
        ("number", ["1", "1,200", "2"]),
        ("number", ["1", "5%", "2"]),
        ("number", ["1", "9007199254740993", "2"]),
        ("date", ["01/01/2025", "01/02/2025", "02/02/2025"]),
        ("date", ["2025-01-01", "2025-02-30", "2025-01-01"]),
        ("boolean", [1, 2, 0]),
        ("text", ["a", None, "b"]),
    ],
)
def test_the_same_cells_give_the_same_error(tmp_path, type_, cells):
    problems = set()
    for run in runs(tmp_path, {"Key": ["a", "b", "c"], "X": cells}, f"  X : {type_}"):
        with pytest.raises(envdiff.EnvdiffError) as caught:
            run()
        problems.add((caught.value.line, caught.value.message.split("column `X`: ")[1]))
    assert len(problems) == 1


@pytest.mark.parametrize("declarations", ["  X : number", "  Key : text?\n  X : number"])
def test_a_total_is_refused_whichever_column_labels_it(tmp_path, declarations):
    for run in runs(tmp_path, {"Key": ["a", None, "Total"], "X": [10, 20, 30]}, declarations):
        with pytest.raises(envdiff.EnvdiffError, match="the row `Total` is the total of others"):
            run()


def test_a_total_is_refused_when_an_index_labels_it():
    frame = pd.DataFrame({"X": [10, 20], "Odd": ["\ud800", 1]}, dtype=object)
    assert envdiff.run('read "t.csv" as T with\n  X : number', inputs={"T": frame})["T.X"].tolist() == [10, 20]
    frame.loc["Total"] = [30, None]
    with pytest.raises(envdiff.EnvdiffError, match="line 3: the row `Total`"):
        envdiff.run('read "t.csv" as T with\n  X : number', inputs={"T": frame})


def test_a_small_decimal_keeps_its_digits_as_text(tmp_path):
    digits = ["0.000000000", "-0.000000012", "0.000000001", "12.500000000"]
    _, parquet, _, *frames = runs(tmp_path, {"X": list(map(Decimal, digits))}, "  X : text")
    for run in (parquet, *frames):
        assert run()["X"].tolist() == digits


def test_doubled_carriage_returns_make_no_lines(tmp_path):
    (tmp_path / "t.csv").write_bytes(b'X\r\r\n1\r\r\n""\r\r\n3\r\r\n')
    assert envdiff.run('read "t.csv" as T with\n  X : number?', data=tmp_path)["T.X"].tolist() == [1, 0, 3]


def test_repeated_texts_of_polars_keep_their_gaps():
    texts = ["a", None, "a text of more than twelve bytes", ""] * 50
    frame = pl.concat([pl.DataFrame({"X": texts})] * 2, rechunk=False)
    result = envdiff.run('read "t.csv" as T with\n  X : text?\nT.No = isMissing(T.X)', inputs={"T": frame})
    assert result["T.X"].tolist() == [text or "" for text in 2 * texts]
    assert result["T.No"].tolist() == [not text for text in 2 * texts]


@pytest.mark.parametrize(
    "cells", [np.array([], str), pd.Series([], dtype="string[python]"), pd.Categorical([], pd.Index(["a"], object))]
)
def test_an_empty_column_of_text_stays_text(cells):
    assert envdiff.run('n = count(T.X == "a")', inputs={"T": {"X": cells}})["n"] == 0


def test_a_month_of_numpy_is_its_first_day():
    assert envdiff.run("x = start", inputs={"start": np.datetime64("2025-03")})["x"] == date(2025, 3, 1)


@pytest.mark.parametrize(
    ("label", "total", "is_refused"),
    [
        ("**Total**", 34_700, True),
        ("\xa0Totale\xa0", 34_700, True),
        ("Total-North", 34_700, True),
        ("Total", 35_000, True),
        ("Total", 30_000, False),
        ("Total Care", 35_000, False),
        ("Totally", 34_700, False),
    ],
)
def test_labels_and_roundings_of_a_total(label, total, is_refused):
    inputs = {"T": {"Key": ["a", "b", label], "X": [12_340, 22_360, total]}}
    with pytest.raises(envdiff.EnvdiffError, match="total of others") if is_refused else nullcontext():
        assert envdiff.run('read "t.csv" as T with\n  X : number', inputs=inputs)["T.X"][-1] == total


def test_a_proposed_read_fits_every_file_of_a_pattern(tmp_path):
    (tmp_path / "a.csv").write_text("Code,X\n1,2\n")
    (tmp_path / "b.csv").write_text("Code,X\nb,\n")
    assert propose(tmp_path, "*.csv").splitlines()[1:] == ["  Code : text", "  X : number?"]
