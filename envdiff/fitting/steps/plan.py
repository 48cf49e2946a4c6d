"""Gets a block ready to run: records its step, picks the engine, lays out the data and the parameters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.fitting.problem import Problem
from envdiff.fitting.step import Step, diagnose, moment
from envdiff.fitting.steps.access import reaches
from envdiff.fitting.steps.packing import on_lines
from envdiff.fitting.steps.sharding import Strata, stratify
from envdiff.fitting.steps.state import State
from envdiff.tape import engines
from envdiff.tape.cost import native_seconds, operations
from envdiff.tape.engines.workers import Workers
from envdiff.tape.precompute import precompute

# For estimates: the gradient and the loops around a step, and an update, against the step's own operations.
_WITH_GRADIENT, _UPDATE_OPERATIONS, _UPDATE_SECONDS = 3, 50, 3e-9


class Plan:
    def __init__(self, problem: Problem, step: Step, method: str, passes: int) -> None:
        self.problem, self.method, options = problem, method, problem.options
        self.takes_steps = method in ("adam", "sgd")
        touched = sum(reach.width for reach in reaches(step, problem).values()) if self.takes_steps else 0
        step = self._choose_engine(step, touched, passes)
        self.workers = Workers(self.engine, problem.context.threads)
        self.seconds_per_line = _WITH_GRADIENT * native_seconds(step.tape.root) + _UPDATE_SECONDS * touched

        found = reaches(step, problem).values()
        # When each line has parameters of its own, their order changes nothing.
        self.is_independent = options.batch == 1 and all(
            reach.is_one_row and reach.rows[0][0] is step.line for reach in found
        )
        self.is_shuffled = (
            self.takes_steps and options.shuffle and not self.is_independent and problem.training_count > options.batch
        )
        self.strata: Strata | None = None
        if options.mode == "parallel" and self.takes_steps and not self.is_independent:
            self.strata = stratify(step, problem, self.seconds_per_line)

        # Slots number the training lines first, then the validation lines.
        training = self.strata.lines if self.strata else problem.training
        self.lines = (
            np.concatenate([training, problem.validation])
            if training is not None and len(problem.validation)
            else training
        )
        packs = self.engine == "native" and (self.is_shuffled or self.lines is not None)
        count = problem.training_count + len(problem.validation)
        self.step = on_lines(step, self.lines, count, packs).with_gradient()
        self.state = State(self.step, problem, method, self.engine)

    def _choose_engine(self, step: Step, touched: int, passes: int) -> Step:
        problem, root = self.problem, step.tape.root
        per_line = _WITH_GRADIENT * operations(root) + _UPDATE_OPERATIONS * touched / problem.options.batch
        self.engine = problem.context.engine_for(root, passes * problem.training_count * per_line)
        if self.engine == "python":
            return step
        step = step.on(*precompute(step.tape, step.arrays))
        self.engine = "native" if engines.can_compile(step.tape.root) else "python"
        return step

    def diagnose(self, slots: Sequence[int], epoch: int) -> EnvdiffError | None:
        lines = [int(slot if self.lines is None else self.lines[slot]) for slot in slots]
        return diagnose(self.problem, self.state.values(), lines, None if self.method == "lbfgs" else epoch)

    def failure(self, slots: Sequence[int], epoch: int) -> EnvdiffError:
        message = (
            f"The loss or its gradient is too large for a number {moment(None if self.method == 'lbfgs' else epoch)}."
        )
        cure = "Scale the data down, bound the parameters, or lower `learningRate`."
        return self.diagnose(slots, epoch) or EnvdiffError(f"{message} {cure}", self.problem.block.loss.span)
