"""Cells that are already numbers, booleans or times. They need NumPy alone."""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np

from envdiff.base.spelling import FIRST_DAY, LAST_DAY
from envdiff.base.values import Array, Type
from envdiff.data.cells.request import Masked, refuse_first, shown
from envdiff.library.dates import FROM_DATE

EXACT = 2**53  # a float holds every whole number up to here
TYPE_OF_KIND = {"b": Type.BOOLEAN, "i": Type.NUMBER, "u": Type.NUMBER, "f": Type.NUMBER, "M": Type.DATE}


def suits(kind: str, type_: Type) -> bool:
    return TYPE_OF_KIND.get(kind) is (Type.DATE if type_.traits.first_days else type_)


def checked(cells: Masked, type_: Type) -> Masked:
    """The values as a column holds them, with 0 where they are missing."""
    values, missing = cells
    if values.dtype.kind == "M":
        return _days(values, np.isnat(values) if missing is None else missing | np.isnat(values), type_)
    if missing is not None:
        values = np.where(missing, values.dtype.type(0), values)
    if not len(values) or (values.dtype.kind != "f" and values.itemsize < 8):
        return Masked(values, missing)
    low, high = values.min().item(), values.max().item()
    if not (math.isfinite(low) and math.isfinite(high)):
        refuse_first(np.isinf(values), lambda line: f"`{values[line]}` is infinite. Replace it with a finite number.")
        is_nan = np.isnan(values)
        return Masked(np.where(is_nan, 0, values), is_nan if missing is None else missing | is_nan)
    if values.dtype.kind != "f" and max(-low, high) > EXACT:
        with np.errstate(invalid="ignore"):
            nearest = values.astype(np.float64)
            changes = (nearest >= float(np.iinfo(values.dtype).max)) | (nearest.astype(values.dtype) != values)
        refuse_first(changes, lambda line: too_many_digits(str(values[line])))
    return Masked(values, missing)


def _days(times: Array, missing: Array, type_: Type) -> Masked:
    days = times.astype("datetime64[D]", copy=False)
    if days is not times:
        refuse_first((days != times) & ~missing, lambda line: time_of_day(str(times[line]), type_))
    numbers = np.where(missing, 0, days.view(np.int64)) if missing.any() else days.view(np.int64)
    is_outside = (numbers < FIRST_DAY) | (numbers > LAST_DAY)
    refuse_first(is_outside, lambda line: f"`{days[line]}` is not a date of the years 1 to 9999.")
    return Masked(FROM_DATE[type_](numbers).astype(np.int32), missing)


def narrowed(values: Array) -> Array:
    """Whole numbers in the narrowest integers that hold them."""
    if not len(values) or values.dtype == bool or values[0] % 1:
        return values
    low, high = values.min().item(), values.max().item()
    if max(-low, high) >= EXACT:
        return values.astype(np.float64, copy=False)
    whole = values.astype(np.min_scalar_type(min(int(low), -int(high) - 1, -1)), copy=False)
    return whole if values.dtype.kind != "f" or np.array_equal(whole, values) else values


def is_rounded(digits: str) -> bool:
    """Whether the nearest float is another number, and is not written with these digits either."""
    return Decimal(digits) not in (Decimal(float(digits)), Decimal(repr(float(digits))))


def too_many_digits(text: str) -> str:
    problem = "has too many digits for a number, which would round it"
    return f"{shown(text)} {problem}. If it is a key, declare the column as `text`; otherwise round it first."


def time_of_day(text: str, type_: Type) -> str:
    problem = f"has a time of day, which a {type_} would lose"
    return f"{shown(text)} {problem}. Only midnight is allowed; `text` keeps any time."
