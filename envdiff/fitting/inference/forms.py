"""Bilinear forms between sparse rows and a dense matrix. They give some cells of an inverse too large to hold."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from envdiff.base.values import Array
from envdiff.tape.builder import Builder
from envdiff.tape.engines import Kernel
from envdiff.tape.engines.workers import Workers
from envdiff.tape.nodes import Buffer, Kind, Node, Role, Turns

_DENSE_OPERATIONS_PER_SPARSE = 25  # BLAS does about this many in the time of one scattered product
_SECONDS_PER_SPARSE_OPERATION = 1e-9
_OPERATIONS_WORTH_COMPILING = 2e7
_CELLS_AT_ONCE = 1 << 21
_PAIRS_IN_A_TASK = 1 << 14
_ANY_TURNS = Turns(1 << 30, 16)


def _buffer(name: str, dtype: Any, role: Role = Role.DATA) -> Buffer:
    return Buffer(name, role, Kind.of(np.dtype(dtype)), np.dtype(dtype))


_SIDES = [
    [_buffer("rows", np.intp), _buffer("starts", np.intp), _buffer("columns", np.int32), _buffer("cells", float)]
    for _ in range(2)
]
_MIDDLE, _RESULTS = _buffer("middle", float), _buffer("forms", float, Role.STATE)


def bilinear(left: Any, middle: Array, right: Any, left_rows: Array, right_rows: Array, workers: Workers) -> Array:
    """`left[i] @ middle @ right[j]`, for each pair of rows. Both sides are CSR matrices."""
    size, results = len(middle), np.zeros(len(left_rows))
    work = float(np.diff(left.indptr)[left_rows].astype(float) @ np.diff(right.indptr)[right_rows])
    dense_work = len(results) * size * (size / _DENSE_OPERATIONS_PER_SPARSE + 2)
    if not work:
        return results
    if dense_work < max(work, _OPERATIONS_WORTH_COMPILING):
        for first in range(0, len(results), step := _CELLS_AT_ONCE // size + 1):
            own = slice(first, first + step)
            products = left[left_rows[own]].toarray() @ middle
            results[own] = np.einsum("ij,ij->i", products, right[right_rows[own]].toarray())
        return results
    arrays = {_MIDDLE: np.ascontiguousarray(middle).ravel(), _RESULTS: results}
    for buffers, rows, matrix in zip(_SIDES, (left_rows, right_rows), (left, right), strict=True):
        for buffer, array in zip(buffers, (rows, matrix.indptr, matrix.indices, matrix.data), strict=True):
            arrays[buffer] = np.ascontiguousarray(array, buffer.dtype)
    tasks = [
        functools.partial(
            _kernel().runner(arrays, workers.stop), first, min(_PAIRS_IN_A_TASK, len(results) - first), size
        )
        for first in range(0, len(results), _PAIRS_IN_A_TASK)
    ]
    workers.run(tasks, work * _SECONDS_PER_SPARSE_OPERATION)
    return results


@functools.cache
def _kernel() -> Kernel:
    builder = Builder()
    first, count, size = map(builder.input, ("first", "count", "size"))

    def extent(side: list[Buffer], pair: Node) -> tuple[Node, Node]:
        row = builder.load(side[0], pair)
        return builder.load(side[1], row), builder.load(side[1], row + 1) - builder.load(side[1], row)

    def cell(side: list[Buffer], position: Node) -> tuple[Node, Node]:
        return builder.load(side[2], position), builder.load(side[3], position)

    with builder.loop(count, _ANY_TURNS, ordered=True) as turn:
        (left_start, left_count), (right_start, right_count) = (extent(side, first + turn) for side in _SIDES)
        total = builder.cell("total", 0.0)
        with builder.loop(left_count, _ANY_TURNS, ordered=True) as i:
            row, factor = cell(_SIDES[0], left_start + i)
            product = builder.cell("product", 0.0)
            with builder.loop(right_count, _ANY_TURNS, ordered=True) as j:
                column, other = cell(_SIDES[1], right_start + j)
                builder.add_to(product, 0, builder.load(_MIDDLE, row * size + column) * other)
            builder.add_to(total, 0, factor * builder.load(product))
        builder.store(_RESULTS, first + turn, builder.load(total))
    return Kernel(builder.finish(), "native")
