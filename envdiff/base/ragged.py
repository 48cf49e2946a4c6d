"""Many short lists in one flat array. An item's *owner* is the number of its list."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from envdiff.base.arrays import Array

CHUNK_ITEMS = 1 << 16  # so that temporary arrays stay in the cache


def expand(counts: Array) -> tuple[Array, Array]:
    """For lists of these lengths, each item's owner and its position in the list."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - np.repeat(bounds_of(counts)[:-1], counts)


def bounds_of(counts: Array) -> Array:
    """Where each list starts, then where the last one ends."""
    bounds = np.zeros(len(counts) + 1, np.result_type(counts, np.int64))
    np.cumsum(counts, out=bounds[1:], dtype=bounds.dtype)
    return bounds


def starts_of(owners: Array) -> Array:
    """Where each list starts, given owners in order."""
    return np.flatnonzero(np.diff(owners, prepend=-1))


def totals_before(values: Array, bounds: Array) -> Array:
    """For each item, the sum of the earlier ones in its list."""
    # Each list's last item takes the running sum back to about 0, so that no list loses digits to those before it.
    steps, lasts = values.copy(), bounds[1:] - 1
    steps[lasts] -= np.add.reduceat(values, bounds[:-1])
    totals = bounds_of(steps)[:-1]
    totals -= np.repeat(totals[bounds[:-1]], np.diff(bounds))
    return totals


def chunks(counts: Array) -> Iterator[slice]:
    """Runs of lists with about `CHUNK_ITEMS` items in all, or of one longer list."""
    starts = starts_of(bounds_of(counts)[:-1] // CHUNK_ITEMS).tolist()
    return map(slice, starts, [*starts[1:], len(counts)])


def batches(counts: Array) -> Iterator[tuple[Array, int]]:
    """Lists of like length, to be the rows of a matrix, and its width. A Fourier transform is quick at that width."""
    octave = 2 ** np.maximum(np.frexp(counts - 1.0)[1].astype(np.int64), 3)
    widths = -(-counts // (octave // 8)) * (octave // 8)
    order = np.argsort(widths, kind="stable")
    for alike in np.split(order, starts_of(widths[order])[1:]) if len(order) else ():
        width = int(widths[alike[0]])
        rows = max(1, CHUNK_ITEMS // width)
        yield from ((alike[start : start + rows], width) for start in range(0, len(alike), rows))
