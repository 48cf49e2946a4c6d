"""Checked statements that assign, repeat, choose and filter."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from envdiff.base.errors import Span
from envdiff.check.tree.blocks import Fit
from envdiff.check.tree.expressions import Expression, UserFunction
from envdiff.check.tree.files import Write
from envdiff.check.tree.tables import Cover, Drop, Link, Make, SameKeys
from envdiff.check.tree.tiles import Show
from envdiff.tables.aggregators import Aggregator
from envdiff.tables.schema import Table, Variable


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
    periods: tuple[Table, ...]  # `Week` and `Month`, if the table is `Day`: they keep the lines with a visible day
    body: Block | None  # None: until the enclosing block ends
    links_to_drop: tuple[tuple[Table, Table], ...] = ()  # made inside, so true of the kept lines only


class Sample(NamedTuple):
    variable: Variable
    aggregator: Aggregator
    drawn: Expression  # in one run


class Simulation(NamedTuple):
    """`montecarlo`"""

    span: Span
    runs: Expression
    table: Table  # with a line for each run, and no column
    body: Block
    samples: tuple[Sample, ...]


Statement: TypeAlias = (
    Assign | Repeat | Branch | Filter | Make | Drop | Link | SameKeys | Cover | Fit | Show | Write | Simulation
)


Block: TypeAlias = tuple[Statement, ...]


def parts_of(node: object) -> Iterator[Expression | Assign | Repeat | Branch]:
    """The expressions and statements directly inside a node. The body of a function that it calls is not."""
    for field in node if isinstance(node, tuple) and not isinstance(node, UserFunction) else ():
        yield from [field] if isinstance(field, Expression | Assign | Repeat | Branch) else parts_of(field)
