"""A checked `autodiff` block."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from envdiff.base.errors import Span
from envdiff.check.tree.expressions import Expression
from envdiff.tables.schema import Table, Variable

if TYPE_CHECKING:
    from envdiff.check.tree.statements import Assign, Block


class Law(NamedTuple):
    """The normal law of a random effect. Its arguments broadcast to the effect's table, and see every table whole."""

    mean: Expression
    deviation: Expression


class Parameter(NamedTuple):
    span: Span
    variable: Variable
    lower: Expression | None
    upper: Expression | None
    auto: tuple[Expression, ...] | None  # the mean and deviation
    is_bare_auto: bool = False  # the script names no start, so a method may look for a better one
    law: Law | None = None


class Fit(NamedTuple):
    span: Span
    table: Table
    options: dict[str, Expression]
    parameters: tuple[Parameter, ...]
    body: Block
    loss: Expression
    metrics: dict[str, Expression]
    penalties: tuple[Expression, ...] = ()  # scalars that see every table whole, and none of the body's variables
    cluster: tuple[Expression, ...] = ()  # the keys after `cluster:`
    is_likelihood: bool = False  # the loss is written as a sum of negated log-likelihoods
    train: Expression | None = None
    exports: tuple[Assign, ...] = ()  # for each exported table, an `each` over the observations, with what it needs
