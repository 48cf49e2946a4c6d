"""Brings together the shards' copies of a group that they share.

Each entry moves by the mean of the moves of the shards that touched it, weighted by how often they did. Far from the
optimum that makes the progress of one shard only, so an entry that keeps its direction from round to round gains
speed, up to the sum of the moves. Once it turns back, it returns to the mean.

That extra move goes where no shard has been. So it stops halfway to 0 or to a bound, where a loss often ends, and is
taken back if the next round fails.
"""

from __future__ import annotations

import numpy as np

from envdiff.base.values import aligned_zeros
from envdiff.fitting.steps.state import NUMBERS_IN_A_CACHE_LINE, Group, padded

_GAIN_GROWTH = 1.5


class Merge:
    def __init__(self, group: Group, shards: int) -> None:
        self.group, size = group, group.grid.size
        self.copies = aligned_zeros(shards * padded(size, NUMBERS_IN_A_CACHE_LINE)).reshape(shards, -1)[:, :size]
        self.copies[:] = group.grid.ravel()
        self.extra, self._gains, self._last_moves = (
            np.full((len(group.grid), group.width), x) for x in (0.0, 1.0, 0.0)
        )
        self.arrays = [group.grid, self.copies, self.extra, self._gains, self._last_moves]  # all that it changes
        self._lower, self._upper = (
            absent if bound is None else group.arrays[bound[0]].reshape(-1, group.width)
            for bound, absent in zip(group.bounds, (-np.inf, np.inf), strict=True)
        )

    def __call__(self) -> None:
        group, width = self.group, self.group.width
        changes = self.copies.reshape(len(self.copies), *group.grid.shape) - group.grid
        steps = group.steps(changes)
        total = steps.sum(axis=0)
        change = (changes * (steps / np.maximum(total, 1))).sum(axis=0)
        moves = change[:, :width]
        most = total / np.maximum(steps.max(axis=0), 1)
        grown = np.where(moves * self._last_moves > 0, self._gains * _GAIN_GROWTH, 1)
        np.copyto(self._gains, np.minimum(grown, most), where=total > 0)
        np.copyto(self._last_moves, moves, where=total > 0)
        group.grid += change
        values = group.grid[:, :width]
        np.clip(values, self._lower, self._upper, out=values)  # against rounding
        floor = np.maximum(self._lower, np.where(values > 0, 0, -np.inf))
        ceiling = np.minimum(self._upper, np.where(values < 0, 0, np.inf))
        np.clip(moves * (self._gains - 1), (floor - values) / 2, (ceiling - values) / 2, out=self.extra)
        values += self.extra
        self.copies[:] = group.grid.ravel()

    def take_back_extra(self) -> None:
        self.group.grid[:, : self.group.width] -= self.extra
        self.extra[:], self._gains[:], self._last_moves[:] = 0, 1, 0
        self.copies[:] = self.group.grid.ravel()
