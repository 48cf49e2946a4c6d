"""Choosing among the ways to read a column: its decimal mark, or the order of day and month."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from envdiff.base.values import Array
from envdiff.data.cells.request import BadCell, refuse_first


class Readings:
    """A column's values under each convention, with NaN where one does not fit. An empty cell fits all.

    Files may differ in their convention, as long as no text gets two meanings: the cells that can be read in
    several ways are all read in one.
    """

    def __init__(self, values: dict[str, Array], file_starts: Array) -> None:
        self.values, self._file_starts = values, file_starts
        self.proved = [name for name, each in values.items() if not np.isnan(each).any()]
        stacked = list(values.values())
        self._any, highest = np.fmin.reduce(stacked), np.fmax.reduce(stacked)
        self.is_doubtful = self._any < highest

    def candidates(self, unknown: Callable[[int], str], misfit: Callable[[int, str], str]) -> list[str]:
        """The conventions that fit every file with a doubtful cell. Raises unless each file fits one."""
        refuse_first(np.isnan(self._any), unknown)
        fails = {name: self._by_file(np.isnan(each)) for name, each in self.values.items()}
        if (is_torn := np.all(list(fails.values()), axis=0)).any():
            start = self._file_starts[is_torn.argmax()]
            line, name = max((start + np.isnan(each[start:]).argmax(), name) for name, each in self.values.items())
            raise BadCell(int(line), misfit(int(line), name))
        has_doubt = self._by_file(self.is_doubtful)
        return [name for name, each in fails.items() if not (each & has_doubt).any()]

    def _by_file(self, flags: Array) -> Array:
        return np.logical_or.reduceat(flags, self._file_starts)

    def under(self, name: str) -> Array:
        return np.where(self.is_doubtful, self.values[name], self._any)
