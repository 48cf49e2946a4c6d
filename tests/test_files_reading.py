"""Files as people save them give the clean file's table, or an error that names the place and the cure."""

import gzip
import re
import subprocess
import sys
import uuid
import zipfile
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import envdiff
from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Source, Span
from envdiff.base.values import FILE_TYPES, Type
from envdiff.data.files import Field, Option, check_read, parquet, read_table

SPAN = Span(Source("read"), 0, 4)
SALES = "Item:text On:date Units:number"
CLEAN = "Item,On,Units\n042,2025-03-14,2.5\nCrème,2025-04-01,1500\nNULL,2025-11-30,-7\n"
TABLE = [["042", "Crème", "NULL"], [date(2025, 3, 14), date(2025, 4, 1), date(2025, 11, 30)], [2.5, 1500, -7]]


def columns_of(folder, path, declared, **options):
    pairs = [each.split(":") for each in declared.split()]
    fields = [Field(name, Type(kind.rstrip("?")), kind.endswith("?"), SPAN) for name, kind in pairs]
    loaded = read_table(folder, path, fields, [Option(*each, SPAN) for each in options.items()], SPAN)
    return [each.column for each in loaded]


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
        *((column(""), f"X:{type_}", rf"line 2, column `X`.*empty.*`{type_}\?`") for type_ in FILE_TYPES),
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
    monkeypatch.setattr(parquet, "SLICE_LINES", 2)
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
        ([1.0, float("nan")], "number", "row 2.*NaN"),
        ([timedelta(1)], "number", "duration"),
        ([Decimal("0.5"), Decimal("1" * 17 + ".25")], "number", "row 2.*too many digits"),
        (pa.array([Decimal(10**40 + 1)], pa.decimal256(50, 0)), "number", "row 1.*too many digits"),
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
    code = "import sys, envdiff.data.files; print(*{'pyarrow', 'python_calamine', 'xlsxwriter'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.parametrize("header_end", ["\n", "\r\n"], ids=["tidy", "mixed line ends"])
def test_spaces_beside_a_quoted_cell_are_not_part_of_it(read, header_end):
    content = f'A,B{header_end}m,n\n"p, ""q"" ,r"  , "s,t"\na "b" ,5" \n'
    assert read(content, "A:text B:text") == [["m", 'p, "q" ,r', 'a "b" '], ["n", "s,t", '5" ']]


def test_a_quoted_empty_cell_is_a_line_of_a_one_column_file(read):
    assert read('A\n1\n""\n\n3\n\n', "A:number?") == [[1, 0, 0, 3]]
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


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, change(name, text))


def test_shared_and_prefixed_formulas_are_found(read, tmp_path):
    def change(name, text):
        text = text.replace("<f>A2</f>", '<f t="shared" si="0"/>')
        is_sheet = "worksheets/sheet" in name
        return re.sub(r"<(/?)(?=\w)", r"<\1x:", text).replace("xmlns=", "xmlns:x=") if is_sheet else text

    read({"S": [["A", "B"], [1, "=A2"]]}, "A:number", "t.xlsx")
    rewrite(tmp_path / "t.xlsx", change)
    with pytest.raises(EnvdiffError, match="row 2, column `B`.*never computed"):
        read(None, "A:number B:number?", "t.xlsx")


def test_one_sheet_does_not_affect_another(read, tmp_path):
    sheets = {"Data": [["A"], [0]], "Sums": [["B"], ["=1+1"]], "Broken": [["C"], [1]]}
    assert read(sheets, "A:number", "t.xlsx") == [[0]]
    rewrite(
        tmp_path / "t.xlsx",
        lambda name, text: text[: text.index("</row>")] if '"A2"' in text and "<v>1<" in text else text,
    )
    assert read(None, "A:number", "t.xlsx") == [[0]]
    with pytest.raises(EnvdiffError, match="damaged"):
        read(None, "C:number", "t.xlsx")


def test_a_merged_cell_has_its_value_in_all_that_it_covers(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for cells, value in {"A1:A2": "Store", "B1:C1": "Sales", "A3:A4": "North", "B4:C4": 7}.items():
            sheet.merge_range(cells, value)
        sheet.write_row("B2", ["X", "Y"])
        sheet.write_row("B3", [1, 2])
    assert read(None, "Store:text X:number Y:number", "t.xlsx") == [["North", "North"], [1, 7], [2, 7]]


def test_a_separator_may_end_every_row(read):
    assert read("A,B\n1,2,\n3,4, \n", "A:number B:number") == [[1, 3], [2, 4]]
    for content, line in (("A,B\n1,2,\n3,4\n", 2), ("A,B\n1,2,\n3,4,5\n", 3)):
        with pytest.raises(EnvdiffError, match=f"line {line}.*3 cells"):
            read(content, "A:number")


def test_a_footer_may_have_any_width_and_a_separator_be_any_sign(read):
    assert read('A§B\n1§x\n2§"y§"\nEnd§\n\nBy me\n', "B:text", separator="§", footer=2.0) == [["x", "y§"]]
    with pytest.raises(EnvdiffError, match="line 3.*1 cell"):
        read("A,B\n1,2\nNote\n3,4\n5,6\n", "A:number", footer=1.0)


def test_a_cell_of_forty_megabytes(read):
    assert list(map(len, read(f'A,B\n1,"{"x" * 40_000_000}"\n2,y\n', "B:text")[0])) == [40_000_000, 1]


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("a,3 b,4 Subtotal,7 c,5 d,1", 4),
        ("Total,7 a,3 b,4", 2),
        ("a,33 b,33 c,33 TOTAL:,100", 5),
        ("a,1.26 b,2.41 Total,4", 4),
        ("a,3 b,4 North_Total,7 c,5 South_Total,5", 4),
    ],
)
def test_a_total_is_never_counted_in_silence(read, rows, line):
    content = "A,B\n" + rows.replace(" ", "\n").replace("_", " ")
    with pytest.raises(EnvdiffError, match=f"line {line}: the row .* is the total"):
        read(content, "B:number")
    assert len(read(None, "B:number", totals="keep")[0]) == len(rows.split())


def test_a_name_that_holds_the_word_total_may_fit_by_chance(read):
    content = "A,B\nx,2\nPaste Total,2\ny,40\nPaste Total,9\nz,30\nPaste Total,1\n"
    assert read(content, "A:text B:number")[1] == [2, 2, 40, 9, 30, 1]


@pytest.mark.parametrize(
    ("type_", "files", "expected"),
    [
        ("number", ["1.200 3,5", "1.200"], [1200, 3.5, 1200]),
        ("number", ["1.200 3,5", "2.5"], [1200, 3.5, 2.5]),
        ("number", ["1.200 3,5", "1.200 2.5"], "ambiguous"),
        ("date", ["01/02/2025", "13/02/2025"], [date(2025, 2, 1), date(2025, 2, 13)]),
        ("date", ["01/02/2025 13/02/2025", "01/02/2025 02/13/2025"], "ambiguous"),
    ],
)
def test_the_files_of_a_pattern_are_judged_together(read, tmp_path, type_, files, expected):
    for number, cells in enumerate(files):
        (tmp_path / f"{number}.tsv").write_text(column(*cells.split(), separator="\t"))
    if isinstance(expected, list):
        assert read(None, f"X:{type_}", "*.tsv") == [expected]
    else:
        with pytest.raises(EnvdiffError, match=f"`0.tsv`, line 2.*{expected}"):
            read(None, f"X:{type_}", "*.tsv")


def test_a_folder_of_parquet_files_is_one_table(read, tmp_path):
    parts = {"store=a%2Fb": [1, 2], "store=__HIVE_DEFAULT_PARTITION__": ["3,5"], "store=x": [None], "_temporary": [9]}
    for name, values in parts.items():
        (folder := tmp_path / "[s]" / "year=2026" / name).mkdir(parents=True)
        pq.write_table(pa.table({"X": values}), folder / "part.parquet")
    expected = [[2026] * 4, ["", "a/b", "a/b", "x"], [3.5, 1, 2, 0]]
    assert read(None, "Year:number Store:text? X:number?", "[s]") == expected
    assert read(None, "Store:text", "[s]/*/store=x/*.parquet") == [["x"]]


def test_parquet_types_as_text_and_in_zones(read):
    key, midnight = uuid.UUID(int=2**100 + 5), datetime(2026, 7, 1, tzinfo=ZoneInfo("Europe/Paris"))
    content = {
        "Key": pa.array([key.bytes], pa.uuid()),
        "Huge": pa.array([Decimal(10**40 + 1)], pa.decimal256(50, 0)),
        "Single": pa.array([0.1], pa.float32()),
        "At": pa.array([datetime(2026, 1, 1, 8, 30, 10)], pa.timestamp("ns")),
        "Paris": pa.array([midnight], pa.timestamp("ns", "Europe/Paris")),
        "Number": [20260131],
        "price": [1],
        "Price": [2],
    }
    found = read(content, "Key:text Huge:text Single:text At:text Paris:date Number:date", "t.parquet")
    texts = [str(key), str(10**40 + 1), "0.1", "2026-01-01 08:30:10"]
    assert [cell for [cell] in found] == [*texts, date(2026, 7, 1), date(2026, 1, 31)]
    with pytest.raises(EnvdiffError, match="`price` and `Price`"):
        read(None, "Price:number", "t.parquet")


def test_an_interval_is_a_duration(read, tmp_path):
    duckdb.sql("SELECT INTERVAL 1 DAY AS X").write_parquet(str(tmp_path / "t.parquet"))
    with pytest.raises(EnvdiffError, match="duration"):
        read(None, "X:text", "t.parquet")


def test_is_missing_tells_the_cells_that_were_empty(tmp_path):
    (tmp_path / "t.csv").write_text("A,B,C\nx,0,1\n,,\n\ny, ,1\n,,\n")
    script = 'read "t.csv" as T with\n  A : text?\n  B : number?\n'
    result = envdiff.run(script + "T.B = if isMissing(T.B) then 9 else T.B\nT.Gone = isMissing(T.A)", data=tmp_path)
    assert result.table("T") == {"A": ["x", "", "y"], "B": [0, 9, 9], "Gone": [False, True, False]}
    with pytest.raises(EnvdiffError, match="declares with `\\?`"):
        envdiff.run(script + "  C : number\nT.Gone = isMissing(T.C)", data=tmp_path)
