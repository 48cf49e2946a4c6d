"""Gets a block ready to run: records its step, picks the engine, lays out the data and the parameters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.fitting.packing import on_lines
from envdiff.fitting.problem import Problem
from envdiff.fitting.reach import reaches
from envdiff.fitting.state import State
from envdiff.fitting.step import Step, diagnose, moment, record_step
from envdiff.fitting.strata import Strata, stratify
from envdiff.library import Function
from envdiff.tape import engines
from envdiff.tape.cost import native_seconds, operations
from envdiff.tape.engines.workers import Workers
from envdiff.tape.precompute import precompute
from envdiff.tape.prune import needed_by, prune
from envdiff.tape.reverse import differentiate, find_active

# For estimates: the gradient and the loops around a step, and an update, against the step's own operations.
_WITH_GRADIENT, _UPDATE_OPERATIONS, _UPDATE_SECONDS = 3, 50, 3e-9
_LBFGS_PASSES = 200


class Plan:
    def __init__(self, problem: Problem) -> None:
        self.problem, options = problem, problem.options
        step = record_step(problem, [parameter.start for parameter in problem.parameters])[0]
        prune(step.builder.root, step.outputs)
        if problem.method == "lbfgs":
            _require_exact_gradient(step)
        touched = sum(reach.width for reach in reaches(step, problem).values()) if problem.takes_steps else 0
        step = self._choose_engine(step, touched)
        self.workers = Workers(self.engine, problem.context.threads)
        self.seconds_per_line = _WITH_GRADIENT * native_seconds(step.builder.root) + _UPDATE_SECONDS * touched

        found = reaches(step, problem).values()
        # When each line has parameters of its own, their order changes nothing.
        self.is_independent = options["batch"] == 1 and all(
            reach.is_one_row and reach.rows[0][0] is step.line for reach in found
        )
        self.is_shuffled = (
            problem.takes_steps
            and options["shuffle"]
            and not self.is_independent
            and problem.training_count > options["batch"]
        )
        self.strata: Strata | None = None
        if options["mode"] == "parallel" and problem.takes_steps and not self.is_independent:
            self.strata = stratify(step, problem, self.seconds_per_line)

        # Slots number the training lines first, then the validation lines.
        training = self.strata.lines if self.strata else problem.training
        self.lines = (
            np.concatenate([training, problem.validation])
            if training is not None and len(problem.validation)
            else training
        )
        packs = self.engine == "native" and (self.is_shuffled or self.lines is not None)
        self.step = on_lines(step, self.lines, problem.training_count + len(problem.validation), packs)
        self.state = State(self.step, problem, self.engine)
        self.step.shadows = differentiate(self.step.builder, self.step.outputs[0]).shadows
        prune(self.step.builder.root, self.step.outputs)

    def _choose_engine(self, step: Step, touched: int) -> Step:
        problem, root = self.problem, step.builder.root
        passes = problem.options["epochs"] if problem.takes_steps else _LBFGS_PASSES if problem.method == "lbfgs" else 1
        per_line = _WITH_GRADIENT * operations(root) + _UPDATE_OPERATIONS * touched / problem.options["batch"]
        self.engine = problem.context.engine_for(root, passes * problem.training_count * per_line)
        if self.engine == "python":
            return step
        step = step.copied(*precompute(root, step.outputs))
        prune(step.builder.root, step.outputs)
        self.engine = "native" if engines.can_compile(step.builder.root) else "python"
        return step

    def diagnose(self, slots: Sequence[int], epoch: int) -> EnvdiffError | None:
        lines = [int(slot if self.lines is None else self.lines[slot]) for slot in slots]
        return diagnose(self.problem, self.state.values(), lines, epoch)

    def failure(self, slots: Sequence[int], epoch: int) -> EnvdiffError:
        message = f"The loss or its gradient is too large for a number {moment(self.problem, epoch)}."
        cure = "Scale the data down, bound the parameters, or lower `learningRate`."
        return self.diagnose(slots, epoch) or EnvdiffError(f"{message} {cure}", self.problem.block.loss.span)


def _require_exact_gradient(step: Step) -> None:
    root = step.builder.root
    needed, active = needed_by(root, step.outputs[:1]), find_active(root)
    for origin in (node.origin for node in root.walk() if node in needed):
        if origin and isinstance(origin.function, Function):
            if origin.function.is_random:
                why = "draws at random"
            elif origin.function.alters_gradient and not active.isdisjoint(origin.operands):
                why = "alters the gradient"
            else:
                continue
            message = f'`"lbfgs"` needs a fixed loss and its true gradient, but `{origin.function.name}` {why}.'
            raise EnvdiffError(f'{message} Leave it out, or use `"adam"`.', origin.span)
