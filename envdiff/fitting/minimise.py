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

_NOISE = 1e-13  # a change in the loss below this share of it may be rounding
_PLATEAU = "the loss levels off where a parameter runs away or loses its effect"
_STUCK = "no step lowers the loss, although its gradient is not zero"
_UNBOUNDED = "the loss falls without limit"


@dataclass(frozen=True)
class Minimum:
    point: Vector
    loss: float
    converged: bool
    reason: str  # why not, as a clause for the user


class _Stopped(Exception):
    """Ends the whole search, for the reason that it carries."""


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
        self.max_iterations = max_iterations
        self.on_iteration = on_iteration
        self.iterations = 0
        self.first = self.best = self.here = self.landmark = terrain.sample(np.asarray(start, dtype=float))
        self.felt = self.first.gradient != 0  # the entries that have had an effect

    def run(self) -> str:
        """Returns why the best point is not a minimum, or nothing if it is."""
        first = self.first
        guess = np.where(first.point != 0, abs(first.point), 1.0)
        doubling = np.nan_to_num(abs(first.loss / first.gradient), posinf=0)
        largest = np.where(first.point != 0, guess, np.maximum(guess, doubling))
        self.opening = self.terrain.curvature(first, guess, largest)
        reason = self._settle(first, relative=False)
        if reason == _PLATEAU:
            lowest = self.best
            again = self._settle(first, relative=True)
            if self.best is not lowest:
                reason = again
        return reason

    def _advance(self, there: Sample) -> None:
        if self.iterations >= self.max_iterations:
            raise _Stopped("it was still improving at the last iteration that `epochs` allows")
        self.iterations += 1
        if self.here is self.best or there.loss < self.best.loss:
            self.best = there
        if self.landmark.loss - there.loss > 1e-9 * abs(there.loss):
            self.landmark = there
        self.here = there
        self.felt |= there.gradient != 0
        if self.on_iteration(self.best.point, self.best.loss):
            raise _Stopped("it was stopped early")
        if there.loss < -1e100 * max(1, abs(self.first.loss)):
            raise _Stopped(_UNBOUNDED)

    def _settle(self, start: Sample, relative: bool) -> str:
        """Runs rounds from `start` until they gain nothing, and judges where they end."""
        self.here = self.landmark = start
        curvature, unit = self.opening, self.opening.size
        length = 20
        if relative:
            self._descend(unit, unit, 200)
            curvature = self.terrain.curvature(self.here, unit, np.maximum(unit, abs(self.here.point)))
        while True:
            before = self.here
            self._round(curvature, length)
            extent = np.maximum(unit, abs(self.here.point))
            gain = before.loss - self.here.loss
            if gain <= _NOISE * abs(before.loss) or (abs(self.here.point - before.point) <= 1e-13 * extent).all():
                if not self._leave_saddle(curvature):
                    return self._judge(curvature, extent)
            curvature = self.terrain.curvature(self.here, curvature.size, extent)
            if len(unit) > FEW:
                length *= 2

    def _round(self, curvature: Curvature, length: int) -> None:
        if curvature.hessian is None:
            self._descend(curvature.scale, curvature.size, length)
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
            if not self._descend(basis, curvature.size, length + len(free)):
                return

    def _descend(self, basis: Vector, size: Vector, length: int) -> bool:
        """Runs L-BFGS-B along the columns of `basis`, or its entries as a diagonal. True if a bound cut it short."""
        from scipy.optimize import Bounds, minimize

        terrain, origin, turned = self.terrain, self.here, basis.ndim == 2
        times: Any = np.dot if turned else np.multiply
        slope = times(origin.gradient * terrain.free(origin), basis)
        norm = np.hypot.reduce(slope, initial=0.0)
        if not 0 < norm < math.inf:
            return False
        # SciPy's first step has length 1. Make that Newton's step, unless it would change an entry beyond its size.
        stride = min(norm, 1 / abs(times(basis, slope / norm) / size).max())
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
            promised = abs(here.gradient @ step)
            if promised <= 1e-26 * abs(here.loss) or (abs(step) <= 1e-15 * abs(point)).all():
                raise _RoundOver
            trial = terrain.sample(point)
            inside = (trial.point == point) | (not turned)
            clipped = not inside.all()
            rise, gradient = trial.loss - here.loss, trial.gradient * inside
            if not rise < 1e3 * promised + _NOISE * abs(here.loss):
                # A wall would end the line search. Show it a parabola whose lowest point is a quarter of the way.
                rise, gradient = promised, -3 * here.gradient
            elif max(abs(rise), promised) < _NOISE * abs(here.loss):
                # The gradients still tell the change when rounding hides it in the loss.
                rise = (here.gradient + trial.gradient) @ (trial.point - here.point) / 2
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

    def _leave_saddle(self, curvature: Curvature) -> bool:
        here = self.here
        direction = curvature.downward(self.terrain.free(here) & ~curvature.flat)
        if direction is not None:
            for share in (1, -1, 0.1, -0.1, 0.01, -0.01, 0.001, -0.001):
                there = self.terrain.sample(here.point + share * direction)
                if there.loss < here.loss - _NOISE * abs(here.loss):
                    self._advance(there)
                    return True
        return False

    def _judge(self, curvature: Curvature, extent: Vector) -> str:
        here = self.here
        free = self.terrain.free(here)
        if (abs(here.point - self.landmark.point) > 0.02 * extent).any():
            return _PLATEAU
        size = curvature.size
        slope = abs(here.gradient) * free
        lost = free & self.felt & ((size / curvature.scale) ** 2 < _NOISE * abs(here.loss))
        steep = (slope * curvature.scale**2 > 1e-10 * size) & (slope * size > _NOISE * abs(here.loss))
        if steep.any():
            if len(size) > FEW or not self.terrain.cut(here, extent, self._advance):
                return _STUCK
            return ""
        if lost.any() or (curvature.flat & free & self.felt).any():
            return _PLATEAU
        return ""
