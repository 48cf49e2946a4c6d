"""The marginal loss, by Laplace's approximation: the joint loss at the effects' modes, plus half a log-determinant.

It is a function of the *fixed* entries: those that are not random effects.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.inference.curvature import NO_RIDGE
from envdiff.fitting.inference.determinant import DeterminantSlopes, log_determinant
from envdiff.fitting.inference.inverse import Inverse
from envdiff.fitting.inference.priors import Effect, floors_for
from envdiff.fitting.minimum.factors import Factor, partition
from envdiff.fitting.minimum.method import Model
from envdiff.fitting.minimum.search import Box, Search
from envdiff.fitting.minimum.solve import natural_units
from envdiff.fitting.objective.total import EPSILON, Expansion

_ITERATIONS_TO_MODES = 200


class Marginal:
    def __init__(self, model: Model, effects: list[Effect]) -> None:
        self.objective, self.effects, size = model.objective, effects, model.objective.size
        self.is_effect = self.mask(*(each.entries for each in effects)) & self.objective.touched
        self.is_floor = self.mask(np.array([each.floor for each in effects]))
        self.fixed = np.flatnonzero(self.objective.touched & ~self.is_effect & ~self.is_floor)
        self.partition = partition(self.objective, self.is_effect)
        everywhere = Box(np.full(size, -np.inf), np.full(size, np.inf))
        self.search = Search(self.objective, everywhere, np.zeros(size), natural_units(self.objective))

    def mask(self, *entries: Array) -> Array:
        return np.isin(np.arange(self.objective.size), np.concatenate(entries))

    @functools.cached_property
    def slopes(self) -> DeterminantSlopes:
        return DeterminantSlopes(self.objective, self.is_effect)

    def resolutions(self, here: Expansion) -> Array:
        """For each effect, the error that a typical entry would have from the data alone. It is 0 without data."""
        objective, found = self.objective, []
        shares = objective.each(lambda part, at: part.design.squares_times(at.bends), here.parts)
        floors = [set(part.design.dense_entries[self.is_floor[part.design.dense_entries]]) for part in objective.parts]
        of_data = objective.total_of(share for share, own in zip(shares, floors, strict=True) if not own)
        for effect in reversed(self.effects):
            entries = effect.entries[self.is_effect[effect.entries]]
            of_law = objective.total_of(share for share, own in zip(shares, floors, strict=True) if effect.floor in own)
            precision = of_data[entries].sum()
            found.append(np.sqrt(len(entries) / precision) if precision > 0 else 0.0)
            if precision > 0:  # an effect passes its data on to those in its mean, blurred by its deviation
                of_data += of_law * precision / (precision + of_law[entries].sum())
        return np.array(found[::-1])

    def at_modes(self, *starts: Array, slack: float = 0) -> Laplace | None:
        """The starts differ in their effects only. None where the marginal loss is undefined."""
        losses = [self.objective.losses(start).sum() for start in starts]
        if not np.isfinite(min(losses)):
            return None
        search = self.search
        search.point, search.frozen = starts[int(np.argmin(losses))], ~self.is_effect
        search.run(np.ones(search.by.count, bool), _ITERATIONS_TO_MODES, slack)
        return None if search.is_stuck.any() else self.at(search.point)

    def at(self, point: Array) -> Laplace | None:
        """For a point whose effects are at their modes already, up to the square of a small step."""
        here = self.objective.expand(point)
        if not np.isfinite(here.losses).all():
            return None
        factor = Factor(here.hessian, self.partition, self.is_effect, here.scale, NO_RIDGE * here.scale)
        value = float(here.losses.sum()) + log_determinant(factor) / 2
        return Laplace(self, here, factor, value) if np.isfinite(value) else None


@dataclass(eq=False)
class Laplace:
    """The approximation at one point. Its vectors are over the fixed entries."""

    marginal: Marginal
    here: Expansion
    factor: Factor
    rough_value: float

    @functools.cached_property
    def shortfall(self) -> float:
        """Twice what the joint loss has left to gain from the effects."""
        return -float(self.here.gradient @ self._to_modes)

    @functools.cached_property
    def value(self) -> float:
        """Corrected for the way that is left to the modes."""
        return self.rough_value + (self._of_determinant @ self._to_modes - self.shortfall) / 2

    @functools.cached_property
    def rounding(self) -> float:
        """By how much the value may be off: through its sums, and through the log-determinant's condition."""
        factor = self.factor
        roots = [each.roots for each in factor.interior] + ([factor.border_root] if len(factor.parts.border) else [])
        return EPSILON * float(self.here.magnitudes.sum() + sum(np.square(each).sum() for each in roots))

    @property
    def values(self) -> Array:
        return self.here.point[self.marginal.fixed]

    @functools.cached_property
    def inverse(self) -> Inverse:
        return Inverse.of(self.factor)

    @functools.cached_property
    def _of_determinant(self) -> Array:
        return self.marginal.slopes.at(self.here, self.inverse)

    @functools.cached_property
    def gradient(self) -> Array:
        """It counts how the modes move, and so also corrects for what is left of their error."""
        direct = self.here.gradient + self._of_determinant / 2
        return (direct - self.here.hessian @ self.factor.solve(direct))[self.marginal.fixed]

    @functools.cached_property
    def following(self) -> Array:
        """A column for each fixed entry: how all entries move with it, as the effects stay at their modes."""
        fixed, columns = self.marginal.fixed, self.here.hessian[:, self.marginal.fixed]
        following = -self.inverse.times(columns if isinstance(columns, np.ndarray) else columns.toarray())
        following[fixed, np.arange(len(fixed))] = 1
        return following

    @functools.cached_property
    def joint_curvature(self) -> Array:
        """The Hessian of the marginal loss, but for its log-determinant."""
        return np.asarray(self.here.hessian[self.marginal.fixed] @ self.following)

    @functools.cached_property
    def _to_modes(self) -> Array:
        return -self.factor.solve(self.here.gradient)

    @property
    def modes(self) -> Array:
        return self.here.point + self._to_modes

    def moved_to(self, values: Array, follows: bool = True) -> Array:
        point = self.modes + self.following @ (values - self.values) if follows else self.modes
        point[self.marginal.fixed] = values
        return point

    @functools.cached_property
    def resolutions(self) -> Array:
        return self.marginal.resolutions(self.here)

    def refloored(self) -> Laplace:
        """With floors that suit the resolutions here. A floor that is about right stays, and so does the loss."""
        point, is_floor = self.modes, self.marginal.is_floor
        wanted = floors_for(self.resolutions)
        is_off = np.abs(np.log2(wanted / point[is_floor])) > 1
        if not is_off.any():
            return self
        point[is_floor] = np.where(is_off, wanted, point[is_floor])
        if self.marginal.objective.losses(point).sum() == self.marginal.objective.losses(self.modes).sum():
            self.here.point[is_floor] = point[is_floor]  # no deviation is near either floor
            return self
        return self.marginal.at_modes(point) or self
