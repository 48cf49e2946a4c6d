"""An aggregate of data that is the same for every line at hand is computed once, before the tape runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.check import tree
from envdiff.record.loops import Loops
from envdiff.record.places import Place, Value
from envdiff.tables.folds import Totals
from envdiff.tables.keys import Groups
from envdiff.tables.reductions import Reduction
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
    aggregate: tree.Aggregate, loops: Loops, value: Value, when: Value, by: Sequence[Array]
) -> Invariant | None:
    """None if it depends on the line at hand, or if it has a fault, which only its loop can trace."""
    source, store, rule = aggregate.source, loops.store, aggregate.aggregator.rule
    assert isinstance(rule, Reduction)
    is_whole = all(each not in loops.start.routes and loops.anchors(each) == [SCALAR] for each in source.factors)
    if aggregate.runs or not is_whole or loops.anchors(source) != [SCALAR] or not store.sizes[source]:
        return None
    if (columns := loops.as_data([value, when], source, aggregate.reads)) is None:
        return None
    values, conditions, is_live = columns
    is_live = is_live & (True if (kept := store.kept(source)) is None else kept)
    counts = is_live & (conditions != 0)
    if not (np.isfinite(conditions[is_live]).all() and counts.any()):
        return None
    groups = Groups(by) if by else None
    codes = store.lines(source, aggregate.target) if groups is None else groups.codes
    totals = Totals(int(counts.sum()), codes[counts], store.sizes[aggregate.target] if groups is None else len(groups))
    results = np.where(totals.counts > 0, totals.reduce(rule, values[counts]), 0.0)
    if not np.isfinite(results).all():
        return None
    buffer = loops.sources.buffer
    return Invariant(
        aggregate, groups, buffer("total", results, Kind.NUMBER), buffer("has lines", totals.counts > 0, Kind.BOOLEAN)
    )
