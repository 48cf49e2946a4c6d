"""Fits one block, by the method that it asks for."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.fits import Finding, Fit
from envdiff.base.values import Array, Column, Type
from envdiff.check.options import PENALTIES
from envdiff.fitting.descent import Descent, HopeFailed
from envdiff.fitting.findings import about_entries, about_loss, about_validation
from envdiff.fitting.plan import Plan
from envdiff.fitting.problem import History, Problem
from envdiff.fitting.scoring import Scoring, validation_of
from envdiff.fitting.state import State
from envdiff.tables.schema import SCALAR, Variable

_LBFGS_ITERATIONS = 10_000


class Outcome(NamedTuple):
    values: list[Array]
    touched: list[Array] | None  # for each parameter, which entries
    doubt: str | None = None  # why L-BFGS did not converge


def fit(problem: Problem) -> tuple[Fit, dict[Variable, Column]]:
    started, plan = time.perf_counter(), Plan(problem)
    epochs = 1 if problem.method == "gradient" else int(problem.options["epochs"])
    if problem.method == "lbfgs" and "epochs" not in problem.block.options:
        epochs = _LBFGS_ITERATIONS
    history = History(problem, epochs, lambda: plan.state.values())
    plan.workers.while_waiting = history.report
    try:
        with plan.workers:
            outcome = {"gradient": _gradient, "lbfgs": _lbfgs}.get(problem.method, _descend)(plan, history)
    finally:
        history.report(finished=True)

    columns = {}
    for parameter, values in zip(problem.parameters, outcome.values, strict=True):
        if not np.isfinite(values).all():
            message = f"`{parameter.variable}` is too large for a number after epoch {history.done:,}."
            raise EnvdiffError(f"{message} Bound it, or lower `learningRate` or the penalties.", parameter.span)
        columns[parameter.variable] = Column(
            Type.NUMBER, values.reshape(()) if parameter.variable.table is SCALAR else values
        )
    return _record(plan, history, outcome, time.perf_counter() - started), columns


def _descend(plan: Plan, history: History) -> Outcome:
    try:
        _run_epochs(plan, history, is_hopeful=plan.engine == "native")
    except HopeFailed:
        plan.state = State(plan.step, plan.problem, plan.engine)
        history.restart()
        _run_epochs(plan, history, is_hopeful=False)
    return Outcome(plan.state.values(), [steps > 0 for steps in plan.state.step_counts()])


def _run_epochs(plan: Plan, history: History, is_hopeful: bool) -> None:
    if plan.strata:
        from envdiff.fitting.parallel import ParallelDescent
    descent = (ParallelDescent if plan.strata else Descent)(plan, history, is_hopeful)
    validation = validation_of(plan)
    while history.done < history.epochs and not history.was_stopped:
        means = descent.run(history.done, min(descent.epochs_at_once, history.epochs - history.done))
        history.add(means, _loss_of(validation, history))


def _loss_of(validation: Scoring | None, history: History) -> float | None:
    return float(validation.finite_means(history.done)[0]) if validation else None


def _gradient(plan: Plan, history: History) -> Outcome:
    scoring = Scoring(plan, 0, plan.problem.training_count, with_gradient=True)
    history.add(scoring.finite_means(0)[None], _loss_of(validation_of(plan), history))
    return Outcome(scoring.gradients(), None)


def _lbfgs(plan: Plan, history: History) -> Outcome:
    from envdiff.fitting.minimise import minimise

    parameters, state = plan.problem.parameters, plan.state
    scoring, validation = Scoring(plan, 0, plan.problem.training_count, with_gradient=True), validation_of(plan)
    start = np.concatenate([parameter.start for parameter in parameters])
    cuts = np.cumsum([len(parameter.start) for parameter in parameters])[:-1]
    has_effect = np.zeros(len(start), bool)
    last_point, last_means = start, scoring.finite_means(0)

    def objective(point: Array) -> tuple[float, Array]:
        nonlocal last_point, last_means
        state.set_values(np.split(point, cuts))
        means = scoring.means(0)
        history.report()
        if means is None or not math.isfinite(means[0]):
            return math.inf, np.zeros(len(point))
        gradient = np.concatenate(scoring.gradients()) / scoring.count
        has_effect[gradient != 0] = True
        last_point, last_means = point.copy(), means
        return float(means[0]), gradient

    def on_iteration(point: Array, loss: float) -> bool:
        state.set_values(np.split(point, cuts))
        means = last_means if len(last_means) == 1 or (point == last_point).all() else scoring.finite_means(0)
        history.add(np.array([[loss, *means[1:]]]), _loss_of(validation, history))
        return history.was_stopped

    lower, upper = (np.concatenate(side) for side in zip(*(each.bounds() for each in parameters), strict=True))
    minimum = minimise(objective, start, lower, upper, history.epochs, on_iteration)
    touched = [
        effect | (buffer in state.group_of and state.group_of[buffer].reach.is_global)
        for effect, buffer in zip(np.split(has_effect, cuts), state.parameters, strict=True)
    ]
    return Outcome(np.split(minimum.point, cuts), touched, None if minimum.converged else minimum.reason)


def _record(plan: Plan, history: History, outcome: Outcome, seconds: float) -> Fit:
    problem, block, means = plan.problem, plan.problem.block, history.means
    findings = []
    if history.was_stopped:
        findings.append(Finding("stopped", f"The callback stopped the fit after epoch {history.done:,}."))
    if outcome.doubt:
        findings.append(Finding("not_converged", f"L-BFGS did not converge: {outcome.doubt}."))
    penalties = [name for name in PENALTIES if problem.options[name]]
    findings += about_loss(means[:, 0], penalties) if problem.takes_steps else ()
    findings += about_validation(means[:, 0], np.array(history.validation_loss))

    # Single lines pull both ways, so an entry that a bound holds back is often a step away from it.
    is_noisy = problem.method == "adam" and problem.options["batch"] < problem.training_count
    jitter = problem.options["learningRate"] if is_noisy else 0
    on_bound, untouched, sizes = {}, {}, {}
    for number, (buffer, parameter) in enumerate(plan.state.parameters.items()):
        name, kept = str(parameter.variable), problem.store.kept(parameter.variable.table)
        shown = slice(None) if kept is None else kept
        values, (lower, upper) = outcome.values[number], parameter.bounds()
        sizes[name] = len(values[shown])
        if buffer not in plan.step.shadows:
            findings.append(Finding("unused", f"The loss does not depend on `{name}`."))
        if outcome.touched is not None:
            touched = outcome.touched[number]
            on_bound[name] = int((touched & (np.minimum(values - lower, upper - values) <= jitter))[shown].sum())
            untouched[name] = int((~touched[shown]).sum()) if buffer in plan.step.shadows else 0
    on_bound, untouched = ({name: count for name, count in each.items() if count} for each in (on_bound, untouched))
    return Fit(
        table=block.table.name,
        line=block.span.line,
        method=problem.method,
        engine=plan.engine,
        training_lines=problem.training_count,
        validation_lines=len(problem.validation),
        seconds=seconds,
        loss=means[:, 0],
        validation_loss=np.array(history.validation_loss),
        metrics=dict(zip(block.metrics, means.T[1:], strict=True)),
        converged=outcome.doubt is None if problem.method == "lbfgs" else None,
        on_bound=on_bound,
        untouched=untouched,
        findings=(*findings, *about_entries(on_bound, untouched, sizes)),
    )
