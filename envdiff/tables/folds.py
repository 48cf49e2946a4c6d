"""Two ways to combine the values of a group: into one total, or into a running total on each line."""

from __future__ import annotations

import numpy as np

from envdiff.base.blockwise import blocks
from envdiff.base.values import Array
from envdiff.tables.keys import encode, ordering

_IDENTITIES = {np.add: 0.0, np.multiply: 1.0, np.minimum: np.inf, np.maximum: -np.inf}
_LONG_GROUP = 200


class Totals:
    """One result per group. `groups` gives each line's group, or is None if there is just one."""

    def __init__(self, lines: int, groups: Array | None, group_count: int) -> None:
        self.lines = lines
        self.groups = np.zeros(lines, np.int8) if groups is None else groups
        self.group_count = group_count
        self._counts: Array | None = None

    @property
    def counts(self) -> Array:
        if self._counts is None:
            self._counts = self.fold(np.add, np.broadcast_to(1.0, self.lines))
        return self._counts

    def fold(self, operation: np.ufunc, values: Array) -> Array:
        start = _IDENTITIES[operation]  # type: ignore[index]
        if self.group_count == 1:
            return operation.reduce(values, dtype=np.float64, initial=start, keepdims=True)
        totals = np.full(self.group_count, start)
        for block in blocks(self.lines):
            operation.at(totals, self.groups[block].astype(np.intp), values[block].astype(np.float64, copy=False))
        return totals

    def on_lines(self, results: Array) -> Array:
        return results[self.groups]

    def ranked(self, values: Array, *ranks: Array) -> list[Array]:
        """For each result, the value that has this rank, from 0, among those that it covers."""
        ordered = values[ordering([self.groups, values])]
        starts = np.cumsum(self.counts) - self.counts
        return [ordered.take((starts + rank).astype(np.intp), mode="clip") for rank in ranks]


class Running(Totals):
    """One result per line, which covers the lines of its group up to itself. Lines come sorted by group."""

    def __init__(self, groups: Array) -> None:
        super().__init__(len(groups), groups, len(groups))
        self._starts = np.flatnonzero(np.diff(groups, prepend=-1))
        lengths = np.diff(self._starts, append=self.lines)
        self._counts = np.arange(1.0, self.lines + 1) - np.repeat(self._starts, lengths)

    def fold(self, operation: np.ufunc, values: Array) -> Array:
        results = values.astype(np.float64)
        if self.lines > _LONG_GROUP * len(self._starts):
            for group in np.split(results, self._starts[1:]):
                operation.accumulate(group, out=group)
            return results
        reach = 1  # doubles, so that short groups take a few passes over all lines, not one call each
        while (extends := self.counts[reach:] > reach).any():
            results[reach:] = np.where(extends, operation(results[:-reach], results[reach:]), results[reach:])
            reach *= 2
        return results

    def on_lines(self, results: Array) -> Array:
        return results

    def ranked(self, values: Array, *ranks: Array) -> list[Array]:
        distinct, codes = encode(values)
        return [distinct[self._ranked_code(codes, rank.astype(np.intp), len(distinct))] for rank in ranks]

    def _ranked_code(self, codes: Array, rank: Array, code_count: int) -> Array:
        """A wavelet matrix: settles the answer one bit at a time, for all lines at once."""
        end = np.arange(1, self.lines + 1)
        start, answer = end - self.counts.astype(np.intp), np.zeros(self.lines, np.intp)
        for bit in reversed(range((code_count - 1).bit_length())):
            is_low = codes >> bit & 1 == 0
            lows = np.concatenate([[0], np.cumsum(is_low)])
            covered = lows[end] - lows[start]
            is_high = rank >= covered
            answer, rank = 2 * answer + is_high, rank - covered * is_high
            start, end = (np.where(is_high, lows[-1] + edge - lows[edge], lows[edge]) for edge in (start, end))
            codes = np.concatenate([codes[is_low], codes[~is_low]])
        return answer
