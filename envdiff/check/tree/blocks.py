"""A checked `autodiff` block."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from envdiff.base.errors import Span
from envdiff.check.tree.expressions import Expression
from envdiff.tables.schema import Table, Variable

if TYPE_CHECKING:
    from envdiff.check.tree.statements import Block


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
