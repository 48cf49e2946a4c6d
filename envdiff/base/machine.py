"""The memory and the cores that this process may use: the machine's, or less where its container has a cap."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/")
# A control group's limit, its use, and the part of that use which is cache to be had back: version 2, then 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def available_memory() -> float:
    import psutil

    available = psutil.virtual_memory().available
    for group in _control_groups("memory"):
        for limit, use, cache in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # the other version's files, or "max"
                room = int((group / limit).read_text()) - int((group / use).read_text())
                statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                available = min(available, room + int(statistics.get(cache, 0)))
    return max(available, 0)


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def _control_groups(controller: str) -> Iterator[Path]:
    """The folder of this process's group, and those above it, whose caps also bind. Only Linux has any."""
    with suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(name.lstrip("/"))
                yield from (_ROOT / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents))
