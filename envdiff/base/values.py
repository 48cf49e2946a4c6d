"""The language's types, and how their values are held in NumPy arrays. A scalar is an array of no dimensions.

| type    | held as                                                              |
|---------|----------------------------------------------------------------------|
| number  | any real dtype; narrow ones save memory, and arithmetic widens them  |
| boolean | bool                                                                 |
| text    | integer codes into a dictionary                                      |
| date    | days since 1970-01-01, in any real dtype                             |
| week    | ISO weeks since the one that starts on 1969-12-29, in any real dtype |
| month   | months since 1970-01, in any real dtype                              |
| ranvar  | integer codes into a dictionary of laws                              |
| zedfunc | integer codes into a dictionary of functions                         |
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from envdiff.base.arrays import Array as Array
from envdiff.base.arrays import aligned_zeros as aligned_zeros
from envdiff.base.arrays import index_dtype as index_dtype
from envdiff.base.blockwise import gather
from envdiff.base.dictionaries import Dictionary, Texts
from envdiff.base.piecewise import Ranvars, Zedfuncs


@dataclass(frozen=True)
class Traits:
    """What the rest of the program may ask of a type."""

    dtype: Any = np.float64  # of its values in arithmetic, and of its zero
    dictionary: type[Dictionary] | None = None  # if it has one, its values are codes
    is_comparable: bool = True  # by `==`, so it can be a key
    is_ordered: bool = True  # by `<`
    first_days: Callable[[Array], Array] | None = None  # of a calendar type's values, as days since 1970
    fits_file: bool = True


def monday_of(week: Any) -> Any:
    return week * 7 - 3  # 1970 began on a Thursday


class Type(Enum):
    traits: Traits

    NUMBER = "number", Traits()
    BOOLEAN = "boolean", Traits(bool, is_ordered=False)
    TEXT = "text", Traits(np.int8, Texts)
    DATE = "date", Traits(first_days=lambda days: days)
    WEEK = "week", Traits(first_days=monday_of)
    MONTH = "month", Traits(first_days=lambda months: months.astype("M8[M]").astype("M8[D]").astype(np.int64))
    RANVAR = "ranvar", Traits(np.int8, Ranvars, is_comparable=False, is_ordered=False, fits_file=False)
    ZEDFUNC = "zedfunc", Traits(np.int8, Zedfuncs, is_comparable=False, is_ordered=False, fits_file=False)

    def __new__(cls, name: str, traits: Traits | None = None) -> Type:
        member = object.__new__(cls)
        member._value_, member.traits = name, traits or Traits()
        return member

    def __str__(self) -> str:
        return str(self.value)


COMPARABLE_TYPES = tuple(type_ for type_ in Type if type_.traits.is_comparable)
ORDERED_TYPES = tuple(type_ for type_ in Type if type_.traits.is_ordered)
CALENDAR_TYPES = tuple(type_ for type_ in Type if type_.traits.first_days)
PIECEWISE_TYPES = (Type.RANVAR, Type.ZEDFUNC)
FILE_TYPES = tuple(type_ for type_ in Type if type_.traits.fits_file)


@dataclass(frozen=True, eq=False)
class Column:
    """The values of one type on the lines of a table, or one scalar.

    `held` and `dictionary` are as they came. `values` compare as the language's values do, which for text takes a
    sort. So what only moves lines around uses `held`, `moved` or `take`, and text is sorted only to serve as a key.
    """

    type: Type
    held: Array
    dictionary: Any = None  # of the class that the type names

    def __len__(self) -> int:
        return len(self.held)

    @property
    def is_scalar(self) -> bool:
        return self.held.ndim == 0

    @property
    def values(self) -> Array:
        return self.held if self.dictionary is None else self.ranked().held

    def ranked(self) -> Column:
        """The same column, with a dictionary whose entries are distinct and in order if the type has an order."""
        return self if self.dictionary is None or self.dictionary.ranking is None else self._ranked

    @cached_property
    def _ranked(self) -> Column:
        ranks, distinct = self.dictionary.ranking
        return Column(self.type, gather(ranks, self.held), distinct)

    @property
    def words(self) -> Array:
        """The Python objects that `values` are codes of."""
        return self.ranked().dictionary.objects()

    def holding(self, values: Any) -> Column:
        """A column of the same type, with some of this one's `values`."""
        return Column(self.type, np.asarray(values), self.ranked().dictionary)

    def moved(self, move: Callable[[Array], Any]) -> Column:
        """The lines as a function picks, repeats or reorders them. It must not look at what they hold."""
        return Column(self.type, np.asarray(move(self.held)), self.dictionary)

    def take(self, lines: Any) -> Column:
        return self.moved(lambda held: held[lines])

    def entries(self) -> Any:
        """A dictionary with each line's entry in turn."""
        return self.dictionary.take(self.held.ravel())

    def compacted(self) -> Column:
        """The same column, with no unused entry in its dictionary."""
        is_used = np.zeros(len(self.dictionary), bool)
        is_used[self.held] = True
        if is_used.all():
            return self
        codes = (np.cumsum(is_used) - 1).astype(index_dtype(int(is_used.sum())))
        return Column(self.type, gather(codes, self.held), self.dictionary.take(np.flatnonzero(is_used)))

    def widened(self) -> Array:
        """The values as arithmetic needs them."""
        return self.values if self.type is Type.BOOLEAN else self.values.astype(np.float64, copy=False)

    def to_numpy(self) -> Array:
        """A new array as users expect it. A week or a month is given by its first day."""
        if self.dictionary is not None:
            if self.held.size <= len(self.dictionary):
                return self.entries().objects().reshape(self.held.shape)
            return self.dictionary.objects()[self.held.ravel()].reshape(self.held.shape)
        if first_days := self.type.traits.first_days:
            return np.asarray(first_days(self.held.astype(np.int64))).astype("datetime64[D]")
        return self.held.astype(self.type.traits.dtype)


def listed(type_: Type, entries: Dictionary) -> Column:
    """A column with a line for each entry."""
    return Column(type_, np.arange(len(entries), dtype=index_dtype(len(entries))), entries)


def coded_text(codes: Array, words: Iterable[str]) -> Column:
    return Column(Type.TEXT, np.asarray(codes), Texts(list(words)))


def text_column(texts: Iterable[str]) -> Column:
    return listed(Type.TEXT, Texts(list(texts)))


def scalar(type_: Type, value: Any) -> Column:
    if type_ is Type.TEXT:
        return text_column([value]).take(0)
    return Column(type_, np.asarray(value, type_.traits.dtype))


def zero(type_: Type) -> Column:
    """The type's zero: 0, false, "" or the calendar's origin."""
    traits = type_.traits
    return Column(type_, np.zeros((), traits.dtype), traits.dictionary.zero() if traits.dictionary else None)


def sharing(columns: Sequence[Column]) -> list[Column]:
    """The same columns with one dictionary, so that what they hold can be mixed."""
    parts = {id(column.dictionary): column.dictionary for column in columns}
    if len(parts) == 1:
        return list(columns)
    merged = type(columns[0].dictionary).joined(list(parts.values()))
    starts = dict(zip(parts, np.cumsum([0, *map(len, parts.values())], dtype=index_dtype(len(merged))), strict=False))
    return [Column(each.type, np.asarray(each.held + starts[id(each.dictionary)]), merged) for each in columns]


def concatenated(columns: Sequence[Column]) -> Column:
    parts = sharing(columns)
    return _mixed(parts[0], np.concatenate([np.atleast_1d(part.held) for part in parts]))


def chosen(condition: Array, then: Column, otherwise: Column) -> Column:
    then, otherwise = sharing([then, otherwise])
    return _mixed(then, np.where(condition, then.held, otherwise.held))


def _mixed(like: Column, held: Array) -> Column:
    """Drops unused entries once they are the most, or a loop would pile them up."""
    column = Column(like.type, held, like.dictionary)
    return column.compacted() if like.dictionary is not None and len(like.dictionary) > 2 * held.size else column
