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
_STEP_OPERATIONS = 50  # of the update of one entry
_STEP_SECONDS, _UPDATE_SECONDS = 8e-9, 0.5e-9  # in machine code: for a step, and for each of its entries, in lanes
_DESIGN_SECONDS, _PRODUCT_SECONDS = 40e-9, 6e-9  # for one entry of one line: to put it in the design; in each pass
_LANES_IN_A_STEP = 2  # a step with its gradient takes less than the estimate for its loss alone, which knows no lanes
_PASS_OVERHEAD = 1e-4
_PASSES_OF_AN_ITERATION = {"python": 3, "native": 8}  # in machine code, the solver's passes weigh as much as the tape's


class Budget(NamedTuple):
    engine: str
    seconds: float  # for the passes, once the set-up is paid
    pass_seconds: float


def budget_for(
    problem: Problem, step: Step, outcome: Outcome, least: float = _ALWAYS_AFFORDABLE, draws: int = 1
) -> Budget | None:
    """None if not even one iteration is affordable. A random loss takes each line `draws` times."""
    root, lines, epochs = step.tape.root, draws * problem.training_count, outcome.history.done
    entries = sum(times for node, times in executions(root) if type(node) is Touch)
    if outcome.engine == "native":
        spent = 2 * _COMPILING + epochs * lines * (
            native_seconds(root) / _LANES_IN_A_STEP + _STEP_SECONDS + entries * _UPDATE_SECONDS
        )
    else:
        spent = epochs * lines * (3 * operations(root) + entries * _STEP_OPERATIONS) * _INTERPRETED
    seconds = max(_SHARE * spent, least) - lines * entries * _DESIGN_SECONDS
    budgets = [Budget("python", seconds, _PASS_OVERHEAD + lines * operations(root) * _INTERPRETED)]
    if problem.context.engine != "python":
        sweeps = max(3, entries / _PASSES_OF_AN_ITERATION["native"])  # second derivatives may take one for each entry
        one = _PASS_OVERHEAD + lines * (sweeps * native_seconds(root) + entries * _PRODUCT_SECONDS)
        budgets.append(Budget("native", seconds - 2 * _COMPILING, one))
    budgets = [each for each in budgets if each.seconds >= _PASSES_OF_AN_ITERATION[each.engine] * each.pass_seconds]
    return max(budgets, key=lambda each: each.seconds / each.pass_seconds, default=None)
