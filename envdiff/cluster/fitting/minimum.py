"""Fits a block to its minimum: the ordinary search, on the sum of the pieces' objectives."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array
from envdiff.cluster.fitting.blocks import Shards
from envdiff.cluster.fitting.errors import uncertainty_of
from envdiff.cluster.fitting.objective import RemoteObjective, added
from envdiff.cluster.fitting.packed import Packed
from envdiff.fitting.minimum.continuation import Widths
from envdiff.fitting.minimum.method import Model, minimised
from envdiff.fitting.problem import Outcome
from envdiff.tape.arrays import Arrays


def to_minimum(shards: Shards) -> Outcome:
    problem, tasks, count = shards.problem, shards.tasks, len(shards.training)
    pieces = tasks.each(lambda local, n: Packed(local, has_penalties=n == 0).built(), shards.training, range(count))
    objective = RemoteObjective(tasks, pieces, [len(each.start) for each in problem.parameters])
    del pieces  # or Dask would count them twice

    def outline(packed: Packed) -> tuple[Any, ...]:
        model = packed.model
        return model.step._replace(arrays=Arrays()), model.engine, model.constant, len(packed.widths.kinks)

    steps, engines, constants, kinks = zip(*tasks.listed(outline, objective.pieces), strict=True)
    model = _RemoteModel(problem, steps[0], engines[0], objective, sum(constants), 1)
    model.kink_count = max(kinks)
    model.held_out = tasks.each(lambda local: Packed(local, False), shards.validation) if shards.validation else []
    outcome = minimised(model)
    model.held_out = []
    return outcome._replace(uncertainty=outcome.minimum and uncertainty_of(outcome.minimum))


class _RemoteModel(Model):
    objective: RemoteObjective
    kink_count: int
    held_out: list[Any]

    def widths(self) -> Widths:
        return _RemoteWidths(self.objective, self.kink_count)

    def means(self, held_out: bool) -> Any:
        return _RemoteMeans(self, held_out)

    def undefined_start(self, point: Array) -> EnvdiffError:
        def require_defined(packed: Packed) -> int:
            if not np.isfinite(packed.objective.losses(point).sum() + packed.model.constant):
                raise packed.model.undefined_start(point)
            return 0

        self.objective.merged(require_defined)
        cure = "Scale the data down, or choose another start."
        return EnvdiffError(f"The loss is too large for a number at the start. {cure}", self.problem.block.loss.span)


class _RemoteMeans:
    def __init__(self, model: _RemoteModel, held_out: bool) -> None:
        self.model, self.held_out = model, held_out

    def at(self, values: list[Array]) -> Array:
        objective, problem, held_out = self.model.objective, self.model.problem, self.held_out
        work = functools.partial(_totals, held_out, values)
        totals = objective.tasks.each(work, self.model.held_out if held_out else objective.pieces)
        count = len(problem.validation) if held_out else problem.training_count
        return objective.tasks.merged(totals, added, objective.workers.while_waiting) / count


def _totals(held_out: bool, values: list[Array], packed: Packed) -> Array:
    with packed.lock:
        return packed.totals(held_out, values)


class _RemoteWidths(Widths):
    """A kink is known by its position in its piece. Any widths lead to the minimum, so a mismatch is harmless."""

    objective: RemoteObjective

    def __init__(self, objective: RemoteObjective, count: int) -> None:
        self.objective, self.kinks = objective, [None] * count  # type: ignore[list-item]
        self.values = np.zeros((count, objective.components.count))

    def set(self, values: Array) -> None:
        self.values = values
        self.objective.setup = self.objective.setup._replace(widths=values if values.any() else None)

    def exact_losses(self, point: Array) -> Array:
        self._point = point.copy()
        return super().exact_losses(point)

    def gaps(self) -> Array:
        """At the point of the last exact losses: the mean of the pieces' means."""
        point, shape = self._point, self.values.shape

        def own(packed: Packed) -> tuple[Array, Array]:
            packed.objective.losses(point)
            gaps = np.zeros(shape)
            gaps[: len(packed.widths.kinks)] = packed.widths.gaps()
            return gaps, 1.0 * (gaps > 0)

        with self.closed():
            totals, counts = self.objective.merged(own)
        return totals / np.maximum(counts, 1)
