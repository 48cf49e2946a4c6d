"""Runs `mode: "parallel"`: rounds of shards side by side, with a merge of what they share after each."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from envdiff.base.values import Array, aligned_zeros
from envdiff.fitting.steps.descent import Training, empty_order, suspects
from envdiff.fitting.steps.job import Job, NotFinite
from envdiff.fitting.steps.merge import Merge
from envdiff.fitting.steps.shuffle import shuffle_tape
from envdiff.fitting.steps.update import Rule
from envdiff.tape.arrays import Arrays
from envdiff.tape.engines import Kernel
from envdiff.tape.hashing import branch


class Shard:
    """One shard's work, as a function of plain data: it survives pickling, and knows nothing of threads.

    It has its own lines' records, and numbers them from 0. A call updates its arrays and nothing else.
    """

    def __init__(self, kernels: list[Kernel], arrays: Arrays, stop: Array | None = None) -> None:
        """The first kernel takes the steps. If there is a second, it shuffles."""
        self.kernels, self.arrays = kernels, arrays
        self._runners = [kernel.runner(arrays, stop) for kernel in kernels]

    def __reduce__(self) -> tuple[object, ...]:
        return Shard, (self.kernels, self.arrays)

    def __call__(self, round_: int, epoch: int, shuffling: int) -> int:
        """The position at which the round failed, or -1."""
        take_steps, *shufflers = self._runners
        for shuffle in shufflers:
            shuffle(round_, round_ + 1, shuffling, 1)
        return take_steps(round_, round_ + 1, epoch, 1)


class ParallelDescent:
    epochs_at_once = 1

    def __init__(self, job: Job, rule: Rule, report: Callable[[float], None], is_unguarded: bool) -> None:
        assert job.schedule.sharding
        self.job, self.sharding, self.report, self.is_unguarded = job, job.schedule.sharding, report, is_unguarded
        edges, groups = self.sharding.edges, job.state.groups
        self.owned = [group for group in groups if group.members.keys() <= self.sharding.owned]
        self.merges = [Merge(group, len(edges)) for group in groups if group not in self.owned]

        longest = np.sort(np.diff(edges).ravel())[-self.sharding.rounds :]  # so that the tapes suit every shard
        model = np.concatenate([[0], np.cumsum(longest)])
        self.training = training = Training(job, rule, model, 1, is_unguarded)
        kernels, edge_buffers = [Kernel(training.tape, job.engine)], [training.edges]
        common = training.arrays.of(training.tape)
        if training.order:
            shuffle, arrays, shuffled_edges = shuffle_tape(training.order, model, job.problem.stream)
            common |= arrays
            kernels.append(Kernel(shuffle, job.engine))
            edge_buffers.append(shuffled_edges)
        records = {buffer.field_of.records for buffer in training.tape.buffers() if buffer.field_of}

        self.shards = []
        for number, own_edges in enumerate(edges):
            first, end = own_edges[[0, -1]]
            own = {
                each: aligned_zeros(len(common[each]), each.dtype) for each in (training.totals, *training.workspace)
            }
            own |= {each: common[each][first:end] for each in records}
            own |= dict.fromkeys(edge_buffers, own_edges - first)
            own |= {training.order: empty_order(end - first)} if training.order else {}
            own |= {merge.group.state: merge.copies[number] for merge in self.merges}
            self.shards.append(Shard(kernels, Arrays(common | own), job.workers.stop))

    def run(self, epoch: int, _: int) -> Array:
        """The mean loss and metrics of one epoch."""
        problem, rounds = self.job.problem, np.arange(self.sharding.rounds)
        if self.training.order:  # with momentum, the same order in every epoch builds up a resonance
            rounds = np.argsort(branch(branch(np.int64(problem.stream), np.int64(epoch)), rounds))
        # An unguarded tape may stop for nothing, so only a guarded one retreats.
        checkpoint = None if self.is_unguarded else _Checkpoint(self)
        for done, round_ in enumerate(rounds.tolist(), 1):
            may_retreat = any(merge.extra.any() for merge in self.merges)
            try:
                self.take_round(round_, epoch)
            except NotFinite:
                if not (checkpoint and may_retreat):
                    raise
                checkpoint = checkpoint.retreat(epoch)
                self.take_round(round_, epoch)
            if checkpoint:
                checkpoint.rounds_since.append(round_)
            self.report(done % len(rounds) / len(rounds))
        totals = np.concatenate([shard.arrays[self.training.totals] for shard in self.shards])
        return totals.reshape(len(self.shards) * len(rounds), -1).sum(axis=0)[None] / problem.training_count

    def take_round(self, round_: int, epoch: int) -> None:
        job, order, count = self.job, self.training.order, len(self.shards)
        tasks = [functools.partial(shard, round_, epoch, epoch * count + n) for n, shard in enumerate(self.shards)]
        seconds = job.problem.training_count * job.seconds_per_line / self.sharding.rounds
        for number, failure in enumerate(job.workers.run(tasks, seconds)):
            if failure >= 0:
                for merge in self.merges:  # the values to blame are that shard's
                    merge.group.grid.ravel()[:] = merge.copies[number]
                first, end = self.sharding.edges[number, [0, round_ + 1]]
                slots = suspects(self.shards[number].arrays[order] if order else None, failure, end - first)
                raise NotFinite((first + slots).tolist(), epoch)
        for merge in self.merges:
            merge()


class _Checkpoint:
    """A way back to the start of a round. Copying all entries in each round would be dear, so rounds are replayed."""

    def __init__(self, descent: ParallelDescent) -> None:
        self.descent, self.rounds_since = descent, list[int]()
        changing = [group.grid for group in descent.owned] + [each for m in descent.merges for each in m.arrays]
        self.saved = [(array, array.copy()) for array in changing]

    def retreat(self, epoch: int) -> _Checkpoint:
        """Undoes the round that failed, and the merges' extra moves before it."""
        descent = self.descent
        for array, saved in self.saved:
            array[:] = saved
        for shard in descent.shards:
            for buffer in descent.training.workspace:
                shard.arrays[buffer][:] = 0
        for round_ in self.rounds_since:
            descent.take_round(round_, epoch)
        for merge in descent.merges:
            merge.take_back_extra()
        return _Checkpoint(descent)
