"""After Adam or SGD on a fixed loss: looks for a lower point with Newton's method, within a small budget."""

from __future__ import annotations

import math

import numpy as np

from envdiff.base.fits import Finding
from envdiff.base.values import Array
from envdiff.fitting.budget import Budget
from envdiff.fitting.minimum.continuation import Widths, follow
from envdiff.fitting.minimum.method import Model, modelled
from envdiff.fitting.minimum.search import UNSEEN, Stop
from envdiff.fitting.minimum.solve import Ending, Solution
from envdiff.fitting.minimum.verdicts import name_of
from envdiff.fitting.problem import Outcome, Problem
from envdiff.fitting.step import Step

_NOTABLE = 0.01  # of the loss
_SEVERAL = 4  # standard errors
_VISIBLE = 1e-3  # of an entry's size: a smaller move matters to nobody, even if it takes the loss to 0
_FEWEST_FOR_AN_ERROR = 10  # elements
_MOST_ITERATIONS = 30
_TOLERANCE = 1e-3  # of the solve for a standard error
_WORTH_SHARPENING = 0.02  # seconds
_OPENING = 0.03  # of the typical gap: the first width of kinks, which is narrow since the minimum should be near


def audited(problem: Problem, step: Step, outcome: Outcome, budget: Budget) -> Outcome:
    with modelled(problem, step, budget.engine) as model:
        start = np.concatenate(outcome.values)
        solution, widths = model.solution(start), model.widths()
        before = float(widths.exact_losses(start).sum())
        if not np.isfinite(before):
            return outcome
        ending = search_within(model, solution, widths, budget, before)
        gain, loss = before - widths.reached(solution).sum(), before + model.constant
        if ending and gain <= UNSEEN * abs(loss) and not (ending.runaway | ending.flat | ending.unsettled).any():
            return outcome._replace(converged=True)
        entry = _furthest_off(solution, start) if gain > 0 else None
        if entry is None or not (gain >= _NOTABLE * abs(loss) or (ending and _is_significant(solution, start, entry))):
            return outcome
    number = int(np.searchsorted(model.objective.firsts, entry, "right")) - 1
    name, count = name_of(problem, number, entry - model.objective.firsts[number]), problem.training_count
    message = (
        f"The steps ended above the minimum: the loss is {loss / count:.6g}, and can be {gain / count:.3g} lower. "
        f"{name} is furthest off, at {start[entry]:.6g} against {solution.values[entry]:.6g}. "
        "Drop the step options to get there."
    )
    return outcome._replace(converged=False, findings=(*outcome.findings, Finding("above_minimum", message)))


def _furthest_off(solution: Solution, start: Array) -> int | None:
    """In units of its curvature. None if no entry has visibly moved, or if the search stopped beyond a bound."""
    values = solution.values
    is_visible = np.abs(values - start) > _VISIBLE * np.maximum(solution.units, np.abs(start))
    if not is_visible.any() or (values != solution.box.clip(values)).any():
        return None
    return int(np.where(is_visible, np.abs(values - start) * np.sqrt(solution.search.scale), -1).argmax())


def search_within(
    model: Model, solution: Solution, widths: Widths, budget: Budget, before: float = math.nan
) -> Ending | None:
    """None if the budget ran out first. Given the loss `before`, it also stops soon after a notable gain on that."""
    search, objective, spent = solution.search, model.objective, 0.0

    def on_pass(is_product: bool) -> None:
        nonlocal spent
        spent += objective.product_seconds if is_product else budget.pass_seconds
        # With a notable gain in hand, more passes would only sharpen the message.
        has_gained = search.step.any() and before - search.losses.sum() >= _NOTABLE * abs(before + model.constant)
        if spent > min(budget.seconds, _WORTH_SHARPENING if has_gained else math.inf) and (
            search.step.any() or is_product
        ):
            raise Stop

    objective.on_pass, active = on_pass, np.ones(solution.by.count, bool)
    try:
        if widths.kinks:
            return follow(solution, widths, active, _MOST_ITERATIONS, _OPENING)
        return solution.settle(active, _MOST_ITERATIONS)
    except Stop:
        return None
    finally:
        objective.on_pass = lambda is_product: None


def _is_significant(solution: Solution, start: Array, entry: int) -> bool:
    """Whether the entry moved by several of its robust standard errors."""
    search, objective = solution.search, solution.objective
    if solution.shears or objective.uses[entry] < _FEWEST_FOR_AN_ERROR or objective.has_kinks:
        return False
    here = objective.expand(search.point)
    free = search.free(here)
    influence = search.solver(here, free).solve((np.arange(len(start)) == entry) * 1.0, _TOLERANCE)
    scores = objective.each(lambda part, at: part.by_element(at.slopes * part.design.times(influence)), here.parts)
    variance = sum(float(each @ each) for each in scores)
    return bool(free[entry] and (search.point[entry] - start[entry]) ** 2 > _SEVERAL**2 * variance)
