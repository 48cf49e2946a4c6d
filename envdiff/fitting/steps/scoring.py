"""A pass over lines that updates nothing: for validation, for `mode: "gradient"` and for L-BFGS."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from envdiff.base.values import Array, aligned_zeros
from envdiff.fitting.history import History
from envdiff.fitting.steps.job import Job
from envdiff.fitting.steps.kernels import KernelBuilder
from envdiff.fitting.steps.segments import LINES_AT_ONCE, even_edges
from envdiff.tape.engines import Kernel

_MOST_SHARDS = 16
_SECONDS_PER_SHARD = 0.0002
_SECONDS_PER_ENTRY = 5e-9  # what a shard's own copy of a gradient entry must earn


class Scoring:
    """Shards have gradients of their own, added up in order. Their number depends on the data, not on the threads."""

    def __init__(self, job: Job, first: int, end: int, with_gradient: bool) -> None:
        self.job, self.count, self.end = job, end - first, end
        self.seconds = self.count * job.seconds_per_line
        edges = even_edges(first, end, job.seconds_per_line)
        building = KernelBuilder(job.step, job.state, edges)
        kernel = Kernel(building.scoring(with_gradient), job.engine)
        arrays = building.builder.arrays
        self.totals = arrays[building.totals].reshape(len(edges) - 1, -1)

        self.groups = job.state.groups if with_gradient else []
        entries = sum(len(arrays[group.gradient]) for group in self.groups)
        worthwhile = self.seconds / (_SECONDS_PER_SHARD + _SECONDS_PER_ENTRY * entries)
        shards = 1 << (int(max(1, min(_MOST_SHARDS, len(edges) - 1, worthwhile))).bit_length() - 1)
        self._gradients = [
            {g.gradient: aligned_zeros(len(arrays[g.gradient])) for g in self.groups} for _ in range(shards)
        ]
        self._ranges = list(itertools.pairwise(np.linspace(0, len(edges) - 1, shards + 1).astype(int).tolist()))
        self._runners = [kernel.runner(arrays | own, job.workers.stop) for own in self._gradients]
        self._failed = -1

    def means(self, epoch: int) -> Array | None:
        """The mean loss and metrics, or None if a loss or gradient is not finite."""
        failures = self.job.workers.run(
            [functools.partial(self._shard, n, epoch) for n in range(len(self._ranges))], self.seconds
        )
        self._failed = next((position for position in failures if position >= 0), -1)
        return None if self._failed >= 0 else self.totals.sum(axis=0) / self.count

    def _shard(self, number: int, epoch: int) -> int:
        for gradient in self._gradients[number].values():
            gradient[:] = 0
        return self._runners[number](*self._ranges[number], epoch, 1)

    def finite_means(self, epoch: int) -> Array:
        means = self.means(epoch)
        if means is None:
            raise self.job.failure(range(self._failed, min(self._failed + LINES_AT_ONCE, self.end)), epoch)
        return means

    def gradients(self) -> list[Array]:
        """Of the last pass, for each parameter, summed over the lines."""
        grids = {
            group: functools.reduce(np.add, (each[group.gradient] for each in self._gradients)).reshape(-1, group.width)
            for group in self.groups
        }
        return self.job.state.gathered(grids, self.job.state.zeros())


def validation_of(job: Job) -> Scoring | None:
    first, count = job.problem.training_count, len(job.problem.validation)
    return Scoring(job, first, first + count, with_gradient=False) if count else None


def loss_of(validation: Scoring | None, history: History) -> float | None:
    return float(validation.finite_means(history.done)[0]) if validation else None
