"""Walks an expression and records it. What has one value at the present place is a node; the rest is a vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Array, Type
from envdiff.check import tree
from envdiff.record.faults import as_number, faults_of, pick, spoiled, truth
from envdiff.record.lookups import find_line
from envdiff.record.loops import Loops, Slots
from envdiff.record.places import Place, Value, Vector, at, depth_of
from envdiff.record.reductions import Reduction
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
)
from envdiff.tape.primitives import select
from envdiff.tape.tabulate import NotData, tabulate

_DEEPEST_RECIPE = 40  # a deeper vector is computed and stored, so that nothing recurses on a script's length
_PASS_ON_A_NAN = {"+", "-", "*", "/"}


def _faults(operands: Iterable[tuple[Node, Type]]) -> list[Node]:
    return [fault for node, type_ in operands for fault in faults_of(node, type_)]


def _keys_at(keys: Sequence[tuple[Value, Type]], place: Place) -> tuple[list[Node], list[Node]]:
    """The keys as numbers, and their faults, which a search for them would lose."""
    given = [(at(key, place), type_) for key, type_ in keys]
    return [as_number(node) for node, _ in given], _faults(given)


class Recorder(Walker[Value]):
    def __init__(self, store: Store, stream: int, parameters: dict[Variable, Buffer]) -> None:
        super().__init__()
        self.store, self.parameters = store, parameters
        self.sources = Sources(store)
        self.builder = self.sources.builder
        self.place = Place(self.sources, {}, self.builder.constant(True))
        self.known: tuple[Table, ...] = ()
        # The stream of random numbers at this place, made only if something is drawn.
        self.stream: Callable[[], Node] = lambda: self.sources.once(
            "stream", lambda: self.builder.setting("stream", stream)
        )
        self._draws = 0

    @property
    def loops(self) -> Loops:
        return Loops(self.place, self.known)

    def record_line(
        self, table: Table, line: Node, epoch: Node, body: tree.Block, outputs: Sequence[tree.Expression]
    ) -> list[Node]:
        stream = self.stream
        self.stream = lambda: branch(branch(stream(), epoch), line)
        self.place, self.known = self.place.pin(table, line), (table,)
        self.run(body)
        return [at(self.value(output), self.place) for output in outputs]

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
        return self.lift(
            self._varying(variable.table), lambda place: pick(*(at(each, place) for each in parts)), *parts
        )

    def variable(self, variable: Variable, span: Span) -> Value:
        return self._read(variable, self._varying(variable.table), span)

    def _varying(self, table: Table) -> tree.Tables:
        return () if table in self.place.routes else (table,)

    def _read(self, variable: Variable, tables: tree.Tables, span: Span) -> Value:
        if variable in self.locals:
            local = self.locals[variable]
            return local if tables else at(local, self.place)
        if variable not in self.store.columns and variable.key != LINE_NUMBER and variable not in self.parameters:
            raise never_assigned(variable, span)
        return self.lift(tables, lambda place: self._entry(variable, place))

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
        stored = slots.scratch("vector", Kind.NUMBER)
        with self.loops.over(value.tables) as place:
            node = at(value, place)
            self.builder.store(stored, slots.slot(place), as_number(node))

        def load(place: Place) -> Node:
            number = self.builder.load(stored, slots.slot(place))
            return number > 0.0 if node.kind is Kind.BOOLEAN else number

        return self.lift(value.tables, load)

    def own_stream(self, tables: tree.Tables) -> Callable[[Place], Node]:
        """For one more place in the script that draws: its stream on each line of these tables."""
        self._draws += 1
        outer, number = self.stream, self._draws

        def stream(place: Place) -> Node:
            node = branch(outer(), self.builder.constant(number))
            for table in tables:
                node = branch(node, place.line(table))
            return node

        return stream

    def apply(self, call: tree.Apply, arguments: list[Value]) -> Value:
        function, arguments = call.function, [self.shallow(argument) for argument in arguments]
        stream = self.own_stream(call.tables) if function.is_random else None

        def compute(place: Place) -> Node:
            given = [(at(value, place), each.type) for value, each in zip(arguments, call.arguments, strict=True)]
            operands = [truth(node) if type_ is Type.BOOLEAN else node for node, type_ in given]
            self.builder.origin = Origin(call.span, function.signature, tuple(operands))
            if function.on_python_values:
                result = self.sources.text_function(function, [type_ for _, type_ in given])(*operands)
            else:
                result = function.compute(stream(place), *operands) if stream else function.compute(*operands)
            passed_on = [] if function.name in _PASS_ON_A_NAN else _faults(given)
            broken = [select(function.test(rule, operands), 0.0, math.nan) for rule in function.rules]
            return spoiled(self.builder.node(result), [*passed_on, *broken])

        return self.lift(call.tables, compute, *arguments)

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
        arguments, stream = [self.shallow(self.value(each)) for each in call.arguments], self.own_stream(call.tables)

        def results(place: Place) -> list[Value]:
            operands = [at(argument, place) for argument in arguments]
            outer = self.stream, self._draws
            self.stream, self._draws = lambda: stream(place), 0
            values = self.call(call.function, operands)
            self.stream, self._draws = outer
            return values

        if not call.tables:
            return results(self.place)
        numbers = range(len(call.function.results))
        return [self.lift(call.tables, lambda place, n=n: at(results(place)[n], place), *arguments) for n in numbers]  # type: ignore[misc]

    def sort_keys(self, walk: tree.Aggregate | tree.Each, loops: Loops, table: Table) -> list[Array]:
        """Texts are numbered anew, in their order."""
        column = self.sources.glossary.column
        return [
            sort_key(column(key.type, loops.tabulate(self.value(key), table, key.span)), walk.descends)
            for key in walk.order
        ]

    def _aggregate(self, aggregate: tree.Aggregate) -> Value:
        value, default = self.value(aggregate.value), self.value(aggregate.default)
        when = self.value(aggregate.when) if aggregate.when else self.builder.constant(True)
        sought = [(self.value(key), key.type) for key in aggregate.at]
        restricts = aggregate.target in self.place.routes and aggregate.target not in self.known
        loops = Loops(self.place, (*self.known, aggregate.target) if restricts else self.known)
        by = [loops.tabulate(self.value(key), aggregate.source, key.span) for key in aggregate.by]
        order = self.sort_keys(aggregate, loops, aggregate.source) if aggregate.runs else []
        origin = self.builder.origin = Origin(aggregate.span)
        reduction = Reduction(aggregate, loops, value, when, by, order)

        def compute(place: Place) -> Node:
            (keys, faults), fallback = _keys_at(sought, place), at(default, place)
            self.builder.origin = origin
            return spoiled(reduction.result(place, keys, fallback), faults)

        return self.lift(aggregate.tables, compute, default, *(key for key, _ in sought))

    def _lookup(self, lookup: tree.Lookup) -> Value:
        variable, local = lookup.variable, self.locals.get(lookup.variable)
        keys = {table: [(self.shallow(self.value(key)), key.type) for key in each] for table, each in lookup.keys}
        default = self.shallow(self.value(lookup.default)) if lookup.default else self.builder.constant(math.nan)

        def compute(place: Place) -> Node:
            sought, faults = {}, []
            for table, each in keys.items():
                sought[table], own_faults = _keys_at(each, place)
                faults += own_faults
            there, found = find_line(place, variable.table, sought)
            if isinstance(local, Vector):
                there = there._replace(pins=local.home.pins | there.pins)
            value, fallback = self._entry(variable, there) if local is None else at(local, there), at(default, place)
            self.builder.origin = Origin(lookup.span, fault="the key is missing")
            return spoiled(pick(found, value, fallback), faults)

        operands = [*(key for each in keys.values() for key, _ in each), default, *([] if local is None else [local])]
        value = self.lift(lookup.tables, compute, *operands)
        if isinstance(value, Vector) and isinstance(local, Vector):
            value.depth += _DEEPEST_RECIPE // 4  # each lookup records the recipe anew, so a run of them would double
        return value
