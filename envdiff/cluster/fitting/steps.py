"""Adam, SGD and the gradient. Each piece is a shard of parallel mode, and an epoch is one round."""

from __future__ import annotations

import functools
import threading
from typing import Any

import numpy as np

from envdiff.base import limits
from envdiff.base.values import Array
from envdiff.cluster.fitting.blocks import Local, Shards
from envdiff.cluster.fitting.objective import added
from envdiff.fitting.findings import about_loss
from envdiff.fitting.history import History
from envdiff.fitting.problem import Outcome, Parameter, Problem
from envdiff.fitting.step import Step, record_step
from envdiff.fitting.steps import method
from envdiff.fitting.steps.access import AccessPattern
from envdiff.fitting.steps.descent import Descent
from envdiff.fitting.steps.job import Job, Schedule, schedule_steps
from envdiff.fitting.steps.merge import Merge
from envdiff.fitting.steps.pricing import price
from envdiff.fitting.steps.scoring import validation_of
from envdiff.fitting.steps.state import Group
from envdiff.fitting.steps.update import FixedRate
from envdiff.tape.arrays import Arrays

_DEFAULT_EPOCHS = 10
_COPIES_IN_A_MERGE = 4  # of each shard's state


def _step(problem: Problem) -> Step:
    return record_step(problem, [each.start for each in problem.parameters])[0]


class _Shard:
    """Takes an epoch of steps from a given state. Its job is a cache, which is built again if Dask spills it.

    A state has a row for each entry: the rule's fields, then the count of steps.
    """

    def __init__(self, local: Local, rule: FixedRate) -> None:
        self.local, self.rule, self.lock = local, rule, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shard, (self.local, self.rule)

    def __sizeof__(self) -> int:
        return 3 * self.local.__sizeof__()  # with the packed records and the order

    @functools.cached_property
    def job(self) -> Job:
        problem = self.local.problem
        problem = problem._replace(options=problem.options._replace(mode=None))
        priced = price(problem, _step(problem), 1, updates=True)
        schedule = schedule_steps(problem, priced) if problem.training_count else Schedule()
        return Job(problem, priced, schedule, self.rule.fields)

    @functools.cached_property
    def descent(self) -> Descent:
        return Descent(self.job, self.rule, lambda _: None, False, 1)

    @functools.cached_property
    def validation(self) -> Any:
        return validation_of(self.job)

    def _running(self, state: Array) -> Any:
        job, own = self.job, self.job.state
        job.workers.stop[0], job.workers.is_native = 0, False  # the task's own thread does the work
        *fields, steps = (job.problem.by_parameter(each) for each in state.T)
        for field, values in enumerate(fields):
            own.set_values(values, field)
        for buffer, counts in zip(own.parameters, steps, strict=True):
            if (group := own.group_of.get(buffer)) and len(counts):
                by_row = group.shaped(counts)
                group.steps(group.grid)[:-1, 0] = by_row.max(axis=0 if group.pattern.row_operand == 2 else 1)
        return job.running(History(job.problem, 1, own.values))

    def run(self, state: Array, epoch: int) -> tuple[Array, Array, Array]:
        """The totals of the loss and the metrics, the entries that took steps, and the changes of their rows."""
        with self.lock, self.local.store.locating(), self._running(state):
            before = self._state()
            totals = self.descent.run(epoch, 1)[0] * self.job.problem.training_count
            changes = self._state() - before
        entries = np.flatnonzero(changes[:, -1])
        return totals, entries, changes[entries]

    def _state(self) -> Array:
        own = self.job.state
        return np.column_stack(
            [np.concatenate(each) for each in (*map(own.values, range(self.rule.fields)), own.step_counts())]
        )

    def held_out_loss(self, state: Array, epoch: int) -> float:
        with self.lock, self.local.store.locating(), self._running(state):
            return float(self.validation.means(epoch)[0]) * len(self.job.problem.validation)


def _all_entries(problem: Problem, fields: int) -> Group:
    """One group with a row for each entry, whatever layout each shard has chosen."""
    start = np.concatenate([each.start for each in problem.parameters])
    bounds = problem.bounds()
    first, arrays = problem.parameters[0], Arrays()
    buffer = arrays.parameter("entries", start)
    group = Group(
        AccessPattern(len(start), 1), {buffer: Parameter(first.variable, first.span, start, *bounds)}, fields, 1, arrays
    )
    group.grid[:-1, 0] = start
    return group


def descend(shards: Shards) -> Outcome:
    problem, tasks, options = shards.problem, shards.tasks, shards.problem.options
    is_adam, epochs = options.optimizer != "sgd", options.epochs or _DEFAULT_EPOCHS
    rule = FixedRate(
        is_adam, options.learning_rate, options.l2, options.l1, options.weight_decay, epochs * problem.training_count
    )
    everyone = list(dict.fromkeys([*shards.training, *shards.validation]))
    shard_of = dict(zip(everyone, tasks.each(lambda local: _Shard(local, rule), everyone), strict=True))
    training, validation = ([shard_of[each] for each in some] for some in (shards.training, shards.validation))
    group = _all_entries(problem, rule.fields)
    limits.require_memory(
        _COPIES_IN_A_MERGE * len(training) * group.grid.nbytes, "Merging the shards", problem.block.span
    )
    merge, state = Merge(group, len(training)), group.grid[:-1]
    history = History(problem, epochs, lambda: problem.by_parameter(state[:, 0].copy()))
    try:
        while history.done < epochs and not history.was_stopped:
            run = functools.partial(_Shard.run, state=state, epoch=history.done)
            results = tasks.listed(run, training, on_wait=history.report)
            for copy, (_, entries, changes) in zip(merge.copies, results, strict=True):
                copy.reshape(group.grid.shape)[entries] += changes
            merge()
            held_out = None
            if validation:
                score = functools.partial(_Shard.held_out_loss, state=state, epoch=history.done)
                held_out = tasks.merged(tasks.each(score, validation), added, history.report) / len(problem.validation)
            history.add(added(*(each[0] for each in results))[None] / problem.training_count, held_out)
    finally:
        history.report(finished=True)
    [(engine, is_used)] = tasks.listed(lambda shard: (shard.job.engine, shard.job.is_used), training[:1])
    return Outcome(
        "adam" if is_adam else "sgd",
        engine,
        history,
        problem.by_parameter(state[:, 0].copy()),
        is_used,
        touched=problem.by_parameter(state[:, -1] > 0),
        findings=tuple(about_loss(history.means[:, 0], options.pulls, history.stride)),
        jitter=options.learning_rate if is_adam and options.batch < problem.training_count else 0,
    )


def gradient(shards: Shards) -> Outcome:
    problem, tasks = shards.problem, shards.tasks

    def sums(local: Local) -> tuple[Any, ...]:
        own = local.problem._replace(validation=local.problem.validation[:0])
        with local.store.locating():
            outcome = method.gradient(own, _step(own))
        totals = outcome.history.means[0] * own.training_count
        return totals, np.concatenate(outcome.values), np.array(outcome.is_used, int), int(outcome.engine == "native")

    def held_out_loss(local: Local) -> float:
        rule = FixedRate(False, 0.0, 0.0, 0.0, 0.0, 1)
        return _Shard(local, rule).held_out_loss(_all_entries(local.problem, rule.fields).grid[:-1], 0)

    history, held_out = History(problem, 1, lambda: [each.start for each in problem.parameters]), None
    try:
        totals, slopes, uses, is_native = tasks.merged(tasks.each(sums, shards.training), added, history.report)
        if shards.validation:
            held_out = tasks.merged(tasks.each(held_out_loss, shards.validation), added, history.report)
            held_out /= len(problem.validation)
        history.add(totals[None] / problem.training_count, held_out)
    finally:
        history.report(finished=True)
    engine = "native" if is_native else "python"
    return Outcome("gradient", engine, history, problem.by_parameter(slopes), (uses > 0).tolist(), touched=None)
