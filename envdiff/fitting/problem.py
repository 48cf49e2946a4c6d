"""What a fit is given, and how it reports its epochs."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from envdiff.base.errors import Span
from envdiff.base.fits import Epoch, Progress
from envdiff.base.values import Array
from envdiff.check import tree
from envdiff.fitting.context import Context
from envdiff.tables.schema import SCALAR, Variable
from envdiff.tables.store import Store

_SECONDS_BETWEEN_REPORTS = 0.1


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
    options: dict[str, Any]  # all of them, by their names in the language
    parameters: list[Parameter]
    training: Array | None  # None: all lines
    validation: Array

    @property
    def training_count(self) -> int:
        return self.store.sizes[self.block.table] if self.training is None else len(self.training)

    @property
    def method(self) -> Any:
        return "gradient" if self.options["mode"] == "gradient" else self.options["optimizer"]

    @property
    def takes_steps(self) -> bool:
        return self.method in ("adam", "sgd")


class History:
    """The curves of a fit so far. It tells the callback of each epoch, and the progress listener now and then."""

    def __init__(self, problem: Problem, epochs: int, parameters: Callable[[], Sequence[Array]]) -> None:
        self.problem, self.epochs, self.parameters = problem, epochs, parameters
        self.was_stopped = False
        self._last_called_back, self._last_report = 0, 0.0
        self.restart()

    def restart(self) -> None:
        """Forgets the epochs so far. The callback will not hear of them twice."""
        self.done, self._reached = 0, 0.0
        self._means = [np.zeros((0, 1 + len(self.problem.block.metrics)))]
        self.validation_loss: list[float] = []

    @property
    def means(self) -> Array:
        """One row for each epoch: the loss, then the metrics."""
        return np.concatenate(self._means)

    def add(self, means: Array, validation_loss: float | None) -> None:
        """Adds some epochs; just one if there is a callback or a validation loss."""
        problem = self.problem
        self._means.append(means)
        self.done += len(means)
        self.validation_loss += [] if validation_loss is None else [validation_loss]
        if problem.context.callback and self.done > self._last_called_back:
            self._last_called_back = self.done
            loss, *metrics = means[-1].tolist()
            values = {
                str(each.variable): float(values[0]) if each.variable.table is SCALAR else values
                for each, values in zip(problem.parameters, self.parameters(), strict=True)
            }
            named = dict(zip(problem.block.metrics, metrics, strict=True))
            epoch = Epoch(problem.block.table.name, self.done, self.epochs, loss, validation_loss, named, values)
            self.was_stopped = bool(problem.context.callback(epoch))
        self.report()

    def report(self, share_of_epoch: float = 0, finished: bool = False) -> None:
        self._reached = max(self._reached, self.done + share_of_epoch)
        listener = self.problem.context.progress
        if listener and (finished or time.monotonic() - self._last_report > _SECONDS_BETWEEN_REPORTS):
            self._last_report = time.monotonic()
            share = None if self.problem.method == "lbfgs" else self._reached / self.epochs
            loss = float(self._means[-1][-1, 0]) if self.done else None
            epoch = min(self.done + 1, self.epochs)
            listener(Progress(self.problem.block.table.name, epoch, self.epochs, share, loss, finished))
