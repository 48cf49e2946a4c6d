"""How a value is written when no format is asked for: in text, in messages and in files."""

from __future__ import annotations

import math
from datetime import date
from typing import Any

from envdiff.base.values import Column, Type

_LONGEST_QUOTE = 200
_ORIGIN = date(1970, 1, 1).toordinal()
FIRST_DAY, LAST_DAY = date.min.toordinal() - _ORIGIN, date.max.toordinal() - _ORIGIN


def first_day(type_: Type, value: float) -> date:
    """The date itself, or the first day of a week or month."""
    number = int(value)
    if type_ is Type.MONTH:
        return date(1970 + number // 12, number % 12 + 1, 1)
    return date.fromordinal(_ORIGIN + (number * 7 - 3 if type_ is Type.WEEK else number))


def spell(type_: Type, value: Any) -> str:
    """A number keeps all its digits, and a whole one has no decimals. Text is passed as `str`, not as a code."""
    match type_:
        case Type.NUMBER:
            return repr(float(value) + 0.0).removesuffix(".0")
        case Type.BOOLEAN:
            return "true" if value else "false"
        case Type.DATE:
            return first_day(type_, value).isoformat()
        case Type.WEEK:
            year, week, _ = first_day(type_, value).isocalendar()
            return f"{year:04}-W{week:02}"
        case Type.MONTH:
            return first_day(type_, value).isoformat()[:7]
    return str(value)


def spell_all(column: Column) -> list[str]:
    values = column.words[column.values.ravel()] if column.type is Type.TEXT else column.values.ravel()
    return [spell(column.type, value) for value in values.tolist()]


def quote(column: Column, line: int = 0) -> str:
    """One line's value, or a scalar's, for a message."""
    value = column.values[line] if column.values.ndim else column.values
    text = spell_all(column.holding(value))[0] if math.isfinite(value) else str(value)
    text = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"
    return f'"{text}"' if column.type is Type.TEXT else text
