"""After Adam on a random loss: holds the draws fixed, and lets Newton's method look for a lower point.

Adam sees each entry by itself, so noise can hide a narrow valley from it. This is sample average approximation
(Kleywegt, Shapiro and Homem-de-Mello): the point that it finds is taken only if it also wins on fresh draws.
"""

from __future__ import annotations

import math

import numpy as np

from envdiff.fitting.budget import budget_for
from envdiff.fitting.minimum.audit import search_within
from envdiff.fitting.minimum.curves import Means
from envdiff.fitting.minimum.method import modelled, training_lines
from envdiff.fitting.problem import Outcome, Problem
from envdiff.fitting.step import Step
from envdiff.fitting.steps.settling import ENOUGH_SECONDS, ENOUGH_STEPS
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import Turns

_FRESH_SAMPLES = 6
_SEVERAL = 4  # standard errors


def lowered(problem: Problem, step: Step, outcome: Outcome) -> Outcome:
    start, draws = np.concatenate(outcome.values), math.ceil(ENOUGH_STEPS / problem.training_count)
    if len(start) < 2 or outcome.history.was_stopped or not np.isfinite(start).all():
        return outcome
    while not (budget := budget_for(problem, step, outcome, ENOUGH_SECONDS, draws)):
        if not (draws := draws // 4):
            return outcome
    fixed = _averaged(step, 0, draws)
    with modelled(problem, fixed, budget.engine) as model:
        solution, widths = model.solution(start), model.widths()
        if not np.isfinite(widths.exact_losses(start).sum()):
            return outcome
        ending = search_within(model, solution, widths, budget)
        ends = problem.by_parameter(solution.box.clip(solution.values))
    found = [end if is_used else own for end, own, is_used in zip(ends, outcome.values, outcome.is_used, strict=True)]
    if ending and ending.runaway.any():
        return outcome

    samples = (_averaged(step, draws * (1 + number), draws) for number in range(_FRESH_SAMPLES))
    fresh = [Means(each, training_lines(problem), budget.engine) for each in samples]
    before, after = (np.array([means.at(values) for means in fresh]) for values in (outcome.values, found))
    gains = before[:, 0] - after[:, 0]
    if gains.mean() > _SEVERAL * gains.std(ddof=1) / math.sqrt(_FRESH_SAMPLES):
        outcome, before = outcome._replace(values=found), after
        if ending:
            outcome = outcome._replace(converged=None, findings=())
    if np.isfinite(before).all():  # the curves end at the values that the script gets, without the jitter of steps
        held_out = Means(fixed, problem.validation, budget.engine) if len(problem.validation) else None
        outcome.history.amend(before.mean(axis=0)[None], float(held_out.at(outcome.values)[0]) if held_out else None)
    return outcome


def _averaged(step: Step, first: int, draws: int) -> Step:
    """The mean of a line's outputs over the draws of that many epochs."""
    builder = Builder(step.arrays)
    line, _ = builder.input("line"), builder.input("epoch")
    totals = [builder.cell("total", 0.0) for _ in step.tape.outputs]
    with builder.loop(draws, Turns(draws, draws)) as turn:
        copies: Copies = {step.line: line, step.epoch: builder.setting("first epoch", first) + turn}
        builder.copy(step.tape.root.nodes, copies)
        for total, output in zip(totals, step.tape.outputs, strict=True):
            builder.add_to(total, 0, copies[output])
    return step.on(builder.finish([builder.load(total) / draws for total in totals]), builder.arrays)
