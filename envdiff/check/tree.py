"""The checked tree: a smaller language than the syntax, in which every name is resolved.

An expression has a type and `tables`: those that it varies over. None means a scalar. Several mean that it mixes
tables that only meet further downstream, as `Stores.Level * Weeks.Season` does, so it is computed where it is used.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from envdiff.errors import Span
from envdiff.library import Function
from envdiff.outputs import Area
from envdiff.tables.aggregators import Aggregator
from envdiff.tables.schema import Table, Variable
from envdiff.values import Column, Type

if TYPE_CHECKING:
    from envdiff.files import Field, Option

Tables: TypeAlias = tuple[Table, ...]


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


class Call(NamedTuple):
    span: Span
    type: Type
    tables: Tables
    function: UserFunction
    arguments: tuple[Expression, ...]


class Aggregate(NamedTuple):
    span: Span
    type: Type
    tables: Tables
    aggregator: Aggregator
    value: Expression
    settings: tuple[Expression, ...]  # the share of `percentile`
    source: Table
    target: Table  # the groups, unless there is `by` or it runs
    when: Expression | None
    default: Expression
    by: tuple[Expression, ...]
    at: tuple[Expression, ...]
    order: tuple[Expression, ...]
    descends: bool
    runs: bool  # `scan`
    reads: frozenset[Table]


class Lookup(NamedTuple):
    span: Span
    type: Type
    tables: Tables
    variable: Variable
    keys: tuple[tuple[Table, tuple[Expression, ...]], ...]  # for the variable's table, or for sides of it
    default: Expression | None  # None: a missing key is an error


class Each(NamedTuple):
    span: Span
    type: Type
    tables: Tables
    table: Table
    order: tuple[Expression, ...]
    descends: bool
    order_table: Table
    keeps: tuple[Variable, ...]
    body: Block
    results: tuple[Expression, ...]
    target: Table  # of the results: `table`, or one downstream if they are vectors
    reads: frozenset[Table]


Expression: TypeAlias = (
    Constant | Read | Apply | Chain | Previous | Cases | Spread | Several | Call | Aggregate | Lookup | Each
)


def types_of(expression: Expression) -> tuple[Type, ...]:
    match expression:
        case Several(items=items) | Each(results=items):
            return tuple(item.type for item in items)
        case Call(function=function):
            return tuple(result.type for result in function.results)
    return (expression.type,)


class Assign(NamedTuple):
    span: Span
    targets: tuple[Variable, ...]
    value: Expression


class Repeat(NamedTuple):
    span: Span
    counter: Variable | None
    first: Expression
    last: Expression
    body: Block
    uncounted: float  # the operations of one turn, if the checker could not count the turns


class Branch(NamedTuple):
    span: Span
    condition: Expression
    then: Block
    otherwise: Block
    changed: tuple[Variable, ...]


class Filter(NamedTuple):
    span: Span
    table: Table
    condition: Expression
    body: Block | None  # None: until the enclosing block ends
    links_to_drop: tuple[tuple[Table, Table], ...] = ()  # made inside, so true of the kept lines only


class Rows(NamedTuple):
    columns: tuple[Variable, ...]
    rows: tuple[tuple[Table, tuple[Expression, ...]], ...]  # a row of vectors gives one line for each of theirs


class Range(NamedTuple):
    parent: Table
    length: Expression
    column: Variable


class Grouping(NamedTuple):
    source: Table
    keys: tuple[Expression, ...]
    columns: tuple[Variable, ...]
    links: tuple[tuple[Table, Variable], ...]  # the tables whose dimension is one of the keys


class Subset(NamedTuple):
    source: Table
    condition: Expression


class Cross(NamedTuple):
    pass


class Given(NamedTuple):
    size: int
    columns: dict[Variable, Column]


class File(NamedTuple):
    path: Expression
    options: tuple[Option, ...]
    fields: dict[Variable, Field]


Form: TypeAlias = Rows | Range | Grouping | Subset | Cross | Given | File


class Make(NamedTuple):
    span: Span
    table: Table
    form: Form
    largest: float | None = None


class Drop(NamedTuple):
    span: Span
    table: Table


class Link(NamedTuple):
    span: Span
    child: Table
    parent: Table
    keys: tuple[Expression, ...]


class SameKeys(NamedTuple):
    """A column named as a dimension must hold that dimension's keys."""

    span: Span
    table: Table
    value: Expression
    dimension: Variable


class Cover(NamedTuple):
    """Makes the calendar tables, or lengthens them, to hold these dates, weeks or months."""

    span: Span
    calendar: Tables
    table: Table
    moments: tuple[Expression, ...]


class Parameter(NamedTuple):
    span: Span
    variable: Variable
    lower: Expression | None
    upper: Expression | None
    auto: tuple[Expression, ...] | None  # the mean and deviation


class Fit(NamedTuple):
    span: Span
    table: Table
    options: dict[str, Expression]
    parameters: tuple[Parameter, ...]
    body: Block
    loss: Expression
    metrics: dict[str, Expression]


class Item(NamedTuple):
    label: Expression
    value: Expression
    style: dict[str, str]


class Show(NamedTuple):
    span: Span
    kind: str
    title: Expression
    table: Table
    items: tuple[Item, ...]
    area: Area | None = None
    style: dict[str, str] | None = None
    order: tuple[tuple[Expression, bool], ...] = ()
    limit: Expression | None = None


class Write(NamedTuple):
    span: Span
    path: Expression
    table: Table
    items: tuple[Item, ...]


Statement: TypeAlias = Assign | Repeat | Branch | Filter | Make | Drop | Link | SameKeys | Cover | Fit | Show | Write
Block: TypeAlias = tuple[Statement, ...]
