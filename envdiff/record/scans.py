"""`each` and `for` on the tape: one loop, with the kept variables in memory from turn to turn."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError
from envdiff.check import tree
from envdiff.record.faults import as_number
from envdiff.record.frames import Frame
from envdiff.record.loops import Loops, Slots
from envdiff.record.places import Place, Value, at
from envdiff.tables.schema import Table, Variable
from envdiff.tape.nodes import Buffer, Kind, Node, Operand
from envdiff.tape.primitives import select

if TYPE_CHECKING:
    from envdiff.record.recorder import Recorder

_MOST_TURNS = 1_000_000_000  # of a `for` over a range

Values = Mapping[Variable, Value]
Allocate = Callable[[str, Node, int, Kind], Buffer]


class KeptVariable:
    """A variable that is carried along.

    A turn changes one entry of a scalar, or of a column upstream, in place. It writes any other vector as a new row:
    there are two, which take turns.
    """

    def __init__(self, recorder: Recorder, variable: Variable, table: Table, allocate: Allocate) -> None:
        self.builder, self.variable = recorder.builder, variable
        self.slots = Slots(recorder.loops, [variable.table])
        self.has_rows = variable.table not in recorder.store.links.routes((*recorder.place.pins, table))
        rows = 2 if self.has_rows else 1
        self.buffer = allocate("kept", self.slots.length * rows, self.slots.capacity * rows, Kind.NUMBER)
        recorder.builder.suspects.add(self.buffer)  # it is read before the turn that may put a fault there is recorded

    def _index(self, turn: Node, place: Place) -> Node:
        slot = self.slots.slot(place)
        return (turn & 1) * self.slots.length + slot if self.has_rows else slot

    def read(self, recorder: Recorder, turn: Node) -> Value:
        """As that recorder sees it: whole, or on its present line."""
        tables = recorder.varying(self.variable.table)
        return recorder.lift(tables, lambda place: self.builder.load(self.buffer, self._index(turn, place)))

    def write(self, place: Place, turn: Node, value: Value, earlier: Value, condition: Node) -> None:
        new = select(condition, as_number(at(value, place)), as_number(at(earlier, place)))
        self.builder.store(self.buffer, self._index(turn, place), new)


def _write_all(
    recorder: Recorder, keeps: Sequence[KeptVariable], turn: Node, new: Values, earlier: Values, condition: Node
) -> None:
    """The columns of one table share a loop, so that what they have in common is computed once."""
    in_order = sorted(keeps, key=lambda kept: not kept.has_rows)  # a row's recipe may read the others
    for table in dict.fromkeys(kept.variable.table for kept in in_order):
        alike = [kept for kept in keeps if kept.variable.table is table]
        with Loops(recorder.place, alike[0].slots.loops.current).over([table]) as place:
            for kept in alike:
                kept.write(place, turn, new[kept.variable], earlier[kept.variable], condition)


def _turns(recorder: Recorder, turns: tree.Expression) -> int:
    count = max(recorder.whole_number(turns), 0)
    if count > _MOST_TURNS:
        raise EnvdiffError(f"This loop would turn more than {_MOST_TURNS:,} times, which is the limit.", turns.span)
    return count


class Scan:
    """Records the loop. The caller decides where its results and kept variables live."""

    def __init__(self, recorder: Recorder, each: tree.Each, allocate: Allocate, skip: Operand = 0) -> None:
        self.recorder, self.each, self.loops, self.skip = recorder, each, recorder.loops, skip
        if each.turns:
            recorder.store.sizes[each.table] = _turns(recorder, each.turns)
        if each.turns and each.order:
            limits.require_lines(recorder.store.sizes[each.table], each.table.name, each.span)
        self.unit = self.loops.unit(each.order_table, bool(each.order))
        self.keys = recorder.sort_keys(each, self.loops, self.unit)
        self.count = self.loops.segments(self.unit).count(recorder.place)
        self.keeps = [KeptVariable(recorder, variable, each.table, allocate) for variable in each.keeps]
        first = recorder.builder.constant(0)
        starts = {kept: recorder.variable(kept, each.span) for kept in each.keeps}
        # A run that skips turns goes on from the values that an earlier run left.
        left = starts if isinstance(skip, int) else {kept.variable: kept.read(recorder, first) for kept in self.keeps}
        _write_all(recorder, self.keeps, first, starts, left, recorder.builder.node(skip) <= 0)

    @contextmanager
    def turn(self) -> Iterator[tuple[Recorder, Node]]:
        """Yields the turn and its recorder, after the body and before the kept variables move on."""
        outer, each, frame = self.recorder, self.each, self.recorder.frame
        stream = frame.stream.next_site((each.table,))
        with self.loops.along(self.unit, self.keys, each.reads, bool(self.keeps), self.skip) as (place, turn):
            columns = {
                kept.variable: kept.read(outer, turn) for kept in self.keeps if kept.slots.axes and not kept.has_rows
            }
            inner = outer.within(
                Frame(
                    place,
                    stream=frame.stream._replace(node=lambda: stream(place)),
                    current=(*frame.current, each.table),
                    kept_columns={**frame.kept_columns, **columns},
                    outside={**frame.outside, each.table: frame},
                )
            )
            earlier = {kept.variable: kept.read(inner, turn) for kept in self.keeps}
            inner.locals |= earlier
            inner.run(each.body)
            yield inner, turn
            _write_all(inner, self.keeps, turn + 1, inner.locals, earlier, place.live)
        outer.locals |= {kept.variable: kept.read(outer, self.count) for kept in self.keeps}

    def store(self, inner: Recorder, buffers: Sequence[Buffer], index: Callable[[Place], Node]) -> list[Value]:
        """Records the turn's results, and writes them."""
        results = [inner.value(result) for result in self.each.results]
        with inner.loops.over([self.each.target]) as place:
            for result, buffer in zip(results, buffers, strict=True):
                inner.builder.store(buffer, index(place), as_number(at(result, place)))
        return results


def record_each(recorder: Recorder, each: tree.Each) -> list[Value]:
    builder, slots = recorder.builder, Slots(recorder.loops, [each.target])
    scan = Scan(recorder, each, builder.scratch)
    buffers = [slots.scratch("each") for _ in each.results]
    with scan.turn() as (inner, _):
        scan.store(inner, buffers, slots.destination)

    def vector(buffer: Buffer) -> Value:
        return recorder.lift(each.tables, lambda place: builder.load(buffer, slots.slot(place)))

    return [vector(buffer) for buffer in buffers]
