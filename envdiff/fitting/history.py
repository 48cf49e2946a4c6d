"""How a fit reports its epochs or iterations."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import numpy as np

from envdiff.base.fits import Epoch, Progress
from envdiff.base.values import Array
from envdiff.fitting.problem import Problem
from envdiff.tables.schema import SCALAR

MOST_POINTS = 2**20  # of a curve, which then takes 8 MB
_SECONDS_BETWEEN_REPORTS = 0.1


class _Curves:
    """A row of figures for each epoch. Past a limit, each row is the mean of `stride` epochs, the last of fewer."""

    def __init__(self, width: int) -> None:
        self.epochs, self.stride, self._sums = 0, 1, np.zeros((0, width))

    def rows(self) -> Array:
        counts = np.diff(np.arange(0, self.epochs, self.stride), append=self.epochs)
        return self._sums[: len(counts)] / counts[:, None]

    def add(self, figures: Array) -> None:
        while self.epochs + len(figures) > self.stride * MOST_POINTS:
            self._sums, self.stride = np.add.reduceat(self._sums, np.arange(0, len(self._sums), 2)), 2 * self.stride
        rows = np.arange(self.epochs, self.epochs + len(figures)) // self.stride
        if rows[-1] >= len(self._sums):
            self._sums = np.concatenate([self._sums, np.zeros((rows[-1] + 1, figures.shape[1]))])
        for sums, curve in zip(self._sums.T, figures.T, strict=True):
            sums[rows[0] : rows[-1] + 1] += np.bincount(rows - rows[0], curve)
        self.epochs += len(figures)

    def replace_last(self, figures: Array) -> None:
        row, earlier = divmod(self.epochs - 1, self.stride)
        self._sums[row] = figures[-1] * (earlier + 1)


class History:
    """The curves of a fit so far. It tells the callback of each epoch, and the progress listener now and then.

    With `counts_rounds`, what it takes for an epoch is a round of many.
    """

    def __init__(
        self,
        problem: Problem,
        epochs: int,
        parameters: Callable[[], Sequence[Array]],
        is_open_ended: bool = False,
        counts_rounds: bool = False,
    ) -> None:
        self.problem, self.epochs, self.parameters = problem, epochs, parameters
        self.is_open_ended, self.counts_rounds, self.was_stopped = is_open_ended, counts_rounds, False
        self._last_called_back, self._last_report = 0, 0.0
        self.restart()

    def restart(self) -> None:
        """Forgets the epochs so far. The callback will not hear of them twice."""
        self._reached = 0.0
        self._loss: float | None = None
        self._means, self._validation = _Curves(1 + len(self.problem.block.metrics)), _Curves(1)

    @property
    def done(self) -> int:
        return self._means.epochs

    @property
    def stride(self) -> int:
        """How many epochs one point of a curve stands for."""
        return self._means.stride

    @property
    def means(self) -> Array:
        """One row for each point: the loss, then the metrics."""
        return self._means.rows()

    @property
    def validation_loss(self) -> Array:
        return self._validation.rows()[:, 0]

    def add(self, means: Array, validation_loss: float | None) -> None:
        """Adds some epochs; just one if there is a callback or a validation loss."""
        problem, (loss, *metrics) = self.problem, means[-1].tolist()
        self._loss = loss
        self._means.add(means)
        if validation_loss is not None:
            self._validation.add(np.array([[validation_loss]]))
        if problem.context.callback and self.done > self._last_called_back:
            self._last_called_back = self.done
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
        self._loss = float(means[-1, 0])
        self._means.replace_last(means)
        if validation_loss is not None:
            self._validation.replace_last(np.array([[validation_loss]]))
        return None

    def report(self, share_of_epoch: float = 0, finished: bool = False) -> None:
        self._reached = max(self._reached, self.done + share_of_epoch)
        listener = self.problem.context.progress
        if listener and (finished or time.monotonic() - self._last_report > _SECONDS_BETWEEN_REPORTS):
            self._last_report = time.monotonic()
            share = None if self.is_open_ended else self._reached / self.epochs
            epoch = min(self.done + 1, self.epochs)
            listener(Progress(self.problem.block.table.name, epoch, self.epochs, share, self._loss, finished))
