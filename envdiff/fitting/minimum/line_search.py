"""Searches along a direction, in all the active components at once."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.objective.total import Expansion

if TYPE_CHECKING:
    from envdiff.fitting.minimum.search import Search

_SUFFICIENT = 0.1  # of the gain that the slope promises
_BETTER_THAN_QUADRATIC = 0.58  # a parabola gains half of that. From here a longer step is worth trying
_MOST_DOUBLINGS, _MOST_TRIALS = 6, 12
_DEEPEST_CUT, _MILDEST_CUT = 0.1, 0.5  # of a length that failed
_AFTER_A_WILD_STEP = 10  # of an entry's size: the longest move to try next
_WHERE_IT_BENDS_DOWN = 1.0  # likewise for the first try, since Newton's step then has no length of its own
_MOST_OF_A_STEP = 0.8
_OFF_A_SADDLE = [sign * 10.0**-power for power in range(7) for sign in (1, -1)]  # of an entry's size


class LineSearch:
    """Shortens a step until it gains enough, or doubles it while it gains more, and moves the search there.

    A *quiet* step promises no more than the `noise`. It is tried once, and taken unless the loss clearly rises.
    """

    def __init__(self, search: Search, here: Expansion, step: Array, noise: Array, is_quiet: Array) -> None:
        self.search, self.by, self.here, self.step = search, search.by, here, step
        self.noise, self.is_quiet = noise, is_quiet
        self.relative = self.by.largest(np.abs(step) / search.sizes)
        self.lengths = np.zeros(self.by.count)  # those taken, or for a failure the next that would have been tried
        self.gains = np.zeros(self.by.count)

    def run(self, active: Array, bends_down: Array) -> None:
        search, by, here = self.search, self.by, self.here
        is_wary = bends_down & (not search.objective.is_small)  # where a pass is cheap, the full step gets its chance
        longest = np.where(is_wary, min(search.longest, _WHERE_IT_BENDS_DOWN), search.longest)
        lengths, searching, marching = np.minimum(1, longest / self.relative), active, self._marching()
        for trial in range(_MOST_TRIALS):
            own = by.spread(lengths * searching)
            point = search.moved(here.point, self.step * np.where(marching, own, np.minimum(own, 1)))
            losses = search.objective.losses(point, searching)
            gain, promised = here.losses - losses, by.total(here.gradient * (here.point - point))
            is_good = searching & self._is_enough(gain, promised)
            search.take(is_good, point, losses)
            self.lengths, self.gains = np.where(is_good, lengths, self.lengths), np.where(is_good, gain, self.gains)

            grows = is_good & ~self.is_quiet & (trial < _MOST_DOUBLINGS) & self._may_grow(lengths, gain, promised)
            shrinks = searching & ~self.is_quiet & (self.lengths == 0)
            self._note_poles(point, shrinks & np.isinf(losses))
            lengths = np.select([grows, shrinks], [2 * lengths, self._shorter(lengths, gain, promised)], lengths)
            searching = grows | (shrinks & ((promised > self.noise) | (promised <= 0) | np.isinf(losses)))
            if not searching.any():
                break
        self.lengths = np.where(self.lengths > 0, self.lengths, lengths)

    def _is_enough(self, gain: Array, promised: Array) -> Array:
        needed = np.maximum(_SUFFICIENT * promised * (self.lengths == 0), self.gains)
        return np.where(self.is_quiet, gain >= -self.noise, gain > needed)

    def _may_grow(self, lengths: Array, gain: Array, promised: Array) -> Array:
        is_worth_it = (lengths > 1) | ((lengths == 1) & (gain > _BETTER_THAN_QUADRATIC * promised + self.noise))
        return is_worth_it & (2 * lengths * self.relative <= self.search.longest)

    def _shorter(self, lengths: Array, gain: Array, promised: Array) -> Array:
        """The lowest point of the parabola through what is known, within reason."""
        share = np.clip(np.nan_to_num(promised / (2 * (promised - gain))), _DEEPEST_CUT, _MILDEST_CUT)
        return np.minimum(lengths * share, np.where(share > _DEEPEST_CUT, np.inf, _AFTER_A_WILD_STEP / self.relative))

    def _marching(self) -> Array:
        """The entries that a longer step is for. If most of the step repeats the last one, the others have arrived."""
        last, energy = self.search.step, self.here.scale * self.step**2
        repeats = self.step * last > last**2 / 4
        return repeats | self.by.spread(self.by.total(energy * repeats) < _MOST_OF_A_STEP * self.by.total(energy))

    def _note_poles(self, point: Array, is_undefined: Array) -> None:
        """An entry that has just come to a bound, where its own elements are undefined, has met a pole."""
        search, objective = self.search, self.search.objective
        if not is_undefined.any():
            return
        arrives = self.by.spread(is_undefined) & (point != self.here.point) & search.box.touches(point)
        if (arrives := arrives & ~search.is_pole).any():
            faults = objective.local([~np.isfinite(each) * 1.0 for each in objective.element_losses(point)])
            search.is_pole |= arrives & (faults > 0)


def leave_saddle(search: Search, downhill: Array, components: Array, noise: Array) -> Array:
    """Which of these components found a lower point along the direction in which they bend down."""
    by, start, has_left = search.by, search.point, np.zeros(search.by.count, bool)
    direction = np.nan_to_num(downhill / by.spread(by.largest(np.abs(downhill) / search.sizes)))
    for length in _OFF_A_SADDLE:
        if not (searching := components & ~has_left).any():
            break
        point = search.moved(start, length * direction * by.spread(searching))
        losses = search.objective.losses(point, searching)
        is_lower = searching & (losses < search.losses - noise)
        search.take(is_lower, point, losses)
        has_left |= is_lower
    return has_left
