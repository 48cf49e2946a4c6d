"""Loops over the lines of a table that belong to the observation, and scratch space with one slot for each."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.ragged import bounds_of, expand
from envdiff.base.values import Array
from envdiff.record.places import Place, Value, at
from envdiff.record.sources import Sources
from envdiff.tables.keys import ordering
from envdiff.tables.schema import SCALAR, Table
from envdiff.tape.nodes import Buffer, Kind, Node, Operand, Turns
from envdiff.tape.primitives import equal, select
from envdiff.tape.tabulate import NotData, lines_from_zero, tabulate


class Segments:
    """The kept lines of a table, in order, split by their lines in one or two upstream tables: the anchors."""

    def __init__(self, sources: Sources, table: Table, anchors: Sequence[Table], keys: Sequence[Array] = ()) -> None:
        store, size = sources.store, sources.store.sizes[table]
        self.sources, self.table, self.anchors = sources, table, anchors
        kept = store.kept_lines(table)
        if anchors[0] is SCALAR and kept is None and not keys:
            self.is_table_order, self.starts, self.turns = True, np.array([0, size]), Turns(size, size, True)
            return
        groups = store.lines(table, anchors[0])
        if len(anchors) > 1:
            groups = groups.astype(np.int64) * store.sizes[anchors[1]] + store.lines(table, anchors[1])
        if kept is not None:
            groups, keys = groups[kept], [key[kept] for key in keys]
        self.order = ordering([groups, *keys]) if kept is None else kept[ordering([groups, *keys])]
        if len(anchors) > 1:  # most pairs may have no line, so those that do are searched for
            self.pairs, counts = np.unique(groups, return_counts=True)
        else:
            counts = np.bincount(groups, minlength=store.sizes[anchors[0]])
        self.starts = bounds_of(counts)
        self.is_table_order = kept is None and bool((self.order[1:] > self.order[:-1]).all())
        typical = len(groups) / max(math.prod(store.sizes[anchor] for anchor in anchors), 1)
        self.turns = Turns(int(counts.max(initial=0)), typical, anchors[0] is SCALAR and kept is None)

    def first(self, place: Place, offset: int = 0) -> Node:
        sources = self.sources
        if self.anchors[0] is SCALAR and not offset:
            return sources.builder.constant(0)
        if len(self.anchors) == 1:
            segment = place.line(self.anchors[0]) + offset
        else:
            rows, columns = self.anchors
            pairs = np.append(self.pairs, np.iinfo(np.int64).max)
            buffer = sources.once((self, "pairs"), lambda: sources.builder.arrays.data("pairs", pairs))
            segment = sources.builder.search(
                buffer, place.line(rows) * sources.size(columns) + place.line(columns) + offset
            )
        return sources.load((self, "starts"), "starts", lambda: self.starts, Kind.INDEX, segment)

    def count(self, place: Place) -> Node:
        return self.sources.size(self.table) if self.turns.is_whole_table else self.first(place, 1) - self.first(place)

    def line(self, position: Node) -> Node:
        if self.is_table_order:
            return position
        order = self.sources.once(self, lambda: self.sources.buffer("order", self.order, Kind.INDEX, is_order=True))
        return self.sources.builder.load(order, position)

    def rank(self, start: Place, place: Place) -> Node:
        """How many lines of its segment come before the place's line."""
        if self in place.turns and place.pins.get(self.table) is self.line(self.first(start) + place.turns[self]):
            return place.turns[self]

        def ranks() -> Array:
            ranks = np.zeros(self.sources.store.sizes[self.table], np.int32)
            ranks[slice(None) if self.is_table_order else self.order] = expand(np.diff(self.starts))[1]
            return ranks

        return select(
            place.live, self.sources.load((self, "ranks"), "ranks", ranks, Kind.INDEX, place.line(self.table)), 0
        )


class Loops:
    """Loops that start from one place. `current` are the tables whose one line restricts the tables downstream."""

    def __init__(self, start: Place, current: Sequence[Table]) -> None:
        self.start, self.current = start, current
        self.sources, self.builder, self.store = start.sources, start.sources.builder, start.sources.store

    def anchors(self, table: Table) -> list[Table]:
        reaches = self.store.links.reaches
        found = [each for each in self.current if each is not SCALAR and reaches(table, each)]
        found += [factor for factor in table.factors if factor in self.start.routes and factor not in found]
        return [
            each
            for each in found
            if not any(other is not each and reaches(other, each) and not reaches(each, other) for other in found)
        ] or [SCALAR]

    def segments(self, table: Table) -> Segments:
        anchors = self.anchors(table)[:2]
        return self.sources.once((Segments, table, *anchors), lambda: Segments(self.sources, table, anchors))

    def axes(self, tables: Sequence[Table]) -> list[Table]:
        return list(dict.fromkeys(axis for table in tables for axis in self.start.axes(table)))

    def unit(self, table: Table, has_keys: bool) -> Table:
        """The one table to loop over, where nested loops will not do."""
        axes = self.start.axes(table)
        return axes[0] if len(axes) == 1 and not has_keys else table

    @contextmanager
    def over(self, tables: Sequence[Table], reads: Collection[Table] = ()) -> Iterator[Place]:
        """Nested loops in any order."""
        place = self.start
        with ExitStack() as loops:
            for axis in self.axes(tables):
                place = loops.enter_context(self._loop(place, self.segments(axis), False, 0))
            yield self._filtered(place, (*tables, *reads))

    @contextmanager
    def along(
        self, unit: Table, keys: Sequence[Array], reads: Collection[Table], ordered: bool = True, skip: Operand = 0
    ) -> Iterator[tuple[Place, Node]]:
        """One loop in the order of the keys. Also yields the turn."""
        if unit in self.start.routes:
            yield self.start, self.builder.constant(0)
            return
        segments = Segments(self.sources, unit, self.anchors(unit)[:2], keys) if keys else self.segments(unit)
        with self._loop(self.start, segments, ordered, skip) as place:
            yield self._filtered(place, (unit, *reads)), place.turns[segments]

    @contextmanager
    def _loop(self, place: Place, segments: Segments, ordered: bool, skip: Operand) -> Iterator[Place]:
        table, start = segments.table, self.start
        with self.builder.loop(segments.count(start) - skip, segments.turns, ordered) as index:
            turn = index + skip
            line = segments.line(segments.first(start) + turn)
            place = place.pin(table, line)._replace(turns={**place.turns, segments: turn})
            alone = Place(self.sources, {table: line}, place.live)
            for anchor in self.anchors(table)[2:]:
                place = place.only_if(equal(alone.line(anchor), start.line(anchor)))
            yield place

    def _filtered(self, place: Place, reads: Collection[Table]) -> Place:
        """Applies the filters on pairs, which no one loop leaves out."""
        reaches = self.store.links.reaches
        for number, (table, mask) in enumerate(self.store.filters):
            if table in self.start.routes or table not in place.routes or mask.all():
                continue
            if any(reaches(each, table) for each in reads) and not any(reaches(each, table) for each in place.pins):
                kept = self.sources.load(("filter", number), "kept", mask.copy, Kind.BOOLEAN, place.line(table))
                place = place.only_if(kept)
        return place

    @contextmanager
    def _trial(self, table: Table) -> Iterator[Node]:
        """A loop over all the table's lines, which is recorded only to be looked at, and is then taken off the tape."""
        size, recorded = self.store.sizes[table], self.builder.size
        with self.builder.loop(size, Turns(size, 0), ordered=True) as line:
            yield line
        self.builder.block.nodes.pop()
        self.builder.size = recorded

    def as_data(self, values: Sequence[Value], table: Table, reads: Collection[Table]) -> list[Array] | None:
        """The values on every line of the table, then whether it is live; if nothing but that line has a say."""
        with self._trial(table) as line:
            place = self._filtered(self.start._replace(live=self.builder.constant(True)).pin(table, line), reads)
            nodes = [*(at(value, place) for value in values), place.live]
        size = self.store.sizes[table]
        try:
            return [tabulate(node, self.builder.arrays, size, {line: lines_from_zero(size)}) for node in nodes]
        except NotData:
            return None

    def tabulate(self, value: Value, table: Table, span: Span) -> Array:
        """A key's value on every line of the table. It is needed before the tape runs."""
        store, size = self.store, self.store.sizes[table]
        with self._trial(table) as line:
            node = at(value, self.start.pin(table, line))
            given = {line: lines_from_zero(size)}
            for other in self.start.routes:
                if other is not SCALAR and store.links.reaches(table, other):
                    given[self.start.line(other)] = store.lines(table, other).__getitem__
        try:
            keys = tabulate(node, self.builder.arrays, size, given)
        except NotData:
            message = f"Here a key must follow from the data on the lines of `{table.name}` alone"
            raise EnvdiffError(
                f"{message}: not from a parameter, a draw, an aggregate or a kept variable.", span
            ) from None
        kept, is_finite = store.kept(table), np.isfinite(keys)
        for faulty in np.flatnonzero(~is_finite & (True if kept is None else kept))[:1]:
            raise EnvdiffError(f"This key has no finite value on line {faulty + 1:,} of `{table.name}`.", span)
        return keys if is_finite.all() else np.where(is_finite, keys, 0.0)


class Slots:
    """A numbering of the lines of some tables that belong to a place. A dead line reads some other's slot."""

    def __init__(self, loops: Loops, tables: Sequence[Table]) -> None:
        self.loops, self.start = loops, loops.start
        self.axes = loops.axes(tables)
        self.length: Node = math.prod(map(self._count, self.axes), start=loops.builder.constant(1))
        self.capacity = math.prod(
            loops.store.sizes[axis] if self._is_whole(axis) else loops.segments(axis).turns.largest
            for axis in self.axes
        )

    def _is_whole(self, axis: Table) -> bool:
        return self.loops.anchors(axis) == [SCALAR]

    def _count(self, axis: Table) -> Node:
        return self.loops.sources.size(axis) if self._is_whole(axis) else self.loops.segments(axis).count(self.start)

    def slot(self, place: Place) -> Node:
        slot = None
        for axis in self.axes:
            own = place.line(axis) if self._is_whole(axis) else self.loops.segments(axis).rank(self.start, place)
            slot = own if slot is None else slot * self._count(axis) + own
        return self.loops.builder.constant(0) if slot is None else slot

    def destination(self, place: Place) -> Node:
        """The slot to write to. A dead line gets the spare one at the end, so that it overwrites nothing."""
        is_live = place.live is self.start.live or not self.axes
        return self.slot(place) if is_live else select(place.live, self.slot(place), self.length)

    def scratch(self, name: str) -> Buffer:
        spare = int(bool(self.axes))
        may_skip = self.loops.store.filters or any(len(self.loops.anchors(axis)) > 2 for axis in self.axes)
        fill = 0.0 if spare and may_skip else None
        return self.loops.builder.scratch(name, self.length + spare, self.capacity + spare, fill=fill)
