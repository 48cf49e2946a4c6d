"""Cells that are Python objects, as those of a list or a workbook."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from envdiff.base.spelling import ORIGIN, spell
from envdiff.base.values import Type
from envdiff.data.cells import stored
from envdiff.data.cells.request import BadCell, Masked, shown, unsupported

_NULLS = ("NoneType", "NAType", "NaTType", "MaskedConstant")  # by name, to import no library for them
_CLASSES = {
    Type.TEXT: (str,),
    Type.BOOLEAN: (bool, np.bool_),
    Type.DATE: (date, np.datetime64),
    Type.NUMBER: (Real, Decimal),
}


def is_missing(item: Any) -> bool:
    if isinstance(item, Decimal):
        return item.is_nan()
    return type(item).__name__ in _NULLS or (isinstance(item, float | np.floating | np.datetime64) and item != item)


def _type_of(item: Any, line: int) -> Type:
    is_duration = isinstance(item, timedelta | np.timedelta64)
    for type_, classes in _CLASSES.items():
        if isinstance(item, classes) and not is_duration:
            return type_
    raise unsupported(type(item).__name__, is_duration, line)


def natural_type(items: Sequence[Any]) -> Type:
    """For a column that no `read` declares: its cells must all be of one type."""
    found = None
    for line, item in enumerate(items if len(set(map(type, items))) > 1 else items[:1]):
        if not is_missing(item):
            type_ = _type_of(item, line)
            if found not in (None, type_):
                problem = f"the types are mixed: {found} values, then the {type_} {shown(str(item))}."
                raise BadCell(line, f"{problem} Convert the whole column to one type.")
            found = type_
    return found or Type.NUMBER


def cells_of(items: Sequence[Any], type_: Type) -> Any:
    """NumPy values if the items are all of one plain class, or else each as text in an Arrow array."""
    classes = set(map(type, items))
    if classes == {bool}:
        return Masked(np.array(items, bool))
    if classes == {date}:
        return Masked((np.fromiter(map(date.toordinal, items), np.int64, len(items)) - ORIGIN).view("M8[D]"))
    is_numeric = classes <= {int, float, np.float64, type(None)}
    if is_numeric and (int not in classes or max(map(abs, filter(None, items)), default=0) <= stored.EXACT):
        return Masked(np.array(items, np.float64))
    from envdiff.base import arrow

    texts = items if classes == {str} else [_spelled(item, type_, line) for line, item in enumerate(items)]
    try:
        "".join(filter(None, texts)).encode()
    except UnicodeEncodeError as error:
        line = next(line for line, text in enumerate(texts) if error.object[error.start] in (text or ""))
        raise BadCell(line, f"{shown(texts[line] or '')} is not valid Unicode: it has a lone surrogate.") from None
    if classes == {str}:
        return arrow.from_strings(items)
    is_present = np.array([text is not None for text in texts], bool)
    return arrow.where(is_present, arrow.from_strings([text or "" for text in texts]))


def _spelled(item: Any, wanted: Type, line: int) -> str | None:
    if type(item) is str or is_missing(item):
        return item if type(item) is str else None
    if wanted is Type.TEXT and isinstance(item, time | timedelta):
        return str(item)
    if (type_ := Type.DATE if isinstance(item, time) else _type_of(item, line)) is Type.BOOLEAN:
        return spell(type_, item)
    if isinstance(item, np.datetime64):
        return str(item + np.timedelta64(0, "D"))  # a month as its first day
    if type_ is not Type.NUMBER or isinstance(item, Integral) or not math.isfinite(item):
        return str.__str__(item) if isinstance(item, str) else str(item)
    digits = f"{item:f}" if isinstance(item, Decimal) else spell(type_, item)
    if wanted is not Type.NUMBER:
        return digits
    if stored.is_rounded(digits):
        raise BadCell(line, stored.too_many_digits(digits))
    # Without a decimal mark, it reads the same whichever one the column's texts use.
    is_negative, figures, exponent = Decimal(digits).as_tuple()
    return f"{'-' * is_negative}{''.join(map(str, figures))}e{exponent}"
