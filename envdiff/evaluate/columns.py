"""Evaluates expressions on whole columns. Each is computed in its own table, then broadcast to where it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.spelling import quote
from envdiff.base.values import Array, Column, Type, chosen, zero
from envdiff.check import tree
from envdiff.evaluate.aggregates import aggregate
from envdiff.evaluate.demand import Demand
from envdiff.evaluate.lookups import Recent, look_up
from envdiff.evaluate.scans import run_each
from envdiff.evaluate.simulations import simulate
from envdiff.fitting.context import Context
from envdiff.library import Function
from envdiff.library.blame import cause_and_cure, excerpt, listed
from envdiff.record.walker import Walker, never_assigned
from envdiff.tables.calling import call
from envdiff.tables.schema import LINE_NUMBER, SCALAR, Table, Variable
from envdiff.tables.store import Store
from envdiff.tape.engines.workers import Workers
from envdiff.tape.hashing import branch
from envdiff.tape.tabulate import lines_from_zero


def _is_not_finite(values: Array) -> Array:
    return ~np.isfinite(values)


class _Fault(EnvdiffError):
    """Values that fail a test, on some lines that matter. It reaches the user only if no operation takes the blame."""

    def __init__(self, message: str, span: Span, lines: Demand, test: Callable[[Array], Array]) -> None:
        super().__init__(message, span)
        self.lines, self.test = lines, test


class Columns(Walker[Column]):
    def __init__(self, store: Store, context: Context) -> None:
        super().__init__()
        self.store, self.context = store, context
        self.table = SCALAR  # in which the value being computed is wanted
        self.demand = Demand(SCALAR)
        self.in_function = False
        self.recent = Recent()
        self._blaming: Callable[[Array], Array] | None = None  # the test that each operation's result is put to

    def execute(self, statement: tree.Statement) -> None:
        if isinstance(statement, tree.Simulation):
            return simulate(self, statement)
        return super().execute(statement)

    def finite(self, expression: tree.Expression, table: Table) -> list[Column]:
        """The values of what is about to be assigned, shown or written: scalars, or vectors over the table."""
        limits.require_memory(8 * self.store.sizes[table], f"A column of `{table.name}`", expression.span)
        draws = self.store.draws
        try:
            with self.within(table, Demand(table)):
                columns = self.several(expression)
                for column in columns:
                    self._require(column, _is_not_finite, expression.span, "is not finite")
        except _Fault as fault:
            # Computing it again, with a test after each operation, keeps the usual case fast.
            self.store.draws, self._blaming = draws, fault.test
            with self.within(table, Demand(table, fault.lines.on(table, self.store))), suppress(_Fault):
                self.several(expression)
            raise EnvdiffError(fault.message, fault.span) from None
        return columns

    def key(self, expression: tree.Expression) -> Column:
        """Values to group, order or find by. On a line that does not matter, 0 stands in for one that is not finite."""
        column = self.value(expression)
        is_finite = self._require(column, _is_not_finite, expression.span, "is not finite, so it cannot be a key")
        return column if is_finite else column.holding(np.nan_to_num(column.values, posinf=0.0, neginf=0.0))

    def _require(self, column: Column, test: Callable[[Array], Array], span: Span, problem: str) -> bool:
        """Raises if a line that matters fails the test. Returns whether all lines pass."""
        if column.held.dtype.kind != "f" or not (faulty := test(column.held)).any():
            return True
        if self.first_demanded(faulty) is not None:
            raise _Fault(f"`{excerpt(span)}` {problem}.", span, Demand(self.table, faulty, self.demand), test)
        return False

    def vector(self, expression: tree.Expression, table: Table) -> Column:
        return self.store.full(self.finite(expression, table)[0], table)

    def scalar(self, expression: tree.Expression) -> Any:
        """The value as a Python object, whatever the filters."""
        filters = self.store.filters
        self.store.filters = tuple(each for each in filters if each[0] is not SCALAR)
        value = self.finite(expression, SCALAR)[0].to_numpy().item()
        self.store.filters = filters
        return value

    @contextmanager
    def within(self, table: Table, demand: Demand | None = None) -> Iterator[None]:
        outer = self.table, self.demand
        self.table, self.demand = table, demand or self.demand
        try:
            yield
        finally:
            self.table, self.demand = outer

    def only_if(self, condition: Column, outcome: bool) -> Any:
        return self.within(self.table, Demand(self.table, condition.values == outcome, self.demand))

    def first_demanded(self, lines: Array) -> int | None:
        if not lines.any():
            return None
        demanded = lines & self.demand.on(self.table, self.store)
        return int(demanded.argmax()) if demanded.any() else None

    def fail_on(self, lines: Array, span: Span, message: Callable[[int, str], str]) -> None:
        """Raises if one of these lines matters. The message gets the line, and a phrase that says which it is."""
        if (line := self.first_demanded(lines)) is not None:
            where = "" if self.table is SCALAR else f" on line {line + 1:,} of `{self.table.name}`"
            raise EnvdiffError(message(line, where), span)

    def _table_of(self, expression: tree.Expression) -> Table:
        if self.in_function or len(expression.tables) > 1:
            return self.table
        return expression.tables[0] if expression.tables else SCALAR

    def value(self, expression: tree.Expression) -> Column:
        own, outer = self._table_of(expression), self.table
        self.table = own
        column = self._compute(expression)
        if self._blaming:
            self._blame(expression.span, column, None, ())
        self.table = outer
        return self.store.spread(column, own, outer)

    def several(self, expression: tree.Expression) -> list[Column]:
        if isinstance(expression, tree.Several):
            return [self.value(item) for item in expression.items]
        if not isinstance(expression, tree.Call | tree.Each):
            return [self.value(expression)]
        own = self._table_of(expression)
        with self.within(own):
            columns = self._call(expression) if isinstance(expression, tree.Call) else run_each(self, expression)
        return [self.store.spread(column, own, self.table) for column in columns]

    def _compute(self, expression: tree.Expression) -> Column:
        match expression:
            case tree.Constant():
                return expression.value
            case tree.Read():
                return self.variable(expression.variable, expression.span)
            case tree.Apply():
                return self._apply(expression, [self.value(argument) for argument in expression.arguments])
            case tree.Chain():
                return self._chain(expression)
            case tree.Cases():
                return self._cases(expression)
            case tree.Spread():
                return self.value(expression.value)
            case tree.Aggregate():
                return aggregate(self, expression)
            case tree.Lookup():
                return look_up(self, expression)
            case tree.StandardError():
                from envdiff.evaluate.delta.standard_errors import standard_error  # which loads SciPy

                return standard_error(self, expression)
        return self.several(expression)[0]

    def variable(self, variable: Variable, span: Span) -> Column:
        if variable in self.locals:
            return self.locals[variable]
        if variable not in self.store.columns and variable.key != LINE_NUMBER:
            raise never_assigned(variable, span)
        return self.store.column(variable)

    def number(self, expression: tree.Expression) -> float | None:
        values = np.unique((self.value(expression) if self.in_function else self.finite(expression, SCALAR)[0]).values)
        return float(values[0]) if len(values) == 1 else None if len(values) else 0.0

    def choose(self, condition: Column, then: Column, otherwise: Column, variable: Variable) -> Column:
        return chosen(condition.values, then, otherwise)

    def _call(self, call: tree.Call) -> list[Column]:
        arguments, inner = [self.value(argument) for argument in call.arguments], self.fork()
        inner.in_function = True
        return inner.call(call.function, arguments)

    def _chain(self, chain: tree.Chain) -> Column:
        """Stays upstream for as long as the operands do."""
        final, table = self.table, self._table_of(chain.first)
        with self.within(table):
            column = self.value(chain.first)
        for step in chain.steps:
            own = final if table is final else self._table_of(step)
            with self.within(own):
                column = self._apply(step, [self.store.spread(column, table, own), self.value(step.arguments[1])])
            table = own
        return self.store.spread(column, table, final)

    def _cases(self, cases: tree.Cases) -> Column:
        def no_match(_: int, where: str) -> str:
            return f"No case matches `{excerpt(cases.span)}`{where}. Add a last one: `.. -> value`."

        undecided, outer = np.array(True), self.demand
        result = zero(cases.type)
        if cases.subject:
            name, subject = cases.subject
            with self.within(self._table_of(subject)):
                self.locals[name] = self.value(subject)
        for condition, value in (*cases.cases, (None, cases.otherwise)):
            self.demand = Demand(self.table, undecided, outer)
            applies = undecided & self.value(condition).values if condition else undecided
            self.demand = Demand(self.table, applies, outer)
            if value is None:
                self.fail_on(applies, cases.span, no_match)
            else:
                result = chosen(applies, self.value(value), result)
                undecided = undecided & ~applies
        self.demand = outer
        if cases.subject:
            del self.locals[name]
        return result

    def _apply(self, application: tree.Apply, arguments: Sequence[Column]) -> Column:
        function, span = application.function, application.span

        def on_fault(lines: Array, why: str) -> None:
            self.fail_on(
                lines, span, lambda line, where: f"`{excerpt(span)}` fails{where}: {why}.{_operands(arguments, line)}"
            )

        if function.result in (Type.BOOLEAN, Type.TEXT):  # neither can pass a NaN on
            for column, argument in zip(arguments, application.arguments, strict=True):
                self._require(column, np.isnan, argument.span, "is undefined")
        streams, count = None, None
        if function.is_random:
            stream = np.int64(self.context.next_stream(self.store))
            count = None if self.table is SCALAR else self.store.sizes[self.table]
            lines = (lambda _: np.int64(0)) if count is None else self.line_numbers(count)
            streams = lambda block: branch(stream, lines(block))  # noqa: E731
        with self._workers() if function.shortcut else nullcontext() as workers:
            try:
                column = call(function, arguments, on_fault, streams, count, workers)
            except EnvdiffError as refusal:  # as when a ranvar that is tabulated only now finds no room
                raise EnvdiffError(refusal.message, refusal.span or span) from None
        if self._blaming:
            self._blame(span, column, function, arguments)
        return column

    def line_numbers(self, count: int) -> Callable[[slice], Array]:
        """Of the lines of the table at hand, from 0, which set their draws apart."""
        return lines_from_zero(count)

    def _workers(self) -> Workers:
        return Workers("python" if self.context.engine == "python" else "native", self.context.threads)

    def _blame(self, span: Span, column: Column, function: Function | None, arguments: Sequence[Column]) -> None:
        def message(line: int, where: str) -> str:
            operands = [each.widened().flat[0 if each.is_scalar else line] for each in arguments]
            cause, cure = cause_and_cure(function, operands)
            return f"`{excerpt(span)}` is not finite{where}: {cause}.{_operands(arguments, line)} {cure}"

        if self._blaming:
            self.fail_on(self._blaming(column.held), span, message)


def _operands(arguments: Sequence[Column], line: int) -> str:
    return listed([quote(each, line) for each in arguments])
