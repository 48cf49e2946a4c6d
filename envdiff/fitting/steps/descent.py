"""Runs the epochs of Adam or SGD, in calls that are long enough to be cheap and short enough to report progress."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.steps.job import Job, NotFinite
from envdiff.fitting.steps.kernels import KernelBuilder
from envdiff.fitting.steps.prefetch import RECORD_DISTANCE
from envdiff.fitting.steps.segments import LINES_AT_ONCE, even_edges
from envdiff.fitting.steps.shuffle import shuffle_tape
from envdiff.fitting.steps.update import Rule
from envdiff.tables.schema import SCALAR
from envdiff.tape.arrays import Arrays
from envdiff.tape.engines import Kernel
from envdiff.tape.nodes import Buffer, Role

_SECONDS_PER_CALL = 0.04
_SHUFFLE_SECONDS_PER_LINE = 3e-9
_MOST_EPOCHS_AT_ONCE = 1 << 16
_MOST_POSITIONS_AT_ONCE = 1 << 18


def empty_order(positions: int) -> Array:
    return np.zeros(positions + RECORD_DISTANCE, np.int32)  # prefetching looks a little past the end


def suspects(order: Array | None, position: int, end: int) -> Array:
    """The slots of which one made a tape stop at that position."""
    positions = np.arange(position, min(position + LINES_AT_ONCE, end))
    return positions if order is None else order[positions]


class Shuffler:
    """Fills the order of all training lines."""

    def __init__(self, job: Job, order: Buffer, arrays: Arrays) -> None:
        self.workers, self.count = job.workers, job.problem.training_count
        tape, own, _ = shuffle_tape(order, np.array([0, self.count]), job.problem.stream)
        self._runner = Kernel(tape, job.engine).runner(arrays | own, job.workers.stop)

    def __call__(self, first_epoch: int, epochs: int) -> None:
        task = functools.partial(self._runner, 0, 1, first_epoch, epochs)
        self.workers.run([task], self.count * _SHUFFLE_SECONDS_PER_LINE)


class Training:
    """The tape that takes the steps, and the buffers that its caller needs to know."""

    def __init__(self, job: Job, rule: Rule, edges: Array, epochs_at_once: int, is_unguarded: bool) -> None:
        building = KernelBuilder(job.step, job.state, edges, epochs_at_once, is_unguarded)
        self.arrays, self.edges, self.totals = building.builder.arrays, building.segments.edges, building.totals
        is_independent, is_shuffled, _ = job.schedule
        self.order = self.arrays.state("order", empty_order(epochs_at_once * edges[-1])) if is_shuffled else None
        prefetches = job.engine == "native" and not is_independent and job.problem.block.table is not SCALAR
        self.tape = building.training(rule, job.problem.options.batch, self.order, is_independent, prefetches)
        lasting = {self.order, self.totals, *(group.state for group in job.state.groups)}
        # Zeros between steps, but not after a step that failed.
        self.workspace = [each for each in self.tape.buffers() if each.role is Role.STATE and each not in lasting]


class Descent:
    def __init__(
        self, job: Job, rule: Rule, report: Callable[[float], None], is_unguarded: bool, most_at_once: int
    ) -> None:
        self.workers, self.report, self.count = job.workers, report, job.problem.training_count
        self.epoch_seconds = self.count * job.seconds_per_line
        fitting = _MOST_POSITIONS_AT_ONCE // self.count if job.schedule.is_shuffled else _MOST_EPOCHS_AT_ONCE
        brief = _SECONDS_PER_CALL / self.epoch_seconds
        self.epochs_at_once = int(max(1, min(most_at_once, fitting, _MOST_EPOCHS_AT_ONCE, brief)))
        edges = even_edges(0, self.count, job.seconds_per_line, job.problem.options.batch)
        self.training = training = Training(job, rule, edges, self.epochs_at_once, is_unguarded)
        self._totals = training.arrays[training.totals].reshape(self.epochs_at_once, len(edges) - 1, -1)
        self._segments_per_call = max(1, int(brief * (len(edges) - 1)))

        kernel, threads = Kernel(training.tape, job.engine), job.workers.count if job.schedule.is_independent else 1
        self._runners = [kernel.runner(training.arrays, job.workers.stop) for _ in range(threads)]
        self._order = training.arrays[training.order] if training.order else None
        self._shuffle = Shuffler(job, training.order, training.arrays) if training.order else None

    def run(self, first_epoch: int, epochs: int) -> Array:
        """The mean loss and metrics of each of these epochs."""
        if self._shuffle:
            self._shuffle(first_epoch, epochs)
        first, segments, threads = 0, self._totals.shape[1], len(self._runners)
        while first < segments:
            end = segments if epochs > 1 else min(segments, first + self._segments_per_call)
            cuts = itertools.pairwise(first + (end - first) * thread // threads for thread in range(threads + 1))
            tasks = [
                functools.partial(runner, *cut, first_epoch, epochs)
                for runner, cut in zip(self._runners, cuts, strict=True)
                if cut[0] < cut[1]
            ]
            started = time.perf_counter()
            for failure in self.workers.run(tasks, epochs * self.epoch_seconds * (end - first) / segments):
                if failure >= 0:
                    raise self._stop(failure, first_epoch)
            if time.perf_counter() - started > 4 * _SECONDS_PER_CALL:
                self._segments_per_call = max(threads, (end - first) // 4)
            first = end
            self.report(first / segments if first < segments else 0)
        return self._totals[:epochs].sum(axis=1) / self.count

    def _stop(self, failure: int, first_epoch: int) -> NotFinite:
        for buffer in self.training.workspace:
            self.training.arrays[buffer][:] = 0
        epoch, position = divmod(failure, self.count)
        order = None if self._order is None else self._order[epoch * self.count :]
        return NotFinite(suspects(order, position, self.count).tolist(), first_epoch + epoch)
