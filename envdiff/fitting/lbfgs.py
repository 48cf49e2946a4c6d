"""L-BFGS."""

from __future__ import annotations

import math

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.fits import Finding
from envdiff.base.values import Array
from envdiff.fitting.history import History
from envdiff.fitting.problem import Outcome, Problem
from envdiff.fitting.step import Step, find_inexact
from envdiff.fitting.steps.method import is_used, loss_of, reporting
from envdiff.fitting.steps.plan import Plan
from envdiff.fitting.steps.scoring import Scoring, validation_of


def lbfgs(problem: Problem, step: Step) -> Outcome:
    if inexact := find_inexact(step):
        function, span = inexact
        why = "draws at random" if function.is_random else "alters the gradient"
        message = f'`"lbfgs"` needs a fixed loss and its true gradient, but `{function.name}` {why}.'
        raise EnvdiffError(f'{message} Leave it out, or use `"adam"`.', span)
    plan = Plan(problem, step, "lbfgs", 200)
    with reporting(plan, problem.options.epochs or 10_000) as history:
        return _lbfgs(plan, history)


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
        history.add(np.array([[loss, *means[1:]]]), loss_of(validation, history))
        return history.was_stopped

    lower, upper = (np.concatenate(side) for side in zip(*(each.bounds() for each in parameters), strict=True))
    minimum = minimise(objective, start, lower, upper, history.epochs, on_iteration)
    touched = [
        effect | (buffer in state.group_of and state.group_of[buffer].reach.is_global)
        for effect, buffer in zip(np.split(has_effect, cuts), state.parameters, strict=True)
    ]
    findings = () if minimum.converged else (Finding("not_converged", f"L-BFGS did not converge: {minimum.reason}."),)
    values = np.split(minimum.point, cuts)
    return Outcome("lbfgs", plan.engine, history, values, is_used(plan), touched, minimum.converged, findings)
