"""The syntax tree: what a script says, before any name is resolved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from envdiff.base.errors import EnvdiffError, Span


class Name(NamedTuple):
    span: Span
    text: str

    @property
    def key(self) -> str:
        return self.text.lower()


class Literal(NamedTuple):
    span: Span
    value: float | bool | str


class Interpolation(NamedTuple):
    span: Span
    parts: tuple[tuple[Expression, str | None], ...]  # each with its format


class Reference(NamedTuple):
    span: Span
    table: Name | None
    name: Name


class AllLines(NamedTuple):
    """`T.*`"""

    span: Span
    table: Name


class Unary(NamedTuple):
    span: Span
    operator: Name
    operand: Expression


class Chain(NamedTuple):
    """Operators of one level, applied from left to right."""

    span: Span
    first: Expression
    rest: tuple[tuple[Name, Expression], ...]


class Conditional(NamedTuple):
    span: Span
    cases: tuple[tuple[Expression, Expression], ...]
    otherwise: Expression


class Into(NamedTuple):
    span: Span
    value: Expression
    table: Name


class Option(NamedTuple):
    """`name: value`, or a qualifier such as `default 0`."""

    span: Span
    name: Name
    value: Expression


class Call(NamedTuple):
    span: Span
    function: Name
    arguments: tuple[Expression, ...]
    qualifiers: tuple[Option, ...] = ()


class Lookup(NamedTuple):
    span: Span
    column: Reference
    keys: tuple[Expression | Option, ...]
    qualifiers: tuple[Option, ...] = ()


class Tuple(NamedTuple):
    span: Span
    items: tuple[Expression | Option, ...]


class Range(NamedTuple):
    span: Span
    low: Expression | None
    high: Expression | None


class Window(NamedTuple):
    """What follows `over`: `date = [-6 .. 0]`, or the range alone."""

    span: Span
    dimension: Name | None
    offsets: Range


class Descending(NamedTuple):
    """`T.A desc`, in a list of keys."""

    span: Span
    key: Expression


class EnumValue(NamedTuple):
    """`enum<<E>>(text)`"""

    span: Span
    table: Name
    label: Expression


class Match(NamedTuple):
    span: Span
    subject: Expression
    arms: tuple[tuple[Expression | Range, Expression], ...]


class Each(NamedTuple):
    """`each T`, or `for x in T.X`, which has bindings and no table."""

    span: Span
    table: Name | None
    bindings: tuple[tuple[Name, Expression], ...]
    order: Expression | None
    descends: bool
    body: Block
    when: Expression | None = None
    counter: tuple[Name, Range] | None = None  # `for n = 1 .. 9`, which has no bindings either


Expression: TypeAlias = (
    Literal | Interpolation | Reference | AllLines | Unary | Chain | Conditional | Into | Call | Lookup | Tuple
    | Match | Each | Window | Descending | EnumValue
)  # fmt: skip


class Assignment(NamedTuple):
    span: Span
    targets: tuple[Reference, ...]
    value: Expression
    where: Expression | None = None
    is_const: bool = False


class Bare(NamedTuple):
    span: Span
    value: Expression


class Return(NamedTuple):
    span: Span
    value: Expression


class Keep(NamedTuple):
    span: Span
    variables: tuple[Reference, ...]


class Walk(NamedTuple):
    """An `each` or `for` as a statement."""

    span: Span
    each: Each


class ListLoop(NamedTuple):
    """`loop v in (a, b, c)`"""

    span: Span
    name: Name
    values: tuple[Expression, ...]
    body: Block


class Loop(NamedTuple):
    span: Span
    counter: Name | None
    turns: Expression | Range
    body: Block


class Branch(NamedTuple):
    span: Span
    condition: Expression
    then: Block
    otherwise: Block


class Field(NamedTuple):
    """`name: type`, as a function's parameter or a file's column."""

    span: Span
    header: Expression | None
    name: Name
    type: Name
    is_optional: bool


class Function(NamedTuple):
    span: Span
    modifiers: tuple[Name, ...]
    name: Name
    parameters: tuple[Field, ...]
    body: Block


class Process(NamedTuple):
    """`def process f(parameters; settings) default v`"""

    span: Span
    name: Name
    parameters: tuple[Field, ...]
    settings: tuple[Field, ...]
    default: Expression | None
    body: Block


class State(NamedTuple):
    """`keep s = start`, in a process."""

    span: Span
    target: Reference
    start: Expression


class MonteCarlo(NamedTuple):
    span: Span
    runs: Expression
    body: Block


class Sample(NamedTuple):
    span: Span
    target: Reference
    value: Expression


class Head(NamedTuple):
    """`T[d] max 100`"""

    name: Name
    dimension: Name | None
    largest: Literal | None


class Cell(NamedTuple):
    span: Span
    value: Expression | None
    name: Name | None


class Rows(NamedTuple):
    rows: tuple[tuple[Cell, ...], ...]


class Grouping(NamedTuple):
    keys: Expression
    picker: Name | None = None  # `single` or `whichever`


class Subset(NamedTuple):
    condition: Expression


class Enumeration(NamedTuple):
    labels: tuple[Expression, ...]


class TableDefinition(NamedTuple):
    span: Span
    head: Head
    form: Rows | Grouping | Subset | Enumeration | Expression


class Expect(NamedTuple):
    span: Span
    dimension: Reference
    key: Expression


class Filter(NamedTuple):
    span: Span
    condition: Expression
    body: Block | None  # None for `keep where`


class Calendar(NamedTuple):
    """`span date = [first .. last]`"""

    span: Span
    dimension: Name
    dates: Range
    body: Block | None


class Params(NamedTuple):
    span: Span
    target: Reference
    bounds: Range | None = None
    auto: tuple[Expression, ...] | None = None  # empty, or the mean and deviation
    alias_of: Expression | None = None
    law: Call | None = None  # after `~`, for a random effect


class Penalize(NamedTuple):
    span: Span
    value: Expression


class Export(NamedTuple):
    """An assignment that outlives its `autodiff` block."""

    span: Span
    assignment: Assignment


class Public(NamedTuple):
    """A definition that a module marks with `export`."""

    span: Span
    definition: Assignment | Function | Process | TableDefinition


class Import(NamedTuple):
    """It has an alias, or names."""

    span: Span
    path: Literal
    alias: Name | None
    names: tuple[Name, ...]


class Autodiff(NamedTuple):
    span: Span
    table: Name
    options: tuple[Option, ...]
    body: Block


class Read(NamedTuple):
    span: Span
    path: Expression
    head: Head
    expected: tuple[Reference, ...]
    options: tuple[Option, ...]
    fields: tuple[Field, ...]


class Item(NamedTuple):
    """A column of a tile or of a written file."""

    value: Expression
    label: Expression | None
    style: dict[str, str]
    where: Expression | None = None


class Write(NamedTuple):
    span: Span
    table: Name
    path: Expression
    items: tuple[Item, ...]
    options: tuple[Option, ...] = ()
    order_by: tuple[tuple[Expression, bool], ...] = ()  # each with whether it descends


class Show(NamedTuple):
    span: Span
    kind: Name
    title: Expression
    words: tuple[Name, ...]  # after the title, such as the tile's area
    style: dict[str, str]
    items: tuple[Item, ...]
    group_by: tuple[Expression, ...] = ()
    order_by: tuple[tuple[Expression, bool], ...] = ()  # each with whether it descends
    limit: Expression | None = None
    group_into: Name | None = None
    options: tuple[Option, ...] = ()


class Broken(NamedTuple):
    """Text that is no statement."""

    span: Span
    mistakes: tuple[EnvdiffError, ...]


class Probe(NamedTuple):
    """No script holds one. Put among statements, it is called with the checker's scope at that point."""

    span: Span
    visit: Callable[[Any], None]


Statement: TypeAlias = (
    Assignment | Bare | Return | Keep | Loop | Branch | Function | TableDefinition | Expect | Filter | Calendar
    | Params | Autodiff | Read | Write | Show | Walk | ListLoop | Process | State | MonteCarlo | Sample | Penalize
    | Export | Public | Import | Broken | Probe
)  # fmt: skip
Block: TypeAlias = tuple[Statement, ...]


def directed_keys(order: Expression, descends: bool) -> Iterator[tuple[Expression, bool]]:
    """The keys of `[a desc, b]`, each with whether it descends. A `desc` after the list reverses them all."""
    match order:
        case Descending(key=key):
            yield from directed_keys(key, not descends)
        case Tuple(items=items) if any(isinstance(item, Descending) for item in items):
            yield from (pair for key in items if not isinstance(key, Option) for pair in directed_keys(key, descends))
        case _:
            yield order, descends


def nodes_of(tree: Any) -> Iterator[Any]:
    """Every node, each before those inside it."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, tuple):
            yield node
            pending += reversed(node)
