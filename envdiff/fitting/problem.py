"""What a fit is given, and what it gives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from envdiff.base.errors import Span
from envdiff.base.fits import Finding
from envdiff.base.values import Array
from envdiff.check import tree
from envdiff.check.options import Options
from envdiff.fitting.context import Context
from envdiff.tables.schema import Variable
from envdiff.tables.store import Store

if TYPE_CHECKING:
    from envdiff.fitting.history import History
    from envdiff.fitting.inference.uncertainty import Uncertainty
    from envdiff.fitting.minimum.method import Minimum


class Parameter(NamedTuple):
    variable: Variable
    span: Span
    start: Array
    lower: Array | None  # a scalar, or one for each entry
    upper: Array | None

    def bounds(self) -> list[Array]:
        ends = ((self.lower, -np.inf), (self.upper, np.inf))
        return [np.broadcast_to(otherwise if end is None else end, len(self.start)) for end, otherwise in ends]


class Problem(NamedTuple):
    block: tree.Fit
    store: Store
    context: Context
    stream: int
    options: Options
    parameters: list[Parameter]
    training: Array | None  # None: all lines
    validation: Array
    clusters: Array | None = None  # for each line of the table, the number of its key after `cluster:`

    @property
    def training_count(self) -> int:
        return self.store.sizes[self.block.table] if self.training is None else len(self.training)

    def bounds(self) -> list[Array]:
        """The lower and the upper ones, over all the entries."""
        return [np.concatenate(side) for side in zip(*(each.bounds() for each in self.parameters), strict=True)]

    def by_parameter(self, entries: Array) -> list[Array]:
        """Splits a vector over all the entries."""
        return np.split(entries, np.cumsum([len(parameter.start) for parameter in self.parameters])[:-1])


class Outcome(NamedTuple):
    """What a method found."""

    method: Literal["newton", "lbfgs", "adam", "sgd", "gradient"]
    engine: str
    history: History
    values: list[Array]  # this and the next two: for each parameter
    is_used: list[bool]  # whether the loss depends on it
    touched: list[Array] | None  # which entries
    converged: bool | None = None
    findings: tuple[Finding, ...] = ()
    jitter: float = 0  # an entry this close to a bound is held by it
    minimum: Minimum | None = None  # of a fit to the minimum that ran to its end
    uncertainty: Uncertainty | None = None  # in its place, with random effects
