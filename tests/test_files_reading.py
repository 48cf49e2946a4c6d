"""Files as people save them give the clean file's table, or an error that names the place and the cure."""

import gzip
import subprocess
import sys
import zipfile
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Source, Span
from envdiff.base.values import Type
from envdiff.data.files import Field, Option, cells, check_read, read_table

SPAN = Span(Source("read"), 0, 4)
SALES = "Item:text On:date Units:number"
CLEAN = "Item,On,Units\n042,2025-03-14,2.5\nCrème,2025-04-01,1500\nNULL,2025-11-30,-7\n"
TABLE = [["042", "Crème", "NULL"], [date(2025, 3, 14), date(2025, 4, 1), date(2025, 11, 30)], [2.5, 1500, -7]]


def columns_of(folder, path, declared, **options):
    pairs = [each.split(":") for each in declared.split()]
    fields = [Field(name, Type(kind.rstrip("?")), kind.endswith("?"), SPAN) for name, kind in pairs]
    return read_table(folder, path, fields, [Option(*each, SPAN) for each in options.items()], SPAN)


@pytest.fixture
def read(tmp_path):
    """Saves text, bytes, Arrow columns or sheets of rows, and reads them back as lists."""

    def read(content, declared=SALES, name="t.csv", **options):
        if name.endswith(".parquet") and isinstance(content, dict):
            pq.write_table(pa.table(content), tmp_path / name, row_group_size=3)
        elif isinstance(content, dict):
            book = openpyxl.Workbook()
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(tmp_path / name)
        elif content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return [column.to_numpy().tolist() for column in columns_of(tmp_path, name, declared, **options)]

    return read


def column(*texts, separator=";"):
    return f"Key{separator}X\n" + "".join(f'k{separator}"{text}"\n' for text in texts)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace("2.5", "2,5").replace("1500", "1.500"),
        CLEAN.replace("1500", '"1,500"'),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", "\n  \n"),
        CLEAN.replace("Item,On,Units", ' ITEM ,"on\n",units\u00a0'),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        '\ufeff"Item"' + CLEAN[4:],
        '\ufeff"Two\nlines"\n' + CLEAN,
        "\r\n\r\n" + CLEAN.replace("\n", "\r\n"),
        'Units\n"Exported\ntoday",by,the,till\n\n' + CLEAN,
        '"Sales" by day\n' + CLEAN,
        "Title\n" + CLEAN.replace("\n", "\r\n"),
        "\r\n" + CLEAN,
        CLEAN.replace("\n", "\r\n").replace("\r", "", 1),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.encode("cp1252"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
    ],
)
def test_ways_of_saving_give_one_table(read, content):
    assert read(content) == TABLE


def test_options_settle_what_cannot_be_recognised(read):
    assert read(CLEAN.replace(",", "~"), separator="~") == TABLE
    assert read(CLEAN.encode("mac-roman"), encoding="mac-roman") == TABLE
    assert read("Item,On,Units\n" + CLEAN + "3 rows\n\n", skip=1.0, footer=1.0) == TABLE
    assert read('A\tB\n"Big" box\t1\n', "A:text", quotes=False, separator="tab") == [['"Big" box']]


@pytest.mark.parametrize(
    "text", ["Ã©×÷¤", "20°C", "é", "ÿþ", "😀", "a\0b", " x ", "'t Hooft", "'007", "\x01", "x" * 3_000_000], ids=len
)
def test_text_stays_as_typed(read, text):
    assert read(f"A,B\n{text},{text}\n", "B:text") == [[text]]


def test_the_encoding_is_judged_on_the_whole_file(read):
    assert read(("A\n" + "plain\n" * 50_000 + "5 €\n").encode("cp1252"), "A:text")[0][-1] == "5 €"


def test_a_cell_that_repeats_a_name_is_not_the_header(read):
    assert read(",Name\n0,a\n1,Name\n2,b\n", "Name:text") == [["a", "Name", "b"]]


@pytest.mark.parametrize(
    ("texts", "separator", "expected"),
    [
        (["1.200", "+3", " .5 ", "1E3"], ",", [1.2, 3, 0.5, 1000]),
        (["1,200", "0.5", "12,34,567", "1'000.5"], ",", [1200, 0.5, 1234567, 1000.5]),
        (["1,200", "0,500"], ",", [1.2, 0.5]),
        (["1.200", "1\u00a0234,5", "−2,5e1"], ";", [1200, 1234.5, -25]),
        (["1.200", "1.234.567"], ";", [1200, 1234567]),
        (["1.200", "1.25"], ";", [1.2, 1.25]),
        (["9007199254740992", "1e300", "0.1234567890123456789"], ",", [2**53, 1e300, 0.1234567890123456789]),
    ],
)
def test_numbers(read, texts, separator, expected):
    assert read(column(*texts, separator=separator), "X:number") == [expected]


def test_an_option_or_another_column_settles_the_decimal_mark(read):
    assert read(column("1,200"), "X:number", decimal=".") == [[1200]]
    assert read(column("1.200", separator=","), "X:number", decimal=",") == [[1200]]
    assert read("A\tB\n1.200\t2,5\n", "A:number B:number") == [[1200], [2.5]]
    assert read("A\n2,5\n\n3\n", "A:number") == [[2.5, 3]]


@pytest.mark.parametrize(
    "texts",
    [
        ["2025-02-03T00:00:00Z", "2025-02-13 00:00"],
        ["2025/2/3", "20250213"],
        ["03.02.2025", "13.02.2025"],
        ["2/3/25", "2/13/25"],
        ["2/3/2025 12:00:00 AM", "2/13/2025 0:00"],
        ["3-Feb-25", "February 13th, 2025"],
    ],
)
def test_dates(read, texts):
    assert read(column(*texts), "X:date") == [[date(2025, 2, 3), date(2025, 2, 13)]]


def test_other_types_and_their_zeros(read):
    origin = date(1970, 1, 1)
    assert read(column("03/02/2025"), "X:date", dates="mdy") == [[date(2025, 3, 2)]]
    assert read(column("05/05/2025", ""), "X:date?") == [[date(2025, 5, 5), origin]]
    assert read(column("2026-W01", "2026-01-04", "2020-W53"), "X:week") == [
        [date(2025, 12, 29)] * 2 + [date(2020, 12, 28)]
    ]
    assert read(column("1969-03", "1969-03-31", "03/1969", "Mar 1969"), "X:month") == [[date(1969, 3, 1)] * 4]
    assert read(column("TRUE", "no", " Y", "0", ""), "X:boolean?") == [[True, False, True, False, False]]
    for separator in ",;":
        zeros = read(column("", separator=separator), "X:number? X:text? X:date? X:month?")
        assert zeros == [[0], [""], [origin], [origin]]
    assert read("A,B\n", "A:number A:text A:date B:boolean B:week") == [[]] * 5


@pytest.mark.parametrize(
    ("content", "declared", "message"),
    [
        *(
            (column("1", text, separator=separator), "X:number", r"`t.csv`, line 3, column `X`: .* number")
            for text in ["NaN", "inf", "1e999", "1_000", "+-1", "-+1", "0x1F", "5%", "1 2", "1,23,4"]
            for separator in ",;"
        ),
        (column("1", "1,200", separator=","), "X:number", r'line 3.*ambiguous.*decimal: "\."` .* 1200.* 1.200'),
        (column("1.200"), "X:number", "ambiguous.*decimal"),
        (column("1,5", "2.5"), "X:number", "line 3.*`2.5`.*decimal comma"),
        (column("1", "9007199254740993", separator=","), "X:number", "line 3.*too many digits.*`text`"),
        (column("01/01/2025", "01/02/2025"), "X:date", r'line 3.*ambiguous.*"dmy"` for 2025-02-01.*"mdy"'),
        (column("13/01/25"), "X:date", r"ambiguous.*ymd"),
        (column("13/01/2025", "01/13/2025"), "X:date", "line 3.*day first"),
        (column("2025-02-30"), "X:date", "`2025-02-30` is not a date"),
        (column("2025-02-03 08:30"), "X:date", "time of day"),
        (column("45000"), "X:date", "spreadsheet"),
        (column("2025-W53"), "X:week", "not a week"),
        (column("maybe"), "X:boolean", "not a boolean"),
        *((column(""), f"X:{type_}", rf"line 2, column `X`.*empty.*`{type_}\?`") for type_ in Type),
        ('Title\n\nA,B\n"x\ny",1\n\n,\nz,\x1b[2J\n', "B:number", r"line 8, column `B`: `\\x1b\[2J`"),
        ("A,B\n1,2\n3\n", "A:number", "line 3.*before column `B`"),
        ("A,B\n1,2\n3,4,5\n", "A:number", "line 3.*3 cells"),
        ("A,B\n1,2\n3,4,\n", "A:number", "line 3.*3 cells"),
        ('A,B\n1,"x\n2,y\n', "A:number", "line 2.*quote"),
        ("A,a\n1,2\n", "A:number", "more than once"),
        ("Title\nItem;Unit\n", "Units:number", "line 2, column `Units`.*`Item`, `Unit`. Did you mean `Unit`"),
        ("A,B\nx,1\ny,2\nTotal,3\n,\n", "B:number", "line 4.*`footer: 1`"),
        ("A,B,C\nx,2025-01-01,1\nTotal,,1\n", "B:date", "line 3.*empty.*`footer: 1`"),
        ("", "A:text", "empty"),
        ("A,B\n".encode("utf-16-le"), "A:text", "`encoding`"),
        (gzip.compress(b"A\n1\n"), "A:text", "extension"),
    ],
)
def test_faults_are_located(read, content, declared, message):
    with pytest.raises(EnvdiffError, match=message):
        read(content, declared)


def test_a_total_that_is_none_is_data(read):
    assert read("A,B\nShell,1\nEni,2\nTotal,5\n", "B:number") == [[1, 2, 5]]
    assert read("A,B\nShell,1\nEni,2\nTotal,3\n", "B:number", footer=0.0) == [[1, 2, 3]]


def test_columns_are_narrow_and_widen_between_slices(read, tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "SLICE_LINES", 2)
    numbers = {"A": [1, -128, 127, 0, 5], "B": [1, 2, 128, 3, 4], "C": [1, 2, 2**40, 3, 0.5]}
    others = {"D": ["z", "é", "Z", "z", "a"], "E": [date(2025, 1, 1)] * 5}
    declared = "A:number B:number C:number D:text E:date"
    assert read(numbers | others, declared, "t.parquet") == list((numbers | others).values())
    columns = columns_of(tmp_path, "t.parquet", declared)
    assert [each.values.dtype for each in columns] == [np.int8, np.int16, np.float64, np.int8, np.int32]
    assert columns[3].words.tolist() == ["Z", "a", "z", "é"]


def test_parquet_types(read):
    content = {
        'a"b': [Decimal("1.200"), None],
        "file_row_number": [7, 2**60 + 1],
        "At": pa.array([datetime(2025, 3, 14), None], pa.timestamp("ns")),
        "Utc": pa.array([datetime(2025, 3, 14)] * 2, pa.timestamp("ms", "UTC")),
        "Flag": [True, False],
        "Name": pa.array(["", "'=x"]).dictionary_encode(),
    }
    declared = 'a"b:number? file_row_number:text At:month? Utc:date Flag:boolean Name:text'
    assert read(content, declared, "it's [1].parquet") == [
        [1.2, 0],
        ["7", str(2**60 + 1)],
        [date(2025, 3, 1), date(1970, 1, 1)],
        [date(2025, 3, 14)] * 2,
        [True, False],
        ["", "'=x"],
    ]


@pytest.mark.parametrize(
    ("values", "type_", "message"),
    [
        ([1.0, float("nan")], "number?", "row 2.*`nan` is not a number"),
        ([1, 2**53 + 1], "number", "row 2.*`text`"),
        (["a", None], "text", "row 2.*empty"),
        ([datetime(2025, 1, 1), datetime(2025, 1, 1, 9)], "date", "row 2.*time of day"),
        ([[1], [2]], "number", "list"),
    ],
)
def test_parquet_faults(read, values, type_, message):
    with pytest.raises(EnvdiffError, match=message):
        read({"X": values}, f"X:{type_}", "t.parquet")


def test_workbooks(read):
    rows = [["Report"], [], [None, "item", "On", "Units"], *([None, *row] for row in zip(*TABLE, strict=True))]
    assert read({"Notes": [["Read me"]], "Data": rows}, name="t.xlsx") == TABLE
    assert read({"S": [["A", "B"], [1.234, 7], ["1,5", True]]}, "A:number B:text", "t.xlsx") == [
        [1.234, 1.5],
        ["7", "true"],
    ]
    assert read({"One": rows[:3], "Two": rows}, name="t.xlsx", sheet="two") == TABLE
    with pytest.raises(EnvdiffError, match='ambiguous.*sheet: "One"'):
        read(None, name="t.xlsx")
    with pytest.raises(EnvdiffError, match="sheet `S`, row 3, column `A`.*#DIV/0!"):
        read({"S": [["A"], [], ["#DIV/0!"]]}, "A:number?", "t.xlsx")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.gz"])
@pytest.mark.parametrize("content", [b"", CLEAN, gzip.compress(CLEAN.encode(), mtime=0)[:-9]])
def test_damaged_files_are_refused(read, name, content):
    with pytest.raises(EnvdiffError, match=f"{name}.*(damaged|empty)"):
        read(content, name=name)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_failure_of_duckdb_is_not_blamed_on_the_file(read, name, monkeypatch):
    monkeypatch.setattr(cells.Cells, "row", lambda self, *_: self.database.execute("SELECT nothing"))
    with pytest.raises(EnvdiffError, match="DuckDB failed while reading it .*nothing"):
        read({"A": [1]} if name == "t.parquet" else "A\n1\n", "A:number", name)


def test_patterns_append_files_in_order(read, tmp_path):
    (tmp_path / "s-2.csv.gz").write_bytes(gzip.compress(b"B;A\n0,5;a\n"))
    (tmp_path / "s-1.csv.gz").write_bytes(gzip.compress(b"A,B\nz,1\n"))
    (tmp_path / "s-3.csv.gz").write_bytes(gzip.compress(b"A,B\n"))
    assert read(None, "A:text B:number", "/s-*.csv.gz") == [["z", "a"], [1, 0.5]]
    with pytest.raises(EnvdiffError, match="No file matches"):
        read(None, name="x*.csv")
    with pytest.raises(EnvdiffError, match="not found.*Did you mean `s-"):
        read(None, name="s1.csv.gz")


@pytest.mark.parametrize(
    "path", ["../secret.csv", "a/../../secret.csv", "..\\secret.csv", "link.csv", "*.csv", "up/*.csv"]
)
def test_reading_stays_in_the_data_folder(tmp_path, path):
    (folder := tmp_path / "data").mkdir()
    (tmp_path / "secret.csv").write_text(CLEAN)
    (folder / "link.csv").symlink_to(tmp_path / "secret.csv")
    (folder / "up").symlink_to(tmp_path)
    with pytest.raises(EnvdiffError, match="outside the data folder"):
        columns_of(folder, path, SALES)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("file:///t.csv", [], "URL"),
        ("t.xls", [], "extension"),
        ("t.csv", [("date", "dmy")], "Did you mean `dates`"),
        ("t.csv", [("dates", "uk")], "dmy"),
        ("t.csv", [("skip", 1.5)], "whole"),
        ("t.csv", [("encoding", "base64")], "encoding"),
        ("t.csv", [("sheet", "One")], "does not apply"),
        ("t.csv", [("skip", 1.0), ("Skip", 1.0)], "twice"),
    ],
)
def test_the_checker_needs_no_disk(path, options, message):
    with pytest.raises(EnvdiffError, match=message):
        check_read(path, [Option(*each, SPAN) for each in options], SPAN)


def test_too_many_lines_are_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_LINES", 2)
    with pytest.raises(EnvdiffError, match="3 lines"):
        read({"X": [1, 2, 3]}, "X:number", "t.parquet")


def test_importing_loads_no_reader():
    code = "import sys, envdiff.data.files; print(*{'duckdb', 'python_calamine', 'xlsxwriter'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.parametrize("header_end", ["\n", "\r\n"], ids=["tidy", "mixed line ends"])
def test_spaces_beside_a_quoted_cell_are_not_part_of_it(read, header_end):
    content = f'A,B{header_end}m,n\n"p, ""q"" ,r"  , "s,t"\na "b" ,5" \n'
    assert read(content, "A:text B:text") == [["m", 'p, "q" ,r', 'a "b" '], ["n", "s,t", '5" ']]


def test_a_quoted_empty_cell_is_a_line_of_a_one_column_file(read):
    assert read('A\n1\n""\n\n3\n', "A:number?") == [[1, 0, 3]]
    with pytest.raises(EnvdiffError, match="line 3.*empty"):
        read(None, "A:number")


def test_a_formula_that_was_never_computed_is_refused(read, tmp_path):
    with pytest.raises(EnvdiffError, match="row 2, column `B`.*never computed"):
        read({"Sheet": [["A", "B"], [1, "=A2*2"]]}, "A:number B:number?", "t.xlsx")
    assert read(None, "A:number", "t.xlsx") == [[1]]
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:  # which saves 0 unless it is told the value
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["A", "B"])
        sheet.write_formula(1, 0, "=1+1", value=2)
        sheet.write_formula(1, 1, "=A2*2")
    assert read(None, "A:number", "t.xlsx") == [[2]]
    with pytest.raises(EnvdiffError, match="never computed"):
        read(None, "B:number", "t.xlsx")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damage_to_another_sheet_is_named(read, tmp_path, compression):
    read({"Sheet": [["A"], [1]]}, "A:number", "t.xlsx")
    path, name = tmp_path / "t.xlsx", "xl/worksheets/other.xml"
    with zipfile.ZipFile(path, "a", compression) as archive:
        archive.writestr(name, "<worksheet/>" * 50)
    content = bytearray(path.read_bytes())
    content[content.index(name.encode()) + len(name)] = 0xFF  # the first byte of its data
    with pytest.raises(EnvdiffError, match="xlsx workbook, or it is damaged"):
        read(bytes(content), "A:number", "t.xlsx")
