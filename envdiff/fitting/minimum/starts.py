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
_CAUTIOUS_STEPS = ((0.5, 0.1), (0.1, 1e-3))  # the longest, of an entry's size, and the first width of kinks
_MOST_ENTRIES_TO_RETRY = 50  # in a component. A larger one has doubtful entries by its nature, and takes long
_MOST_PARAMETERS_ALONE = 8
_LOWER = 1e-9  # of the loss: what another attempt must gain to count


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
    alone = [is_open & (numbers == number) for number in np.unique(numbers[is_open])[:_MOST_PARAMETERS_ALONE]]
    for entries in [is_open, *(alone if len(alone) > 1 else [])]:
        for factor in (*_OTHER_SCALES, *_SHRINKS):
            yield np.where(entries, solution.box.clip(start * factor), start)


def minimise(solution: Solution, widths: Widths, is_open: Array) -> Ending:
    """A loss that is not convex may lead a bold search astray. Then it tries again, and the lowest end wins."""
    search, by, start = solution.search, solution.by, solution.search.point
    solution.start, first = start, search.losses
    ending = _attempt(solution, widths, start, np.ones(by.count, bool), 1.0)
    for longest, opening in _CAUTIOUS_STEPS:
        if (again := _is_doubtful(solution, widths, ending, first)).any():
            search.longest = longest
            ending = _retried(solution, widths, ending, start, again, opening)
    search.longest = WIDEST
    if (again := by.any(ending.flat) & by.any(is_open)).any():
        ending = _retried(solution, widths, ending, _lowest_other(solution, widths, start, is_open), again, 1.0)
    return ending


def _is_doubtful(solution: Solution, widths: Widths, ending: Ending, first_losses: Array) -> Array:
    search, by = solution.search, solution.by
    is_doubtful = by.any(ending.runaway | ending.unsettled | ending.trading) & search.has_bent_down
    if widths.kinks:  # wide ones may have hidden the minimum
        is_doubtful |= by.any(ending.runaway) | (widths.reached(solution) > first_losses)
    is_bottomless = by.any(search.is_past_numbers()) & (search.losses < -np.abs(first_losses))
    is_small = by.total(solution.objective.touched * 1.0) <= _MOST_ENTRIES_TO_RETRY
    return (is_doubtful & is_small & ~is_bottomless) | by.any(ending.flat)


def _attempt(solution: Solution, widths: Widths, point: Array, active: Array, opening: float) -> Ending:
    moves = solution.by.spread(active)
    solution.search.is_pole &= ~moves
    solution.restart(np.where(moves, point, solution.values))
    solution.start = np.where(moves, point, solution.start)
    if widths.kinks:
        return follow(solution, widths, active, _ITERATIONS, opening)
    return solution.settle(active, _ITERATIONS)


def _retried(solution: Solution, widths: Widths, ending: Ending, point: Array, again: Array, opening: float) -> Ending:
    values, losses = solution.values, widths.reached(solution)
    found = _attempt(solution, widths, point, again, opening)
    is_better = again & (widths.reached(solution) < losses - _LOWER * np.abs(losses))
    takes = solution.by.spread(is_better)
    if (again & ~is_better).any():
        solution.restart(np.where(takes, solution.values, values))
        solution.search.losses = widths.exact_losses(solution.search.point)
    return Ending(*(np.where(takes, new, old) for new, old in zip(found, ending, strict=True)))


def _lowest_other(solution: Solution, widths: Widths, start: Array, is_open: Array) -> Array:
    solution.restart(solution.values)
    best, lowest = start, np.full(solution.by.count, np.inf)
    for point in _other_starts(solution, start, is_open):
        losses = widths.exact_losses(point)
        best, lowest = np.where(solution.by.spread(losses < lowest), point, best), np.minimum(losses, lowest)
    return best
