"""Brings together the lines of large tables that share a line upstream, and takes results back to where they were."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from distributed import Future

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Array, Column, concatenated, zero
from envdiff.check import tree
from envdiff.cluster.parcels import Parcel
from envdiff.cluster.pieces import Piece, PieceScript, joined, trimmed
from envdiff.cluster.placement import mentioned
from envdiff.cluster.tables import LargeTables
from envdiff.tables.schema import SCALAR, Table, Variable

_MOST_LINES_IN_A_GROUP = 100_000_000  # one worker holds them all


class Gathered(NamedTuple):
    pieces: list[Future[Parcel]]
    owned: list[slice]  # for each piece, its lines of the table that it was gathered by


def dealt(
    large: LargeTables, needs: object, hands: Callable[[PieceScript, Table], Array], count: int
) -> list[Future[Parcel]]:
    """New pieces, with the columns that `needs` mentions. `hands` numbers the one that each line of a root goes to."""
    wanted, is_root = {*mentioned(needs, Variable), *large.masks}, set(large.families)

    def split(script: PieceScript) -> dict[int, Piece]:
        root = next(table for table in script.store.sizes if table in is_root)
        return script.dealt(root, hands(script, root), wanted, count)

    families = [large.families[root] for root in _roots(large, needs)]
    pieces, firsts = [p for each in families for p in each.pieces], [f for each in families for f in each.firsts()]
    return large.tasks.shuffled(large.bound(split, ()), joined, count, pieces, firsts)


def _roots(large: LargeTables, node: object) -> list[Table]:
    return list(dict.fromkeys(large.roots[table] for table in mentioned(node, Table) if table in large))


def gathered(large: LargeTables, key: Table, needs: object, span: Span) -> Gathered:
    """Each piece gets a run of the key table's lines, and about as many lines of the large tables as the others."""
    roots, size = _roots(large, needs), large.store.sizes[key]
    loads = np.ones(size, np.int64)
    for root in roots:
        counts = functools.partial(_line_counts, root, key)
        loads += large.merged(large.families[root], counts, lambda *each: sum(each), ())
    if loads.max(initial=0) > _MOST_LINES_IN_A_GROUP:
        problem = f"This needs {loads.max() - 1:,} lines of `{roots[0].name}` on one worker"
        raise EnvdiffError(f"{problem}, and the limit is {_MOST_LINES_IN_A_GROUP:,}. Use smaller groups.", span)
    wanted = max(len(large.families[root].pieces) for root in roots)
    hand_of = np.unique((np.cumsum(loads) - loads) * wanted // max(loads.sum(), 1), return_inverse=True)[1]
    count = int(hand_of.max(initial=0)) + 1
    edges = np.searchsorted(hand_of, np.arange(count + 1)).tolist()
    hand_of = np.append(hand_of, 0).astype(np.int32)  # a line that a filter hid may point into an empty table
    pieces = dealt(large, needs, lambda script, root: hand_of[script.store.lines(root, key)], count)
    return Gathered(pieces, [slice(*edges[number : number + 2]) for number in range(count)])


def _line_counts(root: Table, key: Table, script: PieceScript) -> Array:
    return np.bincount(script.store.lines(root, key), minlength=script.store.sizes[key])[: script.store.sizes[key]]


class _Results(NamedTuple):
    lines: Array  # of the whole table
    columns: list[Column]

    def __sizeof__(self) -> int:
        return self.lines.nbytes + sum(each.held.nbytes for each in self.columns)


def assign_gathered(large: LargeTables, key: Table, statement: tree.Assign) -> None:
    """For a value that each line of `key` computes from its own lines of the large tables."""
    pieces, owned = gathered(large, key, statement.value, statement.span)
    table, targets, tasks = statement.targets[0].table, statement.targets, large.tasks
    on_piece = large.bound(lambda script: script, statement.value)

    def compute(piece: Piece, own: slice) -> _Results:
        script = on_piece(piece, {})
        store, is_own = script.store, np.zeros(script.store.sizes[key], bool)
        is_own[own] = True
        store.filters += ((key, is_own),)
        with store.locating():
            columns = [trimmed(store.visible(each, table)) for each in script.finite(statement.value, table)]
        kept = store.kept(table)
        return _Results(store.places(table)[slice(None) if kept is None else kept], columns)

    results = tasks.each(compute, pieces, owned)
    if table not in large:
        found = tasks.merged(results, _stacked, lambda: None)
        for variable, column in zip(targets, _placed(found, 0, large.store.sizes[table]), strict=True):
            large.store.assign(variable, column.take(0) if table is SCALAR else column)
        return
    family = large.family(table)
    edges, count = family.edges[table], len(family.pieces)

    def split(found: _Results | None, is_first: bool) -> dict[int, _Results]:
        if found is None:
            return {}
        order = np.argsort(found.lines)
        cuts = np.searchsorted(found.lines[order], edges)
        shares = {number: order[cuts[number] : cuts[number + 1]] for number in range(count)}
        return {
            number: _Results(found.lines[own], [trimmed(each.take(own)) for each in found.columns])
            for number, own in shares.items()
            if len(own) or is_first
        }

    def receive(piece: Piece, firsts: dict[Table, int], found: _Results) -> Piece:
        script = at_home(piece, firsts)
        for variable, column in zip(targets, _placed(found, firsts[table], piece.sizes[table]), strict=True):
            script.store.assign(variable, column)
        return script.piece()

    at_home, sources = large.bound(lambda script: script, ()), [*results, *[None] * (count - len(results))]
    returned = tasks.shuffled(split, _stacked, count, sources, [number == 0 for number in range(len(sources))])
    large.adopt(large.roots[table], tasks.each(receive, family.pieces, family.firsts(), returned))


def _stacked(*results: _Results) -> _Results:
    columns = [concatenated(own) for own in zip(*(each.columns for each in results), strict=True)]
    return _Results(np.concatenate([each.lines for each in results]), columns)


def _placed(results: _Results, first: int, size: int) -> Sequence[Column]:
    """Whole columns, with the type's zero on the lines that have no result."""
    positions = np.full(size, len(results.lines))
    positions[results.lines - first] = np.arange(len(results.lines))
    return [concatenated([each, zero(each.type)]).take(positions) for each in results.columns]
