"""Puts the end of a fit into words. Each cure is one that a fit to the minimum accepts."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from envdiff.base.fits import Finding
from envdiff.base.spelling import quote
from envdiff.base.values import Array
from envdiff.fitting.minimum.solve import Ending
from envdiff.fitting.problem import Problem
from envdiff.tables.schema import SCALAR

_MOST_NAMED = 3


def name_of(problem: Problem, number: int, entry: int) -> str:
    """Such as `Stores.Lift["North"]`."""
    variable = problem.parameters[number].variable
    if variable.table is SCALAR:
        return f"`{variable}`"
    return f"`{variable}[{', '.join(quote(key, entry) for key in problem.store.key_columns(variable.table))}]`"


def _listed(names: list[str], more: int = 0) -> str:
    names = names + [f"{more:,} more"] * bool(more)
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _entries(problem: Problem, mask: Array) -> str:
    found = [np.flatnonzero(each)[:_MOST_NAMED] for each in problem.by_parameter(mask)]
    names = [name_of(problem, number, int(entry)) for number, entries in enumerate(found) for entry in entries]
    names = names[: 2 * _MOST_NAMED]
    return _listed(names, int(mask.sum()) - len(names))


def _parameters(problem: Problem, mask: Array) -> str:
    pairs = zip(problem.parameters, problem.by_parameter(mask), strict=True)
    names = [f"`{parameter.variable}`" for parameter, own in pairs if own.any()]
    return _listed(names[: 4 * _MOST_NAMED], max(len(names) - 4 * _MOST_NAMED, 0))


def about_ending(problem: Problem, ending: Ending) -> Iterator[Finding]:
    if ending.runaway.any():
        yield Finding(
            "runaway",
            f"There is no minimum for {_entries(problem, ending.runaway)}: the loss keeps falling toward a limit, as "
            "with a product that never sold, separated classes or a deviation that goes to 0. Do not use those values. "
            "Bound them, add a `penalize`, or leave their lines out.",
        )
    if ending.flat.any():
        yield Finding(
            "not_converged",
            f"The loss is flat around {_entries(problem, ending.flat)}, so nothing shows the way. "
            "Start nearer the answer, with `auto(mean, 0)`.",
        )
    if ending.unsettled.any():
        yield Finding(
            "not_converged",
            f"The search stalled short of a minimum for {_entries(problem, ending.unsettled)}. The loss may jump "
            "there, or follow a long, curved valley. Try another start, with `auto(mean, 0)`, or bounds.",
        )
    if ending.trading.any():
        yield Finding(
            "not_identified",
            f"The data does not determine {_parameters(problem, ending.trading)}: other values give the same loss. "
            "What the model predicts is still right. Drop or fix one of them, or add a `penalize`.",
        )
