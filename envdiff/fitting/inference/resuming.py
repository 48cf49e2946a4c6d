"""Takes up a fit's objective again, after the fit has ended."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from envdiff.fitting.minimum.method import Model
from envdiff.tape.engines.workers import Workers


@contextmanager
def resumed(model: Model) -> Iterator[None]:
    objective = model.objective
    with (
        Workers(model.engine, model.problem.context.threads) as workers,
        ExitStack() as limits,
        np.errstate(all="ignore"),
    ):
        if not objective.is_small:  # as during the fit, so that the number of threads changes no bit
            from threadpoolctl import threadpool_limits

            limits.enter_context(threadpool_limits(1, "blas"))
        workers.stop = objective.workers.stop  # the machine code is bound to this byte
        workers.stop[0], objective.workers, objective.on_pass = 0, workers, lambda _: None
        yield
