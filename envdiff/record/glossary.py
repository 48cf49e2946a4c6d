"""Texts, ranvars and zedfuncs as numbers, which is all that a tape can hold."""

from __future__ import annotations

from bisect import bisect_right
from typing import Any

import numpy as np

from envdiff.base.blockwise import gather
from envdiff.base.values import PIECEWISE_TYPES, Array, Column, Type, coded_text, zero


class _Shelf:
    """Numbers the entries of one dictionary after another, starting with the type's zero."""

    def __init__(self, first: Column) -> None:
        self._type, self._dictionaries, self._starts = first.type, [first.dictionary], [0]
        self._known = {id(first.dictionary): 0}

    def numbers(self, column: Column) -> Array:
        if id(column.dictionary) not in self._known:
            self._starts.append(self._starts[-1] + len(self._dictionaries[-1]))
            self._dictionaries.append(column.dictionary)
            self._known[id(column.dictionary)] = self._starts[-1]
        return np.asarray(column.held.astype(np.int64) + self._known[id(column.dictionary)])

    def column(self, numbers: Array) -> Column:
        used, codes = np.unique(numbers, return_inverse=True)
        parts, done = [self._dictionaries[0].take(slice(0))], 0
        while done < len(used):
            shelf = bisect_right(self._starts, used[done]) - 1
            start, dictionary = self._starts[shelf], self._dictionaries[shelf]
            own = used[done : np.searchsorted(used, start + len(dictionary))]
            parts.append(dictionary.take(own - start))
            done += len(own)
        return Column(self._type, codes.reshape(numbers.shape), parts[0].joined(parts[1:] or parts))


class Glossary:
    """On a tape, a text is its number in this list."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {"": 0}
        self._words = [""]
        self._shelves = {type_: _Shelf(zero(type_)) for type_ in PIECEWISE_TYPES}

    def numbers(self, column: Column) -> Array:
        """The column's values as they are on a tape."""
        if column.type in self._shelves:
            return self._shelves[column.type].numbers(column)
        if column.type is not Type.TEXT:
            return column.values
        words = column.dictionary.strings()
        for word in words:
            if word not in self._numbers:
                self._numbers[word] = len(self._words)
                self._words.append(word)
        return gather(np.array([self._numbers[word] for word in words], np.int32), column.held)

    def column(self, type_: Type, values: Any) -> Column:
        if type_ in self._shelves:
            return self._shelves[type_].column(np.nan_to_num(values).astype(np.int64))
        if type_ is not Type.TEXT:
            return Column(type_, np.asarray(values, bool if type_ is Type.BOOLEAN else None))
        used, codes = np.unique(np.nan_to_num(values).astype(np.int64), return_inverse=True)
        return coded_text(codes.reshape(np.shape(values)), [self._words[number] for number in used])
