"""A file's declared cells, held or viewed by DuckDB, from where they are fetched into NumPy.

Whatever the format, the relation `cells` has a `line` from 0 and the columns `c0`, `c1`, … in the order of the
fields. So no name from a script or a file is ever part of a query, and other text enters only through `literal`.
"""

from __future__ import annotations

import csv
import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array
from envdiff.data.files.request import Request

SLICE_LINES = 1 << 21  # fetched at a time, so that no whole column ever exists in a wide form
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum|summe|gesamt|total général)\s*:?\s*", re.IGNORECASE)
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_file_cache": False,
    "temp_directory": "",
}


@contextmanager
def connected() -> Iterator[Any]:
    import duckdb

    with duckdb.connect(config=_SETTINGS) as database:
        database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        try:
            yield database
        except RuntimeError as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # DuckDB wraps Ctrl-C
                raise error.__cause__ from None
            raise


def reason(error: Exception) -> str:
    """DuckDB's error in one printable line. Where it passes on the system's error, that alone."""
    if code := re.search(r'"errno":"(\d+)"', str(error)):
        return os.strerror(int(code[1]))
    return "".join(filter(str.isprintable, str(error).partition("\n")[0]))


def literal(text: str) -> str:
    """Text for a query. Binding a parameter instead makes DuckDB import pandas, which takes half a second."""
    return "'" + text.replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    return literal(glob.escape(str(path)))


def csv_scan(path: Path, width: int, dialect: str) -> str:
    """Splits a file into the text columns `f0`, `f1`, …, with nothing guessed and nothing taken for a null."""
    columns = ", ".join(f"f{position}: 'VARCHAR'" for position in range(width))
    fixed = "auto_detect = false, header = false, hive_partitioning = false, compression = 'none'"
    # DuckDB overlooks surplus cells that spell its null, so that is what no cell can be without quotes.
    nulls = "nullstr = chr(10), allow_quoted_nulls = false"
    return f"read_csv({file_literal(path)}, columns = {{{columns}}}, {fixed}, {nulls}, {dialect})"


def load(database: Any, columns: Sequence[str], rows: str) -> None:
    """Makes `cells` from an expression for each field, and a `FROM` clause."""
    named = ", ".join(f"{expression} AS c{column}" for column, expression in enumerate(columns))
    database.execute(f"CREATE OR REPLACE TABLE loaded AS SELECT {named} {rows}")
    database.execute("CREATE OR REPLACE VIEW cells AS SELECT rowid AS line, * FROM loaded")


def load_rows(database: Any, rows: Iterable[Sequence[str]], width: int) -> None:
    """Hands over rows that Python has split. A file is by far the quickest way in."""
    with TemporaryDirectory() as scratch:
        path, longest = Path(scratch, "rows.csv"), 1 << 20
        with path.open("w", encoding="utf-8", errors="replace", newline="") as stream:
            writer = csv.writer(stream, quoting=csv.QUOTE_ALL)
            writer.writerow(["header"] * width)
            for row in rows:
                longest = max(longest, writer.writerow(row))
        dialect = f"""skip = 1, quote = '"', escape = '"', parallel = false, max_line_size = {4 * longest}"""
        load(database, [f"f{position}" for position in range(width)], f"FROM {csv_scan(path, width, dialect)}")


@dataclass
class Cells:
    request: Request
    database: Any
    place: Callable[[int], str]  # of a line, in the file's own terms
    last_row: Sequence[str] = ()  # all its cells, where a file may end with a total
    favours_point: bool = True  # whether `1.200` is 1.2 when nothing speaks against it

    def __post_init__(self) -> None:
        self.count: int = self.row("count(*)")[0]
        self.types = [str(each) for each in self.database.sql("SELECT * EXCLUDE (line) FROM cells").types]

    @property
    def total_label(self) -> str | None:
        """The cell that calls the last row a total, unless the script has said how the file ends."""
        return next(filter(_TOTAL.fullmatch, self.last_row), None) if self.request.settings.footer is None else None

    def row(self, expressions: str, condition: str = "true") -> tuple[Any, ...]:
        return self.database.execute(f"SELECT {expressions} FROM cells WHERE {condition}").fetchall()[0]

    def text(self, column: int, line: int) -> str:
        return self.row(f"CAST(c{column} AS VARCHAR)", f"line = {line}")[0] or ""

    def error(self, column: int, line: int, problem: str) -> EnvdiffError:
        if line == self.count - 1 and self.total_label:
            problem += " If this last row is a total, add `footer: 1` to the `read` instead."
        return self.request.error(problem, self.place(line), self.request.fields[column])

    def empty_error(self, column: int, line: int) -> EnvdiffError:
        type_ = self.request.fields[column].type
        return self.error(column, line, f"the cell is empty. Fill it, or declare the column as `{type_}?`.")

    def gather(self, expression: str, finish: Callable[[Array, int], Array]) -> Array:
        """An expression's value on each line. `finish` checks and narrows a slice, given its first line."""
        result = finish(np.zeros(0, np.int8), 0)
        for start in range(0, self.count, SLICE_LINES):
            query = f"SELECT {expression} AS value FROM cells WHERE line >= {start} AND line < {start + SLICE_LINES}"
            part = finish(self.database.sql(query).fetchnumpy()["value"], start)
            dtype = np.promote_types(result.dtype, part.dtype)
            if start == 0 or dtype != result.dtype:
                earlier, result = result[:start], np.empty(self.count, dtype)
                result[:start] = earlier
            result[start : start + len(part)] = part
        return result

    def distinct(self, expression: str) -> tuple[list[str], str]:
        """A text expression's values in order, and the expression for a line's position among them."""
        if self.count == 0:
            return [], "0"
        words = f"SELECT DISTINCT {expression} AS word FROM cells ORDER BY word"
        self.database.execute(f"CREATE OR REPLACE TYPE words AS ENUM ({words})")
        ((texts,),) = self.database.execute("SELECT enum_range(NULL::words)").fetchall()
        return texts, f"enum_code({expression}::words)"
