"""CSV and TSV, by the quickest of three ways that takes the file.

1. DuckDB splits it and converts its numbers and dates, if they are all written as programs write them.
2. DuckDB splits it, and the cells stay text for the full rules to judge.
3. Python splits a file that is untidy, or names the line at fault.
"""

from __future__ import annotations

import gzip
import math
import re
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from envdiff.base.values import CALENDAR_TYPES, Type
from envdiff.data.files import headers, numbers, paths
from envdiff.data.files.cells import Cells, csv_scan, literal, load, load_rows
from envdiff.data.files.request import Request
from envdiff.data.files.rows import BLANK, Dialect, Row, find_header

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read(request: Request, database: Any) -> Cells:
    text, is_utf8 = _decoded(request)
    dialect, header = find_header(request, text)
    positions = headers.positions(request, header.cells, f"line {header.line}")
    favours_point = dialect.separator != ";"

    with TemporaryDirectory() as scratch:
        is_loaded = False
        if _suits_duckdb(dialect):
            path, skip = request.path, 1
            if paths.is_compressed(request.name) or not is_utf8 or not _is_skippable(dialect, header):
                path, skip = Path(scratch, "body.csv"), 0
                path.write_text(dialect.below(header), "utf-8", "replace", newline="")
            is_loaded = _load(database, _split(dialect, path, skip, header), request, positions, favours_point)
        if not is_loaded:
            rows = ([row.cells[position] for position in positions] for row in dialect.tightened().body(header))
            load_rows(database, rows, len(positions))

    def place(line: int) -> str:
        row = next(islice(dialect.tightened().rows(header.last_line), line, None), None)
        return f"line {row.line}" if row else f"row {line + 1} below the header"

    return Cells(request, database, place, dialect.last_cells(), favours_point)


def _decoded(request: Request) -> tuple[str, bool]:
    """The file's text, and whether it is known to be stored as UTF-8."""
    from charset_normalizer import from_bytes

    data, encoding = _content(request), request.settings.encoding
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff"), False
        except ValueError as error:
            raise request.error(f"this is not text in the `encoding` {encoding} ({error}).") from None
    # With a sample of one byte, the first encoding that fits wins. Judging the text would take `20°C` for `20Â°C`.
    match = from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise request.error(
            "this is not text in UTF-8, UTF-16 or Windows-1252. Check its extension, or name its `encoding`."
        )
    return str(match), match.encoding == "utf_8"


def _content(request: Request) -> bytes:
    if not paths.is_compressed(request.name):
        request.require_memory(4 * request.path.stat().st_size)
        return request.path.read_bytes()
    parts: list[bytes] = []
    with gzip.open(request.path) as stream:
        while part := stream.read(1 << 24):
            parts.append(part)
            request.require_memory(3 * len(parts) * len(part))
    return b"".join(parts)


def _suits_duckdb(dialect: Dialect) -> bool:
    request = dialect.request
    if dialect.padded or request.settings.skip or request.settings.footer:
        return False
    if "\r" in dialect.text and re.search(r"\r(?!\n)|\n(?<!\r\n)", dialect.text):  # mixed line ends can lose rows
        return False
    # It cannot tell a row of `""` from an empty row.
    only_quotes = rf'[\r\n][{re.escape(dialect.separator)}{BLANK}]*"[{BLANK}]*"'
    return not (dialect.counts_quotes and re.search(only_quotes, dialect.text))


def _is_skippable(dialect: Dialect, header: Row) -> bool:
    """Told to skip a title or a line with odd quotes, DuckDB may skip the whole file."""
    quoted = dialect.separator.join(f'"{name}"' for name in header.cells)
    return header.last_line == 1 and ('"' not in header.source or header.source.rstrip("\r\n") == quoted)


def _split(dialect: Dialect, path: Path, skip: int, header: Row) -> str:
    """The `FROM` clause for the rows below the header that are not empty."""
    quote = literal('"' if dialect.request.settings.quotes else "")
    options = f"skip = {skip}, delim = {literal(dialect.separator)}, quote = {quote}, escape = {quote}"
    everything = ", ".join(f"f{position}" for position in range(len(header.cells)))
    # The first test spares nearly every row the second, which is slow.
    filled = f"CASE WHEN f0 >= '!' THEN true ELSE trim(concat({everything}), {literal(BLANK)}) <> '' END"
    return f"FROM {csv_scan(path, len(header.cells), options)} WHERE {filled}"


def _load(database: Any, rows: str, request: Request, positions: list[int], favours_point: bool) -> bool:
    import duckdb

    has_point = request.settings.decimal == "." if request.settings.decimal else favours_point
    texts = [f"f{position}" for position in positions]
    values = [_converted(text, field.type, has_point) for text, field in zip(texts, request.fields, strict=True)]
    for columns in [values] if values == texts else [values, texts]:
        try:
            load(database, columns, rows)
        except (duckdb.InvalidInputException, duckdb.ConversionException):
            continue
        # Whether a huge number was rounded shows only in its text.
        doubles = (column for column, value in enumerate(columns) if "::DOUBLE" in value)
        huge = " OR ".join(["false", *(f"abs(c{column}) >= {numbers.EXACT}" for column in doubles)])
        if not database.execute(f"SELECT 1 FROM cells WHERE {huge} LIMIT 1").fetchall():
            return True
    return False


def _converted(cell: str, type_: Type, has_point: bool) -> str:
    """The cell's value, with an error unless it is empty or plainly written."""
    if type_ in CALENDAR_TYPES:
        is_plain, kind = f"{cell} LIKE '____-__-__' AND {cell} >= '1'", "DATE"
    elif type_ is Type.NUMBER and has_point:
        is_plain, kind = numbers.castable(cell), "DOUBLE"
    else:
        return cell
    return f"CASE WHEN {is_plain} THEN {cell}::{kind} WHEN {cell} <> '' THEN error('not plain') END"
