"""Functions of text, on Python values. text_kernels.py computes the same for many values at once."""

from __future__ import annotations

import functools
import math
import re
from datetime import datetime
from decimal import Decimal

from envdiff.base import limits
from envdiff.base.spelling import NUMBER, ORIGIN, first_day, spell
from envdiff.base.values import CALENDAR_TYPES, FILE_TYPES, Type
from envdiff.library.registry import define

_define = functools.partial(define, on_python_values=True)

NUMBER_FORMAT = r"([^0#]*)([0#][0#,]*)(?:\.([0#]*))?([^0#]*)"
MONTH_NAMES = str.split("January February March April May June July August September October November December")
DAY_NAMES = str.split("Monday Tuesday Wednesday Thursday Friday Saturday Sunday")
_BAD_DATE_FORMAT = "a date's format looks like `yyyy-MM-dd`, in these very capitals"

_define("lowercase(t: text) -> text", "The text in lower case.")(str.lower)
_define("uppercase(t: text) -> text", "The text in upper case.")(str.upper)
_define("trim(t: text) -> text", "The text without the spaces around it.")(str.strip)
_define("contains(t: text, part: text) -> boolean", "Whether `part` occurs in the text.")(str.__contains__)
_define("startsWith(t: text, part: text) -> boolean", "Whether the text starts with `part`.")(str.startswith)
_define("endsWith(t: text, part: text) -> boolean", "Whether the text ends with `part`.")(str.endswith)
_define("strlen(t: text)", "How many characters the text has.")(len)
_define("indexOf(t: text, part: text)", "Where `part` first occurs, counted from 0, or -1.")(str.find)
_define("~(t: text) -> text", "In upper case.")(str.upper)
_define("~~(a: text, b: text) -> boolean", "Whether they are equal but for case.")(lambda a, b: a.upper() == b.upper())
_define("!~(a: text, b: text) -> boolean", "Whether they differ, case aside.")(lambda a, b: a.upper() != b.upper())
_define("min(a: text, b: text, ...) -> text", "The first text in code-point order.")(min)
_define("max(a: text, b: text, ...) -> text", "The last text in code-point order.")(max)


def _require_length(length: int) -> None:
    if length > limits.TEXT_CHARACTERS:
        raise ValueError(f"the text would be longer than {limits.TEXT_CHARACTERS:,} characters, which is the limit")


@_define("concat(a: text, ...) -> text", "The texts end to end.")
def _concat(*texts: str) -> str:
    _require_length(sum(map(len, texts)))
    return "".join(texts)


@_define("replace(t: text, old: text, new: text) -> text", "The text with each `old` replaced by `new`.")
def _replace(text: str, old: str, new: str) -> str:
    _require_length(len(text) + text.count(old) * (len(new) - len(old)) if old else 0)
    return text.replace(old, new) if old else text


@_define("substr(t: text, start, count) -> text", "At most `count` characters from `start`, counted from 0.")
@_define("substr(t: text, start) -> text", "The rest from `start`, counted from 0, or from the end if negative.")
def _substr(text: str, start: float, count: float = 2.0**53) -> str:
    if not (start.is_integer() and count.is_integer() and count >= 0):
        raise ValueError("the start and the count must be whole numbers, and the count at least 0")
    return text[int(start) :][: int(count)]


@_define("field(t: text, separator: text, index) -> text", 'The part of that number, counted from 0, or "" if none.')
def _field(text: str, separator: str, index: float) -> str:
    if not (separator and index.is_integer() and index >= 0):
        raise ValueError("the separator must not be empty, and the index must be a whole number of at least 0")
    return "".join(text.split(separator)[int(index) :][:1])


@_define("padLeft(t: text, padding: text, length) -> text", "The text after enough of `padding` to be that long.")
def _pad_left(text: str, padding: str, length: float) -> str:
    if not (padding and length.is_integer()):
        raise ValueError("the padding must not be empty, and the length must be a whole number")
    _require_length(int(length))
    missing = max(int(length) - len(text), 0)
    return (padding * (missing // len(padding) + 1))[:missing] + text


_DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"}


def parsed_pieces(pattern: str) -> list[str]:
    """Plain texts and fields in turn."""
    pieces = re.split(f"({'|'.join(_DATE_FIELDS)})", pattern)
    if sorted(field[0] for field in pieces[1::2]) not in (["M", "d", "y"], ["M", "y"]):
        raise ValueError(_BAD_DATE_FORMAT)
    return pieces


@_define("parseDate(t: text, format: text) -> date", "The date in a format made of `yyyy yy MMMM MMM MM M dd d`.")
@_define("parseDate(t: text) -> date", "The date that the text spells as `yyyy-MM-dd`.")
def _parse_date(text: str, pattern: str = "yyyy-MM-dd") -> float:
    directives = "".join(_DATE_FIELDS.get(piece, piece.replace("%", "%%")) for piece in parsed_pieces(pattern))
    try:
        return datetime.strptime(text.strip(), directives).toordinal() - ORIGIN
    except ValueError:
        raise ValueError(f"this text is not a date written as `{pattern}`") from None


@_define("isNumber(t: text) -> boolean", "Whether `parseNumber` can read it. `tryParseNumber(t)` gives both.")
def _is_number(text: str) -> bool:
    return bool(re.fullmatch(NUMBER, text.strip())) and math.isfinite(float(text))


@_define("parseNumber(t: text)", "The number that the text spells, with a point for decimals.")
def _parse_number(text: str) -> float:
    if not re.fullmatch(NUMBER, text.strip()):
        raise ValueError("this text is not a number")
    return float(text)


def _plain(type_: Type, value: float) -> str:
    if type_ is not Type.TEXT and not math.isfinite(value):
        raise ValueError("the value is not finite")
    if type_ is Type.NUMBER and 1e16 <= abs(value) < 1e21:  # whole, and still readable without an exponent
        return f"{Decimal(repr(value)):f}"
    return spell(type_, value)


@_define(
    "text(x, format: text) -> text",
    "A number in a format such as `0.00`, `000`, `#,##0.0#` or `0.0%`: `0` is a digit, `#` a digit if needed.",
)
def _format_number(value: float, pattern: str) -> str:
    parts = re.fullmatch(NUMBER_FORMAT, pattern)
    if not parts:
        raise ValueError("a number's format looks like `0.00`, `#,##0` or `0.0%`")
    _plain(Type.NUMBER, value)
    before, integers, decimals, after = parts.groups("")
    shift = 2 if "%" in before + after else 0  # multiplying by 100 would round once more
    whole, _, fraction = f"{abs(value):.{len(decimals) + shift}f}".partition(".")
    whole, fraction = (whole + fraction[:shift]).lstrip("0") or "0", fraction[shift:]
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    whole = whole.zfill(integers.count("0"))
    if "," in integers:
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    sign = "-" if value < 0 and (whole + fraction).strip("0,") else ""
    return f"{sign}{before}{whole}{'.' if fraction else ''}{fraction}{after}"


def written_pieces(pattern: str) -> list[str]:
    """Plain texts and fields in turn."""
    pieces = re.split("(yyyy|yy|ww|M{1,4}|d{1,4})", pattern)
    if len(pieces) == 1 or re.search("mm|DD|YY", pattern):
        raise ValueError(_BAD_DATE_FORMAT)
    return pieces


def _format_calendar(type_: Type, value: float, pattern: str) -> str:
    _plain(type_, value)
    day = first_day(type_, value)
    year = day.isocalendar().year if type_ is Type.WEEK or "ww" in pattern else day.year
    month, weekday = MONTH_NAMES[day.month - 1], DAY_NAMES[day.weekday()]
    fields = {
        "yyyy": f"{year:04}", "yy": f"{year % 100:02}", "ww": f"{day.isocalendar().week:02}",
        "MMMM": month, "MMM": month[:3], "MM": f"{day.month:02}", "M": str(day.month),
        "dddd": weekday, "ddd": weekday[:3], "dd": f"{day.day:02}", "d": str(day.day),
    }  # fmt: skip
    return "".join(fields.get(piece, piece) for piece in written_pieces(pattern))


for _type in FILE_TYPES:
    _define(f"text(x: {_type}) -> text", "The value as text.")(functools.partial(_plain, _type))
for _type in CALENDAR_TYPES:
    _define(
        f"text(x: {_type}, format: text) -> text",
        "A date in a format made of `yyyy yy MMMM MMM MM M dddd ddd dd d`, and `ww` for the ISO week.",
    )(functools.partial(_format_calendar, _type))
