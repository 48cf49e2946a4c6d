"""The constant matrix from entries to predictors: dense in the columns that most rows use, and else sparse."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.objective import slabs

_CELLS_IN_CACHE = 1 << 16
_DENSE_FROM_SHARE = 0.25  # of the rows; from there BLAS beats a sparse product
_SECONDS_PER_DENSE_CELL, _SECONDS_PER_SPARSE_CELL = 0.7e-9, 1.5e-9


class Cells(NamedTuple):
    """Some cells of a design. An entry or a coefficient that is the same for all of them is given once."""

    rows: Array | slice
    entries: Any
    coefficients: Any


class Share(NamedTuple):
    """What one design adds to a vector over all the entries."""

    entries: Array | slice
    values: Array


class Design(NamedTuple):
    dense: Array  # transposed: a row for each of `dense_entries`
    dense_entries: Array
    sparse: Any  # SciPy's CSR matrix, or None
    sparse_entries: Array | slice
    transposed: Any  # of `sparse`, which SciPy would build anew for each product

    @staticmethod
    def of(cells: Sequence[Cells], row_count: int, entry_count: int, all_dense: bool) -> Design:
        found = [_as_columns(each, row_count) for each in cells]
        columns = [each for each in found if each]
        rows, entries, coefficients = _listed(
            [each for each, own in zip(cells, found, strict=True) if not own], row_count
        )
        counts = np.bincount(entries, minlength=entry_count)
        is_dense = counts > (0 if all_dense else _DENSE_FROM_SHARE * row_count)
        for column in columns:
            is_dense[column.entries] = True
        dense_entries, place = np.flatnonzero(is_dense), np.cumsum(is_dense) - 1
        dense = slabs.zeros(len(dense_entries) * row_count).reshape(len(dense_entries), row_count)
        for column in columns:
            dense[place[column.entries], column.rows] += column.coefficients
        if counts[is_dense].any():
            goes = is_dense[entries]
            np.add.at(dense.reshape(-1), place[entries[goes]] * row_count + rows[goes], coefficients[goes])
            rows, entries, coefficients = rows[~goes], entries[~goes], coefficients[~goes]
        if not len(rows):
            return Design(dense, dense_entries, None, slice(0), None)
        from scipy.sparse import csr_array

        used: Array | slice = slice(None)
        if entry_count > len(entries):  # a product must cost by the cells, not by the entries
            used = np.flatnonzero(counts)
            entries, entry_count = (np.cumsum(counts > 0, dtype=np.int32) - 1)[entries], len(used)
        starts = np.zeros(row_count + 1, np.int32)
        np.cumsum(np.bincount(rows, minlength=row_count), out=starts[1:])
        if (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows, kind="stable")
            entries, coefficients = entries[order], coefficients[order]
        sparse = csr_array((coefficients, entries, starts), shape=(row_count, entry_count))
        if (coefficients == 1).all():
            sparse.data = _ones(1 << len(entries).bit_length())[: len(entries)]  # shared, and so in the cache
        return Design(dense, dense_entries, sparse, used, sparse.T)

    @property
    def cell_count(self) -> int:
        return self.dense.size + (0 if self.sparse is None else self.sparse.nnz)

    @property
    def product_seconds(self) -> float:
        """For a product with the Hessian."""
        return (
            self.dense.size * _SECONDS_PER_DENSE_CELL + (self.cell_count - self.dense.size) * _SECONDS_PER_SPARSE_CELL
        )

    @property
    def has_only_ones(self) -> bool:
        """In its sparse columns."""
        return self.sparse is None or not self.sparse.data.flags.writeable

    def times(self, vector: Array) -> Array:
        if self.sparse is None:
            return vector[self.dense_entries] @ self.dense
        result = self.sparse @ vector[self.sparse_entries]
        if len(self.dense):
            result += vector[self.dense_entries] @ self.dense
        return result

    def transposed_times(self, rows: Array) -> list[Share]:
        shares = [Share(self.dense_entries, self.dense @ rows)]
        return shares if self.sparse is None else [*shares, Share(self.sparse_entries, self.transposed @ rows)]

    def squares_times(self, rows: Array) -> list[Share]:
        """The diagonal of AᵀWA, where W has these numbers on its own."""
        shares = [Share(self.dense_entries, _squares_times(self.dense, rows))]
        squared = self._replace(dense=self.dense[:0]).mapped(np.square)
        return shares if self.sparse is None else [*shares, Share(self.sparse_entries, squared.transposed @ rows)]

    def mapped(self, function: Any) -> Design:
        """With a function applied to each coefficient. It must leave 0 and 1 as they are."""
        design = self._replace(dense=function(self.dense))
        if self.has_only_ones:
            return design
        sparse = type(self.sparse)(
            (function(self.sparse.data), self.sparse.indices, self.sparse.indptr), self.sparse.shape
        )
        return design._replace(sparse=sparse, transposed=sparse.T)

    def on_rows(self, rows: Array) -> Design:
        if self.sparse is None:
            return self._replace(dense=self.dense[:, rows])
        sparse = self.sparse[rows]
        sparse.data = self.sparse.data[: sparse.nnz] if self.has_only_ones else sparse.data
        return self._replace(dense=self.dense[:, rows], sparse=sparse, transposed=sparse.T)

    def pattern(self) -> Design:
        return self.mapped(lambda coefficients: (coefficients != 0).astype(np.float64))

    def cells(self, wanted: Array) -> Cells:
        """Those that are not 0, in the columns of the wanted entries, row after row within each of the two blocks."""
        chosen = np.flatnonzero(wanted[self.dense_entries])
        rows, columns = np.nonzero(self.dense[chosen].T)
        found = [(rows, self.dense_entries[chosen][columns], self.dense[chosen[columns], rows])]
        if self.sparse is not None:
            entries = np.arange(len(wanted))[self.sparse_entries][self.sparse.indices]
            rows = np.repeat(np.arange(self.sparse.shape[0]), np.diff(self.sparse.indptr))
            counts = wanted[entries] & (self.sparse.data != 0)
            found.append((rows[counts], entries[counts], self.sparse.data[counts]))
        return Cells(*map(np.concatenate, zip(*found, strict=True)))


def _squares_times(dense: Array, rows: Array) -> Array:
    """A few columns at a time, so that their squares stay in the cache."""
    step = max(1, _CELLS_IN_CACHE // max(len(rows), 1))
    return np.concatenate([np.square(dense[first : first + step]) @ rows for first in range(0, len(dense) or 1, step)])


@functools.lru_cache(4)
def _ones(count: int) -> Array:
    ones = np.ones(count)
    ones.flags.writeable = False
    return ones


def _as_columns(cells: Cells, row_count: int) -> Cells | None:
    """If evenly spaced rows all have the same entries, as in a regression on a wide table: a column for each."""
    rows, entries = cells.rows, cells.entries
    if isinstance(rows, slice):
        return cells if np.ndim(entries) == 0 else None
    if np.ndim(entries) == 0 or np.ndim(cells.coefficients) == 0 or len(rows) < row_count:
        return None
    width = int(np.searchsorted(rows, rows[0], "right"))
    if len(rows) % width or len(np.unique(entries[:width])) < width:
        return None
    grid, firsts = rows.reshape(-1, width), rows[::width]
    spaced = slice(rows[0], None, max(row_count // len(firsts), 1))
    is_even = np.array_equal(firsts, np.arange(row_count)[spaced]) and (grid == firsts[:, None]).all()
    if not (is_even and (entries.reshape(-1, width) == entries[:width]).all()):
        return None
    return Cells(spaced, entries[:width], cells.coefficients.reshape(-1, width).T)


def _listed(cells: Sequence[Cells], row_count: int) -> tuple[Array, Array, Array]:
    """Cells that take the same rows are interleaved, which spares a sort in the usual case."""
    if not cells:
        return np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0)
    rows = [np.arange(row_count)[each.rows] if isinstance(each.rows, slice) else each.rows for each in cells]
    interleaves = all(isinstance(each.rows, slice) for each in cells)
    lengths = [len(each) for each in rows]
    ends, listed = np.cumsum(lengths), []
    for values, dtype in (
        (rows, np.int32),
        ([c.entries for c in cells], np.int32),
        ([c.coefficients for c in cells], float),
    ):
        listed.append(np.empty(ends[-1], dtype))
        for number, each in enumerate(values):
            where = (
                slice(number, None, len(cells)) if interleaves else slice(ends[number] - lengths[number], ends[number])
            )
            listed[-1][where] = each
    return listed[0], listed[1], listed[2]
