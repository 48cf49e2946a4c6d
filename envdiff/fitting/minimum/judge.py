"""Decides whether a search has ended at a minimum, for every method, from the exact gradient and curvature.

An entry is at a minimum if Newton's step for it is negligible, and if its curvature holds over the distance that
rounding cannot resolve. The few that fail are *suspects*, and the loss is probed far to either side of them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.search import UNSEEN, Search
from envdiff.fitting.objective.total import Expansion

_CLEAR = 1e3  # a change in the loss of this many times its rounding is real
_FAR = 1e-3  # of an entry's value: a move that is no longer a matter of last digits
_DROWNED = 1e-4  # where rounding is this share of the loss, the loss has collapsed onto the last digits of the data
_PROBES = (0.01, 1.0, 1e3)  # as multiples of the way that an entry has come
_WEAK = 1e-11  # on a diagonal of 1s: a curvature that the Hessian's own rounding blurs
_PURE = 1e-6  # the tolerance of the solves that take the strong part out of a direction
_FAINT = 1e-3  # what is left of a random direction that has no weak part
_INTRINSIC = 1e-9  # a weak direction that moves the predictors more than this owes nothing to the design
_NULL, _NULL_OF_COUNTS = 1e-26, 1e-7  # shares of a direction's squares that a design may leave, and still not see it
_INVOLVED = 1e-4  # of the largest part of a weak direction


class Weakness(NamedTuple):
    """A random direction among those that the Hessian barely sees, or zeros."""

    direction: Array
    weights: Array  # its parts' sizes, in like units
    is_blurred: Array  # for each entry: in a component where other coordinates would see the direction


class Verdict(NamedTuple):
    """Masks of the entries."""

    runaway: Array
    unsettled: Array  # more iterations may help
    flat: Array  # the loss does not react to them here, though it reads them
    unread: Array
    level: Array  # at a minimum that is a level floor


def find_weakness(search: Search, here: Expansion, free: Array) -> Weakness:
    """Takes from a random direction all that the Hessian can account for."""
    objective, by = search.objective, search.by
    free = free & (here.scale > 0)
    root, solver = np.sqrt(here.scale), search.solvers.at(here, free, np.zeros(len(free)))
    direction = np.where(
        free, np.random.default_rng(0).choice([-1, 1], len(free)) * (1 + np.sin(np.arange(len(free)) + 1) / 2) / root, 0
    )
    is_counts = objective.squares == objective.uses  # as the column of a category is
    # An element with an entry that ran away is past caring for the others.
    gone = search.frozen & objective.touched
    counts = objective.each(
        lambda part: part.by_element(part.design.pattern().times(gone * 1.0)) == 0 if gone.any() else 1
    )
    is_weak = is_null = np.zeros(by.count, bool)
    for _ in range(6):
        product = here.times(direction)
        size, weights = by.total((root * direction) ** 2), np.abs(root * direction)
        curvature, is_left = np.abs(by.total(direction * product)) / size, size > _FAINT**2
        involved = weights > _INVOLVED * by.spread(by.largest(weights))
        has_numbers = by.any(involved & ~is_counts)
        if (is_left & (curvature < _NULL_OF_COUNTS)).any():
            moves = objective.each(lambda part, d=direction: part.design.times(d) ** 2)
            seen = objective.each(lambda part, own, count: part.by_element(own) * count, moves, counts)
            threshold = np.where(has_numbers, _NULL, _NULL_OF_COUNTS)
            is_null = objective.by_component(seen) < threshold * by.total(objective.squares * direction**2)
        is_weak = is_left & (is_null | (curvature < _WEAK))
        involved &= by.spread(is_weak)
        if not (is_left & ~is_null).any():
            break
        direction = direction - solver.solve(product * free, _PURE)
    is_blurred = is_weak & ~is_null & objective.has_blocks
    if is_blurred.any():
        bent = [
            part.by_element(own * at.bends) for part, own, at in zip(objective.parts, moves, here.parts, strict=True)
        ]
        is_blurred &= objective.by_component(bent) < _INTRINSIC * size
    return Weakness(direction * involved, weights * involved, by.spread(is_blurred))


class Judge:
    def __init__(self, search: Search, here: Expansion, step: Array, start: Array) -> None:
        """`step` is Newton's from `here`, and `start` is where the search came from."""
        self.search, self.objective, self.here, self.step = search, search.objective, here, step
        self.free = search.free(here)
        self.magnitudes = self.objective.local([at.magnitudes for at in here.parts])
        self.rounding = self.objective.local([np.nan_to_num(each, posinf=1e300) for each in here.rounding])
        self.noise = self.rounding + UNSEEN * self.magnitudes
        self.has_moved = here.point != start
        self.way = np.where(self.has_moved, np.sign(here.point - start), 1) * np.maximum(
            np.abs(here.point - start), _FAR * search.sizes
        )
        self.is_unsettled = self.free & (
            np.abs(here.gradient * step) > _CLEAR * self.rounding + UNSEEN * self.magnitudes
        )

    def _has_shaky_curvature(self) -> Array:
        here, search = self.here, self.search
        is_tested = self.free & ~self.is_unsettled & (here.scale > 0)
        unresolved = np.minimum(np.sqrt(_CLEAR * self.noise / here.scale), np.abs(self.way) + search.sizes)
        is_drowned = self.rounding > _DROWNED * self.magnitudes
        is_tested &= unresolved > _FAR * np.where(is_drowned, np.abs(here.point), search.sizes)
        if not is_tested.any():
            return is_tested
        point = search.box.clip(here.point + np.where(is_tested, unresolved * np.sign(self.way), 0))
        ratios = self.objective.expand(point).scale / here.scale
        return is_tested & ~((ratios > 0.5) & (ratios < 2))

    def _probe(self, suspects: Array, side: int) -> Array:
        """Which suspects meet a wall on that side. The search moves to any point that is clearly lower."""
        if not suspects.any():
            return suspects
        here, search, objective, by = self.here, self.search, self.objective.among(suspects), self.search.by
        before = [
            at.losses for part, at in zip(self.objective.parts, here.parts, strict=True) if part in objective.parts
        ]
        lowest, is_walled = np.zeros(len(suspects)), np.zeros(len(suspects), bool)
        for length in _PROBES:
            if not (going := suspects & ~is_walled).any():
                break
            point = search.moved(here.point, side * length * self.way * going)
            losses = objective.element_losses(point)
            changes = [
                np.nan_to_num(own - earlier, nan=0, posinf=1e200, neginf=-1e200)
                for own, earlier in zip(losses, before, strict=True)
            ]
            change = objective.local(changes)
            is_bound = ~search.is_pole & ((point == search.box.lower) | (point == search.box.upper))
            is_walled |= going & ((change > lowest + _CLEAR * self.rounding + UNSEEN * self.magnitudes) | is_bound)
            lowest = np.minimum(lowest, np.where(going, change, 0))
            totals = here.losses + objective.by_component(losses) - objective.by_component(before)
            is_lower = np.isfinite(totals) & (
                totals < search.losses - _CLEAR * search.noise(here) - UNSEEN * here.magnitudes
            )
            is_lower &= by.any(going & ~self.has_moved)
            search.point, search.losses = (
                np.where(by.spread(is_lower), point, search.point),
                np.where(is_lower, totals, search.losses),
            )
            self.has_woken |= by.spread(is_lower)
        return is_walled

    def verdict(self) -> Verdict:
        here, objective = self.here, self.objective
        is_flat, is_shaky = self.free & (here.scale == 0) & ~self.is_unsettled, self._has_shaky_curvature()
        unread = np.zeros(len(is_flat), bool)
        if is_flat.any():
            unread = is_flat & (
                objective.local([each * 1.0 for each in objective.each(lambda part: part.feels(here.point, is_flat))])
                == 0
            )
        suspects = (self.is_unsettled | is_flat | is_shaky) & ~unread
        self.has_woken = np.zeros(len(suspects), bool)
        is_ahead = self._probe(suspects, 1)
        is_behind = self._probe(suspects & ~self.is_unsettled & (is_ahead | ~self.has_moved), -1)
        suspects &= ~self.has_woken
        has_collapsed = is_shaky & (self.rounding > _DROWNED * self.magnitudes)
        is_open = suspects & ~(is_ahead & (is_behind | self.is_unsettled))
        box, beyond = self.search.box, here.point + 2 * self.step
        meets_pole = self.free & self.search.is_pole & ((beyond <= box.lower) | (beyond >= box.upper))
        runaway = meets_pole | (suspects & ((is_open & self.has_moved & ~is_ahead) | has_collapsed))
        unsettled = (suspects & self.is_unsettled & ~runaway) | (self.has_woken & self.free)
        return Verdict(runaway, unsettled, is_open & ~runaway & ~unsettled, unread, suspects & is_flat & ~is_open)
