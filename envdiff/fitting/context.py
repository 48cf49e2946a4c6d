"""The settings of a run, as the evaluator and the fits need them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from envdiff.base.fits import Epoch, Progress
from envdiff.tables.store import Store
from envdiff.tape import engines
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import Block


class Context(NamedTuple):
    seed: int
    engine: str
    threads: int | None
    data: Path
    callback: Callable[[Epoch], object] | None
    progress: Callable[[Progress], object] | None
    runs: int  # of this program so far

    def engine_for(self, block: Block, operations: float) -> str:
        """As many runs may follow as there have been, and share the cost of compiling."""
        return engines.choose(self.engine, block, self.runs * operations)

    def next_stream(self, store: Store) -> int:
        """A stream of random numbers that nothing else in the run uses."""
        store.draws += 1
        return int(branch(branch(np.int64(0), np.uint64(self.seed).view(np.int64)), np.int64(store.draws)))
