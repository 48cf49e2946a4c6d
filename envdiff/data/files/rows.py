"""The rows of a CSV or TSV text as Python's `csv` splits them: slowly, but knowing each one's physical line."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple

from envdiff.data.files import headers, paths
from envdiff.data.files.request import Request, shown

BLANK = " \t"
_SEPARATORS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_LONGEST_CELL = 1 << 27
_HEAD_LINES = 1000  # so that a quote left open does not take the search for the header through the whole file


class Row(NamedTuple):
    line: int  # the physical line on which it starts
    last_line: int
    cells: list[str]
    source: str


@dataclass(frozen=True)
class Dialect:
    """One way to split a file's text."""

    request: Request
    text: str
    separator: str
    padded: bool = False  # a space follows each separator
    has_one_column: bool = False

    @property
    def counts_quotes(self) -> bool:
        """Whether a row of `""` is a line of empty cells, as it is where that line has no other way to be written."""
        return self.has_one_column or self.request.only_text

    def rows(self, after: int, until: int | None = None, strict: bool = False) -> Iterator[Row]:
        """The rows that are not empty, between two physical lines."""
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for match in islice(_LINE.finditer(self.text), after, until):
                taken.append(match[0])
                yield match[0]

        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.request.settings.quotes else csv.QUOTE_NONE
        reader = csv.reader(
            lines(), delimiter=self.separator, quoting=quoting, skipinitialspace=self.padded, strict=strict
        )
        line, counts_quotes = after + 1, self.counts_quotes
        try:
            for cells in reader:
                source = "".join(taken)
                if "".join(cells).strip(BLANK) or (counts_quotes and '"' in source):
                    yield Row(line, line + len(taken) - 1, cells, source)
                line += len(taken)
                taken.clear()
        except csv.Error:
            problem = "a quote is not closed where its cell ends. If quotes are plain text here, add `quotes: false`."
            raise self.request.error(problem, f"line {line}") from None

    def head(self) -> list[Row]:
        skip = self.request.settings.skip
        return list(islice(self.rows(skip, skip + _HEAD_LINES), headers.SEARCHED_ROWS))

    def body(self, header: Row) -> Iterator[Row]:
        """The rows between the header and the footer, none of them ragged."""
        held: deque[Row] = deque()  # these may turn out to be the footer
        for latest in self.rows(header.last_line, strict=True):
            held.append(latest)
            if len(held) > (self.request.settings.footer or 0):
                if len((row := held.popleft()).cells) != len(header.cells):
                    raise self.request.error(self._ragged(header, row), f"line {row.line}")
                yield row

    def tightened(self) -> Dialect:
        """Without the spaces that DuckDB overlooks beside a quoted cell, so that both give the same cells."""
        if not self.request.settings.quotes or (' "' not in self.text and '" ' not in self.text):
            return self
        inner = rf"[^{re.escape(self.separator)}\r\n]"
        return replace(self, text=re.sub(rf'(?<!{inner}) ?("[^"]*+(?:""[^"]*+)*+") *(?!{inner})', r"\1", self.text))

    def below(self, header: Row) -> str:
        return self.text[next(islice(_LINE.finditer(self.text), header.last_line - 1, None)).end() :]

    def last_cells(self) -> list[str]:
        """Roughly: enough to see how the last row is labelled."""
        tail = self.text[-4096:].rstrip(f'{BLANK}{self.separator}"\r\n')
        return [cell.strip(' "') for line in tail.splitlines()[-1:] for cell in line.split(self.separator)]

    def _ragged(self, header: Row, row: Row) -> str:
        count, width = len(row.cells), len(header.cells)
        problem = f"the row {shown(row.source.strip())} has {count} cell{'s' * (count > 1)}, and the header has {width}"
        if not (row.cells[width:] or header.cells[count:])[-1].strip():
            return f"{problem}. One of them ends with a {shown(self.separator)} too many."
        if count > width:
            last = shown(header.cells[-1].strip())
            return (
                f"{problem}, up to column {last}. A cell that holds {shown(self.separator)} must be in double quotes."
            )
        lacking = shown(header.cells[count].strip())
        return f"{problem}: it ends before column {lacking}. If it is a note below the table, set `footer`."


def find_header(request: Request, text: str) -> tuple[Dialect, Row]:
    """The separator and the row that together give the most declared names."""
    separators = request.settings.separator or dict.fromkeys(paths.usual_separator(request.name) + _SEPARATORS)
    dialects = [Dialect(request, text, separator, padded) for padded in (False, True) for separator in separators]
    candidates = [(dialect, row) for dialect in dialects for row in dialect.head()]
    if not candidates:
        raise request.error(f"the file is empty{' after the lines to `skip`' * bool(request.settings.skip)}.")
    dialect, header = max(candidates, key=lambda pair: (*headers.likeness(request, pair[1].cells), -pair[1].line))

    if len(header.cells) > 1:
        rows = (row for row in dialect.head() if row.line >= header.line)
        padded = dialect.padded or all(_is_padded(row, dialect.separator) for row in rows)
        return replace(dialect, padded=padded), header
    dialect = replace(dialect, has_one_column=True)
    if not request.only_text and not request.settings.separator:
        return replace(dialect, separator="\t"), header  # with one column, a comma is part of the number or date
    return dialect, header


def _is_padded(row: Row, separator: str) -> bool:
    unquoted = re.sub(r'"[^"]*"', '"', row.source).rstrip("\r\n") + " "
    return unquoted.count(f"{separator} ") == unquoted.count(separator)
