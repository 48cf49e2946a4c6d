"""Texts as numbers, which is all that a tape can hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from envdiff.base.blockwise import gather
from envdiff.base.values import Array, Column, Type, coded_text


class Glossary:
    """On a tape, a text is its number in this list."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {"": 0}
        self._words = [""]

    def numbers(self, column: Column) -> Array:
        """The column's values as they are on a tape."""
        if column.type is not Type.TEXT:
            return column.values
        words = column.dictionary.strings()
        for word in words:
            if word not in self._numbers:
                self._numbers[word] = len(self._words)
                self._words.append(word)
        return gather(np.array([self._numbers[word] for word in words], np.int32), column.held)

    def column(self, type_: Type, values: Any) -> Column:
        if type_ is not Type.TEXT:
            return Column(type_, np.asarray(values, bool if type_ is Type.BOOLEAN else None))
        used, codes = np.unique(np.nan_to_num(values).astype(np.int64), return_inverse=True)
        return coded_text(codes.reshape(np.shape(values)), [self._words[number] for number in used])
