"""A pass over lines that updates nothing: for validation, and for `mode: "gradient"`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from envdiff.base.values import Array, aligned_zeros
from envdiff.fitting.history import History
from envdiff.fitting.steps.job import Job, NotFinite
from envdiff.fitting.steps.kernels import KernelBuilder
from envdiff.fitting.steps.segments import LINES_AT_ONCE, even_edges
from envdiff.fitting.steps.state import Group
from envdiff.tape.engines import Kernel

_MOST_PARTS = 16
_SECONDS_PER_PART = 0.0002
_SECONDS_PER_ENTRY = 5e-9  # what a part's own copy of a gradient entry must earn


def part_count(seconds: float, groups: Sequence[Group]) -> int:
    """How many parts, each with its own gradients, that much work is worth. A power of two suits most processors."""
    entries = sum(len(group.grid) * group.width for group in groups)
    worthwhile = seconds / (_SECONDS_PER_PART + _SECONDS_PER_ENTRY * entries)
    return int(2 ** math.floor(math.log2(max(1, min(_MOST_PARTS, worthwhile)))))


class Scoring:
    """Parts have gradients of their own, added up in order. Their number depends on the data, not on the threads."""

    def __init__(self, job: Job, first: int, end: int, with_gradient: bool) -> None:
        self.job, self.count, self.end = job, end - first, end
        self.seconds = self.count * job.seconds_per_line
        edges = even_edges(first, end, job.seconds_per_line)
        building = KernelBuilder(job.step, job.state, edges)
        kernel = Kernel(building.scoring(with_gradient), job.engine)
        arrays = building.builder.arrays
        self.totals = arrays[building.totals].reshape(len(edges) - 1, -1)

        self.groups = job.state.groups if with_gradient else []
        parts = min(part_count(self.seconds, self.groups), len(edges) - 1)
        self._gradients = [
            {g.gradient: aligned_zeros(len(arrays[g.gradient])) for g in self.groups} for _ in range(parts)
        ]
        self._ranges = list(itertools.pairwise(np.linspace(0, len(edges) - 1, parts + 1).astype(int).tolist()))
        self._runners = [kernel.runner(arrays | own, job.workers.stop) for own in self._gradients]

    def means(self, epoch: int) -> Array:
        """Of the loss and the metrics."""
        tasks = [functools.partial(run, *cut, epoch, 1) for run, cut in zip(self._runners, self._ranges, strict=True)]
        for failure in self.job.workers.run(tasks, self.seconds):
            if failure >= 0:
                raise NotFinite(range(failure, min(failure + LINES_AT_ONCE, self.end)), epoch)
        return self.totals.sum(axis=0) / self.count

    def gradients(self) -> list[Array]:
        """For each parameter, summed over the lines of the passes so far."""
        grids = {
            group: functools.reduce(np.add, (each[group.gradient] for each in self._gradients)).reshape(-1, group.width)
            for group in self.groups
        }
        return self.job.state.gathered(grids, self.job.state.zeros())


def validation_of(job: Job) -> Scoring | None:
    first, count = job.problem.training_count, len(job.problem.validation)
    return Scoring(job, first, first + count, with_gradient=False) if count else None


def loss_of(validation: Scoring | None, history: History) -> float | None:
    return float(validation.means(history.done)[0]) if validation else None
