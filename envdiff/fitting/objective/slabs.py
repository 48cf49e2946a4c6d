"""Memory for the many arrays of middling size that a pass makes and drops."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from envdiff.base.values import Array

_SLAB = 1 << 23  # bytes. NumPy asks the system for huge pages from half of this
_SMALL = 1 << 16
_CACHE_LINE = 64


class Slabs(threading.local):
    """Cuts arrays from large slabs. Left to themselves, threads spend a third of a fit on faults of small pages."""

    free = np.zeros(0, np.uint8)

    def zeros(self, count: int, dtype: Any = np.float64) -> Array:
        size = count * np.dtype(dtype).itemsize
        if not _SMALL <= size <= _SLAB // 2:
            return np.zeros(count, dtype)
        if len(self.free) < size:
            self.free = np.zeros(_SLAB, np.uint8)
        array, self.free = self.free[:size].view(dtype), self.free[size + -size % _CACHE_LINE :]
        return array


zeros = Slabs().zeros
