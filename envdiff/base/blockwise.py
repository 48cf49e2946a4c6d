"""Long columns are processed in blocks, so that temporary arrays stay in the cache and take no memory to speak of."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from envdiff.base.arrays import Array

BLOCK_LINES = 1 << 15


def blocks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + BLOCK_LINES, count)) for start in range(0, max(count, 1), BLOCK_LINES))


def part(array: Array, block: slice) -> Array:
    return array[block] if array.ndim else array


def by_blocks(count: int, compute: Callable[[slice], Any]) -> Array:
    """An array of `count` values, from a function that gives those of one block."""
    result: Array | None = None
    for block in blocks(count):
        values = np.asarray(compute(block))
        if count <= BLOCK_LINES and values.shape == (count,):
            return values
        result = np.empty(count, values.dtype) if result is None else result
        result[block] = values
    assert result is not None
    return result


def gather(values: Array, lines: Array) -> Array:
    """`values[lines]`. A line that is out of range, as -1 is, gives some value that must not be used."""
    if lines.ndim == 0:
        return gather(values, lines.reshape(1)).reshape(())
    result = np.empty(len(lines), values.dtype) if len(values) else np.zeros(len(lines), values.dtype)
    for block in blocks(len(lines)) if len(values) else ():
        values.take(lines[block], out=result[block], mode="clip")
    return result
