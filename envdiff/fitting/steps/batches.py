"""Runs large batches on several threads. Each part of a batch has its own gradient, and these are added in order."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from envdiff.base.values import Array, aligned_zeros
from envdiff.fitting.steps.descent import Shuffler, empty_order, suspects
from envdiff.fitting.steps.job import Job, NotFinite
from envdiff.fitting.steps.kernels import KernelBuilder
from envdiff.fitting.steps.scoring import part_count
from envdiff.fitting.steps.state import padded
from envdiff.fitting.steps.update import Rule
from envdiff.tape.cost import native_seconds
from envdiff.tape.engines import Kernel
from envdiff.tape.nodes import Role

_GAIN_FROM_LANES = 4  # which the estimates leave out
_ENTRIES_APART = 16  # so that no two parts share a cache line


def _seconds_per_batch(job: Job) -> float:
    lines = min(job.problem.options.batch, job.problem.training_count)
    return lines * native_seconds(job.step.tape.root) / _GAIN_FROM_LANES


def parts_of_a_batch(job: Job) -> int:
    """It follows from the script and the data, never from the threads."""
    is_possible = job.engine == "native" and job.problem.options.batch > 1
    return min(part_count(_seconds_per_batch(job), job.state.groups), job.problem.options.batch) if is_possible else 1


class SplitDescent:
    epochs_at_once = 1

    def __init__(self, job: Job, rule: Rule, report: Callable[[float], None], is_unguarded: bool) -> None:
        self.job, self.report, parts, count = job, report, parts_of_a_batch(job), job.problem.training_count
        self.seconds, starts = _seconds_per_batch(job), np.arange(0, count, job.problem.options.batch)
        self.lengths = np.diff(starts, append=count)
        edges = np.append(starts[:, None] + self.lengths[:, None] * np.arange(parts) // parts, count)

        gathering, updating = (KernelBuilder(job.step, job.state, edges, 1, is_unguarded) for _ in range(2))
        arrays = gathering.builder.arrays
        order = arrays.state("order", empty_order(count)) if job.schedule.is_shuffled else None
        self.order = arrays[order] if order else None
        self.shuffle = Shuffler(job, order, arrays) if order else None
        self.totals = arrays[gathering.totals].reshape(len(edges) - 1, -1)
        kernel = Kernel(gathering.gathering(order), job.engine)
        self.update = Kernel(updating.updating(rule), job.engine).runner(updating.builder.arrays, job.workers.stop)

        common = {order, gathering.totals, *(group.state for group in job.state.groups)}
        own = {}
        for buffer in kernel.tape.buffers():
            if buffer.role is Role.STATE and buffer not in common:
                size = len(arrays[buffer])
                own[buffer] = aligned_zeros(parts * padded(size, _ENTRIES_APART), buffer.dtype).reshape(parts, -1)[
                    :, :size
                ]
        self.sums = [(copies, arrays[buffer]) for buffer, copies in own.items() if buffer in job.state.arrays]
        self.runners = [
            kernel.runner(arrays | {buffer: copies[part] for buffer, copies in own.items()}, job.workers.stop)
            for part in range(parts)
        ]

    def run(self, epoch: int, _: int) -> Array:
        """The mean loss and metrics of one epoch."""
        count = self.job.problem.training_count
        if self.shuffle:
            self.shuffle(epoch, 1)
        for batch, length in enumerate(self.lengths.tolist()):
            tasks = [
                functools.partial(runner, segment, segment + 1, epoch, 1)
                for segment, runner in enumerate(self.runners, batch * len(self.runners))
            ]
            for failure in self.job.workers.run(tasks, self.seconds):
                if failure >= 0:
                    raise NotFinite(suspects(self.order, failure, count).tolist(), epoch)
            for copies, total in self.sums:
                copies.sum(axis=0, out=total)
                copies[:] = 0
            self.update(length)
            self.report((batch + 1) % len(self.lengths) / len(self.lengths))
        return self.totals.sum(axis=0)[None] / count
