"""CSV and TSV.

DuckDB splits a regular file. Python's `csv` finds the header, knows physical lines, and takes over when DuckDB
refuses: it either names the faulty line or splits a file that is merely untidy.
"""

from __future__ import annotations

import csv
import gzip
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from envdiff import limits
from envdiff.files import headers, paths
from envdiff.files.cells import Cells, csv_scan, literal, load, load_rows
from envdiff.files.request import Request, shown
from envdiff.values import Type

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits is taken
_SEPARATORS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_LONGEST_CELL = 1 << 27
_BLANK = " \t"


class _Row(NamedTuple):
    line: int  # the physical line on which it starts
    number: int  # from 1, empty rows included
    cells: list[str]
    source: str


@dataclass(frozen=True)
class _Dialect:
    """One way to split a file's text."""

    request: Request
    text: str
    separator: str
    padded: bool = False  # a space follows each separator

    def rows(self, strict: bool = False) -> Iterator[_Row]:
        """The rows that are not empty, after the lines to skip."""
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for match in islice(_LINE.finditer(self.text), self.request.settings.skip, None):
                taken.append(match[0])
                yield match[0]

        reader = csv.reader(
            lines(),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.request.settings.quotes else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=strict,
        )
        line, keeps_quoted = self.request.settings.skip + 1, self.keeps_quoted_rows
        try:
            for number, cells in enumerate(reader, 1):
                source = "".join(taken)
                if "".join(cells).strip(_BLANK) or (keeps_quoted and '"' in source):
                    yield _Row(line, number, cells, source)
                line += len(taken)
                taken.clear()
        except csv.Error:
            problem = "a quote is not closed where its cell ends. If quotes are plain text here, add `quotes: false`."
            raise self.request.error(problem, f"line {line}") from None

    @property
    def keeps_quoted_rows(self) -> bool:
        """A row of `""` is how a table of text alone writes a line of empty texts."""
        return all(field.type is Type.TEXT for field in self.request.fields)

    def head(self) -> list[_Row]:
        return list(
            islice(
                replace(self, text=self.text[: 1 << 22] if not self.request.settings.skip else self.text).rows(),
                headers.SEARCHED_ROWS,
            )
        )


def read(request: Request, database: Any) -> Cells:
    import duckdb

    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    text, is_utf8 = _decoded(request)
    dialect, header = _find_header(request, text)
    positions = headers.positions(request, header.cells, f"line {header.line}")
    width = _width(dialect, header)

    is_loaded = False
    if not (dialect.padded or request.settings.skip or request.settings.footer or _may_have_quoted_rows(dialect)):
        with suppress(duckdb.InvalidInputException), TemporaryDirectory() as scratch:
            path = request.path
            if paths.is_compressed(request.name) or not is_utf8:
                (path := Path(scratch, "plain.csv")).write_text(text, "utf-8", "replace", newline="")
            load(database, _query(dialect, path, header, width, positions))
            is_loaded = True
    if not is_loaded:
        rows = ([row.cells[position] for position in positions] for row in _checked_rows(dialect, header, width))
        load_rows(database, rows, len(positions))

    def place(line: int) -> str:
        row = next(islice(_below(dialect, header), line, None), None)
        return f"line {row.line}" if row else f"row {line + 1} below the header"

    return Cells(request, database, place, favours_point=dialect.separator != ";")


def _decoded(request: Request) -> tuple[str, bool]:
    """The file's text, and whether it is stored as UTF-8."""
    from charset_normalizer import from_bytes

    data = _content(request)
    names = [request.settings.encoding] if request.settings.encoding else _ENCODINGS
    matches = from_bytes(data, cp_isolation=names, threshold=float("inf"), preemptive_behaviour=False)
    match = min(
        matches,
        key=lambda match: match.encoding != "utf_8" and "utf_8" not in match.could_be_from_charset,
        default=None,
    )
    if match is None or "\0" in str(match).lstrip()[:4] or data.startswith((b"PK\3\4", b"PAR1")):
        tried = request.settings.encoding or "UTF-8, UTF-16 or Windows-1252"
        raise request.error(f"this is not text in {tried}. Check its extension, or name its `encoding`.")
    return str(match).removeprefix("\ufeff"), "utf_8" in match.could_be_from_charset


def _content(request: Request) -> bytes:
    what = f"Reading `{request.name}`"
    if not paths.is_compressed(request.name):
        limits.require_memory(4 * request.path.stat().st_size, what, request.span)
        return request.path.read_bytes()
    parts: list[bytes] = []
    with gzip.open(request.path) as stream:
        while part := stream.read(1 << 24):
            parts.append(part)
            limits.require_memory(3 * len(parts) * len(part), what, request.span)
    return b"".join(parts)


def _find_header(request: Request, text: str) -> tuple[_Dialect, _Row]:
    """The separator and the row that together give the most declared names."""
    usual = paths.usual_separator(request.name)
    dialects = [
        _Dialect(request, text, each) for each in request.settings.separator or dict.fromkeys(usual + _SEPARATORS)
    ]
    dialects += [replace(each, padded=True) for each in dialects]
    candidates = [(each, row) for each in dialects for row in each.head()]
    if not candidates:
        raise request.error(f"the file is empty{' after the lines to `skip`' * bool(request.settings.skip)}.")
    dialect, header = max(candidates, key=lambda pair: (*headers.likeness(request, pair[1].cells), -pair[1].line))

    if len(header.cells) == 1:
        if request.fields[0].type is Type.NUMBER and not request.settings.separator:
            return replace(dialect, separator="\t"), header  # a comma belongs to the number
        return dialect, header
    spaced = f"{dialect.separator} "
    rows = [row for row in dialect.head() if row.line >= header.line]
    if dialect.separator != " " and all(row.source.count(spaced) >= len(header.cells) - 1 for row in rows):
        dialect = replace(dialect, padded=all(_is_padded(row, spaced) for row in rows))
    return dialect, header


def _is_padded(row: _Row, spaced: str) -> bool:
    unquoted = re.sub(r'"[^"]*"', "", row.source)
    return unquoted.count(spaced) == unquoted.count(spaced[0])


def _below(dialect: _Dialect, header: _Row, strict: bool = False) -> Iterator[_Row]:
    settings = replace(dialect.request.settings, skip=header.line - 1 + len(_LINE.findall(header.source)))
    return replace(dialect, request=replace(dialect.request, settings=settings)).rows(strict)


def _width(dialect: _Dialect, header: _Row) -> int:
    """The header's width, or the rows' if they all differ from it by empty cells at the end."""
    rows = list(islice(_below(dialect, header), headers.SEARCHED_ROWS))
    widths = {len(row.cells) for row in rows}
    if len(rows) > 1 and len(widths) == 1:
        shared = min(*widths, len(header.cells))
        if len(header.cells) - shared == 1 and not header.cells[-1].strip():
            return shared
    return len(header.cells)


def _may_have_quoted_rows(dialect: _Dialect) -> bool:
    return dialect.keeps_quoted_rows and re.search(r'[\r\n]"[ \t]*"', dialect.text) is not None


def _query(dialect: _Dialect, path: Path, header: _Row, width: int, positions: list[int]) -> str:
    quote = literal('"' if dialect.request.settings.quotes else "")
    options = f"skip = {header.number}, delim = {literal(dialect.separator)}, quote = {quote}, escape = {quote}"
    columns = ", ".join(f"f{position} AS c{column}" for column, position in enumerate(positions))
    everything = ", ".join(f"f{position}" for position in range(width))
    # The first test spares nearly every row the second, which is slow.
    filled = f"CASE WHEN f0 >= '!' THEN true ELSE trim(concat({everything}), {literal(_BLANK)}) <> '' END"
    return f"SELECT {columns} FROM {csv_scan(path, width, options)} WHERE {filled}"


def _checked_rows(dialect: _Dialect, header: _Row, width: int) -> Iterator[_Row]:
    held: deque[_Row] = deque()  # these may turn out to be the footer
    footer = dialect.request.settings.footer or 0
    for latest in _below(dialect, header, strict=True):
        held.append(latest)
        if len(held) > footer:
            if len((row := held.popleft()).cells) != width:
                raise dialect.request.error(_ragged(dialect, header, row), f"line {row.line}")
            yield row


def _ragged(dialect: _Dialect, header: _Row, row: _Row) -> str:
    count, width = len(row.cells), len(header.cells)
    problem = f"this row has {count} cell{'s' * (count > 1)} and the header has {width} columns"
    if count >= width:
        cure = f"A cell that holds {shown(dialect.separator)} must be in double quotes."
    else:
        cure = (
            f"It ends before column {shown(header.cells[count].strip())}. `footer: 1` leaves out a last row of notes."
        )
    return f"{problem}: {shown(row.source.strip())}. {cure}"
