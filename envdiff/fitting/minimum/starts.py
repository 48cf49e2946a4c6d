"""Where a search starts, and starts again if it ends badly. Only a bare `auto` leaves the start to us."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.continuation import Widths, follow
from envdiff.fitting.minimum.search import WIDEST
from envdiff.fitting.minimum.solve import Ending, Solution

_SHRINKS = (1e-2, 1e-4, 1e-6, 1e-9, 1e-12, 1e-15)
_OTHER_SCALES = (-1.0, 0.1, 10.0, -10.0, 100.0, -100.0, 1e3, 1e4, 1e6, 1e9, 1e12, -1e3, -1e6)
_WORTH_SHRINKING = 0.5  # of the loss
_ITERATIONS = 3000  # of one search
_CAUTIOUS_STEPS = (0.5, 0.1)  # of an entry's size


def improved(solution: Solution, widths: Widths, is_open: Array) -> Array:
    """On large data, a start near 1 makes `exp` overflow and is far from most answers. So smaller ones are tried."""
    by, box, best = solution.by, solution.box, solution.search.point
    start, lowest = best, widths.exact_losses(best)
    shrinks = is_open & (box.lower < 0) & (box.upper > 0)
    trying = by.any(shrinks)
    for factor in _SHRINKS:
        if not trying.any():
            break
        point = np.where(shrinks & by.spread(trying), start * factor, best)
        losses = widths.exact_losses(point)
        is_better = np.where(np.isinf(lowest), np.isfinite(losses), lowest - losses > _WORTH_SHRINKING * np.abs(lowest))
        best, trying = np.where(by.spread(is_better), point, best), trying & (is_better | np.isinf(lowest))
        lowest = np.where(is_better, losses, lowest)
    for point in _other_starts(solution, start, is_open) if np.isinf(lowest).any() and is_open.any() else ():
        losses = widths.exact_losses(point)
        is_better = np.isinf(lowest) & np.isfinite(losses)
        best, lowest = np.where(by.spread(is_better), point, best), np.where(is_better, losses, lowest)
    solution.search.losses = lowest
    return best


def _other_starts(solution: Solution, start: Array, is_open: Array) -> Iterator[Array]:
    """All the open entries are scaled together, and then those of one parameter at a time."""
    numbers = np.repeat(np.arange(len(solution.objective.sizes)), solution.objective.sizes)
    alone = [is_open & (numbers == number) for number in np.unique(numbers[is_open])[:8]]
    for entries in [is_open, *(alone if len(alone) > 1 else [])]:
        for factor in (*_OTHER_SCALES, *_SHRINKS):
            yield np.where(entries, solution.box.clip(start * factor), start)


def minimise(solution: Solution, widths: Widths, is_open: Array) -> Ending:
    """A loss that is not convex may lead a bold search astray. Then it tries again, and the lowest end wins."""
    search, by, start = solution.search, solution.by, solution.search.point
    solution.start, first = start, search.losses

    def attempt(point: Array, active: Array, opening: float = 1.0) -> Ending:
        search.is_pole[:] = False
        solution.restart(np.where(by.spread(active), point, solution.values))
        solution.start = np.where(by.spread(active), point, solution.start)
        return (
            follow(solution, widths, active, _ITERATIONS, opening)
            if widths.kinks
            else solution.settle(active, _ITERATIONS)
        )

    ending = attempt(start, np.ones(by.count, bool))
    for longest in (*_CAUTIOUS_STEPS, None):
        values, losses = solution.values, widths.exact_losses(search.point) if widths.kinks else search.losses
        is_flat = by.any(ending.flat)
        is_doubtful = by.any(ending.runaway | ending.unsettled | ending.trading) & search.has_bent_down
        if widths.kinks:
            is_doubtful |= by.any(ending.runaway) | (losses > first)
        again = is_flat & by.any(is_open) if longest is None else is_doubtful | is_flat
        if not again.any():
            continue
        point = start if longest else _lowest_other(solution, widths, start, is_open)
        search.longest = search.boldness = longest or WIDEST
        found = attempt(point, again, (longest or 1.0) ** 3)
        reached = widths.exact_losses(search.point) if widths.kinks else search.losses
        is_better = by.spread(again & (reached < losses - 1e-9 * np.abs(losses)))
        ending = Ending(*(np.where(is_better, new, old) for new, old in zip(found, ending, strict=True)))
        if not is_better[by.spread(again)].all():
            solution.restart(np.where(is_better, solution.values, values))
            search.losses = widths.exact_losses(search.point)
    return ending


def _lowest_other(solution: Solution, widths: Widths, start: Array, is_open: Array) -> Array:
    solution.restart(solution.values)
    best, lowest = start, np.full(solution.by.count, np.inf)
    for point in _other_starts(solution, start, is_open):
        losses = widths.exact_losses(point)
        best, lowest = np.where(solution.by.spread(losses < lowest), point, best), np.minimum(losses, lowest)
    return best
