"""How the language's values are held in NumPy arrays.

A scalar is an array of no dimensions. Arrays are never changed once made, so they are shared freely.

| type    | held as                                                              |
|---------|----------------------------------------------------------------------|
| number  | any real dtype; narrow ones save memory, and arithmetic widens them  |
| boolean | bool                                                                 |
| text    | integer codes into `words`, which are distinct and in order          |
| date    | days since 1970-01-01, in any real dtype                             |
| week    | ISO weeks since the one that starts on 1969-12-29, in any real dtype |
| month   | months since 1970-01, in any real dtype                              |
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class Type(Enum):
    NUMBER = "number"
    BOOLEAN = "boolean"
    TEXT = "text"
    DATE = "date"
    WEEK = "week"
    MONTH = "month"

    def __str__(self) -> str:
        return self.value


CALENDAR_TYPES = (Type.DATE, Type.WEEK, Type.MONTH)
NO_WORDS: Array = np.array([], object)
_CACHE_LINE = 64


@dataclass(frozen=True, eq=False, slots=True)
class Column:
    """The values of one type on the lines of a table, or one scalar."""

    type: Type
    values: Array
    words: Array = field(default_factory=lambda: NO_WORDS)

    def __len__(self) -> int:
        return len(self.values)

    def holding(self, values: Any) -> Column:
        """A column of the same type, and the same words, with other values."""
        return Column(self.type, np.asarray(values), self.words)

    def take(self, lines: Any) -> Column:
        return self.holding(self.values[lines])

    def widened(self) -> Array:
        """The values as arithmetic needs them."""
        return self.values if self.type is Type.BOOLEAN else self.values.astype(np.float64, copy=False)

    def to_numpy(self) -> Array:
        """A new array as users expect it. A week or a month is given by its first day."""
        match self.type:
            case Type.TEXT:
                return np.asarray(self.words[self.values], object)
            case Type.DATE:
                return self.values.astype(np.int64).astype("datetime64[D]")
            case Type.WEEK:
                return np.asarray(self.values.astype(np.int64) * 7 - 3).astype("datetime64[D]")
            case Type.MONTH:
                return self.values.astype(np.int64).astype("datetime64[M]").astype("datetime64[D]")
        return self.values.astype(bool if self.type is Type.BOOLEAN else np.float64)


def index_dtype(count: int) -> np.dtype[Any]:
    """The narrowest signed integers that can number `count` things."""
    return np.min_scalar_type(-max(count, 1) - 1)


def coded_text(codes: Array, words: Sequence[str] | Array) -> Column:
    """Text from codes into words that may repeat and be in any order."""
    distinct = sorted(set(words))
    positions = {word: position for position, word in enumerate(distinct)}
    recode = np.fromiter(map(positions.__getitem__, words), index_dtype(len(distinct)), len(words))
    return Column(Type.TEXT, np.asarray(recode[codes]), np.array(distinct, object))


def text_column(texts: Iterable[str]) -> Column:
    words = list(texts)
    return coded_text(np.arange(len(words)), words)


def scalar(type_: Type, value: Any) -> Column:
    if type_ is Type.TEXT:
        return Column(type_, np.zeros((), np.int8), np.array([value], object))
    return Column(type_, np.asarray(value, bool if type_ is Type.BOOLEAN else np.float64))


def zero(type_: Type) -> Column:
    """The type's zero: 0, false, "" or the calendar's origin."""
    return scalar(type_, "" if type_ is Type.TEXT else 0)


def aligned(columns: Sequence[Column]) -> list[Column]:
    """The same values with one list of words, so that codes compare as their texts do."""
    if all(column.words is columns[0].words for column in columns):
        return list(columns)
    merged = text_column(word for column in columns for word in column.words)
    ends = np.cumsum([len(column.words) for column in columns])
    recodes = np.split(merged.values, ends[:-1])
    return [merged.holding(recode[column.values]) for column, recode in zip(columns, recodes, strict=True)]


def concatenated(columns: Sequence[Column]) -> Column:
    parts = aligned(columns)
    return parts[0].holding(np.concatenate([np.atleast_1d(part.values) for part in parts]))


def chosen(condition: Array, then: Column, otherwise: Column) -> Column:
    then, otherwise = aligned([then, otherwise])
    return then.holding(np.where(condition, then.values, otherwise.values))


def aligned_zeros(count: int, dtype: Any = np.float64) -> Array:
    """Zeros on cache lines of their own, so that vectors straddle none and threads share none."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + 2 * _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype)
