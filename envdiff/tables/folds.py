"""Two ways to combine the values of a group: into one total, or into a running total on each line."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from envdiff.base.blockwise import blocks
from envdiff.base.values import Array
from envdiff.tables.keys import encode, ordering
from envdiff.tables.reductions import ADD, Fold, Reduction

_LONG_GROUP = 200  # lines, from which a call for each group beats a few passes over all of them


class Totals:
    """One result per group. `groups` gives each line's group."""

    def __init__(self, lines: int, groups: Array, group_count: int) -> None:
        self.lines = lines
        self.groups = groups
        self.group_count = group_count
        self._counts: Array | None = np.array([float(lines)]) if group_count == 1 else None

    @property
    def counts(self) -> Array:
        if self._counts is None:
            self._counts = self.fold(ADD, np.broadcast_to(True, self.lines))
        return self._counts

    def reduce(self, reduction: Reduction, values: Array) -> Array:
        if reduction.sums and reduction.sums.changes_value:
            state = self._state(reduction, reduction.term(values.astype(np.float64, copy=False)))
        else:  # columns have no gradient to share
            reduction, state = reduction._replace(sums=None), [self.fold(reduction.fold, reduction.term(values))]
        return np.asarray(reduction.result(state, self.counts if reduction.uses_count else None))

    def _state(self, reduction: Reduction, terms: Array) -> list[Array]:
        peaks = self.fold(reduction.fold, terms)
        sums = reduction.sums_at(self.on_lines(peaks), reduction.alone(terms))
        return [peaks, *(self.fold(ADD, each) for each in sums)]

    def fold(self, fold: Fold, values: Array) -> Array:
        if self.group_count == 1:
            return fold.ufunc.reduce(values, dtype=np.float64, initial=fold.identity, keepdims=True)
        if fold is ADD and values.dtype.kind == "f":
            return self._accurate_sums(values)
        totals = np.full(self.group_count, fold.identity)
        for groups, terms in self._blocks(values):
            fold.ufunc.at(totals, groups, terms)
        return totals

    def _blocks(self, values: Array) -> Iterator[tuple[Array, Array]]:
        for block in blocks(self.lines):
            yield self.groups[block].astype(np.intp), values[block].astype(np.float64, copy=False)

    def _accurate_sums(self, values: Array) -> Array:
        """Rump's extraction: the terms' high digits, on a grid that fits their group, add up with no rounding."""
        grids, highs, lows = np.zeros((3, self.group_count))
        for groups, terms in self._blocks(values):
            np.add.at(grids, groups, np.abs(terms))
        grids = np.nan_to_num(2 * grids, posinf=0.0)
        for groups, terms in self._blocks(values):
            grid = grids.take(groups)
            high = (grid + terms) - grid
            np.add.at(highs, groups, high)
            np.add.at(lows, groups, terms - high)
        return np.where(np.isfinite(highs), highs + lows, highs)

    def on_lines(self, results: Array) -> Array:
        return results[self.groups]

    def ranked(self, values: Array, *ranks: Array) -> list[Array]:
        """For each result, the value that has this rank, from 0, among those that it covers."""
        if self.group_count == 1:
            positions = [rank.astype(np.intp) for rank in ranks]
            partitioned = np.partition(values, np.concatenate(positions))
            return [partitioned[each] for each in positions]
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

    def fold(self, fold: Fold, values: Array) -> Array:
        if self.lines <= _LONG_GROUP * len(self._starts):
            return self._state(Reduction(fold), values)[0]
        results = values.astype(np.float64)
        for group in np.split(results, self._starts[1:]):
            fold.ufunc.accumulate(group, out=group)
        return results

    def _state(self, reduction: Reduction, terms: Array) -> list[Array]:
        state = [np.full(self.lines, part, np.float64) for part in reduction.alone(terms)]
        reach = 1  # each line's state covers this many lines, and each pass doubles it
        while (extends := self.counts[reach:] > reach).any():
            merged = reduction.merged([part[:-reach] for part in state], [part[reach:] for part in state])
            for part, longer in zip(state, merged, strict=True):
                np.copyto(part[reach:], longer, where=extends)
            reach *= 2
        return state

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
