"""NumPy arrays, which are never changed once made, and so are shared freely."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_CACHE_LINE = 64


def index_dtype(count: int) -> np.dtype[Any]:
    """The narrowest signed integers that can number `count` things."""
    return np.min_scalar_type(-max(count, 1) - 1)


def aligned_zeros(count: int, dtype: Any = np.float64) -> Array:
    """Zeros on cache lines of their own, so that vectors straddle none and threads share none."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + 2 * _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype)
