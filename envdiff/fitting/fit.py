"""Fits one block, by the method that it asks for."""

from __future__ import annotations

import time

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.fits import Finding, Fit
from envdiff.base.values import Column, Type
from envdiff.fitting.budget import budget_for
from envdiff.fitting.findings import about_entries, about_metrics, about_validation
from envdiff.fitting.problem import Outcome, Problem
from envdiff.fitting.step import Step, find_inexact, record_penalty, record_step
from envdiff.fitting.steps.method import descend, gradient
from envdiff.tables.schema import SCALAR, Variable


def fit(problem: Problem) -> tuple[Fit, dict[Variable, Column]]:
    started = time.perf_counter()
    step = record_step(problem, [parameter.start for parameter in problem.parameters])[0]
    return concluded(problem, _by_its_method(problem, step), started)


def concluded(problem: Problem, outcome: Outcome, started: float) -> tuple[Fit, dict[Variable, Column]]:
    columns = {}
    for parameter, values in zip(problem.parameters, outcome.values, strict=True):
        if not np.isfinite(values).all():
            message = f"`{parameter.variable}` is too large for a number after epoch {outcome.history.done:,}."
            raise EnvdiffError(f"{message} Bound it, or lower `learningRate` or the penalties.", parameter.span)
        columns[parameter.variable] = Column(
            Type.NUMBER, values.reshape(()) if parameter.variable.table is SCALAR else values
        )
    record = _record(problem, outcome, time.perf_counter() - started)
    if outcome.method in ("newton", "lbfgs"):
        from envdiff.fitting.inference.summary import with_errors

        record = with_errors(record, problem, outcome)
    return record, columns


def _by_its_method(problem: Problem, step: Step) -> Outcome:
    """Each method is imported when it is needed, for a quick start."""
    options = problem.options
    if options.mode == "gradient":
        return gradient(problem, step)
    if options.takes_steps:
        return _checked(problem, step, descend(problem, step))
    if any(each.law for each in problem.block.parameters):
        from envdiff.fitting.inference.laplace import integrate

        return integrate(problem)
    penalty = record_penalty(problem)
    if not (inexact := find_inexact(step) or (penalty and find_inexact(penalty))):
        from envdiff.fitting.minimum.method import to_minimum

        return to_minimum(problem, step)
    function, span = inexact
    if options.optimizer or penalty:
        what = f'`"{options.optimizer}"`' if options.optimizer else "`penalize`"
        why = "draws at random" if function.is_random else "alters the gradient"
        cure = (
            "Leave it out, or drop `optimizer`."
            if options.optimizer
            else "Leave it out, or add the penalty to the loss."
        )
        raise EnvdiffError(
            f"{what} needs a fixed loss and its true gradient, but `{function.name}` {why}. {cure}", span
        )
    from envdiff.fitting.steps.settling import settle

    outcome = settle(problem, step)
    if find_inexact(step, counts_draws=False):
        return outcome
    from envdiff.fitting.minimum.sample_average import lowered

    return lowered(problem, step, outcome)


def _checked(problem: Problem, step: Step, outcome: Outcome) -> Outcome:
    is_sound = all(np.isfinite(each).all() for each in outcome.values) and not outcome.history.was_stopped
    if (
        problem.options.pulls
        or not is_sound
        or find_inexact(step)
        or not (budget := budget_for(problem, step, outcome))
    ):
        return outcome
    from envdiff.fitting.minimum.audit import audited

    return audited(problem, step, outcome, budget)


def _record(problem: Problem, outcome: Outcome, seconds: float) -> Fit:
    block, history, means = problem.block, outcome.history, outcome.history.means
    findings = []
    if history.was_stopped:
        findings.append(Finding("stopped", f"The callback stopped the fit after epoch {history.done:,}."))
    findings += [*outcome.findings, *about_validation(means[:, 0], history.validation_loss, history.stride)]
    metrics = dict(zip(block.metrics, means.T[1:], strict=True))
    findings += about_metrics(metrics)

    on_bound, untouched, sizes = {}, {}, {}
    for number, parameter in enumerate(problem.parameters):
        name, kept = str(parameter.variable), problem.store.kept(parameter.variable.table)
        shown = slice(None) if kept is None else kept
        values, (lower, upper) = outcome.values[number], parameter.bounds()
        sizes[name] = len(values[shown])
        if not outcome.is_used[number]:
            findings.append(Finding("unused", f"The loss does not depend on `{name}`."))
        if outcome.touched is not None:
            touched = outcome.touched[number]
            on_bound[name] = int(
                (touched & (np.minimum(values - lower, upper - values) <= outcome.jitter))[shown].sum()
            )
            untouched[name] = int((~touched[shown]).sum()) if outcome.is_used[number] else 0
    on_bound, untouched = ({name: count for name, count in each.items() if count} for each in (on_bound, untouched))
    masks = zip(problem.parameters, outcome.touched or (), strict=False)
    return Fit(
        table=block.table.name,
        line=block.span.line,
        method=outcome.method,
        engine=outcome.engine,
        training_lines=problem.training_count,
        validation_lines=len(problem.validation),
        seconds=seconds,
        loss=means[:, 0],
        validation_loss=history.validation_loss,
        metrics=metrics,
        converged=outcome.converged,
        on_bound=on_bound,
        untouched=untouched,
        epochs_done=history.done,
        stride=history.stride,
        counts_rounds=history.counts_rounds,
        untouched_entries={str(each.variable): ~touched for each, touched in masks if not touched.all()},
        findings=(*findings, *about_entries(on_bound, untouched, sizes)),
    )
