"""The ways in which people write a date, a week or a month."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date

from envdiff.base.values import Array, Type

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_ORIGIN = date(1970, 1, 1).toordinal()
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4] if number == 9 else name)
}
_ZONE = r"(\s*(z|utc|[+-]\d\d(:?\d\d)?))?"
_MIDNIGHT = re.compile(rf"(t|,?\s+)(0?0:00(:00([.,]0+)?)?(\s*am)?|12:00(:00)?\s*am){_ZONE}$")
_THREE_PARTS = re.compile(r"([0-9]{1,4}|[a-z]+)[-/., ]+([0-9]{1,2}|[a-z]+)[-/., ]+([0-9]{1,4})\.?")
_TWO_PARTS = re.compile(r"([0-9]{1,4}|[a-z]+)[-/., ]+([0-9]{1,4})")


def readings(text: str, type_: Type) -> dict[str, int]:
    """The text's day under each order that gives it one. A week or a month is given by any of its days."""
    text = _MIDNIGHT.sub("", " ".join(text.lower().split()))
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)
    if type_ is Type.WEEK and (match := re.fullmatch(r"([0-9]{4})[- ]?w([0-9]{1,2})", text)):
        with suppress(ValueError):
            return dict.fromkeys(ORDERS, date.fromisocalendar(int(match[1]), int(match[2]), 1).toordinal() - _ORIGIN)
    if type_ is Type.MONTH and (match := _TWO_PARTS.fullmatch(text) or re.fullmatch(r"([0-9]{4})([0-9]{2})", text)):
        month, year = match.groups() if len(match[2]) == 4 else match.groups()[::-1]
        return _in_any_order(year, month, "1") if len(year) == 4 else {}
    if not (match := _THREE_PARTS.fullmatch(text) or re.fullmatch(r"([12][0-9]{3})([0-9]{2})([0-9]{2})", text)):
        return {}

    first, second, third = match.groups()
    if first.isalpha():
        return _in_any_order(third, first, second)
    if len(first) == 4:
        return _in_any_order(first, second, third)
    if second.isalpha():
        return _in_any_order(third, second, first)
    days = {"dmy": _day(third, second, first), "mdy": _day(third, first, second), "ymd": _day(first, second, third)}
    return {order: day for order, day in days.items() if day is not None}


def _in_any_order(year: str, month: str, day: str) -> dict[str, int]:
    found = _day(year, month, day)
    return {} if found is None else dict.fromkeys(ORDERS, found)


def _day(year: str, month: str, day: str) -> int | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    try:
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
        return date(century + int(year), _MONTHS.get(month) or int(month), int(day)).toordinal() - _ORIGIN
    except ValueError:
        return None


def from_days(days: Array, type_: Type) -> Array:
    """The date, week or month that each day is in."""
    if type_ is Type.MONTH:
        return days.astype("datetime64[D]").astype("datetime64[M]").astype("int32")
    return ((days + 3) // 7 if type_ is Type.WEEK else days).astype("int32", copy=False)


def fault(text: str, type_: Type) -> str:
    """Why a text has no reading, as the end of a sentence."""
    if re.search(r"\d:\d\d", text) and not _MIDNIGHT.search(text.strip().lower()):
        return f"has a time of day, which a {type_} would lose. Only midnight is allowed; `text` keeps any time."
    if re.fullmatch(r"\d{5}(\.0*)?", text.strip()):
        return f"is not a {type_}. If it is a spreadsheet's count of days, format the column there as dates."
    example = {Type.WEEK: "2026-W05", Type.MONTH: "2026-01"}.get(type_, "2026-01-31")
    return f"is not a {type_} of the calendar, such as `{example}`."
