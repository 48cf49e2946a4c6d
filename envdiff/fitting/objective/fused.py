"""A design's products in machine code, for the usual large job: one predictor, with the same few cells on each row.

SciPy and BLAS would go over the rows five times for a product with the Hessian. This goes over them once.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.objective import slabs
from envdiff.fitting.objective.design import Design, Share
from envdiff.tape.builder import Builder
from envdiff.tape.engines import Kernel
from envdiff.tape.nodes import Buffer, Kind, Role, Turns

_MOST_DENSE, _MOST_SPARSE = 32, 8  # cells on a row: they are written out one by one


def _buffer(name: str, role: Role, dtype: type = np.float64) -> Buffer:
    return Buffer(name, role, Kind.of(np.dtype(dtype)), np.dtype(dtype))


_DENSE, _COEFFICIENTS = _buffer("dense", Role.DATA), _buffer("coefficients", Role.DATA)
_INDICES = {
    is_narrow: _buffer("indices", Role.DATA, np.uint16 if is_narrow else np.int32) for is_narrow in (False, True)
}
# Over the rows:
_WEIGHTS, _BENDS, _ROWS = _buffer("weights", Role.DATA), _buffer("bends", Role.DATA), _buffer("rows", Role.STATE)
# Over the columns, first the dense ones and then the sparse ones:
_VECTOR, _TOTALS, _SQUARES = _buffer("vector", Role.DATA), _buffer("totals", Role.STATE), _buffer("squares", Role.STATE)


class Shape(NamedTuple):
    dense: int
    sparse: int
    are_ones: bool  # the sparse cells
    is_narrow: bool  # their columns can be numbered in 16 bits

    @staticmethod
    def of(design: Design) -> Shape | None:
        if design.sparse is None:
            return None
        counts, is_narrow = np.diff(design.sparse.indptr), design.sparse.shape[1] <= 1 << 16
        fits = counts.min() == counts.max() <= _MOST_SPARSE and len(design.dense) <= _MOST_DENSE
        return Shape(len(design.dense), int(counts[0]), design.has_only_ones, is_narrow) if fits else None


@functools.lru_cache(64)
def _kernel(shape: Shape, buffers: frozenset[Buffer]) -> Kernel:
    """Of the steps that it could take, it takes those whose buffers are named."""
    builder = Builder()
    count = builder.input("count")
    with builder.loop(count, Turns(1, 1)) as row:
        cells = [(builder.constant(n), builder.load(_DENSE, count * n + row)) for n in range(shape.dense)]
        for cell in (row * shape.sparse + n for n in range(shape.sparse)):
            coefficient = builder.constant(1.0) if shape.are_ones else builder.load(_COEFFICIENTS, cell)
            cells.append((builder.load(_INDICES[shape.is_narrow], cell) + shape.dense, coefficient))
        value = sum(builder.load(_VECTOR, column) * each for column, each in cells) if _VECTOR in buffers else 1.0
        if _ROWS in buffers:
            builder.store(_ROWS, row, value)
        for column, coefficient in cells:
            if _TOTALS in buffers:
                builder.add_to(_TOTALS, column, value * builder.load(_WEIGHTS, row) * coefficient)
            if _SQUARES in buffers:
                builder.add_to(_SQUARES, column, builder.load(_BENDS, row) * coefficient * coefficient)
    return Kernel(builder.finish(), "native")


class FusedProducts:
    def __init__(self, design: Design, shape: Shape, stop: Array) -> None:
        self.design, self.shape, self.stop, indices = design, shape, stop, _INDICES[shape.is_narrow]
        self.row_count, self.column_count = design.sparse.shape[0], shape.dense + design.sparse.shape[1]
        self.arrays = {
            _DENSE: design.dense.ravel(),
            indices: design.sparse.indices.astype(indices.dtype, copy=False),
            _COEFFICIENTS: design.sparse.data,
        }

    def _run(self, given: dict[Buffer, Array]) -> None:
        _kernel(self.shape, frozenset(given)).runner(self.arrays | given, self.stop)(self.row_count)

    def _own(self, vector: Array) -> Array:
        return np.concatenate([vector[self.design.dense_entries], vector[self.design.sparse_entries]])

    def _shares(self, totals: Array) -> list[Share]:
        dense = self.shape.dense
        return [Share(self.design.dense_entries, totals[:dense]), Share(self.design.sparse_entries, totals[dense:])]

    def times(self, vector: Array) -> Array:
        rows = slabs.zeros(self.row_count)
        self._run({_VECTOR: self._own(vector), _ROWS: rows})
        return rows

    def transposed_and_squares_times(self, slopes: Array, bends: Array) -> tuple[list[Share], list[Share]]:
        totals, squares = np.zeros((2, self.column_count))
        self._run({_WEIGHTS: slopes, _TOTALS: totals, _BENDS: bends, _SQUARES: squares})
        return self._shares(totals), self._shares(squares)

    def sandwich_times(self, weights: Array, vector: Array) -> list[Share]:
        totals = np.zeros(self.column_count)
        self._run({_VECTOR: self._own(vector), _WEIGHTS: weights.ravel(), _TOTALS: totals})
        return self._shares(totals)
