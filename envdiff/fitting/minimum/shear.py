"""Changes of coordinates that make a weak direction a coordinate of its own.

A Hessian squares the condition of the design, so with timestamps for x it cannot tell a slope from an intercept. But
the design's product with the weak direction keeps its digits. With that product as a column, the Hessian is sound.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.objective.components import Components, connect
from envdiff.fitting.objective.design import Cells, Design
from envdiff.fitting.objective.parts import Part
from envdiff.fitting.objective.total import Objective

_CANCELLED = 1e-13  # of the terms of a sum: what is left below this is rounding


class Shear(NamedTuple):
    """The direction falls into pieces that share no element. In each, one entry, the *pivot*, now moves them all."""

    entries: Array
    origin: Array  # their values where the new coordinates are 0
    direction: Array  # 1 on the pivots
    pivots: Array  # of each of these entries

    def undone(self, point: Array, is_change: bool = False) -> Array:
        """A point, or a change of one, in the coordinates of before."""
        own = np.where(self.entries == self.pivots, 0, point[self.entries])
        result = point.copy()
        result[self.entries] = (0 if is_change else self.origin) + own + self.direction * point[self.pivots]
        return result


def shear(objective: Objective, point: Array, direction: Array, weights: Array) -> Shear:
    """Rewrites the objective's designs. The pivots are the entries with the largest `weights`."""
    moves = direction != 0
    roots = connect(objective.parts, moves)
    assert roots is not None
    pieces, entries = Components(roots), np.flatnonzero(moves)
    heaviest = np.flatnonzero(moves & (weights == pieces.spread(pieces.largest(weights))))
    pivot_of = np.zeros(pieces.count, np.intp)
    pivot_of[pieces.labels[heaviest]] = heaviest
    pivots = pieces.spread(pivot_of)
    direction = np.where(moves, direction / direction[pivots], 0)
    is_pivot = moves & (pivots == np.arange(len(moves)))

    def rewrite(part: Part) -> None:
        design = part.design
        column, terms = design.times(direction), design.mapped(np.abs).times(np.abs(direction))
        shift = design.times(point * moves)
        offsets = shift if part.offsets is None else part.offsets + shift
        rows, moved, _ = design.cells(moves)
        row_pivots = np.zeros(part.row_count, np.intp)
        row_pivots[rows] = pivots[moved]
        rows = np.flatnonzero(np.abs(column) > _CANCELLED * terms)
        cells = [design.cells(~is_pivot), Cells(rows, row_pivots[rows], column[rows])]
        part.adopt(Design.of(cells, part.row_count, objective.size, objective.is_small), offsets)

    objective.alter(rewrite)
    return Shear(entries, point[entries], direction[entries], pivots[entries])
