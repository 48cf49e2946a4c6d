"""Runs `mode: "parallel"`: rounds of shards side by side, with a merge of what they share after each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array, aligned_zeros
from envdiff.fitting.history import History
from envdiff.fitting.steps.descent import Descent
from envdiff.fitting.steps.plan import Plan
from envdiff.fitting.steps.state import Group
from envdiff.tape.engines import Kernel, Runner
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import (
    Buffer,
    Role,
    Tape,
)

_GAIN_GROWTH = 1.5


class Shard:
    """One shard's work, as a function of plain data. It knows nothing of threads, and survives pickling.

    Run here, it updates the arrays that it was given. Run on a copy elsewhere, it returns that copy's.
    """

    def __init__(
        self, tapes: list[Tape], engine: str, arrays: Mapping[Buffer, Array], stop: Array | None = None
    ) -> None:
        self.tapes, self.engine, self.arrays, self.stop = tapes, engine, dict(arrays), stop

    def __reduce__(self) -> tuple[object, ...]:
        return Shard, (self.tapes, self.engine, self.arrays)

    @functools.cached_property
    def _runners(self) -> list[Runner]:
        return [Kernel(tape, self.engine).runner(self.arrays, self.stop) for tape in self.tapes]

    def __call__(self, cell: int, epoch: int) -> Report:
        failures = [runner(cell, cell + 1, epoch, 1) for runner in self._runners]
        return Report(failures[-1], [array for buffer, array in self.arrays.items() if buffer.role is Role.STATE])


class Report(NamedTuple):
    failure: int
    arrays: list[Array]


class Merge:
    """Brings together the shards' copies of a group that they share.

    Each entry moves by the mean of the moves of the shards that touched it, weighted by how often they did. Far from
    the optimum that makes the progress of one shard only, so an entry that keeps its direction from round to round
    gains speed, up to the sum of the moves. Once it turns back, it returns to the mean.

    That extra move goes where no shard has been. So it stops halfway to 0 or to a bound, where a loss often ends, and
    is taken back if the next round fails.
    """

    def __init__(self, group: Group, shards: int) -> None:
        self.group = group
        padded = -(-group.grid.size // 8) * 8  # no cache line in two copies
        self.copies = aligned_zeros(shards * padded).reshape(shards, -1)[:, : group.grid.size]
        self.copies[:] = group.grid.ravel()
        self._gains, self._last_moves = (np.ones((len(group.grid), group.width)) for _ in range(2))
        self._last_moves[:] = 0
        self._extra = np.zeros_like(self._gains)
        self._lower, self._upper = (
            absent if bound is None else group.arrays[bound[0]].reshape(-1, group.width)
            for bound, absent in zip(group.bounds, (-np.inf, np.inf), strict=True)
        )

    def __call__(self) -> None:
        group, width = self.group, self.group.width
        changes = self.copies.reshape(len(self.copies), *group.grid.shape) - group.grid
        steps = group.steps(changes)
        total = steps.sum(axis=0)
        change = (changes * (steps / np.maximum(total, 1))).sum(axis=0)
        moves = change[:, :width]
        most = total / np.maximum(steps.max(axis=0), 1)
        grown = np.where(moves * self._last_moves > 0, self._gains * _GAIN_GROWTH, 1)
        self._gains = np.where(total > 0, np.minimum(grown, most), self._gains)
        self._last_moves = np.where(total > 0, moves, self._last_moves)
        group.grid += change
        values = group.grid[:, :width]
        np.clip(values, self._lower, self._upper, out=values)  # against rounding
        floor = np.maximum(self._lower, np.where(values > 0, 0, -np.inf))
        ceiling = np.minimum(self._upper, np.where(values < 0, 0, np.inf))
        self._extra = np.clip(moves * (self._gains - 1), (floor - values) / 2, (ceiling - values) / 2)
        values += self._extra
        self.copies[:] = group.grid.ravel()

    def retreat(self) -> bool:
        """Takes back the last extra move, and the round since. False if there was none."""
        if not self._extra.any():
            return False
        self.group.grid[:, : self.group.width] -= self._extra
        self._extra[:], self._gains[:], self._last_moves[:] = 0, 1, 0
        self.copies[:] = self.group.grid.ravel()
        return True


class ParallelDescent(Descent):
    def __init__(self, plan: Plan, history: History, is_hopeful: bool) -> None:
        assert plan.strata
        self.strata = plan.strata
        super().__init__(plan, history, is_hopeful)
        shared = [group for group in plan.state.groups if not group.members.keys() <= self.strata.owned]
        self.merges = [Merge(group, self.strata.shards) for group in shared]
        tapes = [self.shuffle.tape, self.kernel.tape] if self.order else [self.kernel.tape]
        common = {self.order, self.totals_buffer, *(group.state for group in plan.state.groups)}
        written = [buffer for buffer in self.kernel.tape.buffers() if buffer.role is Role.STATE]
        self.shards = []
        for number in range(self.strata.shards):
            arrays = self.arrays | {
                each: aligned_zeros(len(self.arrays[each]), each.dtype) for each in written if each not in common
            }
            arrays |= {merge.group.state: merge.copies[number] for merge in self.merges}
            self.shards.append(Shard(tapes, plan.engine, arrays, plan.workers.stop))

    def _edges(self) -> tuple[Array, Array]:
        return self.strata.edges, self.strata.edges

    def _epochs_at_once(self) -> int:
        return 1

    def run(self, first_epoch: int, epochs: int) -> Array:
        rounds = (len(self.edges) - 1) // len(self.shards)
        order = np.arange(rounds)
        if self.order:  # with momentum, the same order in every epoch builds up a resonance
            order = np.argsort(branch(branch(np.int64(self.plan.problem.stream), np.int64(first_epoch)), order))
        for done, number in enumerate(order.tolist(), 1):
            first = number * len(self.shards)
            tasks = [functools.partial(shard, first + n, first_epoch) for n, shard in enumerate(self.shards)]
            failures = self._round(tasks, rounds)
            if max(failures) >= 0 and sum(merge.retreat() for merge in self.merges):
                failures = self._round(tasks, rounds)
            for shard, failure in enumerate(failures):
                if failure >= 0:
                    for merge in self.merges:
                        merge.group.grid.ravel()[:] = merge.copies[shard]
                    raise self.failure(failure, first_epoch)
            for merge in self.merges:
                merge()
            self.history.report(done % rounds / rounds)
        return self.means(1)

    def _round(self, tasks: Sequence[Callable[[], Report]], rounds: int) -> list[int]:
        return [outcome.failure for outcome in self.plan.workers.run(tasks, self.epoch_seconds / rounds)]
