"""What the two evaluators share: running the statements of a body, whatever their values are.

One evaluator computes whole columns. The other records a tape.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Type, scalar
from envdiff.check import tree
from envdiff.tables.schema import Variable

Value = TypeVar("Value")


@dataclass
class _Budget:
    """What the outermost call has spent in loops that the checker could not count."""

    function: str
    operations: float = 0.0


class Walker(ABC, Generic[Value]):
    """Only its own variables ever change. A call, a branch or a loop over lines gets a walker of its own."""

    def __init__(self) -> None:
        self.locals: dict[Variable, Value] = {}
        self._turns = 1.0  # of all the loops around
        self._budget: _Budget | None = None

    def fork(self, variables: dict[Variable, Value] | None = None) -> Self:
        """A walker that starts with these variables, or else with this one's, and whose assignments are its own."""
        inner = copy(self)
        inner.locals = dict(self.locals) if variables is None else variables
        return inner

    @abstractmethod
    def value(self, expression: tree.Expression) -> Value: ...

    @abstractmethod
    def several(self, expression: tree.Expression) -> list[Value]:
        """The parts of what may be a tuple."""

    @abstractmethod
    def number(self, expression: tree.Expression) -> float | None:
        """The expression's value, if it is one number that is known now."""

    @abstractmethod
    def only_if(self, condition: Value, outcome: bool) -> AbstractContextManager[object]:
        """What is computed inside matters only where the condition has this outcome."""

    @abstractmethod
    def choose(self, condition: Value, then: Value, otherwise: Value, variable: Variable) -> Value: ...

    def run(self, block: tree.Block) -> None:
        for statement in block:
            self.execute(statement)

    def execute(self, statement: tree.Statement) -> None:
        match statement:
            case tree.Assign():
                self.assign(statement)
            case tree.Repeat():
                self._repeat(statement)
            case tree.Branch():
                self._branch(statement)

    def assign(self, statement: tree.Assign) -> None:
        self.locals.update(zip(statement.targets, self.several(statement.value), strict=True))

    def call(self, function: tree.UserFunction, arguments: Sequence[Value]) -> list[Value]:
        inner = self.fork(dict(zip(function.parameters, arguments, strict=True)))
        inner._budget = self._budget or _Budget(function.name)
        inner.run(function.body)
        return [inner.locals[result] for result in function.results]

    def _repeat(self, loop: tree.Repeat) -> None:
        first, last = (self.whole_number(end) for end in (loop.first, loop.last))
        outer = self._turns
        self._turns *= max(last - first + 1, 1)
        limits.require_loop(self._turns, self._turns * loop.uncounted, loop.span)
        if self._budget:
            self._budget.operations += max(last - first + 1, 0) * loop.uncounted
            limits.require_call(self._budget.operations, self._budget.function, loop.span)
        for turn in range(first, last + 1):
            if loop.counter:
                counter = tree.Constant(loop.span, Type.NUMBER, (), scalar(Type.NUMBER, turn))
                self.assign(tree.Assign(loop.span, (loop.counter,), counter))
            self.run(loop.body)
        self._turns = outer

    def whole_number(self, expression: tree.Expression) -> int:
        number = self.number(expression)
        if number is None:
            message = "A loop's count must be the same for all lines, and cannot depend on a parameter or a draw."
            raise EnvdiffError(message, expression.span)
        if not number.is_integer():
            raise EnvdiffError(f"A loop's count must be a whole number, not {number}.", expression.span)
        return int(number)

    def _branch(self, branch: tree.Branch) -> None:
        """Runs both sides, then takes each variable from the side that the condition picks."""
        condition, sides = self.value(branch.condition), []
        for outcome, block in ((True, branch.then), (False, branch.otherwise)):
            side = self.fork()
            with side.only_if(condition, outcome):
                side.run(block)
            sides.append([side.variable(each, branch.span) for each in branch.changed])
        for variable, then, otherwise in zip(branch.changed, *sides, strict=True):
            self.locals[variable] = self.choose(condition, then, otherwise, variable)

    @abstractmethod
    def variable(self, variable: Variable, span: Span) -> Value:
        """The variable's present value."""


def never_assigned(variable: Variable, span: Span) -> EnvdiffError:
    return EnvdiffError(f"`{variable}` has no value: the loop that assigns it made no turn.", span)
