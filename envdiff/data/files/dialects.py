"""Finds the header and the separator of a text file, and the physical line of a row that a message names.

These take a few rows, or follow a fault, so Python's `csv` serves. It splits rows as Arrow does.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

from envdiff.data.cells import headers
from envdiff.data.cells.request import Request, shown
from envdiff.data.files.rows import BLANK

LONGEST_ROW = 1 << 27
_SEPARATORS = ",;\t|"
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_HEAD_LINES = 1000  # so that a quote left open does not take the search for the header through the whole file


class Row(NamedTuple):
    line: int  # the physical line on which it starts
    last_line: int
    end: int  # in bytes
    cells: list[str]
    source: str

    @property
    def is_blank(self) -> bool:
        return not "".join(self.cells).strip(BLANK)


class Dialect(NamedTuple):
    """One way to split a file."""

    request: Request
    data: bytes  # in UTF-8
    separator: str
    padded: bool = False  # a space follows each separator

    def rows(self, after: int, until: int | None = None, strict: bool = False) -> Iterator[Row]:
        """The rows between two physical lines."""
        taken: list[re.Match[bytes]] = []

        def lines() -> Iterator[str]:
            for match in islice(_LINE.finditer(self.data), after, until):
                taken.append(match)
                yield match[0].decode()

        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.request.settings.quotes else csv.QUOTE_NONE
        reader = csv.reader(
            lines(), delimiter=self.separator, quoting=quoting, skipinitialspace=self.padded, strict=strict
        )
        line = after + 1
        try:
            for cells in reader:
                start, end = taken[0].start(), taken[-1].end()
                yield Row(line, line + len(taken) - 1, end, cells, self.data[start:end].decode())
                line += len(taken)
                taken.clear()
        except csv.Error as error:
            problem = "a quote is not closed where its cell ends. If quotes are plain text here, add `quotes: false`."
            problem = f"a cell is longer than {LONGEST_ROW:,} characters." if "limit" in str(error) else problem
            raise self.request.error(problem, f"line {line}") from None

    def head(self, after: int) -> Iterator[Row]:
        rows = (row for row in self.rows(after, after + _HEAD_LINES) if not row.is_blank)
        return islice(rows, headers.SEARCHED_ROWS)

    def tightened(self, start: int) -> Dialect:
        """From `start` on, without the padding, nor one space before a quoted cell and any after it."""
        separator = re.escape(self.separator)
        quoted = r'("[^"]*+(?:""[^"]*+)*+")' if self.request.settings.quotes else "((?!))"
        cell = rf"{quoted} *(?![^{separator}\r\n])"
        pattern = rf"(?<![^{separator}\r\n])" + (f"(?: *{cell}| +)" if self.padded else f" ?{cell}")
        body = re.sub(pattern, r"\1", self.data[start:].decode())
        return self._replace(data=self.data[:start] + body.encode(), padded=False)


def find_header(request: Request, data: bytes, usual_separator: str) -> tuple[Dialect, Row]:
    """The separator and the row that together give the most declared names."""
    separators = request.settings.separator or dict.fromkeys(usual_separator + _SEPARATORS)
    dialects = [Dialect(request, data, separator, padded) for padded in (False, True) for separator in separators]
    dialect, skip = dialects[0], request.settings.skip
    header = next(dialect.head(skip), None)
    if header is None or not (any(map(str.strip, header.cells[1:])) and headers.is_complete(request, header.cells)):
        candidates = [(dialect, row) for dialect in dialects for row in dialect.head(skip)]
        if not candidates:
            raise request.error(f"the file is empty{' after the lines to `skip`' * bool(skip)}.")
        dialect, header = max(candidates, key=lambda pair: (*headers.likeness(request, pair[1].cells), -pair[1].line))
    if len(header.cells) > 1:
        is_padded = _is_padded(header, dialect) and all(
            _is_padded(row, dialect) for row in dialect.head(header.last_line)
        )
        return dialect._replace(padded=dialect.padded or is_padded), header
    if not request.only_text and not request.settings.separator:
        return dialect._replace(separator="\t"), header  # with one column, a comma is part of the number or date
    return dialect, header


def _is_padded(row: Row, dialect: Dialect) -> bool:
    unquoted = re.sub(r'"[^"]*"', '"', row.source).rstrip("\r\n") + " "
    return unquoted.count(f"{dialect.separator} ") == unquoted.count(dialect.separator)


def ragged(row: Row, header: Row, separator: str) -> str:
    count, width = len(row.cells), len(header.cells)
    problem = f"the row {shown(row.source.strip())} has {count} cell{'s' * (count > 1)}, and the header has {width}"
    if not (row.cells[width:] or header.cells[count:])[-1].strip():
        return f"{problem}. One of them ends with a {shown(separator)} too many."
    if count > width:
        last = shown(header.cells[-1].strip())
        return f"{problem}, up to column {last}. A cell that holds {shown(separator)} must be in double quotes."
    lacking = shown(header.cells[count].strip())
    return f"{problem}: it ends before column {lacking}. If it is a note below the table, set `footer`."
