"""The methods that run the step as it is: Adam, SGD, and one pass for the gradient."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from envdiff.fitting.findings import about_loss
from envdiff.fitting.history import History
from envdiff.fitting.problem import Outcome, Problem
from envdiff.fitting.step import Step
from envdiff.fitting.steps.descent import Descent, HopeFailed
from envdiff.fitting.steps.plan import Plan
from envdiff.fitting.steps.scoring import Scoring, validation_of
from envdiff.fitting.steps.state import State
from envdiff.fitting.steps.update import DEFAULT_EPOCHS


def descend(problem: Problem, step: Step) -> Outcome:
    options = problem.options
    method: Literal["adam", "sgd"] = "sgd" if options.optimizer == "sgd" else "adam"
    epochs = options.epochs or DEFAULT_EPOCHS
    plan = Plan(problem, step, method, epochs)
    with reporting(plan, epochs) as history:
        try:
            _run_epochs(plan, history, is_hopeful=plan.engine == "native")
        except HopeFailed:
            plan.state = State(plan.step, problem, method, plan.engine)
            history.restart()
            _run_epochs(plan, history, is_hopeful=False)
    # Single lines pull both ways, so an entry that a bound holds back is often a step away from it.
    is_noisy = method == "adam" and options.batch < problem.training_count
    return Outcome(
        method,
        plan.engine,
        history,
        plan.state.values(),
        is_used(plan),
        touched=[steps > 0 for steps in plan.state.step_counts()],
        findings=tuple(about_loss(history.means[:, 0], options.pulls)),
        jitter=options.learning_rate if is_noisy else 0,
    )


def gradient(problem: Problem, step: Step) -> Outcome:
    plan = Plan(problem, step, "gradient", 1)
    with reporting(plan, 1) as history:
        scoring = Scoring(plan, 0, problem.training_count, with_gradient=True)
        history.add(scoring.finite_means(0)[None], loss_of(validation_of(plan), history))
    return Outcome("gradient", plan.engine, history, scoring.gradients(), is_used(plan), touched=None)


@contextmanager
def reporting(plan: Plan, epochs: int) -> Iterator[History]:
    history = History(plan.problem, epochs, lambda: plan.state.values(), is_open_ended=plan.method == "lbfgs")
    plan.workers.while_waiting = history.report
    try:
        with plan.workers:
            yield history
    finally:
        history.report(finished=True)


def is_used(plan: Plan) -> list[bool]:
    return [buffer in plan.step.shadows for buffer in plan.step.parameters]


def _run_epochs(plan: Plan, history: History, is_hopeful: bool) -> None:
    if plan.strata:
        from envdiff.fitting.steps.parallel import ParallelDescent
    descent = (ParallelDescent if plan.strata else Descent)(plan, history, is_hopeful)
    validation = validation_of(plan)
    while history.done < history.epochs and not history.was_stopped:
        means = descent.run(history.done, min(descent.epochs_at_once, history.epochs - history.done))
        history.add(means, loss_of(validation, history))


def loss_of(validation: Scoring | None, history: History) -> float | None:
    return float(validation.finite_means(history.done)[0]) if validation else None
