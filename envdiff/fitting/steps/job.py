"""A block that is ready to run: the order of its lines, its data laid out for that order, and its parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array
from envdiff.fitting.history import History
from envdiff.fitting.problem import Problem
from envdiff.fitting.step import diagnose, moment
from envdiff.fitting.steps.access import access_patterns
from envdiff.fitting.steps.packing import on_lines
from envdiff.fitting.steps.pricing import Priced
from envdiff.fitting.steps.sharding import Sharding, deal_lines
from envdiff.fitting.steps.state import State
from envdiff.tape.engines.workers import Workers


class Schedule(NamedTuple):
    is_independent: bool = False  # each line has parameters of its own, so their order changes nothing
    is_shuffled: bool = False
    sharding: Sharding | None = None


def schedule_steps(problem: Problem, priced: Priced) -> Schedule:
    options, step = problem.options, priced.step
    patterns = access_patterns(step, problem).values()
    if options.batch == 1 and all(each.is_one_row and each.rows[0][0] is step.line for each in patterns):
        return Schedule(is_independent=True)
    sharding = deal_lines(step, problem, priced.seconds_per_line) if options.mode == "parallel" else None
    return Schedule(False, options.shuffle and problem.training_count > options.batch, sharding)


class NotFinite(Exception):
    """A tape stopped at one of these slots, on a loss or a gradient that is not finite."""

    def __init__(self, slots: Sequence[int], epoch: int) -> None:
        self.slots, self.epoch = slots, epoch


class Job:
    """`fields` is how many numbers the update rule keeps for each entry, or 0 if there is no update."""

    def __init__(self, problem: Problem, priced: Priced, schedule: Schedule, fields: int) -> None:
        self.problem, self.schedule = problem, schedule
        step, self.engine, self.seconds_per_line = priced
        self.workers = Workers(self.engine, problem.context.threads)
        # Slots number the training lines first, then the validation lines.
        count, self.lines = problem.training_count + len(problem.validation), problem.training
        self.slots: Array | None = schedule.sharding.slots if schedule.sharding else None
        if self.lines is not None and len(problem.validation):
            self.lines = np.concatenate([self.lines, problem.validation])
            if self.slots is not None:
                self.slots = np.append(self.slots, np.arange(len(self.slots), count, dtype=self.slots.dtype))
        is_reordered = schedule.is_shuffled or self.lines is not None
        packs = (self.engine == "native" and is_reordered) or schedule.sharding is not None
        self.step = on_lines(step, self.lines, self.slots, count, packs).with_gradient()
        self.state = State(self.step, problem, fields, self.engine)
        self.is_used = [buffer in self.step.shadows for buffer in self.step.parameters]

    @contextmanager
    def running(self, history: History) -> Iterator[History]:
        """Reports progress meanwhile, and turns a tape's stop into a message."""
        self.workers.while_waiting = history.report
        try:
            with self.workers:
                yield history
        except NotFinite as stop:
            message = f"The loss or its gradient is too large for a number {moment(stop.epoch)}."
            cure = "Scale the data down, bound the parameters, or lower `learningRate`."
            error = self.diagnose(stop.slots, stop.epoch)
            raise error or EnvdiffError(f"{message} {cure}", self.problem.block.loss.span) from None
        finally:
            history.report(finished=True)

    def diagnose(self, slots: Sequence[int], epoch: int) -> EnvdiffError | None:
        if self.slots is not None:
            slots = [int(np.argmax(self.slots == slot)) for slot in slots]
        lines = [int(slot if self.lines is None else self.lines[slot]) for slot in slots]
        return diagnose(self.problem, self.state.values(), lines, epoch)
