"""An aggregate of data that is the same for every line at hand is computed once, before the tape runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array
from envdiff.check import tree
from envdiff.record.loops import Loops
from envdiff.record.places import Place, Value
from envdiff.tables.aggregators import ValuesDiffer
from envdiff.tables.folds import Totals
from envdiff.tables.keys import Groups, ordering
from envdiff.tables.schema import SCALAR
from envdiff.tape.nodes import Buffer, Kind, Node
from envdiff.tape.primitives import select


class Invariant(NamedTuple):
    """It is read as an `Aggregation` is."""

    aggregate: tree.Aggregate
    groups: Groups | None  # of `by`
    results: Buffer
    has_lines: Buffer

    def result(self, place: Place, sought: list[Node]) -> tuple[Node, Node]:
        sources, groups = place.sources, self.groups
        found = sources.builder.constant(True)
        if groups is None:
            slot = place.line(self.aggregate.target)
        elif sought:
            slot = sources.find(groups, sought)
            slot, found = select(slot < 0, 0, slot), slot >= 0
        else:
            slot = sources.load(groups, "group", lambda: groups.codes, Kind.INDEX, place.line(self.aggregate.source))
        return sources.builder.load(self.results, slot), found & sources.builder.load(self.has_lines, slot)


def invariant(
    aggregate: tree.Aggregate,
    loops: Loops,
    arguments: Sequence[Value],
    when: Value,
    by: Sequence[Array],
    order: Sequence[Array],
) -> Invariant | None:
    """None if it depends on the line at hand, or if it has a fault, which only its loop can trace."""
    source, store, sources = aggregate.source, loops.store, loops.sources
    is_whole = all(each not in loops.start.routes and loops.anchors(each) == [SCALAR] for each in source.factors)
    if aggregate.runs or not is_whole or loops.anchors(source) != [SCALAR]:
        return None
    if not by and not store.links.reaches(source, aggregate.target):  # its line is one of a cross at hand
        return None
    if (data := loops.as_data([*arguments, when], source, aggregate.reads)) is None:
        return None
    *values, conditions, is_live = data
    is_live = is_live & (True if (kept := store.kept(source)) is None else kept)
    counts = (
        is_live & (conditions != 0) & (values[-1] != 0 if aggregate.aggregator.takes_weight and values[1:] else True)
    )
    if not (np.isfinite(conditions[is_live]).all() and all(np.isfinite(each[counts]).all() for each in values)):
        return None
    lines = ordering(order)[counts[ordering(order)]] if order else np.flatnonzero(counts)
    groups = Groups(by) if by else None
    codes = store.lines(source, aggregate.target) if groups is None else groups.codes
    totals = Totals(len(lines), codes[lines], store.sizes[aggregate.target] if groups is None else len(groups))
    has_lines, results = totals.counts >= aggregate.aggregator.fewest_lines, np.zeros(totals.group_count)
    if len(lines):
        types = (each.type for each in (aggregate.value, *aggregate.further))
        columns = [sources.glossary.column(type_, each[lines]) for type_, each in zip(types, values, strict=True)]
        try:
            results = np.where(has_lines, sources.glossary.numbers(aggregate.aggregator.compute(totals, columns)), 0.0)
        except (ValuesDiffer, EnvdiffError):
            return None
    if not np.isfinite(results).all():
        return None
    buffers = sources.buffer("total", results, Kind.NUMBER), sources.buffer("has lines", has_lines, Kind.BOOLEAN)
    return Invariant(aggregate, groups, *buffers)
