"""Values that are too large for an array's cell. A column of them holds codes into a dictionary."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from envdiff.base import limits
from envdiff.base.arrays import Array, index_dtype

FEW_TEXTS = 2_000  # Python handles as many in far less time than pyarrow takes to import


class Dictionary(ABC):
    """Entries of one type, which may repeat, be unused and come in any order. It never changes."""

    @classmethod
    @abstractmethod
    def zero(cls) -> Self:
        """The type's zero, as the only entry."""

    @classmethod
    @abstractmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The entries of each part in turn."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, codes: Array) -> Self: ...

    @abstractmethod
    def objects(self) -> Array:
        """The entries as Python users get them, in an array of objects."""

    @property
    def ranking(self) -> tuple[Array, Self] | None:
        """Each entry's position among the distinct ones, and those in order. None if they are so, or have no order."""
        return None


class Texts(Dictionary):
    """A few texts are a list, and many an Arrow array."""

    def __init__(self, entries: list[str] | Any, is_sorted: bool = False) -> None:
        self._entries, self._is_sorted = entries, is_sorted or len(entries) < 2

    @classmethod
    def zero(cls) -> Self:
        return cls([""])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if sum(map(len, parts)) <= FEW_TEXTS:
            return cls(list(chain.from_iterable(part.strings() for part in parts)))
        import pyarrow as pa

        return cls(pa.concat_arrays([part.arrow for part in parts]))

    def __len__(self) -> int:
        return len(self._entries)

    def take(self, codes: Array) -> Self:
        if isinstance(self._entries, list) and len(codes) <= max(FEW_TEXTS, len(self)):
            return type(self)([self._entries[code] for code in codes.tolist()])
        from envdiff.base import arrow

        if len(codes) == len(self) and np.array_equal(codes, np.arange(len(codes), dtype=codes.dtype)):
            return self
        if len(codes) > len(self):
            lengths = arrow.lengths(self.arrow)
            limits.require_memory(int(np.bincount(codes, minlength=len(self)) @ lengths), "This text column", None)
        return type(self)(self.arrow.take(arrow.from_numpy(codes)))

    def strings(self) -> list[str]:
        return self._entries if isinstance(self._entries, list) else self._entries.to_pylist()

    def objects(self) -> Array:
        return np.fromiter(self.strings(), object, len(self))

    @cached_property
    def arrow(self) -> Any:
        from envdiff.base import arrow

        if isinstance(self._entries, list):
            return arrow.from_strings(self._entries)
        return arrow.whole(self._entries.cast(arrow.TEXT))

    @cached_property
    def ranking(self) -> tuple[Array, Self] | None:
        if self._is_sorted:
            return None
        if len(self) <= FEW_TEXTS:
            distinct = type(self)(sorted(set(self.strings())), is_sorted=True)
            return distinct.find(self), distinct
        from envdiff.base import arrow

        ranks, entries = arrow.sorted_distinct(self.arrow)
        return ranks.astype(index_dtype(len(entries)), copy=False), type(self)(entries, is_sorted=True)

    def find(self, sought: Texts) -> Array:
        """The code here of each entry of the other, or -1."""
        if len(self) + len(sought) <= 2 * FEW_TEXTS:
            codes = {text: code for code, text in enumerate(self.strings())}
            return np.array([codes.get(text, -1) for text in sought.strings()], index_dtype(len(self)))
        import pyarrow.compute as pc

        from envdiff.base import arrow

        found = pc.index_in(sought.arrow, value_set=self.arrow)
        return arrow.to_numpy(found, null=-1).astype(index_dtype(len(self)), copy=False)
