"""Between many dates and their texts, by Arrow. A null leaves a fault to the definition in texts.py."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from envdiff.base.arrow import TEXT, Arrow, from_numpy, from_strings, joined, lengths, to_numpy, where
from envdiff.base.spelling import FIRST_DAY, LAST_DAY, SPACES
from envdiff.base.values import Array, Column, Type
from envdiff.library.dates import month_of, start_of
from envdiff.library.texts import DAY_NAMES, MONTH_NAMES, parsed_pieces, written_pieces

_FIRST_YEAR_OF_1900S = 69  # in two digits, as POSIX has it
_MONTHS = {name.lower()[:size]: number for number, name in enumerate(MONTH_NAMES, 1) for size in (3, None)}
_MONTHS["sept"] = 9
_MONTH, _DAY = "1[0-2]|0[1-9]|[1-9]", "3[01]|[12][0-9]|0[1-9]|[1-9]| [1-9]"  # as `strptime` has them
_FIELDS = {"yyyy": "[0-9]{4}", "yy": "[0-9]{2}", "MM": _MONTH, "M": _MONTH, "dd": _DAY, "d": _DAY}
_FIELDS |= {"MMMM": "|".join(MONTH_NAMES), "MMM": "|".join(name[:3] for name in MONTH_NAMES)}


def numbers_of(words: Arrow) -> Array:
    """Here and below, NaN stands for what is not one."""
    return to_numpy(where(to_numpy(pc.ascii_is_decimal(words)), words).cast(pa.float64()), null=np.nan)


def years_of(words: Arrow) -> Array:
    numbers, digits = numbers_of(words), lengths(words)
    century = np.where(numbers < _FIRST_YEAR_OF_1900S, 2000, 1900)
    return np.select([(digits == 4) & (numbers > 0), digits == 2], [numbers, numbers + century], np.nan)


def months_of(words: Arrow) -> Array:
    """From 1, given by number or by name."""
    numbers, found = numbers_of(words), pc.index_in(pc.ascii_lower(words), from_strings([*_MONTHS]))
    named = np.array([*_MONTHS.values(), np.nan])[to_numpy(found, null=-1)]
    return np.where((numbers >= 1) & (numbers <= 12), numbers, named)


def days_of(year: Array, month: Array, day: Array | int) -> Array:
    months = (year - 1970) * 12 + month - 1
    days = start_of(months) + day - 1
    return np.where((day >= 1) & (days < start_of(months + 1)), days, np.nan)


def parsed_dates(texts: Arrow, pattern: str = "yyyy-MM-dd") -> Arrow:
    fields = "".join(
        f"(?P<{piece[0]}>{_FIELDS[piece]})" if piece in _FIELDS else _as_regex(piece)
        for piece in parsed_pieces(pattern)
    )
    found = pc.extract_regex(pc.utf8_trim(texts, SPACES), f"(?is)^{fields}(?P<rest>.*)")
    words = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
    day = numbers_of(pc.ascii_ltrim(words["d"], " ")) if "d" in words else 1
    days = days_of(years_of(words["y"]), months_of(words["M"]), day)
    return where(np.isfinite(days) & (lengths(words["rest"]) == 0), from_numpy(days))


def _as_regex(text: str) -> str:
    return "".join(f"[{SPACES}]+" if each == " " else rf"\x{{{ord(each):x}}}" for each in re.sub(r"\s+", " ", text))


def formatted_dates(column: Column, pattern: str) -> Arrow:
    assert column.type.traits.first_days
    pieces, is_known = written_pieces(pattern), np.isfinite(column.held)
    days = column.type.traits.first_days(np.where(is_known, column.held, 0).astype(np.int64))
    is_known &= (days >= FIRST_DAY) & (days <= LAST_DAY)
    months, weekdays = month_of(days).astype(np.int64), (days + 3) % 7
    thursdays = days - weekdays + 3  # an ISO week is in the year of its Thursday
    years = month_of(thursdays if column.type is Type.WEEK or "ww" in pattern else days) // 12

    def field(name: str) -> Arrow:
        if len(name) > 2 and name != "yyyy":
            names, codes = (MONTH_NAMES, months % 12) if name[0] == "M" else (DAY_NAMES, weekdays)
            return from_strings([each if len(name) == 4 else each[:3] for each in names]).take(from_numpy(codes))
        numbers = {
            "y": lambda: (years + 1970) % 10 ** len(name),
            "w": lambda: (thursdays - start_of(12 * years)) // 7 + 1,
            "M": lambda: months % 12 + 1,
            "d": lambda: days - start_of(months) + 1,
        }[name[0]]()
        return pc.ascii_lpad(from_numpy(numbers.astype(np.int64)).cast(TEXT), len(name), "0")

    fields = {name: field(name) for name in set(pieces[1::2])}
    return where(is_known, joined(*(fields.get(piece, piece) for piece in pieces)))
