"""Estimates what a step costs, and picks the engine for it."""

from __future__ import annotations

from typing import NamedTuple

from envdiff.fitting.problem import Problem
from envdiff.fitting.step import Step
from envdiff.fitting.steps.access import access_patterns
from envdiff.tape import engines
from envdiff.tape.cost import native_seconds, operations
from envdiff.tape.precompute import precompute

# The gradient and the loops around a step, and an update, against the step's own operations.
_WITH_GRADIENT, _UPDATE_OPERATIONS, _UPDATE_SECONDS = 3, 50, 3e-9


class Priced(NamedTuple):
    step: Step
    engine: str
    seconds_per_line: float  # in machine code


def price(problem: Problem, step: Step, passes: float, updates: bool) -> Priced:
    touched = sum(pattern.width for pattern in access_patterns(step, problem).values()) if updates else 0
    per_line = _WITH_GRADIENT * operations(step.tape.root) + _UPDATE_OPERATIONS * touched / problem.options.batch
    engine = problem.context.engine_for(step.tape.root, passes * problem.training_count * per_line)
    # Shards follow from the step's cost and shape, so both engines must cut them from the same step.
    if engine == "native" or problem.options.mode == "parallel":
        step = step.on(*precompute(step.tape, step.arrays))
    seconds = _WITH_GRADIENT * native_seconds(step.tape.root) + _UPDATE_SECONDS * touched
    return Priced(step, engine if engines.can_compile(step.tape.root) else "python", seconds)
