"""Which rows below the header of a text file or a sheet are lines of the table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from envdiff.base.arrow import Arrow, first_bytes, from_numpy, to_numpy
from envdiff.base.values import Array
from envdiff.data.cells.request import Request

BLANK = " \t"


def filled(columns: Sequence[Arrow], counts_quotes: bool) -> Array:
    """Whether each row holds anything. A cell that was never typed is null, and `""` is an empty text."""
    is_filled = np.zeros(len(columns[0]), bool)
    for cells in columns:
        is_filled |= first_bytes(cells) > ord(" ")  # which settles nearly all
        if is_filled.all():
            break
        rows = np.flatnonzero(~is_filled)
        rest = cells.take(from_numpy(rows))
        is_filled[rows] = to_numpy(pc.match_substring_regex(rest, f"[^{BLANK}]" + "|^$" * counts_quotes))
    return is_filled


def kept_rows(request: Request, is_filled: Array, footer: int) -> Array:
    """Empty rows are left out, unless any cell may be empty and a line comes after them."""
    rows = np.flatnonzero(is_filled)
    rows = rows[: max(len(rows) - footer, 0)]
    return np.arange(rows[-1] + 1) if len(rows) and all(field.is_optional for field in request.fields) else rows


def on_rows(columns: Sequence[Arrow], rows: Array) -> list[Arrow]:
    is_start = not len(rows) or rows[-1] == len(rows) - 1
    if is_start and all(len(cells) == len(rows) for cells in columns[:1]):
        return list(columns)
    return [cells[: len(rows)] if is_start else cells.take(from_numpy(rows)) for cells in columns]
