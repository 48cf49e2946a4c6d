"""Minimises the marginal loss over the fixed entries: a projected Newton search that measures curvature sparingly.

Each gradient costs a factorisation. So a curvature is kept, with secant updates, for as long as it predicts well. The
search ends only on one that was measured afresh.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.inference.marginal import Laplace
from envdiff.fitting.inference.priors import FLOOR
from envdiff.fitting.inference.quadratic import FLAT, Quadratic, measure
from envdiff.fitting.minimum.search import Box
from envdiff.fitting.minimum.solve import Ending, natural_units

# These are gains in log-likelihood.
_SETTLED = 1e-10  # leaves 1e-5 of a standard error, which the last step squares
_UNSEEN, _SAFETY = 1e-7, 100  # may be hidden by the modes' error; and a factor on the estimate of rounding
_CLEAR = 1e-3  # neither can hide this
_SLACK = 1e-2  # the modes need be no better than this, or this share of a smaller gain

_SUFFICIENT, _WORTH_DOUBLING = 0.1, 0.6  # of the gain that the slope promises. A parabola gains half
_TRUSTED_ERROR, _TRUSTED_MOVE = 0.3, 0.25  # of the predicted gain, and of a deviation, for a curvature to be kept
_LONGEST_MOVE, _SMALLEST_SHRINK = 4.0, 0.25  # of a deviation, in one step
_RESOLVED = 0.5  # resolutions: below this, the loss in a deviation is more like a parabola around 0
_FLOORS = 3  # below so many, a deviation is 0
_POLISHES = 3
_MOST_TRIALS = 30
_ALWAYS_MEASURED, _SECONDS_TO_MEASURE = 24, 2  # entries; and for more, an estimate of the time that is worth it
_SECONDS_PER_GRADIENT, _PASSES_PER_GRADIENT, _SECONDS_PER_DENSE_OPERATION = 4e-3, 40, 1e-10
_ROUGH_ITERATIONS = 15  # after these, every curvature is measured in full
_FAR, _INVOLVED = 1e-2, 1e-3  # of an entry's size, and of a direction's largest part


class OuterSearch:
    model: Quadratic  # the latest

    def __init__(self, at: Laplace, box: Box, frozen: Array) -> None:
        """The box and the mask are over the fixed entries."""
        self.at, self.marginal, self.box, self.runaway = at, at.marginal, box, frozen
        self.units = natural_units(self.marginal.objective)[self.marginal.fixed]
        self.is_spread = self.marginal.mask(*(each.spreads for each in self.marginal.effects))[self.marginal.fixed]
        self.point, self.polishes = at.modes, _POLISHES

    @property
    def resolutions(self) -> Array:
        """Of the entries that are deviations, and else 0."""
        found = np.zeros(self.marginal.objective.size)
        for effect, resolution in zip(self.marginal.effects, self.at.resolutions, strict=True):
            found[effect.deviations] = resolution
        return found[self.marginal.fixed]

    @property
    def sizes(self) -> Array:
        resolutions = self.resolutions
        return np.maximum(np.abs(self.at.values), np.where(resolutions > 0, resolutions, self.units))

    @property
    def unseen(self) -> float:
        return min(_UNSEEN + _SAFETY * self.at.rounding, _CLEAR)

    def measured(self, free: Array, is_whole: bool) -> Quadratic:
        return measure(self.at, self.box, free, self.sizes * self.is_spread, is_whole)

    @property
    def _measures_all(self) -> bool:
        """Otherwise the log-determinant's curvature is measured for the deviations only, until errors are asked for."""
        count, objective = int((~self.runaway).sum()), self.marginal.objective
        dense = len(self.marginal.partition.border) ** 3 * _SECONDS_PER_DENSE_OPERATION
        seconds = _SECONDS_PER_GRADIENT + _PASSES_PER_GRADIENT * objective.product_seconds + dense
        return count <= _ALWAYS_MEASURED or count * seconds <= _SECONDS_TO_MEASURE

    def run(self, on_iteration: Callable[[], object]) -> Ending:
        model: Quadratic | None = None
        patience, promised = _ROUGH_ITERATIONS, np.inf
        while True:
            at, earlier = self.at.refloored(), promised
            free = ~self.runaway & ~self.box.holds(at.values, at.gradient)
            is_fresh = model is None or at is not self.at or bool((model.free != free).any())
            self.at, patience = at, patience - 1
            if model is None or is_fresh:
                model = self.measured(free, self._measures_all and (patience < 0 or earlier < _CLEAR))
            self.model, (step, promised) = model, self._newton(model)
            is_proof = is_fresh and (model.is_whole or not self._measures_all)

            if promised < _SETTLED or earlier / 2 < promised < self.unseen:
                if not is_proof:
                    model = None
                    continue
                if not (self._polish(model) or self._leave_saddle(model)):
                    return self._verdict(model, model.basis @ step)
                model = None
            elif is_fresh and self._leap(model):
                model = None
            elif length := self._along(model.basis @ step, promised):
                model = self._kept(model, at, length * step, promised * length * (1 - length / 2))
            elif is_proof:
                return self._ending(unsettled=free)
            else:
                model, patience = None, 0 if is_fresh else patience
            self.point = self.at.modes
            on_iteration()

    def _newton(self, model: Quadratic) -> tuple[Array, float]:
        slopes = self.at.gradient @ model.basis
        step = -np.linalg.solve(model.convex(), slopes)
        return step, self.at.shortfall - float(slopes @ step)

    def _leap(self, model: Quadratic) -> bool:
        """Tries a long step, if a deviation is far off. The loss in one is no parabola, but about `a log(v) + b / v`.

        Here v is the deviation's square plus its resolution's. Where Newton's step in log(v) is d, that function has
        its minimum at `v / (1 - d)`.
        """
        at, resolutions = self.at, self.resolutions
        is_resolved = (resolutions > 0) & (at.values > _RESOLVED * resolutions) & model.free
        leaps = np.asarray(model.basis[is_resolved].any(axis=0))  # each has a direction of its own
        values, slopes, units = at.values[is_resolved], at.gradient[is_resolved], model.basis[is_resolved].sum(axis=1)
        widening = 1 + (resolutions[is_resolved] / values) ** 2  # v over the deviation's square
        bends = model.matrix.diagonal()[leaps] / units**2 * values * widening + slopes * (2 - widening)
        squares = widening / np.maximum(1 + 2 * slopes / np.abs(bends), _LONGEST_MOVE**-2) - (widening - 1)
        ratios = np.sqrt(np.clip(squares, _SMALLEST_SHRINK**2, _LONGEST_MOVE**2))
        if not np.abs(ratios - 1).max(initial=0) > _TRUSTED_MOVE / 2:
            return False
        moves, rest = values * (ratios - 1), model.without(leaps)
        pulls = at.gradient @ rest.basis + model.matrix[~leaps][:, leaps] @ (moves / units)
        step = -rest.basis @ np.linalg.solve(rest.convex(), pulls)
        step[is_resolved] = moves
        found = self._tried(step, slack=_SLACK)
        self.at = found if found and found.value < at.value - _CLEAR else at
        return self.at is found

    def _kept(self, model: Quadratic, before: Laplace, step: Array, predicted: float) -> Quadratic | None:
        moves, gain = self.at.values - before.values, before.value - self.at.value
        is_projected = not np.allclose(before.values + model.basis @ step, self.at.values, 1e-12, 0)
        is_far = (np.abs(moves) > _TRUSTED_MOVE * self.sizes)[self.is_spread].any()
        if is_projected or is_far or abs(gain - predicted) > _TRUSTED_ERROR * predicted + self.unseen:
            return None
        return model.updated(step, self.at.gradient - before.gradient)

    def _projected(self, step: Array) -> Array:
        """A deviation that sinks to its floor is 0."""
        values, resolutions = self.at.values + step, self.resolutions
        is_sunk = ((step < 0) | (self.at.values == 0)) & (resolutions > 0) & (values < _FLOORS * FLOOR * resolutions)
        return self.box.clip(np.where(is_sunk, 0, values))

    def _tried(self, step: Array, is_tiny: bool = False, slack: float = 0) -> Laplace | None:
        values = self._projected(step)
        if is_tiny:
            return self.marginal.at(self.at.moved_to(values))
        return self.marginal.at_modes(self.at.moved_to(values), self.at.moved_to(values, follows=False), slack=slack)

    def _along(self, step: Array, promised: float) -> float:
        """Shortens the step until it gains enough, or doubles it while it gains more. Gives its length, or 0."""
        at, resolutions, relative = self.at, self.resolutions, np.abs(step) / self.sizes
        # The slope at a deviation of 0 is 0, so a step that lands there from afar would learn nothing.
        shrinks = (step < 0) & (resolutions > 0) & (at.values > resolutions)
        limits = np.where(shrinks, 1 - _SMALLEST_SHRINK, _LONGEST_MOVE)[self.is_spread] / relative[self.is_spread]
        longest = float(limits.min(initial=np.inf))
        length, is_tiny = min(1.0, longest), promised < _CLEAR and relative.max() < _FAR
        for _ in range(_MOST_TRIALS):
            found = self._tried(length * step, is_tiny, _SLACK * min(promised, 1))
            gain, slope = (
                at.value - (found.value if found else np.inf),
                at.gradient @ (at.values - self._projected(length * step)),
            )
            if found and (gain > _SUFFICIENT * max(slope, 0) or (promised < self.unseen and gain > -self.unseen)):
                break
            length *= 0.3
        else:
            return 0
        while (
            length >= 1
            and gain > _WORTH_DOUBLING * slope + self.unseen * (relative.max() < _FAR)
            and 2 * length <= min(longest, 2**10)
        ):
            further = self._tried(2 * length * step)
            if not further or further.value >= found.value:
                break
            found, length, slope = further, 2 * length, 0
        self.at = found
        return length

    def _polish(self, model: Quadratic) -> bool:
        """Where entries trade off along a curve, the slope that is left passes for curvature. A step removes it."""
        at, is_blurred = self.at, model.is_blurred
        if not is_blurred.any() or not self.polishes:
            return False
        step = model.basis[:, ~is_blurred] @ self._newton(model.without(is_blurred))[0]
        self.at, self.polishes = self._tried(step, is_tiny=True) or at, self.polishes - 1
        return True

    def _leave_saddle(self, model: Quadratic) -> bool:
        values, vectors = model.spectrum()
        if not len(values) or values[0] > -FLAT:
            return False
        direction = model.basis @ vectors[:, 0]
        for length in (sign * 4.0**-power for power in range(5) for sign in (1, -1)):
            if (found := self._tried(length * direction)) and found.value < self.at.value - self.unseen:
                self.at = found
                return True
        return False

    def _verdict(self, model: Quadratic, step: Array) -> Ending:
        """Where the loss is flat, a wall on one side only means that the entry ran away. Else entries trade off."""
        values, vectors = model.spectrum()
        lengths = np.sqrt(np.square(np.hstack([model.basis, model.nulls])).sum(axis=1))

        def involved(direction: Array) -> Array:
            parts = np.nan_to_num(np.abs(direction) / lengths)
            return np.asarray(parts > _INVOLVED * parts.max())

        runaway = self.runaway | (np.abs(step) > _FAR * self.sizes)
        trading = np.any([np.zeros(len(step), bool), *map(involved, model.nulls.T)], axis=0)
        for direction in (model.basis @ vectors[:, np.abs(values) < FLAT]).T:
            probe = direction / np.max(np.abs(direction) / self.sizes)
            sides = [self._tried(side * probe) for side in (1, -1)]
            walls = sum(not side or side.value > self.at.value + _CLEAR for side in sides)
            if walls == 1 and np.isinf(self.box.lower[involved(direction)]).all():
                runaway = runaway | involved(direction)
            else:
                trading = trading | involved(direction)
        self.point = self.at.moved_to(self._projected(step * ~runaway))
        self.runaway = runaway
        return self._ending(trading=trading & ~runaway)

    def _ending(self, unsettled: Array | bool = False, trading: Array | bool = False) -> Ending:
        masks = np.zeros((4, self.marginal.objective.size), bool)
        for mask, own in zip(masks, (self.runaway, unsettled, False, trading), strict=True):
            mask[self.marginal.fixed] = own
        return Ending(*masks[:3], ~self.marginal.objective.touched & ~self.marginal.is_floor, masks[3])  # type: ignore[call-arg]
