"""How a fit reports its epochs or iterations."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import numpy as np

from envdiff.base.fits import Epoch, Progress
from envdiff.base.values import Array
from envdiff.fitting.problem import Problem
from envdiff.tables.schema import SCALAR

_SECONDS_BETWEEN_REPORTS = 0.1


class History:
    """The curves of a fit so far. It tells the callback of each epoch, and the progress listener now and then."""

    def __init__(
        self, problem: Problem, epochs: int, parameters: Callable[[], Sequence[Array]], is_open_ended: bool = False
    ) -> None:
        self.problem, self.epochs, self.parameters = problem, epochs, parameters
        self.is_open_ended, self.was_stopped = is_open_ended, False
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

    def amend(self, means: Array, validation_loss: float | None) -> None:
        """Replaces the last epoch's figures."""
        if not self.done:
            return self.add(means, validation_loss)
        self._means[-1] = means
        self.validation_loss[-1:] = [] if validation_loss is None else [validation_loss]
        return None

    def report(self, share_of_epoch: float = 0, finished: bool = False) -> None:
        self._reached = max(self._reached, self.done + share_of_epoch)
        listener = self.problem.context.progress
        if listener and (finished or time.monotonic() - self._last_report > _SECONDS_BETWEEN_REPORTS):
            self._last_report = time.monotonic()
            share = None if self.is_open_ended else self._reached / self.epochs
            loss = float(self._means[-1][-1, 0]) if self.done else None
            epoch = min(self.done + 1, self.epochs)
            listener(Progress(self.problem.block.table.name, epoch, self.epochs, share, loss, finished))
