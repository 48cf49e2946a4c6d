"""Zedfuncs: a polynomial on each piece, so that sums, products and maxima are exact."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from envdiff.base.arrays import Array
from envdiff.base.piecewise import FARTHEST, Polynomials, Ranvars, Zedfuncs
from envdiff.base.ragged import bounds_of, expand, starts_of
from envdiff.library.ranvars.building import Refusal, in_chunks, merged_edges, require, require_near
from envdiff.library.ranvars.reading import MOST_TERMS, Reader, horner

_END = FARTHEST + 1

# Given the owners and edges of pieces, and both operands' coefficients there, the same three for the result.
Pointwise = Callable[[Array, Array, Array, Array], tuple[Array, Array, Array]]


def _from_pieces(owners: Array, edges: Array, rows: Array) -> Zedfuncs:
    """The pieces are in order, closing ones included, and may be empty. This finds the fewest that say the same."""
    is_closing = np.diff(owners, append=-1) != 0
    widths = np.where(is_closing, 1, np.diff(edges, append=0))
    rows = np.where(is_closing[:, None], 0.0, rows)
    is_point = widths == 1
    rows[is_point, 0], rows[is_point, 1:] = horner(rows[is_point].T, edges[is_point]), 0.0
    owners, edges, rows, is_closing = (each[widths > 0] for each in (owners, edges, rows, is_closing))
    is_new = is_closing | (edges == -FARTHEST) | (rows != np.roll(rows, 1, axis=0)).any(axis=1)
    terms = 1 + int(np.flatnonzero(rows.any(axis=0)).max(initial=0))
    bounds = np.append(starts_of(owners[is_new]), is_new.sum())
    return Zedfuncs(Polynomials(bounds, edges[is_new], np.ascontiguousarray(rows[is_new, :terms])))


def _from_columns(knots: list[Array], rows: Array) -> Zedfuncs:
    """All lines have as many knots. `rows` has their coefficients, by line and piece."""
    count = len(rows)
    edges = np.column_stack([np.full(count, -FARTHEST), *knots, np.full(count, _END)]).astype(np.int64)
    rows = np.pad(rows, ((0, 0), (0, 1), (0, 0))).reshape(edges.size, rows.shape[2])
    return _from_pieces(np.repeat(np.arange(count), edges.shape[1]), edges.ravel(), rows)


def constant(values: Array) -> Zedfuncs:
    return _from_columns([], values.reshape(-1, 1, 1))


def linear(slopes: Array) -> Zedfuncs:
    return _from_columns([], np.column_stack([0 * slopes, slopes]).reshape(-1, 1, 2))


def uniform(lows: Array | float, highs: Array | float) -> Zedfuncs:
    """1 on the integers from each low to its high."""
    start, stop = np.broadcast_arrays(np.ceil(lows), np.floor(highs) + 1)
    start = np.clip(start, -FARTHEST, _END)
    return _from_columns([start, np.clip(stop, start, _END)], np.tile([[[0.0], [1.0], [0.0]]], (len(start), 1, 1)))


def cumulative(laws: Ranvars) -> Zedfuncs:
    def of_lines(lines: slice) -> Zedfuncs:
        some = laws.stored.take(lines)
        owners, positions = expand(some.counts + 3)
        is_before, is_closing = positions == 0, positions == some.counts[owners] + 2
        entries = some.starts[owners] + np.clip(positions - 1, 0, some.counts[owners])
        edges, below = some.pieces.edges[entries], some.pieces.below
        after = np.minimum(entries + 1, some.stops[owners])
        widths = some.pieces.edges[after] - edges
        slopes = np.where(widths > 1, some.pieces.values[entries] / np.maximum(widths, 1), 0.0)
        rows = np.column_stack([below[after] - slopes * (edges + widths - 1), slopes]) * ~is_before[:, None]
        return _from_pieces(owners, np.select([is_before, is_closing], [-FARTHEST, _END], edges), rows)

    return in_chunks(Zedfuncs, laws.counts, of_lines)


def _pointwise(a: Zedfuncs, b: Zedfuncs, combine: Pointwise) -> Zedfuncs:
    terms = max(a.pieces.values.shape[1], b.pieces.values.shape[1])

    def of_lines(lines: slice) -> Zedfuncs:
        sides = a.take(lines), b.take(lines)
        owners, edges = merged_edges(*sides)
        left, right = (side.pieces.values[Reader(side, owners).entry_at(edges)] for side in sides)
        left, right = (np.pad(rows, ((0, 0), (0, terms - rows.shape[1]))) for rows in (left, right))
        result = _from_pieces(*combine(owners, edges, left, right))
        for is_bad, why in (
            (~np.isfinite(result.pieces.values), "a value is too large for a number"),
            (result.pieces.values[:, MOST_TERMS:] != 0, f"its degree in k is above {MOST_TERMS - 1}, the limit"),
        ):
            if is_bad.any():
                faulty = np.zeros(len(a), bool)
                faulty[lines] = np.logical_or.reduceat(is_bad.any(axis=1), result.starts)
                raise Refusal(faulty, why)
        return result

    return in_chunks(Zedfuncs, a.counts + b.counts, of_lines)


def add(a: Zedfuncs, b: Zedfuncs) -> Zedfuncs:
    return _pointwise(a, b, lambda owners, edges, left, right: (owners, edges, left + right))


def negated(a: Zedfuncs) -> Zedfuncs:
    own = a.pieces.picked(a.codes)
    return Zedfuncs(Polynomials(own.bounds, own.edges, 0.0 - own.values))


def product(a: Zedfuncs, b: Zedfuncs) -> Zedfuncs:
    def multiply(owners: Array, edges: Array, left: Array, right: Array) -> tuple[Array, Array, Array]:
        terms = left.shape[1]
        rows = np.zeros((len(edges), 2 * terms - 1))
        for power in range(terms):
            rows[:, power : power + terms] += left[:, power, None] * right
        return owners, edges, rows

    return _pointwise(a, b, multiply)


def maximum(a: Zedfuncs, b: Zedfuncs) -> Zedfuncs:
    def larger(owners: Array, edges: Array, left: Array, right: Array) -> tuple[Array, Array, Array]:
        gaps = left - right
        pieces, edges = _stretches_of_one_sign(gaps, edges, np.where(edges == _END, _END, np.roll(edges, -1) - 1))
        is_left = horner(gaps[pieces].T, edges) >= 0
        return owners[pieces], edges, np.where(is_left[:, None], left[pieces], right[pieces])

    return _pointwise(a, b, larger)


def minimum(a: Zedfuncs, b: Zedfuncs) -> Zedfuncs:
    return negated(maximum(negated(a), negated(b)))


def _stretches_of_one_sign(rows: Array, lows: Array, highs: Array) -> tuple[Array, Array]:
    """Cuts each piece where its polynomial changes sign. Gives each part's piece and first value, in order."""
    terms = rows.shape[1]
    if terms == 1:
        return np.arange(len(rows)), lows
    # Where p(k + 1) - p(k) keeps its sign, p changes its own at most once, so bisection finds the place.
    differences = rows @ np.array([[math.comb(n, k) * (k < n) for k in range(terms - 1)] for n in range(terms)])
    pieces, starts = _stretches_of_one_sign(differences, lows, np.maximum(highs - 1, lows))
    stops = np.where(np.diff(pieces, append=-1) == 0, np.roll(starts, -1), highs[pieces])
    is_positive = horner(rows[pieces].T, starts) >= 0
    crossing = np.flatnonzero(is_positive != (horner(rows[pieces].T, stops) >= 0))
    before, after, coefficients = starts[crossing], stops[crossing], rows[pieces[crossing]].T
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_same = (horner(coefficients, middle) >= 0) == is_positive[crossing]
        before, after = np.where(is_same, middle, before), np.where(is_same, after, middle)
    pieces, starts = np.append(np.arange(len(rows)), pieces[crossing]), np.append(lows, after)
    order = np.lexsort((starts, pieces))
    return pieces[order], starts[order]


def price_breaks(bases: Array, thresholds: Array, prices: Array, groups: Array, reprices: bool) -> Zedfuncs:
    """The price of the k-th unit, for each base price. The other arrays have a line for each break."""
    require_near(thresholds)
    require((thresholds >= 1) & (thresholds % 1 == 0), "a break must be at a whole quantity of at least 1")
    order = np.lexsort((thresholds, groups))
    owners, starts, prices = groups[order], thresholds[order], prices[order]
    follows = np.diff(owners, prepend=-1) == 0
    require(~(follows & (np.diff(starts, prepend=0) == 0))[np.argsort(order)], "two breaks are at the same quantity")
    refunds = (starts - 1) * (np.where(follows, np.roll(prices, 1), bases[owners]) - prices) * reprices
    # Each function has a piece of 0 and one at the base price, two for each break, and the closing one.
    counts = 2 * np.bincount(owners, minlength=len(bases)) + 3
    bounds = bounds_of(counts)
    edges, values = np.full(bounds[-1], _END), np.zeros(bounds[-1])
    edges[bounds[:-1]], edges[bounds[:-1] + 1], values[bounds[:-1] + 1] = -FARTHEST, 1, bases
    at = 2 * np.arange(len(owners)) + 3 * owners.astype(np.int64) + 2
    edges[at], values[at], edges[at + 1], values[at + 1] = starts, prices - refunds, starts + 1, prices
    return _from_pieces(expand(counts)[0], edges, values[:, None])
