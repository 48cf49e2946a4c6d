"""`each` and `for` on the tape: one loop, with the kept variables in memory from turn to turn."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.record.faults import as_number, faults_of, spoiled
from envdiff.record.loops import Loops, Slots
from envdiff.record.places import Place, Value, at
from envdiff.tables.schema import Table, Variable
from envdiff.tape.nodes import Buffer, Kind, Node, Operand
from envdiff.tape.primitives import select

if TYPE_CHECKING:
    from envdiff.record.recorder import Recorder

Allocate = Callable[[str, Node, int, Kind], Buffer]


class Kept:
    """A variable that is carried along.

    A turn changes one entry of a scalar, or of a column upstream, in place. It writes any other vector as a new row:
    there are two rows, or one for each turn if the reverse pass will need them all.
    """

    def __init__(
        self, recorder: Recorder, variable: Variable, table: Table, count: Node, largest: int, allocate: Allocate
    ) -> None:
        self.recorder, self.variable, self.loops = recorder, variable, recorder.loops
        self.slots = Slots(self.loops, [variable.table])
        self.tables = (variable.table,) if self.slots.axes else ()
        self.has_rows = variable.table not in recorder.place.pin(table, count).routes
        self.remembers = self.has_rows and bool(recorder.parameters)
        rows, most = (count + 1, largest + 1) if self.remembers else (1 + self.has_rows,) * 2
        self.buffer = allocate("kept", self.slots.length * rows, self.slots.capacity * most, Kind.NUMBER)

    def _index(self, turn: Node, place: Place) -> Node:
        slot = self.slots.slot(place)
        return (turn if self.remembers else turn & 1) * self.slots.length + slot if self.has_rows else slot

    def read(self, turn: Node) -> Value:
        return self.recorder.lift(
            self.tables, lambda place: self.loops.builder.load(self.buffer, self._index(turn, place))
        )

    def write(self, turn: Node, value: Value, earlier: Value, condition: Node) -> None:
        with Loops(self.recorder.place, self.loops.known).over(self.tables) as place:
            new = select(condition, as_number(at(value, place)), as_number(at(earlier, place)))
            self.loops.builder.store(self.buffer, self._index(turn, place), new)


class Scan:
    """Records the loop. The caller decides where its results and kept variables live."""

    def __init__(self, recorder: Recorder, each: tree.Each, allocate: Allocate, skip: Operand = 0) -> None:
        self.recorder, self.each, self.loops, self.skip = recorder, each, recorder.loops, skip
        self.unit = self.loops.unit(each.order_table, bool(each.order))
        self.keys = recorder.sort_keys(each, self.loops, self.unit)
        segments = self.loops.segments(self.unit)
        self.count = segments.count(recorder.place)
        self.keeps = [
            Kept(recorder, variable, each.table, self.count, segments.turns.largest, allocate)
            for variable in each.keeps
        ]
        first = recorder.builder.constant(0)
        for kept in self.keeps:  # a run that skips turns goes on from the values that an earlier run left
            start = recorder.variable(kept.variable, each.span)
            is_fresh = recorder.builder.node(skip) <= 0
            kept.write(first, start, start if isinstance(skip, int) else kept.read(first), is_fresh)

    @contextmanager
    def turn(self) -> Iterator[tuple[Node, list[Value]]]:
        """Yields the turn and its results, before the kept variables move on."""
        recorder, each = self.recorder, self.each
        outer = recorder.place, recorder.known, recorder.locals, recorder.stream
        stream = recorder.own_stream((each.table,))
        with self.loops.along(self.unit, self.keys, each.reads, bool(self.keeps), self.skip) as (place, turn):
            recorder.place, recorder.known = place, (*recorder.known, each.table)
            recorder.stream = lambda: stream(place)
            earlier = {kept.variable: kept.read(turn) for kept in self.keeps}
            recorder.locals = recorder.locals | earlier
            recorder.run(each.body)
            yield turn, [self._with_faults_of_keeps(result) for result in each.results]
            for kept in sorted(self.keeps, key=lambda kept: not kept.has_rows):  # a row's recipe may read the others
                kept.write(turn + 1, recorder.locals[kept.variable], earlier[kept.variable], place.live)
        recorder.place, recorder.known, recorder.locals, recorder.stream = outer
        recorder.locals.update({kept.variable: kept.read(self.count) for kept in self.keeps})

    def _with_faults_of_keeps(self, result: tree.Expression) -> Value:
        """The next turn was recorded before it could know that a kept value may be at fault, so this turn tells."""
        value, kept = self.recorder.value(result), [self.recorder.locals[each] for each in self.each.keeps]
        faults = [fault for node in kept if isinstance(node, Node) for fault in faults_of(node, Type.NUMBER)]
        return self.recorder.lift(result.tables, lambda place: spoiled(at(value, place), faults), value)

    def store(self, results: Sequence[Value], buffers: Sequence[Buffer], index: Callable[[Place], Node]) -> None:
        with self.recorder.loops.over([self.each.target]) as place:
            for result, buffer in zip(results, buffers, strict=True):
                self.recorder.builder.store(buffer, index(place), as_number(at(result, place)))


def record_each(recorder: Recorder, each: tree.Each) -> list[Value]:
    builder, slots = recorder.builder, Slots(recorder.loops, [each.target])
    scan = Scan(recorder, each, builder.scratch)
    buffers = [slots.scratch("each") for _ in each.results]
    with scan.turn() as (_, results):
        scan.store(results, buffers, slots.slot)

    def vector(buffer: Buffer) -> Value:
        return recorder.lift(each.tables, lambda place: builder.load(buffer, slots.slot(place)))

    return [vector(buffer) for buffer in buffers]
