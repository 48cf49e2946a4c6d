"""Checked expressions."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from envdiff.base.errors import Span
from envdiff.base.values import Column, Type
from envdiff.library import Function
from envdiff.tables.aggregators import Aggregator
from envdiff.tables.schema import Table, Variable

if TYPE_CHECKING:
    from envdiff.check.tree.statements import Block


Tables: TypeAlias = tuple[Table, ...]
TURN = "#turn"  # the key of the one column of a `for` over a range: 1, 2, 3…


class Constant(NamedTuple):
    span: Span
    type: Type
    tables: Tables
    value: Column


class Read(NamedTuple):
    span: Span
    type: Type
    tables: Tables
    variable: Variable
    is_const: bool = False
    through: Table | None = None  # `Sales.shop` in a block is each sale's own, even where another shop is at hand


class Apply(NamedTuple):
    """A built-in function or operator."""

    span: Span
    type: Type
    tables: Tables
    function: Function
    arguments: tuple[Expression, ...]


class Chain(NamedTuple):
    """A run of operators. The first argument of each step is `Previous`: the value so far."""

    span: Span
    type: Type
    tables: Tables
    first: Expression
    steps: tuple[Apply, ...]


class Previous(NamedTuple):
    span: Span
    type: Type
    tables: Tables


class Cases(NamedTuple):
    """The value of the first condition that holds. `if`, `match`, `and` and `or` all become this."""

    span: Span
    type: Type
    tables: Tables
    cases: tuple[tuple[Expression, Expression], ...]
    otherwise: Expression | None  # None: it is an error if no condition holds
    subject: tuple[Variable, Expression] | None = None  # of a `match`: computed once, and read by the conditions


class Spread(NamedTuple):
    """`e into T`"""

    span: Span
    type: Type
    tables: Tables
    value: Expression


class Several(NamedTuple):
    """A tuple."""

    span: Span
    type: Type
    tables: Tables
    items: tuple[Expression, ...]


class UserFunction(NamedTuple):
    name: str
    modifiers: frozenset[str]
    parameters: tuple[Variable, ...]
    body: Block
    results: tuple[Variable, ...]
    depth: int
    operations: float
    process: Process | None = None


class Process(NamedTuple):
    """What makes a function the step of a process.

    The step takes a line's values, the settings and the state, and gives the line's result and the new state.
    """

    values: int  # how many of the step's parameters are a line's
    start: UserFunction  # from the settings to the first state
    default: Expression


class Call(NamedTuple):
    span: Span
    type: Type
    tables: Tables
    function: UserFunction
    arguments: tuple[Expression, ...]


class Window(NamedTuple):
    """Each result takes the lines whose position is from its low to its high. An end may be open."""

    position: Expression
    centre: Expression  # the result's own position, which an end that is a number counts from
    low: Expression | None
    high: Expression | None


class Aggregate(NamedTuple):
    span: Span
    type: Type
    tables: Tables
    aggregator: Aggregator
    value: Expression
    source: Table
    target: Table  # the groups, unless there is `by` or it runs
    default: Expression | None  # None: an empty group is an error
    further: tuple[Expression, ...] = ()  # the other arguments that have a value on each line of the source
    share: Expression | None = None  # of `percentile`
    when: Expression | None = None
    by: tuple[Expression, ...] = ()
    at: tuple[Expression, ...] = ()
    order: tuple[Expression, ...] = ()
    descends: tuple[bool, ...] = ()  # for each key of the order
    runs: bool = False  # `scan`
    reads: frozenset[Table] = frozenset()
    window: Window | None = None  # with one, `by` and `at` have the keys that a window does not cross
    process: UserFunction | None = None  # whose steps take the place of the aggregator's rule


class Lookup(NamedTuple):
    span: Span
    type: Type
    tables: Tables
    variable: Variable
    keys: tuple[tuple[Table, tuple[Expression, ...]], ...]  # for the variable's table, or for sides of it
    default: Expression | None  # None: a missing line is an error
    lags: Tables  # the calendar tables whose key is a shift from the present line
    required: Tables  # those whose key must exist, whatever the default


class Each(NamedTuple):
    span: Span
    type: Type
    tables: Tables
    table: Table
    order: tuple[Expression, ...]
    descends: tuple[bool, ...]
    order_table: Table
    keeps: tuple[Variable, ...]
    body: Block
    results: tuple[Expression, ...]
    target: Table  # of the results: `table`, or one downstream if they are vectors
    reads: frozenset[Table]
    turns: Expression | None = None  # of `for n = a .. b`, whose table exists for this loop alone


class Whole(NamedTuple):
    """Inside a `for`: a value as it is outside that loop, with all the lines of its table in view."""

    span: Span
    type: Type
    tables: Tables
    value: Expression
    table: Table


class Unpivot(NamedTuple):
    """Columns of one side of a cross, one for each line of the other."""

    span: Span
    type: Type
    tables: Tables
    source: Table
    columns: tuple[Expression, ...]


class StandardError(NamedTuple):
    span: Span
    type: Type
    tables: Tables
    value: Expression
    default: Expression | None  # None: it is an error where there is none


Expression: TypeAlias = (
    Constant | Read | Apply | Chain | Previous | Cases | Spread | Several | Call | Aggregate | Lookup | Each
    | Whole | Unpivot | StandardError
)  # fmt: skip


def types_of(expression: Expression) -> tuple[Type, ...]:
    match expression:
        case Several(items=items) | Each(results=items):
            return tuple(item.type for item in items)
        case Call(function=function):
            return tuple(result.type for result in function.results)
    return (expression.type,)
