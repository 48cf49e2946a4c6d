"""Aggregators on the tape: loops that accumulate into scratch space."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from envdiff.base.values import Array, Type
from envdiff.check import tree
from envdiff.record.faults import as_number, faults_of, pick, spoiled, truth
from envdiff.record.loops import Loops, Slots
from envdiff.record.places import Place, Value, at
from envdiff.tables.keys import Groups
from envdiff.tables.schema import Table
from envdiff.tape.nodes import (
    Buffer,
    Kind,
    Node,
    RaiseTo,
    known,
)
from envdiff.tape.primitives import (
    add,
    equal,
    maximum,
    multiply,
    select,
    to_number,
    with_gradient_of,
)

# Each aggregator is a sum, a product or a maximum, with something done before and after.
_OPERATIONS = {"product": multiply, "max": maximum, "min": maximum}
_STARTS = {add: 0.0, multiply: 1.0, maximum: -math.inf}


def _before(name: str, value: Node) -> Node:
    number = as_number(value)
    return -number if name == "min" else 1.0 - number if name == "all" else number


def _after(name: str, total: Node, count: Node, type_: Type) -> Node:
    if name == "avg":
        return total / count
    result = -total if name == "min" else equal(total, 0.0) if name == "all" else total
    return spoiled(truth(result), faults_of(total, type_)) if type_ is Type.BOOLEAN else result


class KeyedSlots:
    """One slot for each distinct key among the lines that belong to a place."""

    def __init__(self, loops: Loops, table: Table, keys: Sequence[Array]) -> None:
        self.loops, self.table = loops, table
        anchor, sources = loops.anchors(table)[0], loops.sources
        self.owner = loops.home.line(anchor)
        self.groups = Groups([loops.store.lines(table, anchor), *keys])
        firsts = np.searchsorted(self.groups.keys[0], np.arange(loops.store.sizes[anchor] + 1))
        self.first, end = (sources.load(self, "firsts", lambda: firsts, Kind.INDEX, self.owner + n) for n in (0, 1))
        self.length, self.capacity = end - self.first, int(np.diff(firsts).max(initial=0))

    def slot(self, place: Place) -> Node:
        group = self.loops.sources.load(
            self.groups, "group", lambda: self.groups.codes, Kind.INDEX, place.line(self.table)
        )
        return select(place.live, group - self.first, 0)

    def find(self, keys: list[Node]) -> tuple[Node, Node]:
        group = self.loops.sources.find(self.groups, [to_number(self.owner), *keys])
        return select(group < 0, 0, group - self.first), group >= 0


class Reduction:
    """Records the loops of one aggregate. `result` then reads its value at a place."""

    def __init__(
        self,
        aggregate: tree.Aggregate,
        loops: Loops,
        value: Value,
        when: Value,
        by: Sequence[Array],
        order: Sequence[Array],
    ) -> None:
        self.aggregate, self.loops, self.builder = aggregate, loops, loops.builder
        self.name, self.value, self.when = aggregate.aggregator.name, value, when
        self.operation = _OPERATIONS.get(self.name, add)
        self.slots = KeyedSlots(loops, aggregate.source, by) if by else Slots(loops, [aggregate.target])
        self.totals, self.counts = self._scratch("total", _STARTS[self.operation]), self._scratch("count", 0.0)
        self._ties: tuple[Buffer, Buffer] | None = None
        if aggregate.runs or self.operation is multiply:
            self._in_order(order, has_keys=bool(by or order))
        elif self.operation is maximum:
            self._largest()
        else:
            self._sum()

    def _scratch(self, name: str, fill: float) -> Buffer:
        return self.builder.scratch(name, self.slots.length, self.slots.capacity, fill=fill)

    def _on_line(self, place: Place) -> tuple[Node, Node, Node]:
        """The line's slot, its term, and whether it counts."""
        when = at(self.when, place)
        counts = place.live & truth(when)
        term = select(counts, _before(self.name, at(self.value, place)), _STARTS[self.operation])
        term = spoiled(term, [select(place.live, fault, 0.0) for fault in faults_of(when, Type.BOOLEAN)])
        return self.slots.slot(place), term, counts

    def _sum(self) -> None:
        with self.loops.over([self.aggregate.source], self.aggregate.reads) as place:
            slot, term, counts = self._on_line(place)
            self.builder.add_to(self.totals, slot, term)
            self.builder.add_to(self.counts, slot, to_number(counts))

    def _largest(self) -> None:
        """A second loop averages the terms that reach the maximum, which shares the gradient among them."""
        builder, source, reads = self.builder, [self.aggregate.source], self.aggregate.reads
        lines = Slots(self.loops, source)
        terms = lines.scratch("term")  # computed again, a term might differ in its last digit and miss the maximum
        with self.loops.over(source, reads) as place:
            slot, term, counts = self._on_line(place)
            builder.store(terms, lines.slot(place), term)
            builder.store(self.totals, slot, term, RaiseTo)
            builder.add_to(self.counts, slot, to_number(counts))
        self._ties = tied_sums, tie_counts = self._scratch("tied", 0.0), self._scratch("ties", 0.0)
        with self.loops.over(source, reads) as place:
            slot, term = self.slots.slot(place), builder.load(terms, lines.slot(place))
            ties = equal(term, builder.load(self.totals, slot))
            builder.add_to(tied_sums, slot, select(ties, term, 0.0))
            builder.add_to(tie_counts, slot, to_number(ties))

    def _in_order(self, order: Sequence[Array], has_keys: bool) -> None:
        builder, source = self.builder, self.aggregate.source
        lines = Slots(self.loops, [source])
        running = [lines.scratch(name) for name in ("running", "running_count")] if self.aggregate.runs else []
        with self.loops.along(self.loops.unit(source, has_keys), order, self.aggregate.reads) as (place, _):
            slot, term, counts = self._on_line(place)
            total = self.operation(builder.load(self.totals, slot), term)
            count = builder.load(self.counts, slot) + to_number(counts)
            builder.store(self.totals, slot, total)
            builder.store(self.counts, slot, count)
            for buffer, value in zip(
                running, (total, select(counts, count, 0.0) if self.name == "rank" else count), strict=False
            ):
                builder.store(buffer, lines.slot(place), value)
        if running:
            self.slots, (self.totals, self.counts) = lines, running

    def result(self, place: Place, sought: list[Node], default: Node) -> Node:
        builder = self.builder
        slot, found = (
            self.slots.find(sought) if sought and isinstance(self.slots, KeyedSlots) else (self.slots.slot(place), None)
        )
        total, count = builder.load(self.totals, slot), builder.load(self.counts, slot)
        if self._ties:
            total = with_gradient_of(total, builder.load(self._ties[0], slot) / builder.load(self._ties[1], slot))
        value = _after(self.name, total, count, self.aggregate.type)
        if self.name in ("sum", "count", "cumsum") and known(default) == 0 and found is None:
            return value
        return pick(count > 0.0 if found is None else found & (count > 0.0), value, default)
