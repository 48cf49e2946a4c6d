"""Newton's method with bounds: a damped step, then a search along it. Each component goes at its own pace.

An entry's damping is its slope over the distance that it may go, so it limits the step in the entry's own units and
fades as the slope does. Entries that a bound holds are left out of the system, as in Bertsekas's projected Newton.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.factors import RIDGE
from envdiff.fitting.minimum.lbfgs import MEMORY, Secants
from envdiff.fitting.minimum.solvers import Solver, Solvers
from envdiff.fitting.objective.total import EPSILON, Expansion, Objective

WIDEST = 1e8  # a radius is the move that a step may make, as a multiple of an entry's size. This one means no limit
_NARROWEST = 1e-13
_SAFETY = 8  # on estimates of rounding
UNSEEN = 1e-10  # a gain below this share of the loss may be hidden by rounding that we cannot estimate
_SUFFICIENT = 0.1  # of the gain that the slope promises
_BETTER_THAN_QUADRATIC = 0.58  # a parabola gains half of that. From here a longer step is worth trying
_MOST_DOUBLINGS, _MOST_TRIALS = 6, 12
_LARGEST_ENTRY, _LARGEST_CURVATURE = 1e50, 1e100  # an entry that gets past these has run away
_BEYOND_NOISE = 1e-4  # of the loss's rounding: a solver need leave no less than this to gain
_CRAWLING = 0.01
_LOOSEST, _TIGHTEST = 0.1, 1e-10  # tolerances of an iterative solver


class Box(NamedTuple):
    lower: Array
    upper: Array

    def clip(self, point: Array) -> Array:
        return np.minimum(np.maximum(point, self.lower), self.upper)

    def holds(self, point: Array, gradient: Array) -> Array:
        return (
            ((point <= self.lower) & (gradient > 0))
            | ((point >= self.upper) & (gradient < 0))
            | (self.lower == self.upper)
        )


class Stop(Exception):
    """Ends the whole fit, for the reason that it carries."""


class Search:
    def __init__(self, objective: Objective, box: Box, point: Array, units: Array, uses_secants: bool = False) -> None:
        """`units` has the size of each entry while it is near 0."""
        self.objective, self.by, self.box, self.point, self.units = objective, objective.components, box, point, units
        self.solvers, self.uses_secants = Solvers(objective), uses_secants
        self.frozen = ~objective.touched
        self.is_pole = np.zeros(len(point), bool)  # the loss is undefined on the bound that the entry was heading for
        self.losses = np.zeros(self.by.count)
        self.boldness = WIDEST  # the first radius
        self.longest = WIDEST  # no step moves an entry by more than this multiple of its size
        self.is_stuck, self.has_bent_down = np.zeros(self.by.count, bool), np.zeros(self.by.count, bool)
        self.step = np.zeros(len(point))  # the last one
        self.is_crawling = np.zeros(self.by.count, bool)
        self.patience = 0  # for this many iterations, a component that crawls is not paused
        self.on_iteration: Callable[[], object] = lambda: None

    @property
    def sizes(self) -> Array:
        return np.maximum(np.abs(self.point), self.units)

    def free(self, here: Expansion) -> Array:
        return ~self.frozen & ~self.box.holds(here.point, here.gradient)

    def noise(self, here: Expansion) -> Array:
        """By how much rounding may change each component's loss: that of its sum, and that of its entries."""
        of_entries = self.by.total(np.where(self.frozen, 0, here.scale * (EPSILON * here.point) ** 2))
        return _SAFETY * (EPSILON * here.magnitudes + np.sqrt(of_entries) * np.sqrt(here.magnitudes) + of_entries)

    def solver(self, here: Expansion, free: Array, radius: Array | float = WIDEST) -> Solver:
        reach = (self.by.spread(radius) if isinstance(radius, np.ndarray) else radius) * self.sizes
        return self.solvers.at(here, free, np.abs(here.gradient) / reach)

    def run(self, active: Array, most_iterations: int, slack: Array | float = 0.0) -> None:
        """Goes on until no active component has more to gain than rounding, or `slack`, can hide."""
        by, active = self.by, active.copy()
        radius, tolerance = np.full(by.count, self.boldness), np.full(by.count, _LOOSEST)
        self.is_stuck, self.is_crawling = self.is_stuck & ~active, np.zeros(by.count, bool)
        secants: Secants | None = None
        for _ in range(most_iterations):
            if not active.any():
                return
            here = self.objective.expand(self.point, active, with_curvature=secants is None)
            if secants:
                secants.learn(here.point - self.here.point, (here.gradient - self.here.gradient) * self.free(here))
                here.scale = self.here.scale
            self.here, self.losses = here, np.where(active, here.losses, self.losses)
            self.frozen = (
                self.frozen | (np.abs(self.point) > _LARGEST_ENTRY) | (self.is_pole & (here.scale > _LARGEST_CURVATURE))
            )
            free, noise = self.free(here) & by.spread(active), self.noise(here) + slack

            slope = by.total(np.where(free & (here.scale > 0), here.gradient**2 / here.scale, 0))
            tolerance = np.fmin(np.fmax(tolerance, np.sqrt(_BEYOND_NOISE * noise / slope)), _LOOSEST)
            solver = secants or self.solver(here, free, radius)
            step = self._step(here, solver, free, radius, tolerance)
            promised = -by.total(here.gradient * step)
            if not secants and (is_damped := active & (promised <= noise) & (radius < WIDEST)).any():
                radius = np.where(is_damped, WIDEST, radius)
                solver = self.solver(here, free, radius)
                step = self._step(here, solver, free, radius, tolerance)
                promised = -by.total(here.gradient * step)
            is_quiet, bends_down = active & (promised <= noise), by.any(solver.downhill != 0)
            self.has_bent_down |= bends_down
            lengths, gains = self._along(here, step, active, is_quiet, noise)
            self.step, self.patience = step, self.patience - 1
            if (on_saddle := is_quiet & bends_down).any():
                is_quiet &= ~self._leave_saddle(solver.downhill, on_saddle, noise)
            self.on_iteration()

            moved = lengths * by.largest(np.abs(step) / np.maximum(np.abs(here.point), self.units))
            has_failed = active & ~is_quiet & (gains <= 0)
            if not secants:
                is_unseen = has_failed & (promised <= UNSEEN * here.magnitudes) & (radius >= WIDEST)
                shrunk = np.where(
                    has_failed, np.minimum(radius, moved) / 4, np.maximum(moved, np.minimum(radius, 1) / 64)
                )
                radius = np.where(has_failed | (lengths < 1), shrunk, np.minimum(4 * radius * lengths, WIDEST))
                self.is_stuck |= has_failed & ~is_unseen & (radius < _NARROWEST)
                active &= ~(is_quiet | is_unseen | self.is_stuck)
                if self.patience < 0:  # only the ridge sets the length of such a step
                    self.is_crawling |= active & (RIDGE * by.total(here.scale * step**2) > _CRAWLING * promised)
                    active &= ~self.is_crawling
            # Eisenstat and Walker's rule: solve as accurately as the last model predicted.
            tolerance = np.clip(np.nan_to_num(np.abs(2 * gains / promised - 1), nan=1), _TIGHTEST, _LOOSEST)
            is_smooth = ~active | (~is_quiet & ~has_failed & (lengths > 0.2))
            keeps = (
                self.uses_secants
                and is_smooth.all()
                and np.array_equal(self.box.clip(here.point + step), here.point + step)
            )
            secants = (
                (secants or Secants(solver, by)) if keeps and not (secants and len(secants.pairs) >= MEMORY) else None
            )
        self.is_stuck |= active

    def _step(self, here: Expansion, solver: Solver, free: Array, radius: Array, tolerance: Array) -> Array:
        """If the step crosses bounds, those entries stop there and the others make up for it."""
        step = -solver.solve(here.gradient * free, tolerance) * free
        if isinstance(solver, Secants):
            return step
        best = step
        for _ in range(2):
            short = self.box.clip(here.point + step) - here.point
            crosses = free & ~self.is_pole & (self.box.clip(here.point + step) != here.point + step)
            if not (crosses.any() and (free := free & ~crosses).any()):
                break
            held = np.where(free, 0, short)
            step = held - self.solver(here, free, radius).solve((here.gradient + here.times(held)) * free, tolerance)
            gain = -self.by.total(step * (here.gradient + here.times(step) / 2))
            is_better = (gain > 0) & (self.by.total(step * here.gradient) < 0) & self.by.any(crosses)
            best = np.where(self.by.spread(is_better), step, best)
        return best

    def moved(self, point: Array, step: Array) -> Array:
        """A pole is approached in proportion to the distance left, so it is never reached."""
        result = self.box.clip(point + step)
        if self.is_pole.any():
            bound = np.where(step < 0, self.box.lower, self.box.upper)
            closer = bound + (point - bound) * np.exp(np.maximum(step / (point - bound), -50))
            result = np.where(self.is_pole & np.isfinite(bound) & np.isfinite(closer), closer, result)
        return result

    def _along(self, here: Expansion, step: Array, active: Array, is_quiet: Array, noise: Array) -> tuple[Array, Array]:
        """Shortens the step until it gains enough, or doubles it while it gains more. Gives its length and gain."""
        by, relative = self.by, self.by.largest(np.abs(step) / self.sizes)
        lengths, searching = np.minimum(1, self.longest / relative), active.copy()
        taken, gains = np.zeros(by.count), np.zeros(by.count)
        marching = self._marching(here, step)
        for trial in range(_MOST_TRIALS):
            own = by.spread(lengths * searching)
            point = self.moved(here.point, step * np.where(marching, own, np.minimum(own, 1)))
            losses = self.objective.losses(point, searching)
            gain, promised = here.losses - losses, by.total(here.gradient * (here.point - point))
            is_good = np.where(
                is_quiet, gain >= -noise, gain > np.maximum(_SUFFICIENT * promised * (taken == 0), gains)
            )
            is_good &= searching
            self.point, self.losses = (
                np.where(by.spread(is_good), point, self.point),
                np.where(is_good, losses, self.losses),
            )
            taken, gains = np.where(is_good, lengths, taken), np.where(is_good, gain, gains)

            grows = is_good & (lengths >= 1) & (trial < _MOST_DOUBLINGS) & (2 * lengths * relative <= self.longest)
            grows &= (lengths > 1) | (gain > _BETTER_THAN_QUADRATIC * promised + noise)
            shrinks = searching & (taken == 0) & ~is_quiet
            is_pole = by.spread(shrinks & np.isinf(losses)) & (point != here.point) & ~self.is_pole
            is_pole &= (point == self.box.lower) | (point == self.box.upper)
            self.is_pole |= is_pole & self._is_undefined_near(point) if is_pole.any() else False
            # The lowest point of the parabola through what is known, within reason.
            share = np.clip(np.nan_to_num(promised / (2 * (promised - gain))), 0.1, 0.5)
            shorter = np.minimum(lengths * share, np.where(share > 0.1, np.inf, 10 / relative))
            lengths = np.where(grows, 2 * lengths, np.where(shrinks, shorter, lengths))
            searching = (grows & ~is_quiet) | (shrinks & ((promised > noise) | (promised <= 0) | np.isinf(losses)))
            if not searching.any():
                break
        return np.where(taken > 0, taken, lengths), gains

    def _marching(self, here: Expansion, step: Array) -> Array:
        """The entries that a longer step is for. If most of the step repeats the last one, the others have arrived."""
        repeats, energy = step * self.step > self.step**2 / 4, here.scale * step**2
        return repeats | self.by.spread(self.by.total(energy * repeats) < 0.8 * self.by.total(energy))

    def _is_undefined_near(self, point: Array) -> Array:
        return self.objective.local([~np.isfinite(each) * 1.0 for each in self.objective.element_losses(point)]) > 0

    def _leave_saddle(self, downhill: Array, components: Array, noise: Array) -> Array:
        """Which of these components found a lower point along the direction in which they bend down."""
        by, start, has_left = self.by, self.point, np.zeros(self.by.count, bool)
        direction = np.nan_to_num(downhill / by.spread(by.largest(np.abs(downhill) / self.sizes)))
        for length in (sign * 10.0**-power for power in range(7) for sign in (1, -1)):
            if not (searching := components & ~has_left).any():
                break
            point = self.moved(start, length * direction * by.spread(searching))
            losses = self.objective.losses(point, searching)
            is_lower = searching & (losses < self.losses - noise)
            self.point, self.losses = (
                np.where(by.spread(is_lower), point, self.point),
                np.where(is_lower, losses, self.losses),
            )
            has_left |= is_lower
        return has_left
