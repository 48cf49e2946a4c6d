"""A job with no update, for L-BFGS."""

from __future__ import annotations

from collections.abc import Sequence

from envdiff.base.errors import EnvdiffError
from envdiff.fitting.problem import Problem
from envdiff.fitting.step import Step
from envdiff.fitting.steps.job import Job, Schedule
from envdiff.fitting.steps.pricing import price


class Plan(Job):
    def __init__(self, problem: Problem, step: Step, _: str, passes: int) -> None:
        super().__init__(problem, price(problem, step, passes, updates=False), Schedule(), 0)

    def failure(self, slots: Sequence[int], epoch: int | None) -> EnvdiffError:
        return super().failure(slots, None)
