"""Fits a block that has random effects: finds a start, maximises the marginal likelihood, and reports."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError
from envdiff.base.fits import Finding
from envdiff.base.values import Array
from envdiff.fitting.history import History
from envdiff.fitting.inference.curvature import LARGEST_DENSE, Factorised, is_undetermined, reciprocal
from envdiff.fitting.inference.marginal import Laplace, Marginal
from envdiff.fitting.inference.outer import OuterSearch
from envdiff.fitting.inference.priors import Effect, floors_for, with_priors
from envdiff.fitting.inference.quadratic import FLAT, Quadratic
from envdiff.fitting.inference.summary import exclusions_of
from envdiff.fitting.inference.uncertainty import Uncertainty
from envdiff.fitting.minimum.continuation import Widths
from envdiff.fitting.minimum.curves import Means
from envdiff.fitting.minimum.method import Model, modelled, open_entries, training_lines
from envdiff.fitting.minimum.search import Box, Stop
from envdiff.fitting.minimum.solve import Solution
from envdiff.fitting.minimum.starts import improved, minimise
from envdiff.fitting.minimum.verdicts import about_ending
from envdiff.fitting.problem import Outcome, Problem
from envdiff.fitting.step import find_inexact, record_penalty, record_step

_MOST_ITERATIONS = 300
_MOST_FIXED = 2000  # entries: their curvature is a dense matrix
_USUAL_DEVIATIONS = (1, 30)  # in resolutions: where a bare `auto` starts
_NULL_LENGTH = 1e4  # in errors. Measured directions are off by 1e-6, which must not pass for a part along them
_ROUGH = 1e-2  # in log-likelihood: how near the first modes must be
_FADED = 1e-6  # in log-likelihood: the slope of an entry that ran away, times its value


def integrate(problem: Problem) -> Outcome:
    joint, effects = with_priors(problem)
    step = record_step(joint, [each.start for each in joint.parameters])[0]
    for function, span in filter(None, (each and find_inexact(each) for each in (step, record_penalty(joint)))):
        why = "draws at random" if function.is_random else "alters the gradient"
        message = f"Random effects need a fixed loss and its true gradient, but `{function.name}` {why}. Leave it out."
        raise EnvdiffError(message, span)
    with modelled(joint, step) as model:
        marginal = _marginal(model, effects)
        reporter = _Reporter(problem, model)
        model.objective.on_pass = lambda _: reporter.history.report()
        try:
            search = reporter.search = _started(model, marginal)
            ending = search.run(reporter.iterated)
            findings = tuple(about_ending(joint, ending))
        except Stop as stop:
            findings, ending = (Finding("not_converged", str(stop)),), None
        finally:
            reporter.history.report(finished=True)
        reporter.history.amend(*reporter.now())
    uncertainty = None
    if ending and not ending.unsettled.any():
        is_on_bound = (search.point == model.box.lower) | (search.point == model.box.upper)
        exclusions = exclusions_of(ending, is_on_bound)
        uncertainty = Uncertainty(model, _MarginalCurvature(search, is_on_bound), None, lambda: exclusions)
    touched = joint.by_parameter(model.objective.touched)[: len(problem.parameters)]
    return Outcome(
        "newton",
        model.engine,
        reporter.history,
        reporter.values(),
        is_used=[bool(each.any()) for each in touched],
        touched=touched,
        converged=all(finding.kind == "not_identified" for finding in findings),
        findings=findings,
        uncertainty=uncertainty,
    )


def _marginal(model: Model, effects: list[Effect]) -> Marginal:
    objective, span = model.objective, effects[0].span
    if objective.has_kinks:
        message = "Random effects need a smooth loss, but this block has a kink: `abs`, `min`, `max` or an `if` on a"
        raise EnvdiffError(f"{message} parameter. Use `exp` or `softplus` to keep a value above 0.", span)
    if any(part.code.is_shared for part in objective.parts[model.loss_parts :]):
        message = "With so many entries, a law or a penalty cannot aggregate another table for each of them."
        raise EnvdiffError(f"{message} Assign that aggregate to a column before the block.", span)
    if not objective.has_blocks:
        message = "Each line of this block mixes too many entries for random effects to be integrated out."
        raise EnvdiffError(f"{message} Use `penalize` instead.", span)
    marginal = Marginal(model, effects)
    if (count := len(marginal.partition.border)) > LARGEST_DENSE:
        message = f"These effects are crossed on {count:,} entries beside the largest table's, and the limit is"
        raise EnvdiffError(f"{message} {LARGEST_DENSE:,}. Use `penalize` for them instead.", span)
    if (count := len(marginal.fixed)) > _MOST_FIXED:
        message = (
            f"Beside its random effects, this block has {count:,} other entries, and the limit is {_MOST_FIXED:,}."
        )
        raise EnvdiffError(f"{message} Make the largest parameter a random effect too.", span)
    limits.require_memory(4 * 8 * objective.size * count, "Fitting these random effects", span)
    return marginal


def _started(model: Model, marginal: Marginal) -> OuterSearch:
    """First fits the joint loss with the deviations held, which is quick and finds the scale of all the rest."""
    objective, box, fixed, effects = model.objective, model.box, marginal.fixed, marginal.effects
    start = np.concatenate([each.start for each in model.problem.parameters])
    is_held = (marginal.mask(*(each.spreads for each in effects)) & ~marginal.is_effect) | marginal.is_floor
    held = Box(np.where(is_held, start, box.lower), np.where(is_held, start, box.upper))
    solution = Solution(objective, held, start, model.solution(start).units, False)
    widths, is_open = Widths(objective), open_entries(model.problem) & objective.touched
    start = solution.search.point = improved(solution, widths, is_open & ~is_held)
    if not np.isfinite(solution.search.losses.sum() + model.constant):
        raise _undefined_law(model, effects, start) or model.undefined_start(solution.search.point)
    runaway = minimise(solution, widths, is_open & ~is_held).runaway[fixed]
    solution.restart(box.clip(solution.values))

    def near(values: Array) -> Laplace | None:
        """With the deviations and their floors on the scale of the data."""
        point, resolutions = values.copy(), marginal.resolutions(objective.expand(values))
        for effect, resolution in zip(effects, resolutions, strict=True):
            own = effect.deviations[is_open[effect.deviations] & (resolution > 0)]
            point[own] = np.clip(point[own], *(resolution * each for each in _USUAL_DEVIATIONS))
        point[marginal.is_floor] = floors_for(resolutions)
        return marginal.at_modes(box.clip(point), slack=_ROUGH)

    # Where the effects can fit every line, a noise runs to 0 in the joint loss, though not in the marginal one.
    has_collapsed = (np.isfinite(box.lower) & (solution.values < start))[fixed][runaway].any()
    at = None if has_collapsed else near(solution.values)
    if not at or (np.abs(at.gradient * at.values) > _FADED)[runaway].any():
        at, runaway = near(start), np.zeros(len(fixed), bool)
    if not at:
        message = "At the start, the random effects have no single most likely value."
        raise EnvdiffError(f"{message} Choose another, with `auto(mean, 0)`.", effects[0].span)
    return OuterSearch(at, Box(box.lower[fixed], box.upper[fixed]), runaway)


def _undefined_law(model: Model, effects: list[Effect], point: Array) -> EnvdiffError | None:
    for part, losses in zip(model.objective.parts, model.objective.element_losses(point), strict=True):
        for effect in (each for each in effects if each.floor in part.design.dense_entries):
            if not np.isfinite(losses).all():
                message = f"The law of `{effect.variable}` is undefined at the start."
                return EnvdiffError(
                    f"{message} It needs a mean, and a deviation of at least 0, on every line.", effect.span
                )
    return None


class _Reporter:
    """The training loss is the marginal one. Metrics and the validation loss are at the effects' modes."""

    search: OuterSearch

    def __init__(self, problem: Problem, model: Model) -> None:
        self.problem, self.model, engine = problem, model, model.engine
        self.history = History(problem, problem.options.epochs or _MOST_ITERATIONS, self.values, is_open_ended=True)
        self.metrics = Means(model.step, training_lines(problem), engine) if problem.block.metrics else None
        self.validation = Means(model.step, problem.validation, engine) if len(problem.validation) else None
        self.penalty = Means(step, slice(0, 1), engine) if (step := record_penalty(problem)) else None

    def values(self) -> list[Array]:
        return self.model.problem.by_parameter(self.search.point)[: len(self.problem.parameters)]

    def now(self) -> tuple[Array, float | None]:
        joint = self.model.problem.by_parameter(self.search.point)
        loss = self.search.at.value + self.model.constant - (self.penalty.at(self.values())[0] if self.penalty else 0)
        means = [loss / self.problem.training_count, *(self.metrics.at(joint)[1:] if self.metrics else ())]
        return np.array([means]), float(self.validation.at(joint)[0]) if self.validation else None

    def iterated(self) -> None:
        self.history.add(*self.now())
        if self.history.was_stopped or self.history.done >= self.history.epochs:
            cure = "Leave `epochs` out" if self.problem.options.epochs else "Try another start, or fewer effects"
            stopped = f"The fit had not reached a minimum after {self.history.done:,} iteration(s)."
            raise Stop(stopped if self.history.was_stopped else f"{stopped} {cure}.")


class _MarginalCurvature:
    """The effects' own covariance, plus what they inherit from that of the fixed entries."""

    seconds_to_solve = 0.0

    def __init__(self, search: OuterSearch, is_on_bound: Array) -> None:
        self.search, self.free = search, ~search.runaway & ~is_on_bound[search.marginal.fixed]
        if not search.model.is_whole:
            self.seconds_to_solve = np.inf  # for the summary: each fixed entry first takes a factorisation

    @functools.cached_property
    def _model(self) -> Quadratic:
        model = self.search.model
        return model if model.is_whole and (model.free == self.free).all() else self.search.measured(self.free, True)

    @functools.cached_property
    def scale(self) -> Array:
        scale, model = self.search.at.here.scale.copy(), self._model
        scale[self.search.marginal.fixed] = reciprocal(np.square(np.hstack([model.basis, model.nulls])).sum(axis=1))
        return scale

    @functools.cached_property
    def factorised(self) -> Factorised:
        at: Laplace = self.search.at
        values, vectors = self._model.spectrum()
        directions, is_curved = self._model.basis @ vectors, values >= FLAT
        root = at.following @ (directions[:, is_curved] / np.sqrt(values[is_curved]))
        nulls = at.following @ np.hstack([directions[:, ~is_curved], self._model.nulls])
        return Factorised(at.inverse.plus(root), _NULL_LENGTH * nulls)

    def solve(self, vector: Array) -> Array | None:
        inverse, nulls = self.factorised
        return None if is_undetermined(vector @ nulls, vector**2 @ reciprocal(self.scale)) else inverse.times(vector)

    def from_script(self, rows: Any) -> Any:
        return rows
