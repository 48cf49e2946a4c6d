"""The rules of the aggregators that make or combine ranvars and zedfuncs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from envdiff.base.piecewise import Piecewise, Ranvars
from envdiff.base.ragged import expand
from envdiff.base.values import Array, Column, Type, listed
from envdiff.library.ranvars import algebra, zedfuncs
from envdiff.library.ranvars.building import require
from envdiff.tables.folds import Ranges, Totals
from envdiff.tables.piecewise_calls import once_each
from envdiff.tables.reductions import LARGEST
from envdiff.tape.hashing import branch

Combine = Callable[[Any, Any], Piecewise]


def _in_groups(totals: Totals, type_: Type, compute: Callable[[Array], Piecewise]) -> Column:
    """`compute` gets each line's number among the groups that have some line."""
    numbers = np.cumsum(totals.counts > 0) - 1
    return Column(type_, np.maximum(numbers, 0), compute(numbers[totals.groups]))


def _weights(totals: Totals, weights: Column | None) -> Array:
    numbers = np.ones(totals.lines) if weights is None else weights.widened()
    require(numbers >= 0, "a weight must be at least 0")
    return numbers / totals.on_lines(totals.fold(LARGEST, numbers))  # so that their sum cannot overflow


def empirical(totals: Totals, values: Column, weights: Column | None = None) -> Column:
    numbers = _weights(totals, weights)
    return _in_groups(totals, Type.RANVAR, lambda groups: algebra.empirical(values.widened(), numbers, groups))


def mixture(totals: Totals, laws: Column, weights: Column | None = None) -> Column:
    numbers, entries = _weights(totals, weights), laws.entries()
    assert isinstance(entries, Ranvars)
    return _in_groups(totals, Type.RANVAR, lambda groups: algebra.mixed(entries, numbers, groups))


def price_breaks(reprices: bool) -> Callable[..., Column]:
    def compute(totals: Totals, bases: Column, starts: Column, prices: Column) -> Column:
        def of_groups(groups: Array) -> Piecewise:
            own = np.empty(groups.max() + 1)
            own[groups] = bases.widened()
            require(own[groups] == bases.widened(), "the first price must be the same for all the breaks of a group")
            return zedfuncs.price_breaks(own, starts.widened(), prices.widened(), groups, reprices)

        return _in_groups(totals, Type.ZEDFUNC, of_groups)

    return compute


def folding(combine: Combine) -> Callable[[Totals, Column], Column]:
    """An aggregator's rule from an associative operation, which it applies to many pairs at a time."""

    def compute(totals: Totals, column: Column) -> Column:
        if isinstance(totals, Ranges):
            return listed(column.type, _over_ranges(combine, column.entries(), totals))
        order, ranges = totals.as_ranges()
        items, counts = column.entries().take(order), ranges.ends - ranges.starts
        while counts.max() > 1:
            owners, positions = expand(counts)
            firsts = np.flatnonzero(positions % 2 == 0)
            has_pair = positions[firsts] + 1 < counts[owners[firsts]]
            pairs = once_each(combine, [items.take(firsts[has_pair]), items.take(firsts[has_pair] + 1)])
            items, counts = _replaced(items.take(firsts), np.flatnonzero(has_pair), pairs), (counts + 1) // 2
        return Column(column.type, np.maximum(np.cumsum(counts) - 1, 0), items)

    return compute


def _over_ranges(combine: Combine, items: Piecewise, ranges: Ranges) -> Piecewise:
    results, is_begun = items.take(np.zeros(ranges.group_count, np.intp)), np.zeros(ranges.group_count, bool)
    for size, needing, starts in ranges.blocks():
        if size > 1:
            items = once_each(combine, [items.take(slice(-size // 2)), items.take(slice(size // 2, None))])
        blocks, more = items.take(starts), np.flatnonzero(is_begun[needing])
        if len(more):
            blocks = _replaced(blocks, more, once_each(combine, [results.take(needing[more]), blocks.take(more)]))
        results, is_begun[needing] = _replaced(results, needing, blocks), True
    return results


def _replaced(items: Piecewise, lines: Array, others: Piecewise) -> Piecewise:
    codes = np.arange(len(items))
    codes[lines] = len(items) + np.arange(len(lines))
    return type(items).joined([items, others]).take(codes)


def with_one_code_each(column: Column) -> Column:
    """The same column, in which equal functions have equal codes."""
    functions = column.dictionary
    owners, entries = functions.entries(closing=True)
    values = functions.pieces.values[entries].reshape(len(entries), -1) + 0.0
    hashes = functions.pieces.edges[entries]
    for coefficients in np.ascontiguousarray(values.T).view(np.int64):
        hashes = branch(hashes, coefficients)
    fingerprints = np.zeros(len(functions), np.int64)
    np.add.at(fingerprints, owners, hashes)
    _, examples, kinds = np.unique(fingerprints, return_index=True, return_inverse=True)
    return Column(column.type, examples[kinds][column.held], functions)
