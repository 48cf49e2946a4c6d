"""The operations on ranvars that move or weigh buckets. Sums, which take a Fourier transform, are in `sums`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from envdiff.base.arrays import Array
from envdiff.base.piecewise import Buckets, Ranvars
from envdiff.base.ragged import bounds_of, chunks, expand, starts_of
from envdiff.library.ranvars.building import (
    EXACT_SPAN,
    from_buckets,
    in_chunks,
    merged_edges,
    require,
    require_near,
)
from envdiff.library.ranvars.laws import dirac
from envdiff.library.ranvars.reading import Reader, cdf

_FACTOR_BUCKETS = 512  # of each factor of a product that has too many pairs to be exact anyway


def shifted(laws: Ranvars, offsets: Array) -> Ranvars:
    require_near(laws.firsts + offsets, laws.lasts + offsets)
    owners, entries = laws.entries(closing=True)
    edges = laws.pieces.edges[entries] + offsets[owners]
    return Ranvars(Buckets(bounds_of(laws.counts + 1), edges, laws.pieces.values[entries]))


def negated(laws: Ranvars) -> Ranvars:
    owners, positions = expand(laws.counts + 1)
    entries, bounds = laws.stops[owners] - positions, bounds_of(laws.counts + 1)
    masses = laws.pieces.values[entries - 1]  # for the closing entry, this is the 0 that closes another law
    return Ranvars(Buckets(bounds, 1 - laws.pieces.edges[entries], masses))


def _on_merged_edges(a: Ranvars, b: Ranvars) -> tuple[Array, Array, Array, Array, Array]:
    """Owners, first values and widths of pieces that both laws are even on, and each law's mass below them."""
    owners, edges = merged_edges(a, b)
    widths = np.where(np.diff(owners, append=-1) == 0, np.diff(edges, append=0), 0)
    return owners, edges, widths, cdf(Reader(a, owners), edges - 1.0), cdf(Reader(b, owners), edges - 1.0)


def maximum(a: Ranvars, b: Ranvars) -> Ranvars:
    def of_lines(lines: slice) -> Ranvars:
        owners, lows, widths, below_a, below_b = _on_merged_edges(a.stored.take(lines), b.stored.take(lines))
        return from_buckets(owners, lows, widths, np.diff(below_a * below_b, append=0) * (widths > 0))

    return in_chunks(Ranvars, a.counts + b.counts, of_lines)


def minimum(a: Ranvars, b: Ranvars) -> Ranvars:
    return negated(maximum(negated(a), negated(b)))


def crps(a: Ranvars, b: Ranvars) -> Array:
    scores = np.empty(len(a))
    for lines in chunks(a.counts + b.counts):
        owners, _, widths, below_a, below_b = _on_merged_edges(a.stored.take(lines), b.stored.take(lines))
        # Across a piece the gap changes by equal steps: the mean of its squares is that of a straight line.
        count, rise = np.maximum(widths, 1.0), np.diff(below_a - below_b, append=0)
        middle = below_a - below_b + rise * (count + 1) / (2 * count)
        scores[lines] = np.add.reduceat(widths * (middle**2 + rise**2 * (1 - count**-2) / 12), starts_of(owners))
    return scores


def _rounded(owners: Array, centres: Array, widths: Array, masses: Array) -> Ranvars:
    """The laws of rounded values, given masses that are even across stretches of the real line, or at points."""
    if not widths.any():
        return from_buckets(owners, np.rint(centres).astype(np.int64), np.ones(len(owners), np.int64), masses)
    start, stop = centres - widths / 2, centres + widths / 2
    first, last = np.rint(start), np.rint(stop)
    with np.errstate(divide="ignore", invalid="ignore"):
        head = np.where(first < last, (first + 0.5 - start) / (stop - start), 1.0)
        tail = np.where(first < last, (stop - last + 0.5) / (stop - start), 0.0)
    inner, ones = np.maximum(last - first - 1, 0), np.ones(len(first))
    lows, counts = (
        np.column_stack(each).astype(np.int64).ravel() for each in ((first, first + 1, last), (ones, inner, ones))
    )
    shares = np.column_stack([head, (1 - head - tail) * (inner > 0), tail])
    return from_buckets(np.repeat(owners, 3), lows, counts, (shares * masses[:, None]).ravel())


def _stretches(laws: Ranvars) -> tuple[Array, Array, Array, Array]:
    """The buckets as `_rounded` takes them: one value is a point."""
    owners, lows, widths, masses = laws.buckets()
    return owners, lows + (widths - 1) / 2, np.where(widths > 1, widths, 0.0), masses


def transformed(laws: Ranvars, factors: Array) -> Ranvars:
    require_near((laws.firsts - 0.5) * factors, (laws.lasts + 0.5) * factors)

    def of_lines(lines: slice) -> Ranvars:
        owners, centres, widths, masses = _stretches(laws.stored.take(lines))
        factor = factors[lines][owners]
        return _rounded(owners, centres * factor, widths * np.abs(factor), masses)

    return in_chunks(Ranvars, laws.counts, of_lines)


def product(a: Ranvars, b: Ranvars) -> Ranvars:
    require_near(*((x * 1.0) * y for x in (a.firsts, a.lasts) for y in (b.firsts, b.lasts)))

    def of_lines(lines: slice) -> Ranvars:
        left, right = a.stored.take(lines), b.stored.take(lines)
        is_large = left.counts * right.counts > _FACTOR_BUCKETS**2
        owners, x, x_widths, x_masses = _thinned(_stretches(left), is_large)
        others, y, y_widths, y_masses = _thinned(_stretches(right), is_large)
        i, j = _pairs(owners, others)
        widths = np.hypot(x_widths[i] * y[j], y_widths[j] * x[i])
        return _rounded(owners[i], x[i] * y[j], widths, x_masses[i] * y_masses[j])

    return in_chunks(Ranvars, a.counts * b.counts, of_lines)


def _pairs(owners: Array, others: Array) -> tuple[Array, Array]:
    """Each item of the first lists with each item of the same owner in the second."""
    counts = np.bincount(others)
    i, positions = expand(counts[owners])
    return i, bounds_of(counts)[owners[i]] + positions


def _thinned(stretches: tuple[Array, ...], is_large: Array) -> tuple[Array, ...]:
    """Merges runs of neighbours into one stretch with their mean and variance."""
    owners, centres, widths, masses = stretches
    if not is_large.any():
        return stretches
    counts = np.bincount(owners)
    run = np.where(is_large, -(-counts // _FACTOR_BUCKETS), 1)
    gaps = np.diff(centres, prepend=-np.inf)
    is_far = gaps > 2 * np.maximum(widths, 1) + 1  # a stretch must not bridge a gap in the law
    is_first = (expand(counts)[1] % run[owners] == 0) | is_far | (masses > 1 / _FACTOR_BUCKETS * 4)
    merged = np.cumsum(is_first | np.roll(masses > 4 / _FACTOR_BUCKETS, 1)) - 1
    totals = np.bincount(merged, masses)
    means = np.bincount(merged, masses * centres) / totals
    squares = np.bincount(merged, masses * (12 * (centres - means[merged]) ** 2 + widths**2)) / totals
    return owners[starts_of(merged)], means, np.sqrt(squares), totals


def sparse_sum(a: Ranvars, b: Ranvars) -> Ranvars:
    """Pair by pair, for laws of a few values that are far apart."""

    def of_lines(lines: slice) -> Ranvars:
        owners, x, x_widths, x_masses = _stretches(a.stored.take(lines))
        others, y, y_widths, y_masses = _stretches(b.stored.take(lines))
        i, j = _pairs(owners, others)
        return _rounded(owners[i], x[i] + y[j], np.hypot(x_widths[i], y_widths[j]), x_masses[i] * y_masses[j])

    return in_chunks(Ranvars, a.counts * b.counts, of_lines)


def fill_rate(laws: Ranvars) -> Ranvars:
    require(laws.firsts >= 0, "the law must have no value below 0")

    def of_lines(lines: slice) -> Ranvars:
        some = laws.stored.take(lines)
        owners, edges = merged_edges(some, dirac(np.zeros(len(some))))
        widths = np.where(np.diff(owners, append=-1) == 0, np.diff(edges, append=0), 0)
        above = 1 - cdf(Reader(some, owners), edges - 1.0)
        drop = above - np.roll(above, -1)
        masses = np.where(edges > 0, widths * above - drop * (widths - 1) / 2, some.lasts[owners] == 0)
        return from_buckets(owners, edges, widths, masses * (widths > 0))

    return in_chunks(Ranvars, laws.counts + np.minimum(laws.lasts, EXACT_SPAN), of_lines)


def _by_group(groups: Array, sizes: Array, compute: Callable[[Array, Array], Ranvars]) -> Ranvars:
    """One law for each group, numbered from 0 with none empty. `compute` gets some groups' lines and their owners."""
    order, bounds = np.argsort(groups, kind="stable"), bounds_of(np.bincount(groups))

    def of_groups(some: slice) -> Ranvars:
        lines = order[bounds[some.start] : bounds[some.stop]]
        return compute(lines, groups[lines].astype(np.int64) - some.start)

    return in_chunks(Ranvars, np.bincount(groups, sizes).astype(np.int64), of_groups)


def empirical(values: Array, weights: Array, groups: Array) -> Ranvars:
    """Each group has some weight."""
    require_near(values)

    def of_lines(lines: Array, owners: Array) -> Ranvars:
        return _rounded(owners, values[lines], np.zeros(1), weights[lines])

    return _by_group(groups, np.ones(len(groups)), of_lines)


def mixed(laws: Ranvars, weights: Array, groups: Array) -> Ranvars:
    """Each group has some weight."""

    def of_lines(lines: Array, owners: Array) -> Ranvars:
        parts = []
        for some in chunks(laws.counts[lines]):
            line, lows, widths, masses = laws.stored.take(lines[some]).buckets()
            parts.append((owners[some][line], lows, widths, masses * weights[lines[some]][line]))
        return from_buckets(*map(np.concatenate, zip(*parts, strict=True)))

    return _by_group(groups, laws.counts, of_lines)


def mixture(laws: Sequence[Ranvars], weights: Sequence[Array]) -> Ranvars:
    return mixed(Ranvars.joined(laws), np.concatenate(weights), np.tile(np.arange(len(laws[0])), len(laws)))
