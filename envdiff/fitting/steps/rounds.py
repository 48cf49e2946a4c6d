"""One round of the Adam that settles: it starts afresh, with a step size for each entry, and is watched as it goes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.history import History
from envdiff.fitting.steps.descent import Descent
from envdiff.fitting.steps.job import Job, NotFinite
from envdiff.fitting.steps.state import MOMENTUM, VALUE, VARIANCE, Entry
from envdiff.fitting.steps.update import NEGLIGIBLE, Move
from envdiff.tape.builder import Builder
from envdiff.tape.nodes import Node
from envdiff.tape.primitives import sqrt

STRETCHES = 16  # of equal length in a round. The first is a warm-up, and is left out of the statistics
_RATE, _BEYOND, _TOTAL = range(VARIANCE + 1, VARIANCE + 4)
_FORGETTING = 2 * STRETCHES  # momentum remembers about one in this many of the steps so far: less than a stretch
_MOST_RETRIES, _RETRY_SHRINKING = 12, 8  # a loss that is undefined with steps 8^12 times smaller is the script's fault
_MOST_EPOCHS_AT_ONCE = 1 << 12


class OwnRates:
    """Adam with no constant that has a unit. Its moments span ever more steps, so that rare draws get their due."""

    fields = _TOTAL + 1

    def on(self, _: Builder) -> Move:
        return self._move

    @staticmethod
    def _move(entry: Entry, gradient: Node, steps: Node) -> None:
        value, momentum = entry[VALUE], entry[MOMENTUM] + NEGLIGIBLE - NEGLIGIBLE
        entry[_TOTAL] = entry[_TOTAL] + value
        entry[MOMENTUM] = momentum = momentum + (gradient - momentum) * (_FORGETTING / (_FORGETTING + steps))
        entry[VARIANCE] = squares = gradient * gradient + (entry[VARIANCE] + NEGLIGIBLE)
        # Remembering how far it would be beyond a bound keeps an entry right on one that holds it (dual averaging).
        free = value + entry[_BEYOND] - entry[_RATE] * momentum * sqrt((steps + 1.0) / squares)
        entry[VALUE] = moved = entry.bounded(free)[0]
        entry[_BEYOND] = free - moved


class Round(NamedTuple):
    """Each array but the first has a number for each entry."""

    means: Array  # of the loss and the metrics
    average: Array  # of the entry's means over the stretches
    error: Array  # the standard error of that
    ratio: Array  # von Neumann's: the squared jumps between those means, over their scatter. NaN if they are all equal
    latest: Array  # the last of them
    final: Array  # the value after the last step
    steps: Array


class Rounds:
    """The entries of all parameters are laid end to end."""

    def __init__(self, job: Job, history: History) -> None:
        self.state, self.epochs = job.state, 0
        self.descent = Descent(job, OwnRates(), lambda _: history.report(), False, _MOST_EPOCHS_AT_ONCE)
        self._cuts = np.cumsum([len(each.start) for each in job.problem.parameters])[:-1]

    def split(self, entries: Array) -> list[Array]:
        return np.split(entries, self._cuts)

    def run(self, start: Array, rates: Array, stretch_epochs: int) -> Round:
        """Lowers `rates` if it must, until the loss stays defined."""
        for _ in range(_MOST_RETRIES):
            try:
                return self._attempt(start, rates, stretch_epochs)
            except NotFinite:
                has_crossed_zero = np.concatenate(self.state.values()) * start < 0  # where most domains end
                rates[has_crossed_zero if has_crossed_zero.any() else ...] /= _RETRY_SHRINKING
        return self._attempt(start, rates, stretch_epochs)

    def _attempt(self, start: Array, rates: Array, stretch_epochs: int) -> Round:
        state, at_once = self.state, self.descent.epochs_at_once
        state.restart()
        state.set_values(self.split(start))
        state.set_values(self.split(rates), _RATE)
        steps, origin, last, totals, squares, jumps = np.zeros((6, len(start)))
        sums = np.zeros(1)
        for stretch in range(STRETCHES):
            state.set_values(state.zeros(), _TOTAL)
            first = self.epochs + stretch * stretch_epochs
            for done in range(0, stretch_epochs, at_once):
                sums = sums + self.descent.run(first + done, min(at_once, stretch_epochs - done)).sum(axis=0)
            earlier, steps = steps, np.concatenate(state.step_counts())
            mean = np.concatenate(state.values())
            np.divide(np.concatenate(state.values(_TOTAL)), steps - earlier, out=mean, where=steps > earlier)
            if stretch <= 1:
                origin = last = mean
            totals, squares = totals + (mean - origin), squares + (mean - origin) ** 2
            jumps, last = jumps + (mean - last) ** 2, mean
        self.epochs += STRETCHES * stretch_epochs
        count = STRETCHES - 1
        scatter = squares - totals**2 / count
        return Round(
            means=sums / (STRETCHES * stretch_epochs),
            average=origin + totals / count,
            error=np.sqrt(scatter / (count * (count - 1))),
            ratio=jumps / scatter,
            latest=last,
            final=np.concatenate(state.values()),
            steps=steps,
        )
