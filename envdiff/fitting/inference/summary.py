"""Adds to a fit's record how sure it is."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from envdiff.base.fits import Estimate, Fit
from envdiff.fitting.inference.curvature import AtMinimum
from envdiff.fitting.inference.scores import Scores
from envdiff.fitting.inference.uncertainty import Exclusion, Uncertainty, robust_exclusions
from envdiff.fitting.minimum.solve import Ending
from envdiff.fitting.problem import Outcome, Problem
from envdiff.tables.schema import SCALAR

if TYPE_CHECKING:
    from envdiff.base.values import Array
    from envdiff.fitting.minimum.method import Minimum

_KINKED = (
    "the block has a kink (`abs`, `min`, `max`, or an `if` on a parameter), where curvature says nothing of the error. "
    "Use a smooth loss, such as a `loglikelihood.`, and a squared penalty"
)


class _Estimates(Mapping[str, Estimate]):
    """Computed when first read, so that a fit whose summary is never shown pays nothing."""

    def __init__(self, compute: Callable[[], Iterator[tuple[str, Estimate]]]) -> None:
        self._all = functools.cache(lambda: dict(compute()))

    def __getitem__(self, name: str) -> Estimate:
        return self._all()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def __repr__(self) -> str:
        return repr(self._all())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._all(),)


def with_errors(record: Fit, problem: Problem, outcome: Outcome) -> Fit:
    """For a fit to the minimum."""
    block, asked = problem.block, problem.options.errors
    is_likelihood = block.is_likelihood or asked == "likelihood"
    kind: Literal["likelihood", "robust", "cluster"]
    kind = "cluster" if block.cluster else asked or ("likelihood" if is_likelihood else "robust")
    pairs = zip(problem.parameters, outcome.values, strict=True)
    scalars = {str(each.variable): float(own[0]) for each, own in pairs if each.variable.table is SCALAR}
    uncertainty = outcome.uncertainty or (outcome.minimum and at_minimum(outcome.minimum, kind))
    estimates: Mapping[str, Estimate] = {name: Estimate(value, None) for name, value in scalars.items()}
    return replace(
        record,
        estimates=_Estimates(functools.partial(uncertainty.estimates, scalars)) if uncertainty else estimates,
        errors=kind,
        log_likelihood=-float(record.loss[-1]) * problem.training_count if is_likelihood else None,
        uncertainty=uncertainty,
    )


def exclusions_of(ending: Ending, is_on_bound: Array) -> list[Exclusion]:
    return [
        Exclusion(ending.untouched, "no training line informs {}"),
        Exclusion(
            ending.runaway, "{} ran away: the loss has no minimum for it. Add a `penalize`, or make it a random effect"
        ),
        Exclusion(ending.unsettled | ending.flat, "the fit did not reach a minimum for {}. Its summary says why"),
        Exclusion(is_on_bound, "{} is held by a bound, so it could err on one side only. The others have errors"),
    ]


def at_minimum(minimum: Minimum, kind: str) -> Uncertainty:
    model, solution, ending = minimum
    values, by = solution.box.clip(solution.values), solution.by
    is_on_bound = (values == solution.box.lower) | (values == solution.box.upper)
    curvature = AtMinimum(minimum, is_on_bound | ending.untouched)
    scores = None if kind == "likelihood" else Scores(model, curvature)

    def exclusions() -> list[Exclusion]:
        if model.objective.has_kinks:
            return [Exclusion(np.ones(len(values), bool), _KINKED)]
        found = exclusions_of(ending._replace(unsettled=by.spread(by.any(ending.unsettled))), is_on_bound)
        return found + (robust_exclusions(scores, kind == "cluster") if scores else [])

    return Uncertainty(model, curvature, scores, exclusions)
