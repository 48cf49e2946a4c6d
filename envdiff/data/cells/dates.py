"""The ways in which people write a date, a week or a month."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from envdiff.base.arrow import Arrow, factorized, lengths, to_numpy
from envdiff.base.spelling import FIRST_DAY, SPACES, spell
from envdiff.base.values import Array, Type, monday_of
from envdiff.data.cells.conventions import Readings
from envdiff.data.cells.request import refuse_first, shown
from envdiff.data.cells.stored import time_of_day
from envdiff.library.date_kernels import days_of, months_of, numbers_of, years_of
from envdiff.library.dates import FROM_DATE, start_of, week_of

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MIDNIGHT = r"(t|,? )(0?0:00(:00([.,]0+)?)?( ?am)?|12:00(:00)? ?am)( ?(z|utc|[+-]\d\d(:?\d\d)?))?$"
_PART, _GAP = "[0-9]{1,4}|[a-z]+", "[-/., ]+"
_PARTS = rf"^(?P<first>{_PART}){_GAP}(?P<second>{_PART})(?:{_GAP}(?P<third>[0-9]{{1,4}})\.?)?$"


class _Part(NamedTuple):
    """One of the parts of each text, as a year, a month and a day, or NaN where it cannot be that."""

    year: Array
    month: Array
    day: Array
    digits: Array
    is_word: Array


def _parts(texts: Arrow, pattern: str) -> Iterator[_Part]:
    for words in pc.extract_regex(texts, pattern).flatten():
        day, is_word = np.where(lengths(words) <= 2, numbers_of(words), np.nan), to_numpy(pc.ascii_is_alpha(words))
        yield _Part(years_of(words), months_of(words), day, lengths(words) * ~is_word, is_word)


def _days(texts: Arrow, type_: Type) -> dict[str, Array]:
    """Each text's day under each order, or NaN. A week or a month is given by any of its days."""
    texts = pc.replace_substring_regex(pc.ascii_lower(texts), f"[{SPACES}]+", " ")
    texts = pc.replace_substring_regex(pc.replace_substring_regex(texts, _MIDNIGHT, ""), r"(\d)(st|nd|rd|th)\b", r"\1")
    texts = pc.replace_substring_regex(texts, r"^([12]\d{3})(\d\d)(\d\d)$", r"\1-\2-\3")
    first, second, third = _parts(pc.replace_substring_regex(texts, r"^(\d{4})(\d\d)$", r"\1-\2"), _PARTS)
    days = {"dmy": days_of(third.year, second.month, first.day), "mdy": days_of(third.year, first.month, second.day)}
    days["ymd"] = days_of(first.year, second.month, third.day)
    # Where the text itself shows its order, that one holds whatever is asked.
    shows = [(first.is_word, days["mdy"]), (first.digits == 4, days["ymd"]), (second.is_word, days["dmy"])]
    if type_ is Type.MONTH:
        shows.insert(0, ((third.digits == 0) & (first.digits == 4), days_of(first.year, second.month, 1)))
        shows.insert(0, ((third.digits == 0) & (second.digits == 4), days_of(second.year, first.month, 1)))
    if type_ is Type.WEEK:
        year, week = _parts(texts, r"^(?P<year>\d{4})[- ]?w(?P<week>\d\d?)$")
        one, next_one = (week_of(start_of((year.year + later - 1970) * 12) + 3) for later in (0, 1))  # by 4 January
        weeks = one + week.day - 1
        shows.insert(0, (year.digits > 0, np.where((weeks >= one) & (weeks < next_one), monday_of(weeks), np.nan)))
    conditions, choices = zip(*shows, strict=True)
    return {order: np.select(conditions, choices, each) for order, each in days.items()}


def iso_days(texts: Arrow) -> Array | None:
    """The days, if Arrow's own quick cast takes every text."""
    try:
        texts[:1].cast(pa.date32())
        days = to_numpy(texts.cast(pa.date32()))
    except pa.ArrowInvalid:
        return None
    return days if days.min(initial=0) >= FIRST_DAY else None


def written_dates(texts: Arrow, type_: Type, asked: str | None, file_starts: Array, may_borrow: bool) -> Array:
    """From trimmed texts, null where they are empty. With `may_borrow`, one file's order settles another's."""
    codes, distinct = factorized(texts)
    days, is_empty = _days(distinct, type_), to_numpy(distinct.is_null())
    values = {
        order: np.where(is_empty, 0, FROM_DATE[type_](days[order]))[codes] for order in ([asked] if asked else ORDERS)
    }

    def misfit(line: int, order: str) -> str:
        reason = f'`dates: "{order}"` asks' if asked else "in the lines above"
        return f"{shown(texts[line].as_py())} is no date with the {ORDERS[order]}, as {reason}."

    def unknown(line: int) -> str:
        has_reading = any(np.isfinite(each[codes[line]]) for each in days.values())
        return misfit(line, asked) if asked and has_reading else _fault(texts[line].as_py(), type_)

    def ambiguous(line: int) -> str:
        possible = [order for order in orders or values if np.isfinite(values[order][line])]
        cures = ", or ".join(f'`dates: "{order}"` for {spell(type_, values[order][line])}' for order in possible)
        problem = f"{shown(texts[line].as_py())} is ambiguous, and the other dates do not settle the order."
        return f"{problem} Add to the `read` {cures}."

    readings = Readings(values, file_starts)
    orders = readings.candidates(unknown, misfit)
    orders = (may_borrow and readings.proved) or orders
    chosen = [readings.under(order) for order in orders]
    refuse_first(np.ptp(chosen, axis=0) > 0 if chosen else readings.is_doubtful, ambiguous)
    return chosen[0].astype(np.int32)


def _fault(text: str, type_: Type) -> str:
    if re.search(r"\d:\d\d", text) and not re.search(_MIDNIGHT, text.lower()):
        return time_of_day(text, type_)
    if re.fullmatch(r"\d{5}(\.0*)?", text):
        return f"{shown(text)} is not a {type_}. If it is a spreadsheet's count of days, format its column as dates."
    example = {Type.WEEK: "2026-W05", Type.MONTH: "2026-01"}.get(type_, "2026-01-31")
    return f"{shown(text)} is not a {type_} of the calendar, such as `{example}`."
