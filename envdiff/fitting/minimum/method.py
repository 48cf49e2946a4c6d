"""Fits a block to its minimum: builds the objective, finds a start, searches, and reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Literal, NamedTuple

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.fits import Finding
from envdiff.base.values import Array
from envdiff.fitting.history import History
from envdiff.fitting.minimum.continuation import Widths
from envdiff.fitting.minimum.curves import Means
from envdiff.fitting.minimum.search import Box, Stop
from envdiff.fitting.minimum.solve import Ending, Solution, natural_units
from envdiff.fitting.minimum.starts import improved, minimise
from envdiff.fitting.minimum.verdicts import about_ending
from envdiff.fitting.objective.terms import split
from envdiff.fitting.objective.total import Objective
from envdiff.fitting.problem import Outcome, Problem
from envdiff.fitting.step import Step, diagnose, record_penalty
from envdiff.tape import engines
from envdiff.tape.cost import operations
from envdiff.tape.engines.workers import Workers
from envdiff.tape.nodes import Load
from envdiff.tape.precompute import precompute
from envdiff.tape.prune import needed_by

MOST_ITERATIONS = 10_000
_PASSES = 60  # for the choice of engine: the work of a usual fit, in passes for the loss alone
_PASSES_FOR_A_SLOT = 6  # likewise, in one iteration
_LINES_REPLAYED = 1000
_OPERATIONS_WORTH_TAMING_BLAS = 2e5


class Model(NamedTuple):
    """A block's objective, with what it was made from."""

    problem: Problem
    step: Step
    engine: str
    objective: Objective
    constant: float  # what the loss has that the objective's terms leave out
    loss_parts: int  # how many of the objective's parts are of the lines' loss. Those of the penalties follow

    @property
    def box(self) -> Box:
        return Box(*self.problem.bounds())

    def solution(self, start: Array, uses_secants: bool = False) -> Solution:
        given = np.concatenate([each.start for each in self.problem.parameters])
        units = np.where(open_entries(self.problem) | (given == 0), natural_units(self.objective), np.abs(given))
        return Solution(self.objective, self.box, start, units, uses_secants)

    def widths(self) -> Widths:
        return Widths(self.objective)

    def means(self, held_out: bool) -> Means:
        return Means(self.step, self.problem.validation if held_out else training_lines(self.problem), self.engine)

    def undefined_start(self, point: Array) -> EnvdiffError:
        problem, lines = self.problem, self._undefined_lines(point)
        if not lines and np.isfinite(self.constant):
            return EnvdiffError(
                "The penalty is infinite or undefined at the start. Choose another, with `auto(mean, 0)`.",
                (problem.block.penalties or [problem.block.loss])[0].span,
            )
        lines = lines or np.arange(problem.store.sizes[problem.block.table])[training_lines(problem)].tolist()
        return diagnose(problem, problem.by_parameter(point), lines[:_LINES_REPLAYED], None) or EnvdiffError(
            "The loss is too large for a number at the start. Scale the data down, or choose another start.",
            problem.block.loss.span,
        )

    def _undefined_lines(self, point: Array) -> list[int]:
        lines, losses = [], self.objective.element_losses(point)
        for part, own in zip(self.objective.parts[: self.loss_parts], losses, strict=False):
            of_term = np.arange(part.term.lines.stop) if isinstance(part.term.lines, slice) else part.term.lines
            lines += of_term[part.elements][np.broadcast_to(~np.isfinite(own), part.length)][:_LINES_REPLAYED].tolist()
        return sorted(lines)


class Minimum(NamedTuple):
    """What standard errors are worked out from."""

    model: Model
    solution: Solution
    ending: Ending


def training_lines(problem: Problem) -> Array | slice:
    return slice(0, problem.training_count) if problem.training is None else problem.training


def _prepared(step: Step, engine: str) -> tuple[Step, str]:
    if engine == "native":
        step = step.on(*precompute(step.tape, step.arrays))
    return step, engine if engines.can_compile(step.tape.root) else "python"


def _penalties_apart(problem: Problem) -> Iterator[Step]:
    """So that one whose entries all interact does not tie those of the others together."""
    for penalty in problem.block.penalties:
        if step := record_penalty(problem._replace(block=problem.block._replace(penalties=(penalty,)))):
            yield step


@contextmanager
def modelled(problem: Problem, step: Step, engine: str | None = None) -> Iterator[Model]:
    penalties = list(_penalties_apart(problem))
    work = problem.training_count * operations(step.tape.root) + sum(operations(each.tape.root) for each in penalties)
    step, engine = _prepared(step, engine or problem.context.engine_for(step.tape.root, _PASSES * work))
    for number, penalty in enumerate(penalties):
        penalties[number], engine = _prepared(penalty, engine)
    terms, constant = split(step, training_lines(problem), engine)
    pulls = [term for penalty in penalties for term in split(penalty, slice(0, 1), engine)[0]]
    sizes = [len(each.start) for each in problem.parameters]
    with Workers(engine, problem.context.threads) as workers, ExitStack() as limits:
        # Its own threads would fight ours, and could change the bits.
        if max(work, sum(sizes) ** 3) > _OPERATIONS_WORTH_TAMING_BLAS:
            from threadpoolctl import threadpool_limits

            limits.enter_context(threadpool_limits(1, "blas"))
        objective = Objective([*terms, *pulls], sizes, engine, workers)
        count = sum(any(part.term is term for term in terms) for part in objective.parts)
        yield Model(problem, step, engine, objective, constant, count)


def open_entries(problem: Problem) -> Array:
    return np.repeat(
        [each.is_bare_auto for each in problem.block.parameters], [len(each.start) for each in problem.parameters]
    )


class _Reporter:
    """Follows the iterations, and adds a point to the curves after each."""

    def __init__(self, model: Model, solution: Solution, widths: Widths) -> None:
        self.model, self.solution, problem = model, solution, model.problem
        self.engine, self.work = model.engine, 0.0
        self.history = History(problem, problem.options.epochs or MOST_ITERATIONS, self.values, is_open_ended=True)
        is_plain = not (problem.block.metrics or problem.block.penalties or widths.kinks)
        self.training = None if is_plain else model.means(held_out=False)
        self.validation = model.means(held_out=True) if len(problem.validation) else None

    def values(self) -> list[Array]:
        return self.model.problem.by_parameter(self.solution.box.clip(self.solution.values))

    def _now(self) -> tuple[Array, float | None]:
        loss = (self.solution.search.losses.sum() + self.model.constant) / self.model.problem.training_count
        means = self.training.at(self.values()) if self.training else np.array([loss])
        return means[None], float(self.validation.at(self.values())[0]) if self.validation else None

    def iterated(self) -> None:
        history = self.history
        history.add(*self._now())
        if history.was_stopped:
            raise Stop("The fit was stopped short of a minimum.")

    def before_iteration(self) -> None:
        self._check_the_cap()
        if self.engine == "python":
            self._compile_if_it_pays()

    def _compile_if_it_pays(self) -> None:
        """The engine was chosen for a usual fit. One that has taken long may well take as long again."""
        parts, context = self.model.objective.parts, self.model.problem.context
        for part in parts:
            self.work += _PASSES_FOR_A_SLOT * part.length * part.width * operations(part.code.tape.root)
        roots = {part.code.tape.root for part in parts}
        if roots and all(
            context.engine_for(each, self.work) == "native" and engines.can_compile(each) for each in roots
        ):
            self.engine = "native"
            for part in parts:
                part.code.use(self.engine)

    def _check_the_cap(self) -> None:
        history = self.history
        if history.done >= history.epochs:
            cure = (
                "Raise `epochs`, or leave it out"
                if self.model.problem.options.epochs
                else "Try another start, or bounds"
            )
            raise Stop(f"The fit had not reached a minimum after {history.done:,} iteration(s). {cure}.")

    def finish(self) -> None:
        """The last point of the curves is that of the values that the script gets."""
        self.history.amend(*self._now())


def to_minimum(problem: Problem, step: Step) -> Outcome:
    with modelled(problem, step) as model:
        return minimised(model)


def minimised(model: Model) -> Outcome:
    problem, step, objective, widths = model.problem, model.step, model.objective, model.widths()
    method: Literal["newton", "lbfgs"] = "lbfgs" if problem.options.optimizer == "lbfgs" else "newton"
    solution = model.solution(np.concatenate([each.start for each in problem.parameters]), method == "lbfgs")
    is_open = open_entries(problem) & objective.touched
    solution.search.point = improved(solution, widths, is_open)
    if not np.isfinite(solution.search.losses.sum() + model.constant):
        raise model.undefined_start(solution.search.point)
    reporter = _Reporter(model, solution, widths)
    solution.search.before_iteration, solution.search.on_iteration = reporter.before_iteration, reporter.iterated
    objective.workers.while_waiting = reporter.history.report
    objective.on_pass = lambda is_product: reporter.history.report()
    findings: Sequence[Finding]
    try:
        ending = minimise(solution, widths, is_open)
        findings, minimum = tuple(about_ending(problem, ending)), Minimum(model, solution, ending)
    except Stop as stop:
        findings, minimum = (Finding("not_converged", str(stop)),), None
    finally:
        reporter.history.report(finished=True)
    reporter.finish()
    untouched = minimum.ending.untouched if minimum else solution.untouched
    return Outcome(
        method,
        reporter.engine,
        reporter.history,
        reporter.values(),
        is_used=_is_used(problem, step, solution),
        touched=problem.by_parameter(~untouched),
        converged=all(finding.kind == "not_identified" for finding in findings),
        findings=tuple(findings),
        minimum=minimum,
    )


def _is_used(problem: Problem, step: Step, solution: Solution) -> list[bool]:
    root = step.tape.root
    read = {node.buffer for node in needed_by(root, step.tape.outputs[:1]) if type(node) is Load}
    return [
        buffer in read or bool(own.any())
        for buffer, own in zip(step.parameters, problem.by_parameter(~solution.untouched), strict=True)
    ]
