"""Aggregators on the tape: loops that accumulate into scratch space."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from envdiff.base.values import Array, Type
from envdiff.check import tree
from envdiff.record.faults import as_number, faults_if_not_finite, faults_of, spoiled, truth
from envdiff.record.loops import Loops, Slots
from envdiff.record.places import Place, Value, at
from envdiff.tables.keys import Groups
from envdiff.tables.reductions import ADD, LARGEST, Reduction
from envdiff.tables.schema import Table
from envdiff.tape.nodes import Buffer, Kind, Node, RaiseTo
from envdiff.tape.primitives import equal, select, to_number


class KeyedSlots:
    """One slot for each distinct key among the lines that belong to a place."""

    def __init__(self, loops: Loops, table: Table, keys: Sequence[Array]) -> None:
        self.loops, self.table = loops, table
        anchor, sources = loops.anchors(table)[0], loops.sources
        self.owner = loops.start.line(anchor)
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


def _slot(slots: KeyedSlots | Slots, place: Place, sought: list[Node]) -> tuple[Node, Node | bool]:
    return slots.find(sought) if sought and isinstance(slots, KeyedSlots) else (slots.slot(place), True)


class Picking:
    """Records the loop of an aggregator that picks one line, such as `argmax`. It is read as an `Aggregation` is."""

    def __init__(
        self,
        aggregate: tree.Aggregate,
        loops: Loops,
        arguments: Sequence[Value],
        when: Value,
        by: Sequence[Array],
        order: Sequence[Array],
    ) -> None:
        builder, takes_over = loops.builder, aggregate.aggregator.takes_over
        assert takes_over
        self.builder = builder
        self.slots = slots = KeyedSlots(loops, aggregate.source, by) if by else Slots(loops, [aggregate.target])
        bests, self.picked, self.faults, self.counts = (
            builder.scratch(name, slots.length, slots.capacity, fill=0.0) for name in ("best", "pick", "fault", "count")
        )
        with loops.along(loops.unit(aggregate.source, bool(by or order)), order, aggregate.reads) as (place, _):
            slot, condition = slots.slot(place), at(when, place)
            value, label = as_number(at(arguments[0], place)), as_number(at(arguments[-1], place))
            counts, best = place.live & truth(condition), builder.load(bests, slot)
            wins = counts & takes_over(value, best, builder.load(self.counts, slot) > 0.0)
            builder.store(bests, slot, select(wins, value, best))
            builder.store(self.picked, slot, select(wins, label, builder.load(self.picked, slot)))
            builder.add_to(self.counts, slot, to_number(counts))
            for fault in faults_of(condition, Type.BOOLEAN):
                builder.add_to(self.faults, slot, select(place.live, fault, 0.0))
            for fault in faults_if_not_finite(value) if aggregate.aggregator.takes_keys else ():
                builder.add_to(self.faults, slot, select(counts, fault, 0.0))

    def result(self, place: Place, sought: list[Node]) -> tuple[Node, Node]:
        slot, found = _slot(self.slots, place, sought)
        picked, fault, count = (self.builder.load(each, slot) for each in (self.picked, self.faults, self.counts))
        return picked + fault, found & ~equal(count + fault, 0.0)


class Aggregation:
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
        assert isinstance(aggregate.aggregator.rule, Reduction)
        self.aggregate, self.loops, self.builder = aggregate, loops, loops.builder
        self.rule, self.value, self.when = aggregate.aggregator.rule, value, when
        self.slots = KeyedSlots(loops, aggregate.source, by) if by else Slots(loops, [aggregate.target])
        self.state = [self._scratch("total", start) for start in self.rule.empty()]
        self.counts = self._scratch("count", 0.0)
        if self.rule.fold is ADD and not aggregate.runs:
            self._add()
        elif self.rule.fold is LARGEST and not aggregate.runs:
            self._from_the_peak()
        else:
            self._in_order(order, has_keys=bool(by or order))

    def _scratch(self, name: str, fill: float) -> Buffer:
        return self.builder.scratch(name, self.slots.length, self.slots.capacity, fill=fill)

    def _on_line(self, place: Place) -> tuple[Node, Node, Node]:
        """The line's slot, its term, and whether it counts. One whose `when` is at fault does, to pass that on."""
        when = at(self.when, place)
        counts = place.live & (when if when.kind is Kind.BOOLEAN else ~equal(when, 0.0))
        term = select(counts, self.rule.term(as_number(at(self.value, place))), self.rule.fold.identity)
        term = spoiled(term, [select(place.live, fault, 0.0) for fault in faults_of(when, Type.BOOLEAN)])
        return self.slots.slot(place), term, counts

    def _add(self) -> None:
        with self.loops.over([self.aggregate.source], self.aggregate.reads) as place:
            slot, term, counts = self._on_line(place)
            self.builder.add_to(self.state[0], slot, term)
            self.builder.add_to(self.counts, slot, to_number(counts))

    def _from_the_peak(self) -> None:
        """One loop finds the peak, and a second adds up what is relative to it. Neither needs an order."""
        builder, source, reads = self.builder, [self.aggregate.source], self.aggregate.reads
        (peaks, *sums), lines = self.state, Slots(self.loops, source)
        terms = lines.scratch("term")  # computed again, a term might differ in its last digit and miss the peak
        with self.loops.over(source, reads) as place:
            slot, term, counts = self._on_line(place)
            builder.store(terms, lines.destination(place), term)
            builder.store(peaks, slot, term, RaiseTo)
            builder.add_to(self.counts, slot, to_number(counts))
        with self.loops.over(source, reads) as place:
            slot = self.slots.slot(place)
            term = select(place.live, builder.load(terms, lines.slot(place)), LARGEST.identity)
            shares = self.rule.sums_at(builder.load(peaks, slot), self.rule.alone(term))
            for buffer, share in zip(sums, shares, strict=True):
                builder.add_to(buffer, slot, share)

    def _in_order(self, order: Sequence[Array], has_keys: bool) -> None:
        builder, aggregate, buffers = self.builder, self.aggregate, [*self.state, self.counts]
        lines = Slots(self.loops, [aggregate.source])
        running = [lines.scratch("running") for _ in buffers if aggregate.runs]
        with self.loops.along(self.loops.unit(aggregate.source, has_keys), order, aggregate.reads) as (place, _):
            slot, term, counts = self._on_line(place)
            state = self.rule.merged([builder.load(each, slot) for each in self.state], self.rule.alone(term))
            count = builder.load(self.counts, slot) + to_number(counts)
            for buffer, value in zip(buffers, [*state, count], strict=True):
                builder.store(buffer, slot, value)
            count = select(counts, count, 0.0) if aggregate.aggregator.skips_lines else count
            for buffer, value in zip(running, [*state, count], strict=False):
                builder.store(buffer, lines.destination(place), value)
        if running:
            self.slots, self.state, self.counts = lines, running[:-1], running[-1]

    def result(self, place: Place, sought: list[Node]) -> tuple[Node, Node]:
        """The value, and whether its group has a line."""
        slot, found = _slot(self.slots, place, sought)
        state, count = [self.builder.load(each, slot) for each in self.state], self.builder.load(self.counts, slot)
        return self.rule.result(state, count), found & (count > 0.0)
