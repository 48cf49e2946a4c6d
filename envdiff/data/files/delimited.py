"""CSV and TSV. Arrow splits the rows, and leaves every cell as text."""

from __future__ import annotations

import gzip
import math
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from envdiff.base.arrow import TEXT, Arrow, empty_as_null, literal_of, whole
from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array, Type
from envdiff.data.cells import headers
from envdiff.data.cells.request import Part, Request
from envdiff.data.files import paths, rows
from envdiff.data.files.dialects import LONGEST_ROW, Dialect, Row, find_header, ragged
from envdiff.data.files.formulas import unprotected

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_STAND_IN = "\x1f"  # for a separator outside ASCII, which Arrow does not take


def read(request: Request, name: str, path: Path) -> Iterator[Part]:
    dialect, header, width = _opened(request, name, path)
    positions = headers.positions(request, header.cells, f"line {header.line}")
    columns, kept = _split(dialect, header, width)
    has_quotes, has_apostrophes = b'"' in dialect.data, b"'" in dialect.data
    separator, declared = dialect.separator, [columns[position] for position in positions]
    widths = (0, 1) if _blank_lines_count(dialect, header, width) else (width,)
    del dialect
    for at, field in enumerate(request.fields):
        declared[at] = empty_as_null(declared[at]) if has_quotes else declared[at]
        declared[at] = unprotected(declared[at]) if has_apostrophes and field.type is Type.TEXT else declared[at]
    first_rows = kept if len(kept) and kept[-1] >= len(kept) else None

    def place(line: int) -> str:
        regular = (row for row in _opened(request, name, path)[0].rows(header.last_line) if len(row.cells) in widths)
        row = next(islice(regular, line if first_rows is None else first_rows[line], None), None)
        return f"line {row.line}" if row else f"row {line + 1} below the header"

    undeclared = [columns[position] for position in set(range(width)).difference(positions)]
    yield Part(request, len(kept), declared, place, header.cells, undeclared, separator, has_footer=True)


def _opened(request: Request, name: str, path: Path) -> tuple[Dialect, Row, int]:
    """The file with no space around its quotes, its header, and the number of cells in a row."""
    data = _in_utf8(request, _content(request, name, path))
    dialect, header = find_header(request, data, paths.usual_separator(name))
    separator, has_quotes = dialect.separator, request.settings.quotes and b'"' in data
    if dialect.padded or (has_quotes and not _is_tight(data, header.end, separator)):
        dialect = dialect.tightened(header.end)
        if has_quotes and not _is_tight(dialect.data, header.end, separator):
            all(dialect.rows(header.last_line, strict=True))  # raises where a quote is left open
    first, width = next(dialect.head(header.last_line), header), len(header.cells)
    ends_with_separator = len(first.cells) == width + 1 and not first.cells[-1].strip()
    return dialect, header, width + ends_with_separator


def _blank_lines_count(dialect: Dialect, header: Row, width: int) -> bool:
    """They are a lone column's empty cells, unless lines end with `\\r\\r\\n`, as Python may write on Windows."""
    return width == 1 and not dialect.data.startswith(b"\r\r\n", header.end - 1)


def _is_tight(data: bytes, start: int, separator: str) -> bool:
    """Whether quotes are closed, with nothing around them. Arrow would take `"a"b` for `ab`, and read on to the end."""
    ends = rf"\x{{{ord(separator):x}}}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"|(?:[^" {ends}]| [^"{ends}])[^{ends}]*| )?'
    return pc.match_substring_regex(literal_of(pa.py_buffer(data)[start:]), rf"^(?:{cell}[{ends}])*{cell}$").as_py()


def _content(request: Request, name: str, path: Path) -> bytes:
    if not paths.is_compressed(name):
        request.require_memory(4 * path.stat().st_size)
        return path.read_bytes()
    parts: list[bytes] = []
    try:
        with gzip.open(path) as stream:
            while part := stream.read(1 << 24):
                parts.append(part)
                request.require_memory(3 * len(parts) * len(part))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise request.error(f"this is not a gzip file, or it is damaged ({error}).") from None
    return b"".join(parts)


def _in_utf8(request: Request, data: bytes) -> bytes:
    if encoding := request.settings.encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff").encode()
        except ValueError as error:
            raise request.error(f"this is not text in the `encoding` {encoding} ({error}).") from None
    if data.isascii():
        return data
    from charset_normalizer import from_bytes

    # With a sample of one byte, the first encoding that fits wins. Judging the text would take `20°C` for `20Â°C`.
    match = from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise request.error(
            "this is not text in UTF-8, UTF-16 or Windows-1252. Check its extension, or name its `encoding`."
        )
    return str(match).encode()


def _split(dialect: Dialect, header: Row, width: int) -> tuple[list[Arrow], Array]:
    """The cells of the table's lines, and where those are among the rows of this width."""
    request, separator, footer = dialect.request, dialect.separator, dialect.request.settings.footer or 0
    # With the header's own line end, so that there is always a byte, and none that Arrow takes for a byte-order mark.
    has_body = header.end < len(dialect.data)
    body = pa.py_buffer(dialect.data)[header.end - 1 :] if has_body else pa.py_buffer(b"\n")
    if not separator.isascii():
        body = pa.py_buffer(body.to_pybytes().replace(separator.encode(), _STAND_IN.encode()))
    delimiter, names = separator if separator.isascii() else _STAND_IN, list(map(str, range(width)))
    notes: list[int] = []  # for each row of another width that is not empty, how many regular ones come before it
    skipped, has_blanks = 0, _blank_lines_count(dialect, header, width)

    def on_other_width(row: Any) -> str:
        nonlocal skipped
        skipped += 1
        if row.text.strip(rows.BLANK + delimiter + '"' * request.settings.quotes):
            notes.append(row.number - skipped - has_blanks)
        return "skip" if len(notes) <= footer else "error"

    try:
        table = csv.read_csv(
            body,
            csv.ReadOptions(use_threads=False, block_size=LONGEST_ROW, column_names=names),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char=request.settings.quotes and '"',
                newlines_in_values=True,
                ignore_empty_lines=not has_blanks,
                invalid_row_handler=on_other_width,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, TEXT),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        raise _fault(dialect, header, width) from None
    columns = list(map(whole, (table[1:] if has_blanks else table).columns))
    if delimiter != separator:
        columns = [pc.replace_substring(cells, delimiter, separator) for cells in columns]
    is_filled = rows.filled(columns, counts_quotes=len(header.cells) == 1 or request.only_text)
    kept = rows.kept_rows(request, is_filled, footer - len(notes))
    columns = rows.on_rows(columns, kept)
    if (notes and len(kept) and notes[0] <= kept[-1]) or (
        width > len(header.cells) and rows.filled(columns[-1:], False).any()
    ):
        raise _fault(dialect, header, width)
    return columns, kept


def _fault(dialect: Dialect, header: Row, width: int) -> EnvdiffError:
    """Names the first row that does not fit. A separator may end every row, but not only some."""
    first = next(dialect.head(header.last_line), header)
    for row in dialect.rows(header.last_line):
        if not row.is_blank and (len(row.cells) != width or any(map(str.strip, row.cells[len(header.cells) :]))):
            wrong = first if len(row.cells) == len(header.cells) else row
            return dialect.request.error(ragged(wrong, header, dialect.separator), f"line {wrong.line}")
    return dialect.request.error(f"a row is longer than {LONGEST_ROW:,} bytes, which is the limit.")
