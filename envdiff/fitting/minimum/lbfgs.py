"""L-BFGS: between measurements of the curvature, the last few steps and their changes of gradient correct it."""

from __future__ import annotations

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.solvers import Solver
from envdiff.fitting.objective.components import Components

MEMORY = 8  # steps, after which the curvature is measured again
_FLATTEST_PAIR = 1e-8  # a pair whose step and change of gradient are this close to orthogonal says nothing
_INNER_TOLERANCE = 0.1


class Secants:
    """Nocedal's two loops, around a first guess at the inverse Hessian. Each component has its own coefficients."""

    def __init__(self, guess: Solver, by: Components) -> None:
        self.guess, self.by = guess, by
        self.pairs: list[tuple[Array, Array, Array]] = []
        self.downhill, self.is_exact = guess.downhill * 0, False

    def learn(self, step: Array, change: Array) -> None:
        agreement = self.by.total(step * change)
        is_sound = agreement > _FLATTEST_PAIR * self.by.total(np.abs(step * change))
        self.pairs.append((step, change, np.where(is_sound, 1 / agreement, 0)))

    def solve(self, vector: Array, tolerance: object = None) -> Array:
        by, weights = self.by, []
        for step, change, inverse in reversed(self.pairs):
            weights.append(by.spread(inverse * by.total(step * vector)))
            vector = vector - weights[-1] * change
        vector = self.guess.solve(vector, _INNER_TOLERANCE)
        for (step, change, inverse), weight in zip(self.pairs, reversed(weights), strict=True):
            vector = vector + (weight - by.spread(inverse * by.total(change * vector))) * step
        return vector
