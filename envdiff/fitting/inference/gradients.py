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

    def moves(self) -> Array:
        return self.sizes(np.ones(self.direct.shape[1])) != 0


class Doubt(NamedTuple):
    lines: Array  # which values have no error
    reason: Callable[[int], str]  # for one of them
