"""The gradients of some values in a fit's entries, and the reasons why their errors may be undefined."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from envdiff.base.values import Array


class Gradients(NamedTuple):
    """One row for each value: `direct + shares @ totals`. The product would be dense, so it is never formed."""

    direct: Any  # sparse, like the next
    shares: Any
    totals: Array  # a few dense rows

    def times(self, matrix: Array) -> Array:
        return np.asarray(self.direct @ matrix + self.shares @ (self.totals @ matrix))

    def sizes(self, weights: Array) -> Array:
        """The same product with nothing to cancel: 0 only where no entry with a weight has a part in the value."""
        return Gradients(abs(self.direct), abs(self.shares), abs(self.totals)).times(weights)

    def squares(self, weights: Array) -> Array:
        """The weighted sums of the squares, apart from where totals overlap."""
        return np.asarray((self.direct**2) @ weights + (self.shares**2) @ (self.totals**2 @ weights))

    def row(self, line: int) -> Array:
        return np.asarray(np.ones(1) @ self.direct[[line]] + np.ones(1) @ self.shares[[line]] @ self.totals)

    def used(self) -> Array:
        """The entries that some value depends on."""
        return np.flatnonzero(abs(self.direct).sum(axis=0) + abs(self.totals).sum(axis=0))

    def widened(self, size: int) -> Gradients:
        """With zeros for the entries that a method added after the script's."""
        direct = self.direct.copy()
        direct.resize((direct.shape[0], size))
        return Gradients(direct, self.shares, np.pad(self.totals, ((0, 0), (0, size - self.totals.shape[1]))))

    def moves(self) -> Array:
        return self.sizes(np.ones(self.direct.shape[1])) != 0


class Doubt(NamedTuple):
    lines: Array  # which values have no error
    reason: Callable[[int], str]  # for one of them

    @staticmethod
    def among(lines: Array, count: int, reason: str) -> Doubt:
        mask = np.zeros(count, bool)
        mask[lines] = True
        return Doubt(mask, lambda _: reason)
