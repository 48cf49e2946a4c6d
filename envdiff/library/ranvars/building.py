"""Makes ranvars from masses, and keeps the number of their buckets bounded."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from envdiff.base import limits
from envdiff.base.arrays import Array
from envdiff.base.errors import EnvdiffError
from envdiff.base.piecewise import FARTHEST, Buckets, Piecewise, Ranvars
from envdiff.base.ragged import bounds_of, chunks, expand, starts_of

Kind = TypeVar("Kind", bound=Piecewise)

EXACT_SPAN = 4096  # a law that spans no more values has a bucket for each
TAIL = 1e-13  # the mass left out at each end of an endless law; far below the promised 1e-9, and above rounding
_CORE_BUCKETS = 2000  # from the 1% point to the 99% one: twice what the promised 0.1% of that width needs
_TAIL_GROWTH = 1 / 128  # a bucket's width, as a share of its distance from the core
_LARGE_ATOM = 1 / 256  # a value with twice this chance keeps a bucket to itself
_BYTES_PER_BUCKET = 40  # an edge, a mass, a running total, and copies while a column is put together
_EDGE_BITS = 42  # with `FARTHEST`, an owner in a chunk and an edge fit in one integer


class Refusal(EnvdiffError):
    """Some lines' operands cannot be used. The others may be tried again."""

    def __init__(self, lines: Array, why: str) -> None:
        super().__init__(f"This cannot be computed: {why}.")
        self.lines, self.why = lines, why


def require(holds: Array, why: str) -> None:
    if not holds.all():
        raise Refusal(~holds, why)


def require_near(*ends: Array) -> None:
    """Give this floats, since a product of two values can overflow an integer."""
    why = f"its values would go past ±{FARTHEST:,}, which is the limit. Count in larger units"
    require(np.abs(ends).max(axis=0) <= FARTHEST, why)


def require_room(counts: Array) -> None:
    size = _BYTES_PER_BUCKET * float(np.minimum(counts, EXACT_SPAN).sum())
    limits.require_memory(size, "This column", None)


def assembled(kind: type[Kind], parts: Iterable[tuple[Any, Kind]], count: int) -> Kind:
    """One column, from parts that each come with the lines that they fill."""
    listed = list(parts)
    order = np.empty(count, np.intp)
    if not listed:
        return kind.zero().take(order)
    order[np.concatenate([lines for lines, _ in listed])] = np.arange(count)
    return kind.joined([part for _, part in listed]).take(order)


def in_chunks(kind: type[Kind], counts: Array, compute: Callable[[slice], Kind]) -> Kind:
    """`counts` tells about how many pieces each line handles."""
    require_room(counts)
    parts = [compute(lines) for lines in chunks(counts)]
    return kind.joined(parts) if parts else kind.zero().take(slice(0))


def keys_of(owners: Array, edges: Array) -> Array:
    """Integers that sort by owner, then by edge."""
    return (owners << _EDGE_BITS) + edges


def distinct_keys(*keys: Array) -> Array:
    ordered = np.sort(np.concatenate(keys))
    return ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])]


def owners_and_edges(keys: Array) -> tuple[Array, Array]:
    owners = (keys + (1 << _EDGE_BITS - 1)) >> _EDGE_BITS
    return owners, keys - (owners << _EDGE_BITS)


def merged_edges(*columns: Piecewise) -> tuple[Array, Array]:
    """The owners and the edges of the pieces inside which no operand has an edge, closing ones included."""
    entries = ((column, *column.entries(closing=True)) for column in columns)
    return owners_and_edges(distinct_keys(*(keys_of(owners, each.pieces.edges[at]) for each, owners, at in entries)))


def from_rows(firsts: Array, rows: Array) -> Ranvars:
    """Each row has the masses of consecutive values, up to a factor. Negligible ends are dropped."""
    totals = np.cumsum(rows, axis=1)
    starts = (totals > TAIL * totals[:, -1:]).argmax(axis=1)
    stops = (totals >= (1 - TAIL) * totals[:, -1:]).argmax(axis=1) + 1
    owners, positions = expand(stops - starts + 1)
    bounds, columns = bounds_of(stops - starts + 1), starts[owners] + positions
    masses = rows.take(owners * rows.shape[1] + columns, mode="clip")
    masses[bounds[1:] - 1] = 0.0
    masses /= np.add.reduceat(masses, bounds[:-1])[owners]
    laws = Ranvars(Buckets(bounds, firsts[owners] + columns, masses))
    return from_buckets(*laws.buckets()) if (stops - starts).max() > EXACT_SPAN else laws


def from_buckets(owners: Array, lows: Array, widths: Array, masses: Array, means: Array | None = None) -> Ranvars:
    """The buckets may overlap and come in any order, but their owners are in order and each has some mass.

    A law that gets wider buckets keeps its mean, or takes the one in `means` if that is not NaN.
    """
    if not (has_mass := masses > 0).all():
        owners, lows, widths, masses = (each[has_mass] for each in (owners, lows, widths, masses))
    starts = starts_of(owners)
    masses = masses / np.add.reduceat(masses, starts)[owners]
    is_narrow = np.maximum.reduceat(lows + widths, starts) - np.minimum.reduceat(lows, starts) <= EXACT_SPAN
    if widths.max() > 1:
        parts = np.where(is_narrow[owners], widths, np.minimum(widths, np.ceil(masses * _CORE_BUCKETS)))
        owners, lows, widths, masses = _divided(owners, lows, widths, masses, parts.astype(np.int64))
    low_keys = keys_of(owners, lows)
    keys = distinct_keys(low_keys, low_keys + widths)
    bounds, given = np.append(starts_of(owners_and_edges(keys)[0]), len(keys)), np.append(starts_of(owners), len(lows))
    wanted = np.where(is_narrow, np.nan, np.nan if means is None else means)
    if len(crowded := np.flatnonzero(np.diff(bounds) > EXACT_SPAN + 1)):
        is_kept = np.ones(len(keys), bool)
        for law in crowded:
            own, its_keys = slice(*given[law : law + 2]), slice(*bounds[law : law + 2])
            centres = lows[own] + (widths[own] - 1) / 2
            is_kept[its_keys] = _worth_keeping(owners_and_edges(keys[its_keys])[1], centres, masses[own])
            wanted[law] = masses[own] @ centres if np.isnan(wanted[law]) else wanted[law]
        keys = keys[is_kept]
    owners, edges = owners_and_edges(keys)
    buckets = Buckets(np.append(starts_of(owners), len(keys)), edges, _poured(keys, low_keys, widths, masses))
    return Ranvars(buckets if np.isnan(wanted).all() else _tilted(buckets, owners, wanted))


def _divided(owners: Array, lows: Array, widths: Array, masses: Array, parts: Array) -> tuple[Array, ...]:
    """Operations take a law to be about even across a bucket, which holds only if the bucket has little mass."""
    whole, part = expand(parts)
    start, stop = (widths[whole] * (part + end) // parts[whole] for end in (0, 1))
    return owners[whole], lows[whole] + start, stop - start, masses[whole] * (stop - start) / widths[whole]


def _worth_keeping(edges: Array, centres: Array, masses: Array) -> Array:
    """Which of a wide law's edges stay: evenly spaced ones in its core, then ever fewer along its tails."""
    order = np.argsort(centres, kind="stable")
    shares = np.concatenate([[0.01, 0.99], np.arange(_LARGE_ATOM / 2, 1, _LARGE_ATOM)])
    quantiles = np.floor(centres[order[np.searchsorted(np.cumsum(masses[order]), shares)]])
    low, high, marks = quantiles[0], quantiles[1], quantiles[2:]
    width = 1 + (high - low) // _CORE_BUCKETS
    near = 2 * width / _TAIL_GROWTH
    steps = np.arange(np.log(max(edges[-1] - edges[0], near) / near) / _TAIL_GROWTH + 1)
    far = np.floor(near * np.exp(_TAIL_GROWTH * steps))
    grid = np.concatenate([low - far[::-1], np.arange(low - near + width, high + near, width), high + far])
    # Each point of the grid moves back to an edge. Across a gap the next edge stays too, so a lone outlier is exact.
    before = np.clip(np.searchsorted(edges, grid, side="right") - 1, 0, len(edges) - 2)
    is_gap = edges[before + 1] - edges[before] > np.gradient(grid)
    atoms = np.minimum(np.searchsorted(edges, marks[1:][marks[1:] == marks[:-1]]), len(edges) - 2)
    is_kept = np.zeros(len(edges), bool)
    is_kept[np.concatenate([[0, -1], before, before[is_gap] + 1, atoms, atoms + 1])] = True
    return is_kept


def _poured(edges: Array, lows: Array, widths: Array, masses: Array) -> Array:
    """The mass that falls from each edge to the next."""
    first = np.searchsorted(edges, lows, side="right") - 1
    if widths.max() == 1:
        return np.bincount(first, masses, len(edges))
    source, positions = expand(np.searchsorted(edges, lows + widths) - first)
    target, lows, widths = first[source] + positions, lows[source], widths[source]
    overlap = np.minimum(edges[target + 1], lows + widths) - np.maximum(edges[target], lows)
    return np.bincount(target, masses[source] * overlap / widths, len(edges))


def _tilted(buckets: Buckets, owners: Array, means: Array) -> Buckets:
    """Moves each mean to the wanted one, mostly by the masses far from it, which are the ones that lost their place."""
    offsets = buckets.edges + (buckets.widths() - 1) / 2 - buckets.means[owners]
    spreads = np.add.reduceat(buckets.values * offsets**2, buckets.bounds[:-1])
    slopes = np.nan_to_num((means - buckets.means) / np.where(spreads > 0, spreads, np.nan))
    masses = buckets.values * np.maximum(1 + slopes[owners] * offsets, 0.5)
    return Buckets(buckets.bounds, buckets.edges, masses / np.add.reduceat(masses, buckets.bounds[:-1])[owners])
