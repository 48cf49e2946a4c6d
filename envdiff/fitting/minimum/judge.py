"""Decides whether a search has ended at a minimum, for every method, from the exact gradient and curvature.

An entry is at a minimum if Newton's step for it is negligible, and if its curvature holds over the distance that
rounding cannot resolve. The few that fail are *suspects*, and the loss is probed far to either side of them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.search import LAST_DIGITS, OVERFLOWING, UNSEEN, Search
from envdiff.fitting.objective.total import Expansion

_CLEAR = 1e3  # a change in the loss of this many times its rounding is real
_FAR = 1e-3  # of an entry's value: a move that is no longer a matter of last digits
_DROWNED = 1e-4  # where rounding is this share of the loss, the loss has collapsed onto the last digits of the data
_STEADY = 2  # a curvature holds if it changes by less than this factor
_PROBES = (0.01, 1.0, 1e3)  # as multiples of the way that an entry has come
_SHORTER_PROBES = (1e-4, 1e-6, 1e-8, 1e-10)  # for those whose loss is undefined at the first
_HUGE = 1e200  # stands for infinity in a sum


class Verdict(NamedTuple):
    """Masks of the entries."""

    runaway: Array
    unsettled: Array  # more iterations may help
    flat: Array  # the loss does not react to them here, though it reads them
    unread: Array
    level: Array  # at a minimum that is a level floor


class Judge:
    """It weighs each entry against the elements that it has a part in, so that a small one is not lost in the total."""

    def __init__(self, search: Search, here: Expansion, step: Array, start: Array) -> None:
        """`step` is Newton's from `here`, and `start` is where the search came from."""
        self.search, self.objective, self.here, self.step = search, search.objective, here, step
        self.free, self.has_moved = search.free(here), here.point != start
        self.magnitudes = self.objective.local([at.magnitudes for at in here.parts])
        self.rounding = self.objective.local([np.nan_to_num(each, posinf=_HUGE) for each in here.rounding])
        self.clear = _CLEAR * self.rounding + UNSEEN * self.magnitudes
        self.is_drowned = self.rounding > _DROWNED * self.magnitudes
        length = np.maximum(np.abs(here.point - start), _FAR * search.sizes)
        self.way = np.where(here.point < start, -length, length)
        is_resolved = search.by.spread(search.has_stalled) & (np.abs(step) <= LAST_DIGITS * search.sizes)
        self.is_unsettled = self.free & ~is_resolved & (np.abs(here.gradient * step) > self.clear)
        self.has_woken = np.zeros(len(start), bool)  # a probe has moved its component

    def verdict(self) -> Verdict:
        is_flat, is_shaky = self.free & (self.here.scale == 0) & ~self.is_unsettled, self._has_shaky_curvature()
        unread = self._unread(is_flat)
        is_shaky |= self.free & (self.here.scale > OVERFLOWING)
        suspects = (self.is_unsettled | is_flat | is_shaky) & ~unread
        is_ahead = self._meets_a_wall(suspects, 1)
        is_behind = self._meets_a_wall(suspects & ~self.is_unsettled & (is_ahead | ~self.has_moved), -1)
        suspects &= ~self.has_woken
        is_open = suspects & ~(is_ahead & (is_behind | self.is_unsettled))
        meets_pole = self.free & self.search.is_pole & self.search.box.touches(self.here.point + 2 * self.step)
        runaway = meets_pole | (suspects & ((self.has_moved & ~is_ahead) | self._has_collapsed(is_shaky)))
        unsettled = (suspects & self.is_unsettled & ~runaway) | (self.has_woken & self.free)
        return Verdict(runaway, unsettled, is_open & ~runaway & ~unsettled, unread, suspects & is_flat & ~is_open)

    def _has_shaky_curvature(self) -> Array:
        here, search, noise = self.here, self.search, self.rounding + UNSEEN * self.magnitudes
        unresolved = np.minimum(np.sqrt(_CLEAR * noise / here.scale), np.abs(self.way) + search.sizes)
        is_tested = self.free & ~self.is_unsettled & (here.scale > 0)
        is_tested &= unresolved > _FAR * np.where(self.is_drowned, np.abs(here.point), search.sizes)
        if not is_tested.any():
            return is_tested
        point = search.box.clip(here.point + np.where(is_tested, unresolved * np.sign(self.way), 0))
        ratios = self.objective.expand(point).scale / here.scale
        return is_tested & ~((ratios > 1 / _STEADY) & (ratios < _STEADY))

    def _has_collapsed(self, is_shaky: Array) -> Array:
        """Most of its elements must be drowned in rounding: one is enough to swamp the total of a shared entry."""
        if not (is_shaky & self.is_drowned).any():
            return is_shaky & self.is_drowned
        pairs = zip(self.here.rounding, self.here.parts, strict=True)
        drowned = self.objective.local([(own > _DROWNED * at.magnitudes) * 1.0 for own, at in pairs])
        return is_shaky & self.is_drowned & (2 * drowned > self.objective.uses)

    def _unread(self, entries: Array) -> Array:
        """Those that only a branch not taken, or a factor of 0 in the data, refers to."""
        if not entries.any():
            return entries
        point = self.here.point
        return entries & (self.objective.local(self.objective.each(lambda part: part.feels(point, entries) * 1.0)) == 0)

    def _meets_a_wall(self, suspects: Array, side: int) -> Array:
        """Which suspects find a bound or a higher loss on that side."""
        is_walled, is_lost = self._probe(suspects, [side * length for length in _PROBES])
        for length in _SHORTER_PROBES:
            found, is_lost = self._probe(is_lost & ~is_walled, [side * length])
            is_walled = is_walled | found
        return is_walled

    def _probe(self, suspects: Array, lengths: list[float]) -> tuple[Array, Array]:
        """Also gives those whose loss is undefined at the first length."""
        if not suspects.any():
            return suspects, suspects
        here, search, objective = self.here, self.search, self.objective.among(suspects)
        pairs = zip(self.objective.parts, here.parts, strict=True)
        before = [at.losses for part, at in pairs if part in objective.parts]
        lowest, is_walled = np.zeros(len(suspects)), np.zeros(len(suspects), bool)
        is_lost = suspects
        for length in lengths:
            if not (going := suspects & ~is_walled).any():
                break
            point = search.moved(here.point, length * self.way * going)
            losses = objective.element_losses(point)
            changes = [own - earlier for own, earlier in zip(losses, before, strict=True)]
            change = objective.local([np.nan_to_num(each, nan=0, posinf=_HUGE, neginf=-_HUGE) for each in changes])
            is_walled |= going & ((change > lowest + self.clear) | (~search.is_pole & search.box.touches(point)))
            lowest = np.minimum(lowest, np.where(going, change, 0))
            if length == lengths[0]:
                is_lost = going & (objective.local([np.isnan(each) * 1.0 for each in changes]) > 0)
            self._wake(search.by.any(going & ~self.has_moved), point, here.losses + objective.by_component(changes))
        return is_walled, is_lost

    def _wake(self, components: Array, point: Array, losses: Array) -> None:
        """A search that never left a flat start goes on from any probe that is clearly lower."""
        search, here = self.search, self.here
        margin = _CLEAR * search.noise(here) + UNSEEN * here.magnitudes
        is_lower = components & np.isfinite(losses) & (losses < search.losses - margin)
        search.take(is_lower, point, losses)
        self.has_woken |= search.by.spread(is_lower)
