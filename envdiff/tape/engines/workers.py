"""Running machine code on threads, while the calling thread stays free to hear Ctrl-C."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from envdiff.base.machine import available_cores

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Result = TypeVar("Result")

_SECONDS_WORTH_A_THREAD = 0.0002
_SECONDS_UNHEARD = 0.1


class Workers:
    def __init__(self, engine: str, threads: int | None) -> None:
        self.while_waiting: Callable[[], object] = lambda: None
        self.is_native = engine == "native"
        self.count = (threads or available_cores()) if self.is_native else 1
        self.stop = np.zeros(1, np.uint8)
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop[0] = 1
        if self._pool:
            self._pool.shutdown()

    def run(self, tasks: Sequence[Callable[[], Result]], seconds: float) -> list[Result]:
        """The outcomes of independent tasks, which take about `seconds` in all."""
        count = min(self.count, len(tasks)) if seconds > _SECONDS_WORTH_A_THREAD else 1
        helpers = count if self.is_native and seconds > _SECONDS_UNHEARD else count - 1
        if helpers <= 0:
            return [task() for task in tasks]
        from concurrent.futures import ThreadPoolExecutor, wait

        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.count, "envdiff")
        outcomes: dict[int, Result] = {}
        queue = enumerate(tasks)

        def work() -> None:
            for number, task in queue:
                outcomes[number] = task()

        futures = [self._pool.submit(work) for _ in range(helpers)]
        if helpers < count:
            work()
        while helpers == count and wait(futures, _SECONDS_UNHEARD).not_done:
            self.while_waiting()
        for future in futures:
            future.result()
        return [outcomes[number] for number in range(len(tasks))]
