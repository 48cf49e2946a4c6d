"""Walks an expression and records it. What has one value at the present place is a node; the rest is a vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Self

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Array, Type
from envdiff.check import tree
from envdiff.record import piecewise
from envdiff.record.faults import (
    as_number,
    faults_if_not_finite,
    faults_if_undefined,
    faults_of,
    passes_on,
    pick,
    spoiled,
    truth,
)
from envdiff.record.frames import Frame, Stream
from envdiff.record.invariants import Invariant, invariant
from envdiff.record.lookups import find_line
from envdiff.record.loops import Loops, Slots
from envdiff.record.places import Place, Value, Vector, at, depth_of
from envdiff.record.reductions import Aggregation, Picking
from envdiff.record.scans import record_each
from envdiff.record.sources import Sources
from envdiff.record.walker import Walker, never_assigned
from envdiff.tables.keys import sort_key
from envdiff.tables.schema import LINE_NUMBER, Table, Variable
from envdiff.tables.store import Store
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import (
    Buffer,
    Kind,
    Node,
    Origin,
    Touch,
    known,
)
from envdiff.tape.primitives import equal, select, to_number
from envdiff.tape.tabulate import NotData, tabulate

_DEEPEST_RECIPE = 40  # a deeper vector is computed and stored, so that nothing recurses on a script's length


def _keys_at(keys: Sequence[Value], place: Place) -> list[Node]:
    return [as_number(at(key, place)) for key in keys]


def _unless_faulty(default: Node, keys: Sequence[Node]) -> Node:
    """A key that is not finite finds nothing, and must not pass for one that is merely unknown."""
    for fault in (fault for key in keys for fault in faults_if_not_finite(key)):
        default = fault + as_number(default)
    return default


class Recorder(Walker[Value]):
    def __init__(self, store: Store, stream: int, parameters: dict[Variable, Buffer]) -> None:
        super().__init__()
        self.store, self.parameters = store, parameters
        self.draws_often = False  # from each law, so that tabulating it pays
        self.sources = Sources(store)
        self.builder = self.sources.builder
        self.frame = Frame(
            Place(self.sources, {}, self.builder.constant(True)),
            Stream.of(lambda: self.sources.once("stream", lambda: self.builder.setting("stream", stream))),
        )

    def within(self, frame: Frame) -> Self:
        """A recorder for that frame, which starts with this one's variables."""
        inner = self.fork()
        inner.frame = frame
        return inner

    @property
    def place(self) -> Place:
        return self.frame.place

    @property
    def loops(self) -> Loops:
        return Loops(self.place, self.frame.current)

    def record_line(
        self, table: Table, line: Node, epoch: Node, body: tree.Block, outputs: Sequence[tree.Expression]
    ) -> list[Node]:
        """Records a block's body for one line of its table, and gives the outputs' nodes."""
        stream = Stream.of(lambda: branch(branch(self.frame.stream.node(), epoch), line))
        inner = self.within(Frame(self.place.pin(table, line), stream, current=(table,)))
        inner.run(body)
        return [at(inner.value(output), inner.place) for output in outputs]

    def witnesses(self) -> list[Node]:
        """The nodes to keep on the tape although no result needs them."""
        return []

    def lift(self, tables: tree.Tables, compute: Callable[[Place], Node], *operands: Value) -> Value:
        return Vector(tables, self.place, compute, depth_of(*operands)) if tables else compute(self.place)

    def value(self, expression: tree.Expression) -> Value:
        if self.builder.size > limits.TAPE_OPERATIONS:
            message = f"This block takes more than {limits.TAPE_OPERATIONS:,} operations, which is the limit."
            raise EnvdiffError(
                f"{message} A `loop` is written out in full; `each` over a table is not.", expression.span
            )
        match expression:
            case tree.Constant():
                return self.sources.constant(expression.value)
            case tree.Read(is_const=True):
                return self.sources.constant(self.store.column(expression.variable))
            case tree.Read(through=Table() as table):
                return self.lift(expression.tables, lambda place: self._entry(expression.variable, place.only(table)))
            case tree.Read():
                return self._read(expression.variable, expression.tables, expression.span)
            case tree.Apply():
                return self.apply(expression, [self.value(argument) for argument in expression.arguments])
            case tree.Chain():
                value = self.value(expression.first)
                for step in expression.steps:
                    value = self.apply(step, [value, self.value(step.arguments[1])])
                return value
            case tree.Cases():
                return self._cases(expression)
            case tree.Spread():
                inner = self.value(expression.value)
                return self.lift(expression.tables, lambda place: at(inner, place), inner)
            case tree.Aggregate():
                return self._aggregate(expression)
            case tree.Lookup():
                return self._lookup(expression)
            case tree.Whole():
                outer = self.frame.outside[expression.table]._replace(stream=self.frame.stream)
                whole = (outside := self.within(outer)).value(expression.value)
                self.locals |= outside.locals  # a loop in there changes what it keeps
                return whole if expression.tables else at(whole, self.place)
        return self.several(expression)[0]

    def several(self, expression: tree.Expression) -> list[Value]:
        match expression:
            case tree.Several():
                return [self.value(item) for item in expression.items]
            case tree.Call():
                return self._call(expression)
            case tree.Each():
                return record_each(self, expression)
        return [self.value(expression)]

    def assign(self, statement: tree.Assign) -> None:
        self.locals.update(zip(statement.targets, map(self.shallow, self.several(statement.value)), strict=True))

    def number(self, expression: tree.Expression) -> float | None:
        try:
            return float(tabulate(at(self.value(expression), self.place), self.builder.arrays, 1, {})[0])
        except NotData:
            return None

    def only_if(self, condition: Value, outcome: bool) -> AbstractContextManager[object]:
        return nullcontext()  # a tape computes both sides, and the chain rule ignores the one that is not taken

    def choose(self, condition: Value, then: Value, otherwise: Value, variable: Variable) -> Value:
        parts = (condition, then, self.shallow(otherwise))
        return self.lift(self.varying(variable.table), lambda place: pick(*(at(each, place) for each in parts)), *parts)

    def variable(self, variable: Variable, span: Span) -> Value:
        return self._read(variable, self.varying(variable.table), span)

    def varying(self, table: Table) -> tree.Tables:
        return () if table in self.place.routes else (table,)

    def _read(self, variable: Variable, tables: tree.Tables, span: Span) -> Value:
        if variable in self.locals:
            local = self._as_assigned(self.locals[variable], variable.table)
            return self._own_row(local, variable.table, span) if tables else at(local, self.place)
        if variable.key == tree.TURN:
            return self.lift(tables, lambda place: to_number(place.line(variable.table)) + 1.0)
        if variable not in self.store.columns and variable.key != LINE_NUMBER and variable not in self.parameters:
            raise never_assigned(variable, span)
        return self.lift(tables, lambda place: self._entry(variable, place))

    def _as_assigned(self, local: Value, table: Table) -> Value:
        """A recipe that a deeper loop reads must not see the lines which that loop has at hand, only its own row."""
        if isinstance(local, Node) or local.start.pins.keys() == self.place.pins.keys():
            return local
        start = local.start

        def compute(place: Place) -> Node:
            row = place if place.routes.get(table) is None else place.only(table)
            return at(local, place._replace(pins=start.pins | {axis: row.line(axis) for axis in start.axes(table)}))

        return Vector(tuple(start.axes(table)), start, compute, local.depth + 1)

    def _own_row(self, local: Value, table: Table, span: Span) -> Value:
        """A column of a cross is computed for the row at hand only, but a table that is whole links to other rows."""
        if isinstance(local, Node):
            return local
        start = local.start
        sides = [side for side in table.factors if side in start.routes and side not in self.frame.current]
        if not sides or table in start.routes:
            return local

        def compute(place: Place) -> Node:
            value = at(local, place)
            if place.routes.get(table) is None:
                return value
            self.builder.origin = Origin(span, fault=f"it is computed here for one line of `{sides[0].name}` only")
            are_own = [equal(place.only(table).line(side), start.line(side)) for side in sides]
            return spoiled(value, [select(is_own, 0.0, math.nan) for is_own in are_own])

        return self.lift(self.varying(table), compute, local)

    def _entry(self, variable: Variable, place: Place) -> Node:
        line = place.line(variable.table)
        if variable not in self.parameters:
            return self.sources.column(variable, line)
        self.builder.access(Touch, self.parameters[variable], line, place.live)
        return self.builder.load(self.parameters[variable], line)

    def shallow(self, value: Value) -> Value:
        """The same value, computed now if its recipe has grown deep."""
        if isinstance(value, Node) or value.depth < _DEEPEST_RECIPE:
            return value
        slots = Slots(self.loops, value.tables)
        stored = slots.scratch("vector")
        with self.loops.over(value.tables) as place:
            node = at(value, place)
            self.builder.store(stored, slots.destination(place), as_number(node))

        def load(place: Place) -> Node:
            number = self.builder.load(stored, slots.slot(place))
            return number > 0.0 if node.kind is Kind.BOOLEAN else number

        return self.lift(value.tables, load)

    def apply(self, call: tree.Apply, arguments: list[Value]) -> Value:
        function, arguments = call.function, [self.shallow(argument) for argument in arguments]
        stream = self.frame.stream.next_site(call.tables) if function.is_random else None

        def compute(place: Place) -> Node:
            given = [(at(value, place), each.type) for value, each in zip(arguments, call.arguments, strict=True)]
            operands = [truth(node) if type_ is Type.BOOLEAN else node for node, type_ in given]
            self.builder.origin = Origin(call.span, function.signature, tuple(operands))
            result, faults = self._applied(call, operands, stream(place) if stream else None, place), list[Node]()
            for node, type_ in given:
                if type_ is not Type.BOOLEAN and call.type in (Type.BOOLEAN, Type.TEXT):  # neither can pass a NaN on
                    faults += faults_if_undefined(node)
                elif not passes_on(result, node):
                    faults += faults_of(node, type_)
            broken = [select(function.test(rule, operands), 0.0, math.nan) for rule in function.rules]
            return spoiled(result, [*faults, *broken])

        return self.lift(call.tables, compute, *arguments)

    def _applied(self, call: tree.Apply, operands: list[Node], stream: Node | None, place: Place) -> Node:
        function, streams = call.function, [] if stream is None else [stream]
        if function.on_python_values:
            return self.sources.python_function(function, [each.type for each in call.arguments])(*operands)
        if piecewise.takes_or_gives_one(call):
            return piecewise.recorded(call, operands, streams, place, needs_gradient=bool(self.parameters))
        drawn = (
            piecewise.tabulated_draw(function, operands, streams[0], place) if streams and self.draws_often else None
        )
        return self.builder.node(function.compute(*streams, *operands)) if drawn is None else drawn

    def _cases(self, cases: tree.Cases) -> Value:
        if cases.subject:
            self.locals[cases.subject[0]] = self.value(cases.subject[1])
        parts = [self.shallow(self.value(each)) for case in cases.cases for each in case]
        otherwise = self.shallow(self.value(cases.otherwise)) if cases.otherwise else None

        def compute(place: Place) -> Node:
            nodes = [at(part, place) for part in parts]
            result = self.builder.constant(math.nan) if otherwise is None else at(otherwise, place)
            self.builder.origin = Origin(cases.span, fault="no case matches")
            for condition, then in zip(nodes[-2::-2], nodes[::-2], strict=True):
                result = pick(condition, then, result)
            return result

        return self.lift(cases.tables, compute, *parts, *([] if otherwise is None else [otherwise]))

    def _call(self, call: tree.Call) -> list[Value]:
        arguments = [self.shallow(self.value(each)) for each in call.arguments]
        stream = self.frame.stream.next_site(call.tables)

        def results(place: Place) -> list[Value]:
            inner = self.within(self.frame._replace(stream=Stream.of(lambda: stream(place))))
            return inner.call(call.function, [at(argument, place) for argument in arguments])

        if not call.tables:
            return results(self.place)
        numbers = range(len(call.function.results))
        return [self.lift(call.tables, lambda place, n=n: at(results(place)[n], place), *arguments) for n in numbers]  # type: ignore[misc]

    def sort_keys(self, walk: tree.Aggregate | tree.Each, loops: Loops, table: Table) -> list[Array]:
        """Texts are numbered anew, in their order."""
        column = self.sources.glossary.column
        return [
            sort_key(column(key.type, loops.tabulate(self.value(key), table, key.span)), descends)
            for key, descends in zip(walk.order, walk.descends, strict=True)
        ]

    def _default(self, expression: tree.Aggregate | tree.Lookup) -> Value:
        return self.shallow(self.value(expression.default)) if expression.default else self.builder.constant(math.nan)

    def _aggregate(self, aggregate: tree.Aggregate) -> Value:
        value, default, current = self.value(aggregate.value), self._default(aggregate), self.frame.current
        when = self.value(aggregate.when) if aggregate.when else self.builder.constant(True)
        sought = [self.value(key) for key in aggregate.at]
        at_hand = [each for each in (aggregate.target, *aggregate.target.factors) if each in self.place.routes]
        loops = Loops(self.place, tuple(dict.fromkeys([*current, *at_hand])))  # a group at hand restricts the lines
        by = [loops.tabulate(self.value(key), aggregate.source, key.span) for key in aggregate.by]
        aggregation = self._aggregation(aggregate, loops, [value, *map(self.value, aggregate.further)], when, by)

        def compute(place: Place) -> Node:
            keys, fallback = _keys_at(sought, place), at(default, place)
            self.builder.origin = Origin(aggregate.span, aggregate.aggregator.signature)
            result, has_lines = aggregation.result(place, keys)
            if aggregate.aggregator.is_zero_if_empty and known(fallback) == 0 and not sought:
                return result
            self.builder.origin = Origin(aggregate.span, fault="there is no line to aggregate")
            return pick(has_lines, result, _unless_faulty(fallback, keys))

        return self.lift(aggregate.tables, compute, default, *sought)

    def _aggregation(
        self, aggregate: tree.Aggregate, loops: Loops, arguments: list[Value], when: Value, by: list[Array]
    ) -> Invariant | Aggregation | Picking:
        aggregator, is_coded = aggregate.aggregator, aggregate.value.type.traits.dictionary is not None
        order = self.sort_keys(aggregate, loops, aggregate.source) if aggregate.runs or not aggregator.in_blocks else []
        is_repeated = bool(self.frame.current) or self.builder.block is not self.builder.root
        once = invariant(aggregate, loops, arguments, when, by, order) if is_repeated else None
        self.builder.origin = Origin(aggregate.span, aggregator.signature)
        if once:
            return once
        if aggregator.in_blocks and not is_coded:
            return Aggregation(aggregate, loops, arguments[0], when, by, order)
        if aggregator.takes_over and not (is_coded and aggregator.takes_keys):  # codes say nothing of the order
            return Picking(aggregate, loops, arguments, when, by, order)
        message = f"Inside a loop, `{aggregator.name}` of a {aggregate.value.type} works only on sound data that is the"
        raise EnvdiffError(f"{message} same in every turn. Compute it before.", aggregate.span)

    def _lookup(self, lookup: tree.Lookup) -> Value:
        variable, local = lookup.variable, self.locals.get(lookup.variable)
        keys = {table: [self.shallow(self.value(key)) for key in each] for table, each in lookup.keys}
        default = self._default(lookup)

        def compute(place: Place) -> Node:
            sought = {table: _keys_at(each, place) for table, each in keys.items()}
            fallback = at(default, place)
            found = find_line(place, lookup, sought)
            if self.store.sizes[variable.table] == 0:
                value = fallback  # there is no line to compute anything on
            elif local is None:
                value = self._entry(variable, found.place)
            else:
                value = self._local_at(variable, local, found.place)
            if lookup.lags and found.is_reached is not found.is_visible:
                value = pick(found.is_visible, value, self._hidden_entry(variable, found.place))
            self.builder.origin = Origin(lookup.span, fault="the key is missing")
            fallback = _unless_faulty(fallback, [key for each in sought.values() for key in each])
            return spoiled(pick(found.is_reached, value, fallback), [select(found.has_required_keys, 0.0, math.nan)])

        operands = [*(key for each in keys.values() for key in each), default, *([] if local is None else [local])]
        value = self.lift(lookup.tables, compute, *operands)
        if isinstance(value, Vector) and isinstance(local, Vector):
            value.depth += _DEEPEST_RECIPE // 4  # each lookup records the recipe anew, so a run of them would double
        return value

    def _local_at(self, variable: Variable, local: Value, there: Place) -> Node:
        if isinstance(local, Vector):
            return at(local, there._replace(pins=local.start.pins | there.pins))
        if variable not in self.frame.kept_columns:
            return local
        is_own_line = equal(there.line(variable.table), self.place.line(variable.table))
        return pick(is_own_line, local, self._local_at(variable, self.frame.kept_columns[variable], there))

    def _hidden_entry(self, variable: Variable, there: Place) -> Node:
        """No block assigns or fits a line that a filter hides, so it has what it had before, or zero."""
        if variable not in self.store.columns:
            return self.builder.constant(0.0)
        return self.sources.column(variable, there.line(variable.table))
