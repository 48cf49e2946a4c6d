"""From a start to a verdict: searches, asks the judge, and mends what can be mended before searching on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.judge import Judge, Verdict
from envdiff.fitting.minimum.search import TIGHT, Box, Search
from envdiff.fitting.minimum.shear import Shear, shear
from envdiff.fitting.minimum.solvers import Solvers
from envdiff.fitting.minimum.weakness import Weakness, find_weakness
from envdiff.fitting.objective.total import Expansion, Objective

_MOST_ROUNDS = 40  # of searching and judging
_MOST_SHEARS = 12
_ROUNDS_BETWEEN_LOOKS = 4  # for weak directions, while entries are still unsettled
_FIRST_PATIENCE = 8  # iterations
_TOLERANCE_OF_A_LOOK = 1e-4
_AT_ONCE = 1e-12  # of a move: bounds that it meets this close together
# An entry follows a valley out of sight if it has grown so much since the start, and since the last notable gain.
_FAR_FROM_THE_START, _FAR_FROM_THE_LANDMARK = 1e3, 4


class Ending(NamedTuple):
    """Masks of the entries, in the script's own coordinates."""

    runaway: Array
    unsettled: Array
    flat: Array
    untouched: Array
    trading: Array  # they can make up for one another


class Solution:
    """The search may go on in sheared coordinates, while `values` are always the script's."""

    def __init__(self, objective: Objective, box: Box, start: Array, units: Array, uses_secants: bool) -> None:
        self.objective, self.box, self.units, self.by = objective, box, units, objective.components
        self.untouched = ~objective.touched
        self.search = Search(objective, box, start, units, uses_secants)
        self.start = start  # in the search's coordinates
        self.shears: list[Shear] = []
        self.pinned = np.zeros(len(start), bool)  # no shear may move these, since one took them past a bound
        self._patience = _FIRST_PATIENCE
        self._plain = [(part.design, part.offsets) for part in objective.parts]
        self.runaway = np.zeros(len(start), bool)

    @property
    def values(self) -> Array:
        return self.unsheared(self.search.point)

    def unsheared(self, point: Array, is_change: bool = False) -> Array:
        for each in reversed(self.shears):
            point = each.undone(point, is_change)
        return point

    def _involving(self, coordinates: Array) -> Array:
        """The entries that these coordinates move."""
        for each in reversed(self.shears):
            coordinates = each._replace(direction=np.ones(len(each.entries))).undone(coordinates * 1.0, True) > 0
        return coordinates

    def restart(self, values: Array) -> None:
        """Goes back to the script's coordinates."""
        search = self.search
        if self.shears:
            self.start, self.runaway = self.unsheared(self.start), self._involving(self.runaway)
            for part, (design, offsets) in zip(self.objective.parts, self._plain, strict=True):
                part.adopt(design, offsets)
            self.objective.survey()
            self.shears, search.box, search.units, search.solvers = [], self.box, self.units, Solvers(self.objective)
        self.runaway &= values == self.values
        search.point, search.landmark, search.frozen = values, values, self.untouched | self.runaway

    def _shear(self, direction: Array, weights: Array) -> None:
        search, moves = self.search, direction != 0
        self.shears.append(shear(self.objective, search.point, direction, weights))
        last, way = self.shears[-1], self.start - search.point
        way[last.entries] -= np.where(last.entries == last.pivots, 0, last.direction * way[last.pivots])
        self.start, search.point = np.where(moves, way, self.start), np.where(moves, 0, search.point)
        search.landmark = np.where(moves, 0, search.landmark)
        search.box = Box(np.where(moves, -np.inf, search.box.lower), np.where(moves, np.inf, search.box.upper))
        search.units = np.where(moves, natural_units(self.objective), search.units)
        search.frozen, search.solvers = search.frozen | ~self.objective.touched, Solvers(self.objective)

    def _sharpen(self, weakness: Weakness) -> Array:
        """Shears where that helps. Gives those components."""
        is_blurred = self.by.spread(weakness.is_blurred) & (weakness.direction != 0) & (len(self.shears) < _MOST_SHEARS)
        if is_blurred.any():
            self._shear(weakness.direction * is_blurred, weakness.weights * is_blurred)
        return self.by.any(is_blurred)

    def _unblur(self) -> None:
        search = self.search
        free = search.free(search.here) & ~self.pinned & self.by.spread(search.is_crawling)
        if not self._sharpen(find_weakness(search, search.here, free, has_ended=False)).any():
            search.patience, self._patience = self._patience, 2 * self._patience

    def descend(self, active: Array, most_iterations: int, slack: Array | float = 0.0) -> None:
        """Sheared coordinates have no bounds, so a search that crosses one is taken back to it."""
        for _ in range(_MOST_SHEARS):
            before = self.box.clip(self.values)
            self.search.run(active, most_iterations, slack)
            while self.search.is_crawling.any():
                self._unblur()
                self.search.run(self.search.is_crawling, most_iterations, slack)
            after = self.values
            if not (is_beyond := self.box.clip(after) != after).any():
                return
            shares = np.where(is_beyond, (self.box.clip(after) - before) / (after - before), 1)
            first = 1 - self.by.spread(self.by.largest(1 - shares))
            meets = is_beyond & (shares <= first + _AT_ONCE)
            self.pinned |= meets
            self.restart(self.box.clip(np.where(meets, after, before + first * (after - before))))

    def _last_look(self, active: Array) -> tuple[Expansion, Array]:
        """The curvature where the search ended, and Newton's step. For a plain regression, its own last ones serve."""
        search = self.search
        if self.objective.is_regression and self.by.count == 1 and (active & ~search.is_stuck).all():
            return search.here, search.step
        here = self.objective.expand(search.point)
        free = search.free(here)
        search.losses = here.losses
        return here, -search.solver(here, free).solve(here.gradient * free, _TOLERANCE_OF_A_LOOK) * free

    def _judged(self, here: Expansion, step: Array) -> Verdict:
        search = self.search
        verdict = Judge(search, here, step, self.start).verdict()
        search.frozen = search.frozen | verdict.runaway
        self.runaway |= search.frozen & self.objective.touched
        return verdict

    def settle(self, active: Array, most_iterations: int) -> Ending:
        search, by = self.search, self.by
        for number in range(1, _MOST_ROUNDS + 1):
            self.descend(active, most_iterations)
            here, step = self._last_look(active)
            verdict = self._judged(here, step)
            active = by.any(verdict.unsettled) & ~search.is_stuck
            if active.any() and number % _ROUNDS_BETWEEN_LOOKS:
                continue
            weakness = find_weakness(search, here, search.free(here) & ~self.pinned, has_ended=True)
            search.loosest = np.where(weakness.hides_gain, TIGHT, search.loosest)
            active |= self._sharpen(weakness) | weakness.hides_gain
            if not active.any():
                break
        stuck = search.is_stuck | active
        stuck &= by.any(verdict.unsettled) | ~by.any(self.runaway)
        return self._ending(verdict, verdict.unsettled | (by.spread(stuck) & search.free(here)), weakness)

    def _ending(self, verdict: Verdict, unsettled: Array, weakness: Weakness) -> Ending:
        search, is_weak = self.search, weakness.direction != 0
        is_far = np.abs(search.point) > _FAR_FROM_THE_START * np.maximum(np.abs(self.start), search.units)
        is_far &= np.abs(search.point) > _FAR_FROM_THE_LANDMARK * np.abs(search.landmark)
        runaway = self._involving(self.runaway | (is_far & (is_weak | unsettled)))
        aliased = ~self.objective.touched & ~self.untouched  # a shear has left it no column
        return Ending(
            runaway=runaway,
            unsettled=self._involving(unsettled) & ~runaway,
            flat=self._involving(verdict.flat),
            untouched=self.untouched | verdict.unread,
            trading=self._involving(is_weak | verdict.level | aliased) & ~runaway,
        )


def natural_units(objective: Objective) -> Array:
    """The change of each entry that moves its predictors by about 1."""
    return np.sqrt(np.where(objective.squares > 0, objective.uses / objective.squares, 1))
