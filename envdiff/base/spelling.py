"""How a value is written when no format is asked for: in text, in messages and in files."""

from __future__ import annotations

import math
from datetime import date
from typing import Any

import numpy as np

from envdiff.base.values import Column, Type

NAME_PART = r"[\w\u0300-\u036f]"  # with the accents that combine
NAME = rf"[^\W\d]{NAME_PART}*"
NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"  # as programs write it, in data
SPACES = " \t\n\v\f\r\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"  # what `trim` takes off
SPACES += "".join(map(chr, range(0x2000, 0x200B)))

_LONGEST_QUOTE = 200
ORIGIN = date(1970, 1, 1).toordinal()
FIRST_DAY, LAST_DAY = date.min.toordinal() - ORIGIN, date.max.toordinal() - ORIGIN


def first_day(type_: Type, value: float) -> date:
    """The date itself, or the first day of a week or month."""
    assert type_.traits.first_days
    return date.fromordinal(ORIGIN + int(type_.traits.first_days(np.array(int(value)))))


def spell(type_: Type, value: Any) -> str:
    """A number keeps all its digits, and a whole one has no decimals. A dictionary's entry is passed, not its code."""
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
    values = column.held if column.dictionary is None else column.to_numpy()
    return [spell(column.type, value) for value in values.ravel().tolist()]


def quote(column: Column, line: int = 0) -> str:
    """One line's value, or a scalar's, for a message."""
    value = column if column.is_scalar else column.take(line)
    text = spell_all(value)[0] if math.isfinite(value.held) else str(value.held)
    text = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"
    return f'"{text}"' if column.type is Type.TEXT else text
