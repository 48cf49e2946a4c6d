"""How much may be spent on checking a fit by steps. It rests on estimates, so no verdict depends on the clock."""

from __future__ import annotations

from typing import NamedTuple

from envdiff.fitting.problem import Outcome, Problem
from envdiff.fitting.step import Step
from envdiff.tape.cost import executions, native_seconds, operations
from envdiff.tape.nodes import Touch

_SHARE = 0.2  # of the fit's own work
_ALWAYS_AFFORDABLE = 0.01  # seconds
_INTERPRETED, _COMPILING = 0.6e-6, 0.06  # seconds for a node; for a kernel
_STEP_OPERATIONS, _STEP_SECONDS = 50, 5e-9  # of the update of one entry
_CELL_SECONDS = 20e-9  # to put one entry of one line into the design
_PASS_OVERHEAD = 1e-4
_PASSES_OF_AN_ITERATION = 3


class Budget(NamedTuple):
    engine: str
    seconds: float  # for the passes, once the set-up is paid
    pass_seconds: float


def budget_for(problem: Problem, step: Step, outcome: Outcome) -> Budget | None:
    """None if not even one iteration is affordable."""
    root, lines, epochs = step.tape.root, problem.training_count, outcome.history.done
    entries = sum(times for node, times in executions(root) if type(node) is Touch)
    if outcome.engine == "native":
        spent = 2 * _COMPILING + epochs * lines * (3 * native_seconds(root) + entries * _STEP_SECONDS)
    else:
        spent = epochs * lines * (3 * operations(root) + entries * _STEP_OPERATIONS) * _INTERPRETED
    seconds = max(_SHARE * spent, _ALWAYS_AFFORDABLE) - lines * entries * _CELL_SECONDS
    budgets = [Budget("python", seconds, _PASS_OVERHEAD + lines * operations(root) * _INTERPRETED)]
    if problem.context.engine != "python":
        one = _PASS_OVERHEAD + lines * (3 * native_seconds(root) + entries * _CELL_SECONDS / 4)
        budgets.append(Budget("native", seconds - 2 * _COMPILING, one))
    best = max(budgets, key=lambda each: each.seconds / each.pass_seconds)
    return best if best.seconds >= _PASSES_OF_AN_ITERATION * best.pass_seconds else None
