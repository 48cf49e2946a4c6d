"""From a start to a verdict: searches, asks the judge, and mends what can be mended before searching on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.judge import Judge, Verdict, Weakness, find_weakness
from envdiff.fitting.minimum.search import Box, Search
from envdiff.fitting.minimum.shear import Shear, shear
from envdiff.fitting.minimum.solvers import Solvers
from envdiff.fitting.objective.total import Expansion, Objective

_MOST_ROUNDS = 40
_MOST_SHEARS = 12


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
        self._patience = 4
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
        search.point, search.frozen = values, self.untouched | self.runaway

    def _shear(self, direction: Array, weights: Array) -> None:
        search, moves = self.search, direction != 0
        self.shears.append(shear(self.objective, search.point, direction, weights))
        last, way = self.shears[-1], self.start - search.point
        way[last.entries] -= np.where(last.entries == last.pivots, 0, last.direction * way[last.pivots])
        self.start, search.point = np.where(moves, way, self.start), np.where(moves, 0, search.point)
        search.box = Box(np.where(moves, -np.inf, search.box.lower), np.where(moves, np.inf, search.box.upper))
        search.units = np.where(moves, natural_units(self.objective), search.units)
        search.frozen, search.solvers = search.frozen | ~self.objective.touched, Solvers(self.objective)

    def _sharpen(self, weakness: Weakness) -> Array:
        """Shears where that helps. Gives those components."""
        is_blurred = weakness.is_blurred & (weakness.direction != 0) & (len(self.shears) < _MOST_SHEARS)
        if is_blurred.any():
            self._shear(weakness.direction * is_blurred, weakness.weights * is_blurred)
        return self.by.any(is_blurred)

    def _unblur(self) -> None:
        search = self.search
        free = search.free(search.here) & ~self.pinned & self.by.spread(search.is_crawling)
        if not self._sharpen(find_weakness(search, search.here, free)).any():
            search.patience = self._patience = 2 * self._patience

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
            meets = is_beyond & (shares <= first + 1e-12)
            self.pinned |= meets
            self.restart(self.box.clip(np.where(meets, after, before + first * (after - before))))

    def _last_look(self, is_whole: bool) -> tuple[Expansion, Array]:
        """The search's last expansion serves if it covers all components."""
        search = self.search
        if is_whole and not search.is_stuck.any():
            return search.here, search.step
        here = self.objective.expand(search.point)
        free = search.free(here)
        search.losses = here.losses
        return here, -search.solver(here, free).solve(here.gradient * free, 1e-4) * free

    def settle(self, active: Array, most_iterations: int) -> Ending:
        search, by, unread = self.search, self.by, np.zeros(len(self.start), bool)
        for _ in range(_MOST_ROUNDS):
            self.descend(active, most_iterations)
            self.runaway |= search.frozen & self.objective.touched
            here, step = self._last_look(by.count == 1 and bool(active.all()))
            verdict: Verdict = Judge(search, here, step, self.start).verdict()
            self.runaway |= verdict.runaway
            search.frozen = search.frozen | verdict.runaway
            unread, active = verdict.unread, by.any(verdict.unsettled) & ~search.is_stuck
            if active.any() and _ % 4 != 3 and _ != _MOST_ROUNDS - 1:
                continue
            weakness = find_weakness(search, here, search.free(here) & ~self.pinned)
            active |= self._sharpen(weakness)
            if not active.any():
                break
        runaway = self._involving(self.runaway)
        stuck = (
            by.spread(search.is_stuck | active)
            & search.free(here)
            & ~by.spread(by.any(self.runaway) & ~by.any(verdict.unsettled))
        )
        aliased = ~self.objective.touched & ~self.untouched
        trading = self._involving((weakness.direction != 0) | verdict.level | aliased)
        return Ending(
            runaway,
            self._involving(verdict.unsettled | stuck) & ~runaway,
            self._involving(verdict.flat),
            self.untouched | unread,
            trading & ~runaway,
        )


def natural_units(objective: Objective) -> Array:
    """The change of each entry that moves its predictors by about 1."""
    return np.sqrt(np.where(objective.squares > 0, objective.uses / objective.squares, 1))
