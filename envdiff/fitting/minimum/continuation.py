"""Minimises a loss with kinks: rounds them off, then follows the minimum as their width shrinks to nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.solve import Ending, Solution
from envdiff.fitting.objective.kinks import Kink
from envdiff.fitting.objective.total import Objective

_SHRINK = 0.1
_JUDGED_AT = 2e-3  # of the typical gap: narrow enough to be near the true loss, and wide enough for a sound Hessian
_FINEST = 2e-10  # likewise
_MOST_STAGES = 40
_SLACK = 1e-3  # of what the rounding adds to the loss: an early stage need not be solved any closer
_VANISHING = 1e-3  # of its value at the stage before
# Unless it is convex, a model can shrink its gaps to make use of a width, as a network of hinges will. Such a stage
# has no end, so it is cut short, and the next width keeps in proportion to the gaps.
_MOST_ITERATIONS_IF_BENT = 60
_NEAR_ENOUGH = 1e-7  # of the loss: once a stage is solved whose widths add less, later ones may fail
_LATEST_JUDGED = 5  # the stage for a first verdict, since the widths of an exact fit are never narrow
_VISIBLE = 10  # times the loss's rounding: what the widths must add to the loss for a narrower one to matter
_RETREATS = (1e-4, 0.5)  # factors on the way that an entry has come


class Widths:
    """One for each kink of the script in each component, since kinks have units and components have scales."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.kinks: list[Kink] = list(dict.fromkeys(kink for part in objective.parts for kink in part.code.kinks))
        self.values = np.zeros((len(self.kinks), objective.components.count))

    def set(self, values: Array) -> None:
        self.values = values
        for kink, widths in zip(self.kinks, values, strict=True):
            for part in self.objective.parts:
                if kink in part.code.kinks:
                    part.arrays[kink.width][part.elements] = widths[0 if part.components is None else part.components]

    @contextmanager
    def closed(self) -> Iterator[None]:
        values = self.values
        self.set(0 * values)
        try:
            yield
        finally:
            self.set(values)

    def exact_losses(self, point: Array) -> Array:
        with self.closed():
            return self.objective.losses(point)

    def reached(self, solution: Solution) -> Array:
        """The exact losses where the search stands."""
        return self.exact_losses(solution.search.point) if self.kinks else solution.search.losses

    def shares_of_gaps(self) -> Array:
        """For each component, the largest."""
        gaps = self.gaps()
        return (self.values / gaps).max(axis=0, where=gaps > 0, initial=0)

    def gaps(self) -> Array:
        """The mean distance from each kink, in the last pass for the losses."""
        totals = np.zeros((2, *self.values.shape))
        for number, kink in enumerate(self.kinks):
            for part in self.objective.parts:
                if kink in part.code.kinks:
                    own = np.nan_to_num(part.arrays[kink.gaps].reshape(-1, 2)[part.elements].T)
                    labels = np.broadcast_to(0 if part.components is None else part.components, own.shape[1])
                    totals[:, number] += [np.bincount(labels, each, totals.shape[2]) for each in own]
        return totals[0] / np.maximum(totals[1], 1)


def follow(solution: Solution, widths: Widths, active: Array, most_iterations: int, opening: float) -> Ending:
    """`opening` is the first width, as a share of the typical gap."""
    search, by = solution.search, solution.by
    search.most_if_bent = _MOST_ITERATIONS_IF_BENT
    widths.exact_losses(search.point)
    gaps = widths.gaps()
    widths.set(opening * np.where(gaps > 0, gaps, 1))
    ending = solution.settle(active, most_iterations)
    earlier, is_judged, doubt = None, False, np.full(by.count, np.inf)
    for stage in range(_MOST_STAGES):
        excess = np.abs(search.losses - widths.exact_losses(search.point))
        shares, doubt = widths.shares_of_gaps(), np.where(search.is_stuck, doubt, excess)
        # In an exact fit the gaps shrink with the widths, until the loss has nothing more to tell.
        going = active & (shares > _FINEST) & (excess > _VISIBLE * search.latest_noise)
        is_narrow = shares.max() < _JUDGED_AT
        if not is_judged and (is_narrow or stage == _LATEST_JUDGED or (stage < _LATEST_JUDGED and not going.any())):
            ending, is_judged = solution.settle(active, most_iterations), is_narrow
            earlier = None if going.any() else earlier
        if not going.any():
            break
        point, shear_count = search.point, len(solution.shears)
        swelling = np.maximum(shares / np.where(search.has_bent_down, opening * _SHRINK**stage, 1), 1)  # of the share
        shrink = np.where(going, _SHRINK / swelling, 1)
        widths.set(widths.values * shrink)
        if earlier is not None:  # near its end the path is straight
            _take_if_lower(solution, point + _SHRINK * (point - earlier) * by.spread(going), solution.objective.losses)
        solution.descend(going, most_iterations, _SLACK * shrink * excess)
        earlier = point if shear_count == len(solution.shears) else None
    if earlier is not None:
        _land(solution, widths, earlier)
    is_short = search.is_stuck & (doubt > _NEAR_ENOUGH * np.abs(search.losses) + _VISIBLE**2 * search.latest_noise)
    ending = ending._replace(unsettled=ending.unsettled | (by.spread(is_short) & ~search.frozen))
    return _back_from_plateaus(solution, widths, ending) if ending.runaway.any() else ending


def _back_from_plateaus(solution: Solution, widths: Widths, ending: Ending) -> Ending:
    """Rounded off, a hinge falls for ever. Its entries go back for as long as the true loss stays level."""
    search, by, values = solution.search, solution.by, solution.values
    solution.restart(values)
    start, is_away = solution.start, ending.runaway & ~search.is_pole
    lowest = widths.exact_losses(values)
    for factor in _RETREATS:
        going = by.any(is_away)
        while going.any():
            point = np.where(is_away & by.spread(going), start + factor * (search.point - start), search.point)
            going &= by.any(point != search.point) & (widths.exact_losses(point) <= lowest)
            search.point = np.where(by.spread(going), point, search.point)
    with widths.closed():
        here = solution.objective.expand(search.point)
    is_level = is_away & (here.gradient == 0) & (here.scale == 0)
    solution.runaway = ending.runaway & ~is_level
    return ending._replace(runaway=solution.runaway.copy(), trading=ending.trading | is_level)


def _take_if_lower(
    solution: Solution, point: Array, losses: Callable[[Array], Array], margin: Array | float = 0.0
) -> None:
    search = solution.search
    point = search.box.clip(point)
    is_lower = losses(point) <= losses(search.point) + margin
    search.point = np.where(solution.by.spread(is_lower), point, search.point)


def _land(solution: Solution, widths: Widths, earlier: Array) -> None:
    """Carries the path on to a width of 0. An entry that shrinks with it, as under a lasso, ends at exactly 0."""
    search = solution.search
    end = search.point + (search.point - earlier) * _SHRINK / (1 - _SHRINK)
    end = np.where(np.abs(end) < _VANISHING * np.abs(earlier), 0, end)
    _take_if_lower(solution, end, widths.exact_losses, search.latest_noise)
