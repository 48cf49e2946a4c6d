"""Runs the epochs of Adam or SGD, in calls that are long enough to be cheap and short enough to report progress."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Sequence

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.history import History
from envdiff.fitting.steps.kernels import KernelBuilder
from envdiff.fitting.steps.plan import Plan
from envdiff.fitting.steps.prefetch import RECORD_DISTANCE
from envdiff.fitting.steps.segments import LINES_AT_ONCE, even_edges
from envdiff.fitting.steps.shuffle import shuffle_tape
from envdiff.tables.schema import SCALAR
from envdiff.tape.engines import Kernel, Runner

_SECONDS_PER_CALL = 0.04
_SHUFFLE_SECONDS_PER_LINE = 3e-9
_MOST_EPOCHS_AT_ONCE = 1 << 16
_MOST_POSITIONS_AT_ONCE = 1 << 18


class HopeFailed(Exception):
    """A hopeful tape stopped on a line that a careful one may get through."""


class Descent:
    def __init__(self, plan: Plan, history: History, is_hopeful: bool) -> None:
        problem, self.is_hopeful = plan.problem, is_hopeful
        self.plan, self.history, self.count = plan, history, problem.training_count
        self.epoch_seconds = self.count * plan.seconds_per_line
        self.edges, shuffled_edges = self._edges()
        self.epochs_at_once = self._epochs_at_once()
        building = KernelBuilder(plan.step, plan.state, self.edges, self.epochs_at_once, is_hopeful)
        self.arrays, self.order = building.builder.arrays, None
        if plan.is_shuffled:  # prefetching looks a little past the end
            slots = np.zeros(self.epochs_at_once * self.count + RECORD_DISTANCE, np.int32)
            self.order = self.arrays.state("order", slots)
            tape, arrays = shuffle_tape(self.order, shuffled_edges, problem.stream)
            self.shuffle = Kernel(tape, plan.engine)
            self.arrays |= arrays
        prefetches = plan.engine == "native" and not plan.is_independent and plan.problem.block.table is not SCALAR
        self.kernel = Kernel(
            building.training(problem.options, self.order, plan.is_independent, prefetches), plan.engine
        )
        self.totals_buffer = building.totals
        self.totals = self.arrays[building.totals].reshape(self.epochs_at_once, len(self.edges) - 1, -1)
        self._segments_per_call = max(1, int(_SECONDS_PER_CALL / self.epoch_seconds * (len(self.edges) - 1)))

    def _edges(self) -> tuple[Array, Array]:
        """Those of the segments that are trained on, and of those that are shuffled."""
        batch = int(self.plan.problem.options.batch)
        return even_edges(0, self.count, self.plan.seconds_per_line, batch), np.array([0, self.count])

    def _epochs_at_once(self) -> int:
        plan = self.plan
        if plan.problem.context.callback or len(plan.problem.validation):
            return 1
        fitting = _MOST_POSITIONS_AT_ONCE // self.count if plan.is_shuffled else _MOST_EPOCHS_AT_ONCE
        return int(
            max(1, min(self.history.epochs, fitting, _MOST_EPOCHS_AT_ONCE, _SECONDS_PER_CALL / self.epoch_seconds))
        )

    @functools.cached_property
    def _runners(self) -> list[Runner]:
        workers = self.plan.workers
        return [
            self.kernel.runner(self.arrays, workers.stop)
            for _ in range(workers.count if self.plan.is_independent else 1)
        ]

    @functools.cached_property
    def _shuffler(self) -> Runner:
        return self.shuffle.runner(self.arrays, self.plan.workers.stop)

    def run(self, first_epoch: int, epochs: int) -> Array:
        """The mean loss and metrics of each of these epochs."""
        workers, segments = self.plan.workers, len(self.edges) - 1
        if self.order:
            workers.run(
                [functools.partial(self._shuffler, 0, 1, first_epoch, epochs)], self.count * _SHUFFLE_SECONDS_PER_LINE
            )
        first = 0
        while first < segments:
            end = segments if epochs > 1 else min(segments, first + self._segments_per_call)
            cuts = itertools.pairwise(np.linspace(first, end, len(self._runners) + 1).astype(int).tolist())
            tasks = [
                functools.partial(runner, *cut, first_epoch, epochs)
                for runner, cut in zip(self._runners, cuts, strict=True)
            ]
            started = time.perf_counter()
            self.require_finite(workers.run(tasks, epochs * self.epoch_seconds * (end - first) / segments), first_epoch)
            if time.perf_counter() - started > 4 * _SECONDS_PER_CALL:
                self._segments_per_call = max(len(tasks), (end - first) // 4)
            first = end
            self.history.report(first / segments if first < segments else 0)
        return self.means(epochs)

    def means(self, epochs: int) -> Array:
        return self.totals[:epochs].sum(axis=1) / self.count

    def require_finite(self, failures: Sequence[int], first_epoch: int) -> None:
        for failure in failures:
            if failure >= 0:
                raise self.failure(failure, first_epoch)

    def failure(self, failure: int, first_epoch: int) -> Exception:
        epoch, position = divmod(failure, self.count)
        positions = np.arange(position, min(position + LINES_AT_ONCE, self.count))
        slots = self.arrays[self.order][epoch * self.count + positions] if self.order else positions
        if self.is_hopeful:
            return self.plan.diagnose([slots[0]], first_epoch + epoch) or HopeFailed()
        return self.plan.failure(slots.tolist(), first_epoch + epoch)
