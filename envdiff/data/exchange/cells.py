"""Python values and NumPy arrays as the language's types, or the reason why they cannot be."""

from __future__ import annotations

import itertools
import math
import reprlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from numbers import Integral, Real
from types import NoneType
from typing import Any, Final, NamedTuple

import numpy as np

from envdiff.base.spelling import FIRST_DAY, LAST_DAY
from envdiff.base.values import Array, Column, Type, coded_text, text_column
from envdiff.data.exchange.borrowing import borrowed

MISSING: Final = None
LONGEST_INTEGER = 2**53  # beyond it, distinct integers become the same float
TYPES_CURE = "Convert it to numbers, booleans, text or dates."
_NULL_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")  # by name, to import no library for them
_BLOCK = 1 << 16


@dataclass
class Unfit(Exception):
    """A value that the language cannot hold."""

    what: str
    cure: str
    line: int | None = None  # from 0; None if the whole column is at fault


class Cells(NamedTuple):
    column: Column  # with any value on the missing lines
    missing: Array | None = None


def value_of(value: Any) -> tuple[Type, Any] | None:
    """The type of one Python or NumPy scalar, and its value as a column holds it."""
    if type(value).__name__ in _NULL_TYPES:
        return MISSING
    match value:
        case str():
            return Type.TEXT, str.__str__(value)
        case bool() | np.bool_():
            return Type.BOOLEAN, bool(value)
        case np.datetime64():
            column, missing = _dates(np.array([value]))
            return MISSING if missing else (Type.DATE, column.values[0])
        case datetime() if value.time() != time() or getattr(value, "nanosecond", False):
            raise _time_of_day(value)
        case date():
            return Type.DATE, value.toordinal() - 1 + FIRST_DAY
        case Real() | Decimal() if not isinstance(value, np.timedelta64):
            return _number(value)
    cure = "Convert it to a number, a boolean, text or a date."
    raise Unfit(f"a value of the unsupported type `{type(value).__name__}`", cure)


def from_array(array: Array, missing: Array | None = None) -> Cells:
    """Whatever the array holds on the `missing` lines is ignored."""
    if array.ndim != 1:
        raise Unfit(f"{array.ndim} dimensions", "Give each of its columns a name of its own.")
    if array.dtype.kind not in "biufMOUT":
        raise Unfit(f"the unsupported type `{array.dtype}`", TYPES_CURE)
    if missing is not None and missing.any():
        present = np.flatnonzero(~missing)
        return from_codes(np.where(missing, -1, np.cumsum(~missing) - 1), array[present])
    if array.dtype.kind in "UT":
        return from_codes(*_encoded(array))
    if array.dtype.kind == "O":
        return from_objects(array)
    return _dates(array) if array.dtype.kind == "M" else _numbers(array)


def from_objects(items: Sequence[Any] | Array) -> Cells:
    types = set(map(type, items))
    if types == {bool}:
        return _numbers(np.array(items, bool))
    if types == {float}:
        return _numbers(np.array(items, np.float64))
    if types <= {int, float} and not any(abs(item) > LONGEST_INTEGER for item in items):
        return _numbers(np.array(items, np.float64))
    if types <= {str, date, float, NoneType}:  # all hashable, and none equal to another as `True` is to 1
        return from_codes(*_encoded(items))
    return _one_by_one(items)


def from_codes(codes: Array, distinct: Array) -> Cells:
    """Each line's position among the distinct values, or -1 where it has none."""
    is_used = np.zeros(len(distinct) + 1, bool)  # the last place is that of -1
    is_used[codes] = True
    has_gaps, used = is_used[-1], np.flatnonzero(is_used[:-1])
    if len(used) < len(distinct):
        codes, distinct = np.append(np.cumsum(is_used[:-1]) - 1, -1)[codes], distinct[used]
    if not len(distinct):
        return Cells(text_column([""]).take(np.zeros(len(codes), np.int8)), codes < 0)
    try:
        column, missing = _one_by_one(distinct) if distinct.dtype.kind == "O" else from_array(distinct)
    except Unfit as unfit:
        unfit.line = None if unfit.line is None else int(np.argmax(codes == unfit.line))
        raise
    if missing is not None:
        return Cells(column.take(codes), np.append(missing, True)[codes])
    return Cells(column.take(codes), codes < 0 if has_gaps else None)


def _encoded(items: Sequence[Any] | Array) -> tuple[Array, Array]:
    """Hashing is several times faster than the sort that `np.unique` would do."""
    positions: dict[Any, int] = defaultdict(itertools.count().__next__)
    blocks = (items[start : start + _BLOCK] for start in range(0, len(items), _BLOCK))
    values = itertools.chain.from_iterable(part.tolist() if isinstance(part, np.ndarray) else part for part in blocks)
    codes = np.fromiter(map(positions.__getitem__, values), np.int32, len(items))
    return codes, np.fromiter(positions, object, len(positions))


def _one_by_one(items: Sequence[Any] | Array) -> Cells:
    if set(map(type, items)) == {str}:
        return Cells(coded_text(np.arange(len(items)), items))
    type_, values, missing = None, [], np.zeros(len(items), bool)
    for line, item in enumerate(items):
        try:
            reading = value_of(item)
        except Unfit as unfit:
            raise Unfit(unfit.what, unfit.cure, line) from None
        if reading is MISSING:
            missing[line] = True
            continue
        if type_ not in (None, reading[0]):
            what = f"mixed types: {type_} values, then the {reading[0]} {reprlib.repr(item)}"
            raise Unfit(what, "Convert the whole column to one type.", line)
        type_ = reading[0]
        values.append(reading[1])
    if type_ is None or type_ is Type.TEXT:
        column = text_column(values or [""])
    else:
        column = Column(type_, np.array(values, bool if type_ is Type.BOOLEAN else np.float64))
    return Cells(column.take(np.cumsum(~missing) - 1), missing) if missing.any() else Cells(column)


def _number(value: Any) -> tuple[Type, float] | None:
    if isinstance(value, Decimal) and value.is_nan():
        return MISSING
    is_exact = isinstance(value, Integral) or (isinstance(value, Decimal) and value.is_finite())
    if is_exact and not -LONGEST_INTEGER <= value <= LONGEST_INTEGER:
        cure = "If it is an identifier, pass it as text; otherwise convert it to a float."
        raise Unfit("an integer too long for a float to hold exactly", cure)
    if math.isinf(value):
        raise Unfit("an infinite number", "Replace it with a finite one.")
    return MISSING if math.isnan(value) else (Type.NUMBER, float(value))


def _numbers(array: Array) -> Cells:
    is_odd_float = array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8)
    with np.errstate(all="ignore"):
        values = np.require(array, np.float64 if is_odd_float else array.dtype.newbyteorder("="), ["C", "A", "E"])
    type_ = Type.BOOLEAN if values.dtype.kind == "b" else Type.NUMBER
    column = Column(type_, borrowed(values) if np.may_share_memory(values, array) else values)
    if not len(values) or (values.dtype.kind != "f" and values.dtype.itemsize < 8):
        return Cells(column)
    largest = float(np.finfo(values.dtype).max) if values.dtype.kind == "f" else LONGEST_INTEGER
    if -largest <= values.min().item() and values.max().item() <= largest:  # false with a NaN
        return Cells(column)
    for line in np.flatnonzero((values > largest) | (values < -largest))[:1]:
        try:
            _number(values[line].item())
        except Unfit as unfit:
            raise Unfit(unfit.what, unfit.cure, int(line)) from None
    return Cells(column, np.isnan(values))


def _dates(array: Array) -> Cells:
    days, missing = array.astype("datetime64[D]"), np.isnat(array)
    if (wrong := (days != array) & ~missing).any():
        raise _time_of_day(array[wrong.argmax()], int(wrong.argmax()))
    numbers = np.where(missing, 0, days.view(np.int64))
    if (wrong := (numbers < FIRST_DAY) | (numbers > LAST_DAY)).any():
        raise Unfit(f"the date {days[wrong.argmax()]}", "Dates go from year 1 to year 9999.", int(wrong.argmax()))
    return Cells(Column(Type.DATE, numbers.astype(np.int32)), missing if missing.any() else None)


def _time_of_day(value: object, line: int | None = None) -> Unfit:
    return Unfit(f"a date with a time of day ({value})", "The language has only dates: round it down to the day.", line)
