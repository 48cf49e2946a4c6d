"""Hands freed memory back to the system. Dask can spill what it holds, but kills a worker for what allocators keep."""

from __future__ import annotations

import ctypes
import gc
import sys

import psutil
import pyarrow as pa
from distributed import get_worker

_TIGHT = 0.6  # of a worker's limit: Dask's own default for when to start spilling


def release_if_tight() -> None:
    limit = get_worker().memory_manager.memory_limit
    if not limit or psutil.Process().memory_info().rss < _TIGHT * limit:
        return
    gc.collect()  # the tapes of a piece that was spilled hold its arrays in cycles
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
