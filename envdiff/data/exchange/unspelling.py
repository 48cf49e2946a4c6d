"""Reads one value back from the spelling that `spelling.py` gives it."""

from __future__ import annotations

import math
import re
from datetime import date

from envdiff.base.values import Type
from envdiff.library.dates import month_of, week_of
from envdiff.tape.nodes import Operand

_PATTERNS = {
    Type.NUMBER: r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?",
    Type.BOOLEAN: "true|false",
    Type.DATE: r"\d{4}-\d\d-\d\d",
    Type.WEEK: r"\d{4}-(W\d\d|\d\d-\d\d)",
    Type.MONTH: r"\d{4}-\d\d(-\d\d)?",
}


def unspell(type_: Type, text: str) -> float | str | None:
    """The value, or None if the text spells none of this type. A date also stands for its week or month."""
    if type_ is Type.TEXT:
        return str(text)
    text = text.strip().upper()
    if not re.fullmatch(_PATTERNS[type_], text, re.ASCII | re.IGNORECASE):
        return None
    if type_ is Type.BOOLEAN:
        return text == "TRUE"
    if type_ is Type.NUMBER:
        return float(text) if math.isfinite(float(text)) else None
    try:
        day = date.fromisoformat(f"{text}-01" if len(text) == len("2026-01") else text)
    except ValueError:
        return None
    return from_days(type_, (day - date(1970, 1, 1)).days)


def from_days(type_: Type, days: Operand) -> Operand:
    """Dates as themselves, or as the weeks or months that they fall in."""
    return week_of(days) if type_ is Type.WEEK else month_of(days) if type_ is Type.MONTH else days
