"""Minimises a loss within bounds, with no tuning, and says honestly whether it got there.

SciPy's L-BFGS-B is only as good as the coordinates that it is given. So the search goes in rounds: measure the
curvature, run L-BFGS-B in coordinates that even it out, and repeat until a fresh round gains nothing.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from envdiff.fitting.terrain import FEW, Curvature, Objective, Sample, Terrain, Vector

_PLATEAU = "the loss levels off where a parameter runs away or loses its effect"
_STUCK = "no step lowers the loss, although its gradient is not zero"


@dataclass(frozen=True)
class Minimum:
    point: Vector
    loss: float
    converged: bool
    reason: str  # why not, as a clause for the user


class _Stopped(Exception):
    """Ends the whole search, for the reason that it carries."""


class _Abandoned(Exception):
    """Ends a later search that has not caught up with an earlier one."""


class _RoundOver(Exception):
    """Leaves SciPy's loop."""


def minimise(
    objective: Objective,
    start: Vector,
    lower: Vector,
    upper: Vector,
    max_iterations: int,
    on_iteration: Callable[[Vector, float], bool],
) -> Minimum:
    """Minimises `objective`, which gives a loss and its gradient, or an infinite loss outside its domain.

    `on_iteration` gets the best point so far, from 1 to `max_iterations` times, and returns True to stop.
    """
    with np.errstate(all="ignore"):
        search = _Search(Terrain(objective, lower, upper), start, max_iterations, on_iteration)
        try:
            reason = search.run()
        except _Stopped as stop:
            reason = str(stop)
    best = search.best
    if not search.iterations:
        on_iteration(best.point, best.loss)
    return Minimum(best.point, best.loss, not reason, reason)


class _Search:
    def __init__(
        self, terrain: Terrain, start: Vector, max_iterations: int, on_iteration: Callable[[Vector, float], bool]
    ) -> None:
        self.terrain = terrain
        self.max_iterations = self.patience = max_iterations
        self.on_iteration = on_iteration
        self.iterations = 0
        self.first = self.best = self.here = self.landmark = terrain.sample(np.asarray(start, dtype=float))
        self.felt = self.first.gradient != 0  # the entries that have had an effect
        self.underflow = 1e-200 * min(1, abs(self.first.loss))
        self.boldness = 0.5  # a round's first step changes no entry by more than this share of its size
        self.margin = 0.0  # by how much a later search must beat `best`
        self.doubtful = False  # whether the last search ended in a level valley
        self.misses = 0  # trial points since the last iteration
        self.kinked = False  # whether a line search of this round has floundered

    def run(self) -> str:
        """Returns why the best point is not a minimum, or nothing if it is."""
        reason = self._settle(self.first)
        # From a poor start the path decides where a search ends, so after a bad end try others.
        if reason == _PLATEAU or self.doubtful:
            reason = self._reconsider(reason, self.first, proportional=True)
        if reason == _PLATEAU and len(self.felt) <= FEW:
            self.boldness /= 10
            reason = self._reconsider(reason, self.first)
        if woken := self.terrain.wake(self.best.point, ~self.felt):
            reason = self._reconsider(reason, woken)
        return reason

    def _reconsider(self, reason: str, start: Sample, proportional: bool = False) -> str:
        """Searches again. The verdict stays with whichever search ends lower."""
        lowest = self.best
        self.patience = min(self.iterations + 2000, self.max_iterations)
        try:
            again = self._settle(start, proportional)
        except _Abandoned:
            return reason
        return reason if self.best is lowest else again

    def _advance(self, there: Sample) -> None:
        if self.iterations >= self.patience and self.here is not self.best:
            raise _Abandoned
        if self.iterations >= self.max_iterations:
            raise _Stopped("it was still improving at the last iteration that `epochs` allows")
        self.iterations += 1
        if self.here is self.best or there.loss < self.best.loss - self.margin:
            self.best = there
        if self.landmark.loss - there.loss > 1e-9 * abs(there.loss) + self.underflow:
            self.landmark = there  # where the loss last fell by more than its last digits or an underflow
        self.here, self.misses = there, 0
        self.felt |= there.gradient != 0
        if self.on_iteration(self.best.point, self.best.loss):
            raise _Stopped("it was stopped early")
        if there.loss < -1e100 * max(1, abs(self.first.loss)):
            raise _Stopped("the loss falls without limit")

    def _settle(self, start: Sample, proportional: bool = False) -> str:
        """Runs rounds from `start` until they gain nothing, and judges where they end."""
        self.here = self.landmark = start
        guess = np.where(start.point != 0, abs(start.point), 1.0)
        doubling = np.nan_to_num(abs(start.loss / start.gradient), posinf=0) * (start.point == 0)
        opening = curvature = self.terrain.curvature(start, guess, np.maximum(guess, doubling))
        unit, length, few = curvature.size, 20, len(guess) <= FEW
        if proportional:  # steps in proportion to the start, blind to curvature
            self._descend(unit, curvature, 200)
            curvature = self.terrain.curvature(self.here, unit, unit)
        while True:
            before, self.kinked = self.here, False
            self._round(curvature, length)
            extent = np.maximum(unit, abs(self.here.point))
            gain = before.loss - self.here.loss
            crawling = few and self.kinked and gain < 1e-4 * abs(before.loss)
            if crawling and self.terrain.cut(self.here, curvature.size, self._advance):
                return self._judge(opening, curvature, enclosed=True)
            still = (abs(self.here.point - before.point) <= 1e-13 * extent).all()
            if still or before.loss - self.here.loss <= curvature.noise:
                if not (lower := self.terrain.below_saddle(self.here, curvature)):
                    return self._judge(opening, curvature, enclosed=False)
                self._advance(lower)
            curvature = self.terrain.curvature(self.here, curvature.size, extent)
            length *= 1 if few else 2

    def _round(self, curvature: Curvature, length: int) -> None:
        if curvature.hessian is None:
            self._descend(curvature.scale, curvature, length)
            return
        # Turned coordinates have no box, so entries on a bound are held, and meeting a bound starts afresh.
        for _ in curvature.size:
            here = self.here
            free = self.terrain.free(here) & self.felt
            while True:
                basis = curvature.whitening(free)
                blocked = self.terrain.blocked(here.point, -basis @ (here.gradient @ basis))
                if not blocked.any():
                    break
                free &= ~blocked
            if not self._descend(basis, curvature, length + len(free)):
                return

    def _descend(self, basis: Vector, curvature: Curvature, length: int) -> bool:
        """Runs L-BFGS-B along the columns of `basis`, or its entries as a diagonal. True if a bound cut it short."""
        from scipy.optimize import Bounds, minimize

        terrain, origin, turned = self.terrain, self.here, basis.ndim == 2
        size, noise = curvature.size, curvature.noise
        times: Any = np.dot if turned else np.multiply
        slope = times(origin.gradient * terrain.free(origin), basis)
        norm = np.hypot.reduce(slope, initial=0.0)
        if not 0 < norm < math.inf:
            return False
        # SciPy's first step has length 1. Make that Newton's step, as far as boldness allows.
        stride = min(norm, self.boldness / abs(times(basis, slope / norm) / size).max())
        basis, unit = basis * stride, norm * stride
        box = None
        if not turned and (np.isfinite(terrain.lower).any() or np.isfinite(terrain.upper).any()):
            box = Bounds((terrain.lower - origin.point) / basis, (terrain.upper - origin.point) / basis)
        trial, height, trial_height, clipped = origin, 0.0, 0.0, False

        def evaluate(position: Vector) -> tuple[float, Vector]:
            nonlocal trial, trial_height, clipped
            here = self.here
            if not position.any():
                return 0.0, times(origin.gradient, basis) / unit
            point = origin.point + times(basis, position)
            if box is not None:
                point = np.select([position <= box.lb, position >= box.ub], [terrain.lower, terrain.upper], point)
            step = point - here.point
            promised = float(abs(here.gradient @ step))
            if promised <= 1e-26 * abs(here.loss) or (abs(step) <= 1e-15 * abs(point)).all():
                raise _RoundOver
            trial = terrain.sample(point)
            inside = (trial.point == point) | (not turned)
            clipped = not inside.all()
            self.misses += 1
            self.kinked |= self.misses > 10
            rise, gradient = trial.loss - here.loss, trial.gradient * inside
            if not rise < 1e3 * promised + noise:
                # A wall would end the line search. Show it a parabola whose lowest point is a quarter of the way.
                rise, gradient = promised, -3 * here.gradient
            elif max(abs(rise), promised) < noise:
                rise = here.rise_to(trial)
            trial_height = height + rise / unit
            if clipped and rise < 0:
                accept(position)
            return trial_height, times(gradient, basis) / unit

        def accept(_: Vector) -> None:
            nonlocal height
            if not trial_height < height:
                raise _RoundOver
            height = trial_height
            self._advance(trial)
            if clipped:
                raise _RoundOver

        options = {"ftol": 0, "gtol": 0, "maxiter": length, "maxfun": math.inf, "maxls": 30}
        options["maxcor"] = 30 if len(size) <= 10_000 else 10
        with suppress(_RoundOver):
            minimize(evaluate, 0 * slope, jac=True, method="L-BFGS-B", bounds=box, callback=accept, options=options)
        return clipped and trial is self.here

    def _judge(self, opening: Curvature, curvature: Curvature, enclosed: bool) -> str:
        """Why the point where the rounds ended is no minimum. `enclosed`: cutting planes have shown it to be one."""
        terrain, here, size = self.terrain, self.here, curvature.size
        free = terrain.free(here)
        self.doubtful = not enclosed and curvature.singular(free & self.felt)
        if here is self.best:
            self.margin = 10 * curvature.noise
        # Near a minimum, the last digits of the loss are won by tiny steps. On a plateau they take long ones,
        # either by entries that matter but cancel out, or by entries that hardly matter.
        usual = np.clip(opening.scale * math.sqrt(abs(here.loss)), 1e-3 * opening.size, opening.size)
        extent = np.maximum(usual, abs(here.point))
        travel = abs(here.point - self.landmark.point)
        drifting = travel > 0.02 * extent
        mattering = ~curvature.flat & ((travel / curvature.scale) ** 2 > 1e-6 * abs(here.loss))
        if (drifting & (mattering | (abs(here.loss) < self.underflow))).any():
            return _PLATEAU
        slope = abs(here.gradient) * free
        steep = (slope * curvature.scale**2 > 1e-9 * size) & (slope * size > curvature.noise)
        if steep.any() and not enclosed:
            if len(size) <= FEW:
                enclosed = terrain.cut(here, size, self._advance)
            else:
                enclosed = terrain.walled(here, steep, [1e-6 * size], -curvature.noise / size)
            if not enclosed:
                return _STUCK
        if here.loss == 0 and not slope.any():
            return ""  # an exact fit
        # An entry with next to no effect is still at a minimum on a floor between two walls, as a median can be.
        lost = free & self.felt & (drifting | curvature.flat & (slope * size <= curvature.noise))
        reaches = [share * extent for share in (1e-3, 0.1, 1, 10, 1e3, 1e6)]
        if lost.any() and not terrain.walled(here, lost, reaches, (1e-9 * abs(here.loss) + 1e-300) / extent):
            return _PLATEAU
        return ""
