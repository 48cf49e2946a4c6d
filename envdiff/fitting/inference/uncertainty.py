"""The standard errors that a fit can give, and why it cannot give others. Nothing is computed until asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, suggest
from envdiff.base.fits import Estimate, Fit
from envdiff.base.values import Array
from envdiff.fitting.inference.curvature import Curvature, is_undetermined, reciprocal
from envdiff.fitting.inference.gradients import Doubt, Gradients
from envdiff.fitting.inference.resuming import resumed
from envdiff.fitting.inference.scores import Scores
from envdiff.fitting.minimum.method import Model
from envdiff.fitting.minimum.verdicts import name_of
from envdiff.tables.schema import SCALAR

_FEW_VALUES = 8  # so many take a solve each, which spares a factorisation
_CHEAP_SECONDS, _MOST_SECONDS = 1, 100  # estimated: of the summary's errors, and of those that a script asks for
_VANISHED = 1e-12  # of a plain variance: a robust one below this comes from residuals that are 0 by construction

_UNDETERMINED = (
    "the data does not determine it, since other values of the parameters give the same loss. "
    "Ask for a difference or a fitted value, or drop one of the parameters that trade off"
)
_CURE_OF_ONE = 'Use `errors: "likelihood"` with a loss that is one, or a random effect'


class Exclusion(NamedTuple):
    entries: Array  # nothing that depends on these has an error
    reason: str  # in which `{}` stands for an entry's name


class Uncertainty:
    def __init__(
        self, model: Model, curvature: Curvature, scores: Scores | None, exclusions: Callable[[], list[Exclusion]]
    ) -> None:
        """Without scores, the errors are the likelihood's."""
        self.model, self.curvature, self.scores, self.exclusions = model, curvature, scores, functools.cache(exclusions)
        numbers = model.problem.by_parameter(np.arange(model.objective.size))
        self.entries = {each.variable: own for each, own in zip(model.problem.parameters, numbers, strict=True)}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Forgotten, ()  # it holds machine code, and all the training data

    def _name(self, entry: int) -> str:
        number = next(number for number, own in enumerate(self.entries.values()) if len(own) and entry <= own[-1])
        return name_of(self.model.problem, number, entry - int(list(self.entries.values())[number][0]))

    def errors(self, gradients: Gradients) -> tuple[Array, list[Doubt]]:
        def doubt(exclusion: Exclusion) -> Doubt:
            def reason(line: int) -> str:
                entry = int(((gradients.row(line) != 0) & exclusion.entries).argmax())
                return exclusion.reason.replace("{}", self._name(entry))

            return Doubt(gradients.sizes(1.0 * exclusion.entries) != 0, reason)

        with resumed(self.model):
            doubts = [doubt(each) for each in self.exclusions() if each.entries.any()]
            wanted = np.flatnonzero(~np.any([~gradients.moves(), *(each.lines for each in doubts)], axis=0))
            errors = np.zeros(gradients.direct.shape[0])
            if len(wanted):
                direct, totals = map(self.curvature.from_script, (gradients.direct[wanted], gradients.totals))
                variances, found = self._variances(Gradients(direct, gradients.shares[wanted], totals))
                errors[wanted] = np.sqrt(np.maximum(variances, 0))
                doubts += [Doubt.among(wanted[lines], len(errors), reason) for lines, reason in found]
        return errors, doubts

    def _variances(self, gradients: Gradients) -> tuple[Array, list[tuple[Array, str]]]:
        count = gradients.direct.shape[0]
        if count > _FEW_VALUES and (factorised := self.curvature.factorised):
            from envdiff.fitting.inference import many

            inverse, workers = factorised.inverse, self.model.objective.workers
            if self.scores:
                variances = self.scores.correction * many.of_sandwich(gradients, inverse, self.scores.matrix, workers)
            else:
                variances = many.of_likelihood(gradients, inverse, workers)
            plain = gradients.squares(reciprocal(self.curvature.scale))
            undetermined = is_undetermined(gradients.times(factorised.nulls), plain)
        elif (found := self._by_solves(gradients)) is None:
            reason = "too many entries meet one another for so many errors. Ask for those of a few lines, under `where`"
            return np.zeros(count), [(np.ones(count, bool), reason)]
        else:
            variances, undetermined = found
        reasons = [(undetermined, _UNDETERMINED)]
        if self.scores:
            has_vanished = variances < _VANISHED * gradients.squares(self.scores.plain_variances)
            reasons.append((has_vanished, f"its robust error would rest on one line or cluster. {_CURE_OF_ONE}"))
        return variances, reasons

    def _by_solves(self, gradients: Gradients) -> tuple[Array, Array] | None:
        """One for each value, or if those are many, for each entry that they use."""
        count, size = gradients.direct.shape
        if count > _FEW_VALUES and len(used := gradients.used()) < count and self._takes(len(used)) <= _MOST_SECONDS:
            covariance = self._matrix([_unit(size, entry) for entry in used])
            if not np.isnan(covariance).any():
                rows = gradients.direct[:, used].toarray() + gradients.shares @ gradients.totals[:, used]
                return np.einsum("ij,ij->i", rows @ covariance, rows), np.zeros(count, bool)
        if count > _FEW_VALUES and self._takes(count) > _MOST_SECONDS:
            return None
        variances = np.array([self._matrix([gradients.row(line)])[0, 0] for line in range(count)])
        return variances, np.isnan(variances) & np.isfinite(gradients.sizes(np.ones(size)))

    def _takes(self, solves: int) -> float:
        return solves * self.curvature.seconds_to_solve

    def _matrix(self, rows: Sequence[Array]) -> Array:
        """The covariance of some combinations of the coordinates. It is NaN for those that are undetermined."""
        solutions = [self.curvature.solve(row) for row in rows]
        known = [number for number, solution in enumerate(solutions) if solution is not None]
        matrix, found = np.full((len(rows),) * 2, np.nan), np.array([solutions[number] for number in known])
        if known and self.scores:
            influences = np.array([self.scores.along(solution) for solution in found])
            matrix[np.ix_(known, known)] = self.scores.correction * influences @ influences.T
        elif known:
            matrix[np.ix_(known, known)] = found @ np.array([rows[number] for number in known]).T
        return (matrix + matrix.T) / 2

    def covariance(self, names: Sequence[str]) -> Array:
        entries, size = (
            {str(each).lower(): own for each, own in self.entries.items() if "#" not in each.key},
            self.model.objective.size,
        )
        names = [names] if isinstance(names, str) else names
        for name in (name for name in names if name.lower() not in entries):
            raise EnvdiffError(f"This block has no parameter `{name}`.{suggest(name, map(str, self.entries))}")
        chosen = np.concatenate([np.zeros(0, np.intp), *(entries[name.lower()] for name in names)])
        width = 3 * size + 2 * (self.scores.count if self.scores else 0)
        limits.require_memory(8 * len(chosen) * width, f"The covariance of {len(chosen):,} entries", None)
        with resumed(self.model):
            for refusal in (each for each in self.exclusions() if each.entries.all() and "{}" not in each.reason):
                raise EnvdiffError(f"This fit has no covariance: {refusal.reason}.")
            is_excluded = np.any([each.entries for each in self.exclusions()], axis=0)[chosen]
            rows = [self.curvature.from_script(_unit(size, entry)) for entry in chosen[~is_excluded]]
            matrix = np.full((len(chosen),) * 2, np.nan)
            matrix[np.ix_(~is_excluded, ~is_excluded)] = self._matrix(rows)
        return matrix

    def estimates(self, values: dict[str, float]) -> Iterator[tuple[str, Estimate]]:
        """Of the scalar parameters."""
        size, is_cheap = self.model.objective.size, self._takes(len(values)) <= _CHEAP_SECONDS
        for variable, own in self.entries.items():
            if variable.table is SCALAR and (name := str(variable)) in values:
                row = Gradients(_unit(size, own[0])[None], np.zeros((1, 0)), np.zeros((0, size)))
                [error], doubts = self.errors(row) if is_cheap else (np.array([np.nan]), [])
                is_defined = np.isfinite(error) and not any(doubt.lines[0] for doubt in doubts)
                yield name, Estimate(values[name], float(error) if is_defined else None)


class _Forgotten:
    def covariance(self, names: Sequence[str]) -> Array:
        raise EnvdiffError("A fit that was pickled keeps its `estimates`, but no covariance. Ask for it before.")


def _unit(size: int, entry: int) -> Array:
    vector = np.zeros(size)
    vector[entry] = 1
    return vector


def robust_exclusions(scores: Scores, is_clustered: bool) -> list[Exclusion]:
    what = "cluster" if is_clustered else "line"
    if scores.count > 1:
        return [
            Exclusion(
                scores.is_lonely, f"a robust error needs several {what}s, and just one informs {{}}. {_CURE_OF_ONE}"
            )
        ]
    cure = "Choose another key" if is_clustered else "Make the block go over the table of the observations"
    cure += ', or if its loss is a negated log-likelihood, add `errors: "likelihood"`'
    reason = f"a robust error needs several {what}s, and the block has one. {cure}"
    return [Exclusion(np.ones(scores.objective.size, bool), reason)]


def errors_after(fit: Fit, gradients: Gradients) -> tuple[Array, list[Doubt]]:
    if isinstance(fit.uncertainty, Uncertainty):
        return fit.uncertainty.errors(gradients.widened(fit.uncertainty.model.objective.size))
    if fit.method in ("newton", "lbfgs"):
        why = "stopped short of its minimum. Its summary says why"
    else:
        why = "took steps, which end near a minimum at best. Drop its step options, and any draws, rounding or `noGrad`"
    return np.zeros(gradients.direct.shape[0]), [
        Doubt(gradients.moves(), lambda _: f"the block on line {fit.line} {why}")
    ]
