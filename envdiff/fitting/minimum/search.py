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
from envdiff.fitting.minimum.line_search import LineSearch, leave_saddle
from envdiff.fitting.minimum.solvers import Solver, Solvers
from envdiff.fitting.objective.total import EPSILON, Expansion, Objective

# A *radius* is the move that a step may make, as a multiple of an entry's size.
WIDEST = 1e8  # as good as no limit
_NARROWEST = 1e-13
_RADIUS_FACTOR, _SMALLEST_CUT = 4, 1 / 64  # how a radius follows success and failure
LAST_DIGITS = 1e-13  # of an entry's size: the loss may not tell points this close apart

_SAFETY = 8  # on estimates of rounding
UNSEEN = 1e-10  # a gain below this share of the loss may be hidden by rounding that we cannot estimate
_NOTABLE = 1e-4  # of the loss: after the last such gain, an entry that has a minimum is near it
_VANISHED = 1e-20  # of the loss at the start of a run: time for the judge, since it may be falling to 0 for ever
_LARGEST_ENTRY, _LARGEST_CURVATURE = 1e50, 1e100  # an entry that gets past these has run away
OVERFLOWING = 1e140  # a curvature this large may have been clipped
_CRAWLING = 0.01  # of a step's gain: if the ridge takes more, it is the ridge that sets the step's length
_CLOSEST_IN_A_STEP = -50  # to a pole, as the logarithm of a share of the distance

_LOOSEST, TIGHT, _TIGHTEST = 0.1, 1e-6, 1e-10  # tolerances of an iterative solver
_BEYOND_NOISE = 1e-4  # of the loss's rounding: a solver need leave no less than this to gain
_MOST_BOUNCES = 2  # how often a step that crosses bounds is worked out again
_WARY_ITERATIONS, _OF_THE_WAY_TO_A_BOUND = 2, 0.2
_MOST_HOLDING_BACK = 30  # an entry that starts closer to its bound than that would only hold up the others
_SHORTEST_FOR_SECANTS = 0.2  # a step that had to be cut further calls for fresh curvature


class Box(NamedTuple):
    lower: Array
    upper: Array

    def clip(self, point: Array) -> Array:
        return np.minimum(np.maximum(point, self.lower), self.upper)

    def touches(self, point: Array) -> Array:
        return (point <= self.lower) | (point >= self.upper)

    def holds(self, point: Array, gradient: Array) -> Array:
        is_pushed = ((point <= self.lower) & (gradient > 0)) | ((point >= self.upper) & (gradient < 0))
        return is_pushed | (self.lower == self.upper)


class Stop(Exception):
    """Ends the whole fit, for the reason that it carries."""


class Search:
    """What lasts from one run of iterations to the next."""

    here: Expansion  # of the last iteration, for the components that were active in it

    def __init__(self, objective: Objective, box: Box, point: Array, units: Array, uses_secants: bool = False) -> None:
        """`units` has the size of each entry while it is near 0."""
        self.objective, self.by, self.box, self.point, self.units = objective, objective.components, box, point, units
        self.solvers, self.uses_secants = Solvers(objective), uses_secants
        self.before_iteration: Callable[[], object] = lambda: None
        self.on_iteration: Callable[[], object] = lambda: None
        self.longest = WIDEST  # no step moves an entry by more than this multiple of its size
        self.most_if_bent = np.inf  # iterations in one run, for a component that has bent down
        self.iterations = 0
        self.patience = 0  # for this many iterations, a component that crawls is not paused

        # For each entry:
        self.frozen = ~objective.touched
        self.is_pole = np.zeros(len(point), bool)  # the loss is undefined on the bound that it was heading for
        self.step = np.zeros(len(point))  # the last one
        self.scale = np.zeros(len(point))  # its latest curvature
        self.landmark = point  # where it stood after the last notable gain

        # For each component:
        self.losses = np.zeros(self.by.count)
        self.latest_noise = np.zeros(self.by.count)
        self.loosest = np.full(self.by.count, TIGHT if objective.has_kinks else _LOOSEST)
        self.is_stuck = np.zeros(self.by.count, bool)  # it promises a clear gain, and no step finds it
        self.has_stalled = np.zeros(self.by.count, bool)  # likewise, but rounding may be to blame
        self.is_crawling = np.zeros(self.by.count, bool)
        self.has_bent_down = np.zeros(self.by.count, bool)

    @property
    def sizes(self) -> Array:
        return np.maximum(np.abs(self.point), self.units)

    def free(self, here: Expansion) -> Array:
        return ~self.frozen & ~self.box.holds(here.point, here.gradient)

    def noise(self, here: Expansion, is_measured: bool = True) -> Array:
        """By how much rounding may change each component's loss: that of its sum, and that of its entries.

        `is_measured` is false if the curvature was carried over from an earlier point.
        """
        of_entries = self.by.total(np.where(self.frozen, 0, here.scale * (EPSILON * here.point) ** 2))
        quick = EPSILON * here.magnitudes + np.sqrt(of_entries) * np.sqrt(here.magnitudes) + of_entries
        # That takes the loss for a parabola, and the sharp bend of a narrow kink makes it far too high.
        if self.objective.has_kinks and is_measured and (quick > UNSEEN * here.magnitudes).any():
            return _SAFETY * np.fmin(quick, here.objective.by_component(here.rounding))
        return _SAFETY * quick

    def solver(self, here: Expansion, free: Array, radius: Array | float = WIDEST) -> Solver:
        reach = (self.by.spread(radius) if isinstance(radius, np.ndarray) else radius) * self.sizes
        return self.solvers.at(here, free, np.abs(here.gradient) / reach)

    def moved(self, point: Array, step: Array) -> Array:
        """A pole is approached in proportion to the distance left, so it is never reached."""
        result = self.box.clip(point + step)
        if self.is_pole.any():
            bound = np.where(step < 0, self.box.lower, self.box.upper)
            closer = bound + (point - bound) * np.exp(np.maximum(step / (point - bound), _CLOSEST_IN_A_STEP))
            result = np.where(self.is_pole & np.isfinite(bound) & np.isfinite(closer), closer, result)
        return result

    def take(self, components: Array, point: Array, losses: Array) -> None:
        self.point = np.where(self.by.spread(components), point, self.point)
        self.losses = np.where(components, losses, self.losses)

    def is_past_numbers(self) -> Array:
        """The entries that have gone so far, outward or into a pole, that the next steps would overflow."""
        is_at_pole = self.is_pole | ((self.point != 0) & (np.abs(self.point) * _LARGEST_ENTRY < self.units))
        return (np.abs(self.point) > _LARGEST_ENTRY) | (is_at_pole & (self.scale > _LARGEST_CURVATURE))

    def run(self, active: Array, most_iterations: int, slack: Array | float = 0.0) -> None:
        """Goes on until no active component has more to gain than rounding, or `slack`, can hide."""
        run = _Run(self, active, slack)
        self.is_stuck, self.has_stalled = self.is_stuck & ~active, self.has_stalled & ~active
        self.is_crawling = np.zeros(self.by.count, bool)
        for count in range(most_iterations):
            if count >= self.most_if_bent:
                self.is_stuck |= run.active & self.has_bent_down
                run.active &= ~self.has_bent_down
            if not run.active.any():
                return
            self.before_iteration()
            run.iterate()
            self.on_iteration()
        self.is_stuck |= run.active


class _Proposal(NamedTuple):
    solver: Solver
    step: Array
    promised: Array  # the gain of each component, by its slope


class _Run:
    """Its arrays are for each component."""

    def __init__(self, search: Search, active: Array, slack: Array | float) -> None:
        self.search, self.by, self.active, self.slack = search, search.by, active.copy(), slack
        self.radius, self.tolerance = np.full(self.by.count, search.longest), search.loosest
        self.is_lifted = np.zeros(self.by.count, bool)  # its damping, in this iteration
        self.first_magnitudes: Array | None = None
        self.secants: Secants | None = None

    def iterate(self) -> None:
        search, here = self.search, self._expand()
        search.latest_noise = np.where(self.active, search.noise(here, not self.secants), search.latest_noise)
        noise = search.latest_noise + self.slack
        proposal = self._proposal(here, noise)
        is_quiet, bends_down = self.active & (proposal.promised <= noise), self.by.any(proposal.solver.downhill != 0)
        proposal = self._short_of_bounds(here, proposal, is_quiet)
        line = LineSearch(search, here, proposal.step, noise, is_quiet)
        line.run(self.active, bends_down)
        search.step, search.has_bent_down = proposal.step, search.has_bent_down | bends_down
        search.landmark = np.where(
            self.by.spread(line.gains > _NOTABLE * here.magnitudes), search.point, search.landmark
        )
        has_failed = self.active & ~is_quiet & (line.gains <= 0)
        if (on_saddle := is_quiet & bends_down).any():
            is_quiet &= ~leave_saddle(search, proposal.solver.downhill, on_saddle, noise)
        if not self.secants:  # only fresh curvature can end a search
            self._note_failures(here, proposal, has_failed)
            self._adapt_radius(here, proposal, line.lengths, has_failed)
            self._retire(here, proposal, is_quiet)
        # Eisenstat and Walker's rule: solve as accurately as the last model predicted.
        self.tolerance = np.nan_to_num(np.abs(2 * line.gains / proposal.promised - 1), nan=1)
        # Secants take the loss for convex, and no radius holds their steps back.
        is_smooth = ~self.active | (
            ~(is_quiet | has_failed | search.has_bent_down) & (line.lengths > _SHORTEST_FOR_SECANTS)
        )
        self.secants = self._next_secants(here, proposal) if search.uses_secants and is_smooth.all() else None

    def _expand(self) -> Expansion:
        search, active = self.search, self.active
        here = search.objective.narrowed(active).expand(search.point, active, with_curvature=self.secants is None)
        if self.first_magnitudes is not None and self._backs_out_of_overflow(here):
            self.secants = None
            here = search.objective.narrowed(active).expand(search.point, active)
        if self.secants:
            before = search.here
            self.secants.learn(here.point - before.point, (here.gradient - before.gradient) * search.free(here))
            here.scale = before.scale
        if self.first_magnitudes is None:
            self.first_magnitudes = here.magnitudes
        search.here, search.losses = here, np.where(active, here.losses, search.losses)
        search.scale = np.where(self.by.spread(active), here.scale, search.scale)
        search.frozen = search.frozen | search.is_past_numbers()
        return here

    def _backs_out_of_overflow(self, here: Expansion) -> bool:
        """Takes back a step after which the derivatives overflow. The entries that led it have run away."""
        search, by = self.search, self.by
        if here.scale.max(initial=0) < OVERFLOWING:
            return False
        before = search.here
        is_over = by.spread(self.active & by.any((here.scale > OVERFLOWING) & (before.scale < OVERFLOWING)))
        moves = np.abs(here.point - before.point) / np.maximum(np.abs(before.point), search.units)
        search.frozen = search.frozen | (is_over & (2 * moves > by.spread(by.largest(moves))))
        search.point = np.where(is_over, before.point, search.point)
        return bool(is_over.any())

    def _proposal(self, here: Expansion, noise: Array) -> _Proposal:
        """A damped step that promises little says nothing, so the damping is then lifted."""
        search = self.search
        free = search.free(here) & self.by.spread(self.active)
        slope = self.by.total(np.where(free & (here.scale > 0), here.gradient**2 / here.scale, 0))
        wanted = np.fmax(np.fmax(self.tolerance, np.sqrt(_BEYOND_NOISE * noise / slope)), _TIGHTEST)
        self.tolerance = np.fmin(wanted, search.loosest)
        proposal = self._solved(here, free)
        self.is_lifted = self.active & (proposal.promised <= noise) & (self.radius < WIDEST)
        if self.is_lifted.any() and not self.secants:
            self.radius = np.where(self.is_lifted, WIDEST, self.radius)
            return self._solved(here, free)
        return proposal

    def _solved(self, here: Expansion, free: Array) -> _Proposal:
        solver = self.secants or self.search.solver(here, free, self.radius)
        step = -solver.solve(here.gradient * free, self.tolerance) * free
        step = step if self.secants else self._within_bounds(here, step, free)
        return _Proposal(solver, step, -self.by.total(here.gradient * step))

    def _within_bounds(self, here: Expansion, step: Array, free: Array) -> Array:
        """If the step crosses bounds, those entries stop there and the others make up for it."""
        search, by, best = self.search, self.by, step
        for _ in range(_MOST_BOUNCES):
            reached = search.box.clip(here.point + step)
            crosses = free & ~search.is_pole & (reached != here.point + step)
            if not (crosses.any() and (free := free & ~crosses).any()):
                break
            held, solver = np.where(free, 0, reached - here.point), search.solver(here, free, self.radius)
            step = held - solver.solve((here.gradient + here.times(held)) * free, self.tolerance)
            gain = -by.total(step * (here.gradient + here.times(step) / 2))
            is_better = (gain > 0) & (by.total(step * here.gradient) < 0) & by.any(crosses)
            best = np.where(by.spread(is_better), step, best)
        return best

    def _short_of_bounds(self, here: Expansion, proposal: _Proposal, is_quiet: Array) -> _Proposal:
        """The first steps go only part of the way to a bound, or they could leap over a lower minimum to one on it."""
        search, by, (solver, step, promised) = self.search, self.by, proposal
        search.iterations += 1
        if search.iterations > _WARY_ITERATIONS or search.objective.is_regression:
            return proposal
        room = _OF_THE_WAY_TO_A_BOUND * np.where(step < 0, here.point - search.box.lower, search.box.upper - here.point)
        excess = by.largest(np.where(room > 0, np.abs(step) / room, 0))
        shares = np.where(is_quiet, 1, 1 / excess.clip(1, _MOST_HOLDING_BACK))
        return _Proposal(solver, step * by.spread(shares), promised * shares)

    def _adapt_radius(self, here: Expansion, proposal: _Proposal, lengths: Array, has_failed: Array) -> None:
        """It follows the move that the line search settled on."""
        moved = lengths * self.by.largest(np.abs(proposal.step) / np.maximum(np.abs(here.point), self.search.units))
        self.radius = np.select(
            [has_failed, lengths < 1],
            [
                np.minimum(self.radius, moved) / _RADIUS_FACTOR,
                np.maximum(moved, _SMALLEST_CUT * self.radius.clip(max=1)),
            ],
            np.minimum(_RADIUS_FACTOR * self.radius * lengths, WIDEST),
        )

    def _note_failures(self, here: Expansion, proposal: _Proposal, has_failed: Array) -> None:
        search = self.search
        if has_failed.any():
            is_tiny = proposal.promised <= UNSEEN * here.magnitudes
            is_tiny |= ~self.by.any(np.abs(proposal.step) > LAST_DIGITS * search.sizes)
            search.has_stalled |= has_failed & is_tiny & (self.radius >= WIDEST)
            search.is_stuck |= has_failed & ~search.has_stalled & (self.is_lifted | (self.radius < _NARROWEST))

    def _retire(self, here: Expansion, proposal: _Proposal, is_quiet: Array) -> None:
        """Takes the components that have ended, for better or worse, out of the run."""
        search, by, (_, step, promised) = self.search, self.by, proposal
        assert self.first_magnitudes is not None
        has_vanished = here.magnitudes < _VANISHED * self.first_magnitudes
        self.active &= ~(is_quiet | has_vanished | search.has_stalled | search.is_stuck)
        search.patience -= 1
        if search.patience < 0:
            search.is_crawling |= self.active & (RIDGE * by.total(here.scale * step**2) > _CRAWLING * promised)
            self.active &= ~search.is_crawling

    def _next_secants(self, here: Expansion, proposal: _Proposal) -> Secants | None:
        end, secants = here.point + proposal.step, self.secants or Secants(proposal.solver, self.by)
        return secants if len(secants.pairs) < MEMORY and np.array_equal(self.search.box.clip(end), end) else None
