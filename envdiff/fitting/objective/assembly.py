"""Assembles the Hessian AᵀWA, where W has a small square block for each element."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.objective.design import Design
from envdiff.tables.keys import encode

_ALWAYS_FULL = 1024  # entries: up to here the Hessian is an ordinary matrix
_CELLS_IN_CACHE = 1 << 16
_WORTH_MERGING = 4  # possible places for each element: with more, few elements would share one
_MOST_CELLS_PAIRED = 6  # of one element: with more, SciPy's product is quicker than a list of their pairs
_SECONDS_PER_FLOP, _SECONDS_PER_PAIR, _SECONDS_PER_MIXED_CELL = 4e-11, 5e-9, 1.5e-9


class Triplets(NamedTuple):
    """Cells of a sparse matrix. Those at one place add up."""

    values: Array
    rows: Array
    columns: Array


class Sandwich(NamedTuple):
    """A design's share of the Hessian, by the kinds of its columns."""

    dense: Array
    mixed: Array | None  # sparse columns by dense ones
    sparse: Triplets | None  # a matrix that gives theirs when it is added to its transpose


class Assembler:
    def __init__(self, design: Design, width: int) -> None:
        self.design, self.width, self.count = design, width, design.dense.shape[1] // max(width, 1)

    @property
    def seconds(self) -> float:
        dense, cells = len(self.design.dense), self.design.cell_count - self.design.dense.size
        pairs = cells * (cells / max(self.count, 1) + 1) / 2 * (1 if cells <= _MOST_CELLS_PAIRED * self.count else 4)
        return (
            2 * self.design.dense.size * dense * _SECONDS_PER_FLOP
            + (cells * dense + self.design.dense.size) * _SECONDS_PER_MIXED_CELL
            + pairs * _SECONDS_PER_PAIR
        )

    def __call__(self, blocks: Array) -> Sandwich:
        design, width, size = self.design, self.width, len(self.design.dense)
        dense, weighted = np.zeros((size, size)), np.empty((0 if design.sparse is None else self.count * width, size))
        step = max(256, _CELLS_IN_CACHE // max(size * width, 1))
        for first in range(0, self.count if size else 0, step):
            rows = slice(first * width, (first + step) * width)
            columns, own = design.dense[:, rows], blocks[first : first + step]
            if width == 1 and design.sparse is None and own.min() >= 0:
                columns = columns * np.sqrt(own.ravel())
                dense += columns @ columns.T  # half the work, since BLAS sees that it is symmetric
                continue
            bent = (columns * own.ravel()).T if width == 1 else (own @ columns.T.reshape(-1, width, size))
            dense += columns @ bent.reshape(-1, size)
            if design.sparse is not None:
                weighted[rows] = bent.reshape(-1, size)
        if design.sparse is None:
            return Sandwich(dense, None, None)
        mixed = design.transposed @ weighted if size else np.zeros((design.sparse.shape[1], 0))
        return Sandwich(dense, mixed, self._by_pairs(blocks) if self._pairs else self._by_products(blocks))

    def _by_products(self, blocks: Array) -> Triplets:
        from scipy.sparse import bsr_array

        places = np.arange(self.count + 1, dtype=np.int32)
        halves = bsr_array((blocks / 2, places[:-1], places)).tocsr()
        cells = (self.design.transposed.tocsr() @ (halves @ self.design.sparse)).tocoo()
        return Triplets(cells.data, cells.row, cells.col)

    @functools.cached_property
    def _pairs(self) -> _Pairs | None:
        """If all elements have the same few cells, each pair of those always adds to the same cell of the Hessian."""
        sparse = self.design.sparse
        by_slot = np.diff(sparse.indptr).reshape(self.count, self.width)
        if by_slot[0].sum() > _MOST_CELLS_PAIRED or (by_slot != by_slot[0]).any():
            return None
        entries = sparse.indices.reshape(self.count, -1).T.copy()
        encoded = [encode(each) for each in entries]
        cells = list(itertools.combinations_with_replacement(range(len(entries)), 2))
        coded = [_coded_pairs(*encoded[one], *encoded[other]) for one, other in cells]
        rows, columns, codes = zip(*coded, strict=True)
        slots = np.repeat(np.arange(self.width), by_slot[0])
        return _Pairs(cells, slots, codes, np.concatenate(rows), np.concatenate(columns))

    def _by_pairs(self, blocks: Array) -> Triplets:
        sparse, pairs, totals = self.design.sparse, self._pairs, []
        assert pairs
        coefficients = sparse.data.reshape(self.count, -1).T
        for (one, other), codes in zip(pairs.cells, pairs.codes, strict=True):
            values = blocks[:, pairs.slots[one], pairs.slots[other]]
            values = values if self.design.has_only_ones else values * coefficients[one] * coefficients[other]
            values = values if codes is None else np.bincount(codes, values)
            totals.append(values / 2 if one == other else values)
        return Triplets(np.concatenate(totals), pairs.rows, pairs.columns)


class _Pairs(NamedTuple):
    cells: list[tuple[int, int]]  # positions among an element's cells
    slots: Array  # of each such position
    codes: Sequence[Array | None]  # for each pair and element: which of that pair's places in the Hessian it adds to
    rows: Array  # of all those places, pair after pair
    columns: Array


def _coded_pairs(firsts: Array, one: Array, seconds: Array, other: Array) -> tuple[Array, Array, Array | None]:
    """From two encoded cells: the rows and columns of their places, and each element's. None if each has its own."""
    partners = np.zeros(len(firsts), other.dtype)
    partners[one] = other
    if (partners[one] == other).all():  # as for entries of one table
        return firsts, seconds[partners], one.astype(np.intp)
    if len(firsts) * len(seconds) > _WORTH_MERGING * len(one):
        return firsts[one], seconds[other], None
    places, codes = encode(one.astype(np.int64) * len(seconds) + other)
    return firsts[places // len(seconds)], seconds[places % len(seconds)], codes.astype(np.intp)


def assembled(designs: Sequence[Design], shares: Sequence[Sandwich], size: int) -> Any:
    """The sum of the shares, as a matrix over all the entries."""
    dense_entries = np.unique(np.concatenate([np.zeros(0, np.intp), *(design.dense_entries for design in designs)]))
    columns = np.zeros((size, len(dense_entries)))  # like `rest`, a half to which its transpose is added
    rest = [Triplets(np.zeros(0), np.zeros(0, np.int32), np.zeros(0, np.int32))]
    for design, (dense, mixed, sparse) in zip(designs, shares, strict=True):
        own = np.searchsorted(dense_entries, design.dense_entries)
        columns[np.ix_(design.dense_entries, own)] += dense / 2
        if mixed is not None and sparse is not None:
            others = np.arange(size, dtype=np.int32)[design.sparse_entries]
            columns[np.ix_(others, own)] += mixed
            rest.append(Triplets(sparse.values, others[sparse.rows], others[sparse.columns]))
    values, rows, across = map(np.concatenate, zip(*rest, strict=True))
    if size <= _ALWAYS_FULL or len(dense_entries) == size:
        full = np.bincount(rows.astype(np.intp) * size + across, values, size**2).astype(float).reshape(size, size)
        full[:, dense_entries] += columns
        return full + full.T
    from scipy.sparse import csr_array

    starts = np.arange(size + 1) * len(dense_entries)
    half = csr_array((values, (rows, across)), shape=(size, size))
    half += csr_array((columns.ravel(), np.tile(dense_entries, size), starts), shape=(size, size))
    return half + half.T
