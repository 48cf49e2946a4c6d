"""Finds the directions that a Hessian barely sees, by taking from a random one all that it can account for.

Such a direction is *null* if it moves no predictor, as with two copies of a column. It is *blurred* if it moves them a
little, as with timestamps beside an intercept: other coordinates would see it. Otherwise the model itself is level
along it, as `a * b` is.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.search import TIGHT, Search
from envdiff.fitting.objective.total import Expansion

# Curvatures are on a diagonal of 1s.
_WEAK = 1e-11  # the Hessian's own rounding blurs this much
_BESIDE_A_VALLEY, _MOST_BESIDE_A_VALLEY = 10, 1e-6  # the curvature there for each unit of distance, and its limit
_INTRINSIC = 1e-9  # a weak direction that moves the predictors more than this owes nothing to the design
_FAINT = 1e-3  # what is left of a random direction that has no weak part
_NULL, _NULL_OF_COUNTS = 1e-26, 1e-7  # shares of a direction's squares that a design may leave, and still not see it
_INVOLVED = 1e-4  # of the largest part of a weak direction
_HIDDEN = 1e-13  # of the loss: a smaller gain moves no entry by a millionth of its spread
_MOST_ROUNDS = 6


class Weakness(NamedTuple):
    direction: Array  # zeros where there is none
    weights: Array  # its parts' sizes, in like units
    is_blurred: Array  # this and the next: for each component
    hides_gain: Array  # loose iterative solves have overlooked a way down


class _Direction:
    """A direction, and for each component what the Hessian makes of it."""

    def __init__(self, here: Expansion, vector: Array, counts: list[Any], blur: Array) -> None:
        objective, by = here.objective, here.objective.components
        self.here, self.vector, self.product = here, vector, here.times(vector)
        self.weights = np.abs(np.sqrt(here.scale) * vector)
        self.size = by.total(self.weights**2)
        self.involved = self.weights > _INVOLVED * by.spread(by.largest(self.weights))
        self.is_left, self.is_null = self.size > _FAINT**2, np.zeros(by.count, bool)
        curvature = np.abs(by.total(vector * self.product)) / self.size
        if (self.is_left & (curvature < _NULL_OF_COUNTS)).any():
            has_numbers = by.any(self.involved & (objective.squares != objective.uses))  # as no category has
            threshold = np.where(has_numbers, _NULL, _NULL_OF_COUNTS)
            seen = objective.each(lambda part, own: part.by_element(part.design.times(vector) ** 2) * own, counts)
            self.is_null = objective.by_component(seen) < threshold * by.total(objective.squares * vector**2)
        self.is_weak = self.is_left & (self.is_null | (curvature < _WEAK + blur))
        self.is_open = self.is_left & ~self.is_null

    def is_blurred(self) -> Array:
        objective, is_blurred = self.here.objective, self.is_weak & self.is_open & self.here.objective.has_blocks
        if not is_blurred.any():
            return is_blurred
        bent = objective.each(
            lambda part, at: part.by_element(part.design.times(self.vector) ** 2 * at.bends), self.here.parts
        )
        return is_blurred & (objective.by_component(bent) < _INTRINSIC * self.size)


def find_weakness(search: Search, here: Expansion, free: Array, has_ended: bool) -> Weakness:
    by, solvers, free = search.by, search.solvers, free & (here.scale > 0)
    blur = _blur_of_valleys(search, here, free) if has_ended else np.zeros(by.count)
    was_loose, kept = (search.loosest > TIGHT) & (not solvers.factorises or solvers.kept is not None), solvers.kept
    solver, counts = solvers.at(here, free, by.spread(blur) * here.scale), _elements_that_count(search, here)
    rng = np.random.default_rng(0)
    random = rng.choice([-1, 1], len(free)) * rng.uniform(0.5, 1.5, len(free))
    found = _Direction(here, np.where(free, random / np.sqrt(here.scale), 0), counts, blur)
    is_hard = np.zeros(by.count, bool)  # for an iterative solver
    for _ in range(_MOST_ROUNDS):
        if not found.is_open.any():
            break
        found = _Direction(here, found.vector - solver.solve(found.product * free, TIGHT), counts, blur)
        is_hard |= found.is_open | (solvers.kept is not kept)
    if (hides_gain := is_hard & was_loose & has_ended).any():
        gradient = here.gradient * free * by.spread(hides_gain)
        hides_gain &= (
            by.total(gradient * solver.solve(gradient, TIGHT)) > search.noise(here) + _HIDDEN * here.magnitudes
        )
    involved = found.involved & by.spread(found.is_weak)
    return Weakness(found.vector * involved, found.weights * involved, found.is_blurred(), hides_gain)


def _blur_of_valleys(search: Search, here: Expansion, free: Array) -> Array:
    """A curved valley is level only on its very floor. With one predictor to an element, valleys are straight."""
    if here.objective.is_regression:
        return np.zeros(search.by.count)
    distance = search.by.largest(np.where(free, np.abs(here.gradient) / (here.scale * search.sizes), 0))
    return np.minimum(_BESIDE_A_VALLEY * distance, _MOST_BESIDE_A_VALLEY)


def _elements_that_count(search: Search, here: Expansion) -> list[Any]:
    """An element with an entry that ran away is past caring for the others."""
    gone = (search.frozen & search.objective.touched) * 1.0
    is_any = bool(gone.any())
    return here.objective.each(lambda part: part.by_element(part.design.pattern().times(gone)) == 0 if is_any else 1)
