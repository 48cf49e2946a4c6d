"""Three ways to combine values: into a total for each group, for each window, or for each line so far."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from envdiff.base.blockwise import blocks
from envdiff.base.ragged import bounds_of, starts_of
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

    def as_ranges(self) -> tuple[Array, Ranges]:
        """An order of the lines in which each group is a range, and those ranges."""
        bounds = bounds_of(self.counts.astype(np.intp))
        return ordering([self.groups]), Ranges(self.lines, bounds[:-1], bounds[1:])


class Ranges(Totals):
    """Each result covers the lines from its start up to its end. They may overlap, so a line has no one group."""

    def __init__(self, lines: int, starts: Array, ends: Array) -> None:
        super().__init__(lines, np.zeros(0, np.int8), len(starts))
        self.starts, self.ends, self._counts = starts, ends, (ends - starts).astype(np.float64)

    def as_ranges(self) -> tuple[Array, Ranges]:
        return np.arange(self.lines), self

    def blocks(self) -> Iterator[tuple[int, Array, Array]]:
        """Cuts the ranges into blocks of 1, 2, 4… lines. Gives each size, the ranges that have one, and its start."""
        counts = self.ends - self.starts
        for size in (1 << bit for bit in range(int(counts.max(initial=0)).bit_length())):
            needing = np.flatnonzero(counts & size)
            yield size, needing, self.starts[needing] + (counts[needing] & size - 1)

    def fold(self, fold: Fold, values: Array) -> Array:
        return self._state(Reduction(fold), values)[0]

    def _state(self, reduction: Reduction, terms: Array) -> list[Array]:
        """Nothing is ever taken away, so a huge value costs no digits to the ranges that leave it out."""
        state = [np.full(self.group_count, part) for part in reduction.empty()]
        blocks = [np.full(self.lines, part, np.float64) for part in reduction.alone(terms)]
        for size, needing, starts in self.blocks():
            if half := size // 2:
                blocks = reduction.merged([part[:-half] for part in blocks], [part[half:] for part in blocks])
            merged = reduction.merged([part[needing] for part in state], [part[starts] for part in blocks])
            for part, longer in zip(state, merged, strict=True):
                part[needing] = longer
        return state

    def ranked(self, values: Array, *ranks: Array) -> list[Array]:
        distinct, codes = encode(values)
        found = (self._ranked_code(codes, rank.astype(np.intp), len(distinct)) for rank in ranks)
        return [distinct.take(each, mode="clip") for each in found]

    def _ranked_code(self, codes: Array, rank: Array, code_count: int) -> Array:
        """A wavelet matrix: settles the answer one bit at a time, for all ranges at once."""
        start, end, answer = self.starts, self.ends, np.zeros(self.group_count, np.intp)
        for bit in reversed(range((code_count - 1).bit_length())):
            is_low = codes >> bit & 1 == 0
            lows = np.concatenate([[0], np.cumsum(is_low)])
            covered = lows[end] - lows[start]
            is_high = rank >= covered
            answer, rank = 2 * answer + is_high, rank - covered * is_high
            start, end = (np.where(is_high, lows[-1] + edge - lows[edge], lows[edge]) for edge in (start, end))
            codes = np.concatenate([codes[is_low], codes[~is_low]])
        return answer


class Running(Ranges):
    """One result per line, which covers the lines of its group up to itself. Lines come sorted by group."""

    def __init__(self, groups: Array) -> None:
        self._firsts = starts_of(groups)
        starts = np.repeat(self._firsts, np.diff(self._firsts, append=len(groups)))
        super().__init__(len(groups), starts, np.arange(1, len(groups) + 1))
        self.groups = groups

    def fold(self, fold: Fold, values: Array) -> Array:
        if self.lines <= _LONG_GROUP * len(self._firsts):
            return self._state(Reduction(fold), values)[0]
        results = values.astype(np.float64)
        for group in np.split(results, self._firsts[1:]):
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
