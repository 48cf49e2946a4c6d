"""A piece's objective, which its worker keeps between passes."""

from __future__ import annotations

import functools
import pickle
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.cluster.fitting.blocks import Local
from envdiff.cluster.placement import needs_steps
from envdiff.fitting.minimum.continuation import Widths
from envdiff.fitting.minimum.curves import Means
from envdiff.fitting.minimum.method import Model, modelled, training_lines
from envdiff.fitting.objective.components import Components
from envdiff.fitting.objective.total import Expansion, Objective
from envdiff.fitting.step import Step, find_inexact, record_penalty, record_step
from envdiff.tape import engines
from envdiff.tape.engines.workers import Workers

_BYTES_OF_A_CELL, _BYTES_OF_A_ROW = 10, 56  # of a design; of the predictors and derivatives of the last pass


class Setup(NamedTuple):
    """All that the search has changed in an objective. It goes with every task, so any worker can take any."""

    rewrites: tuple[bytes, ...] = ()  # of the designs, pickled
    widths: Array | None = None  # of the kinks


class Place(NamedTuple):
    """Where an objective is expanded."""

    token: str
    setup: Setup
    point: Array
    active: Array | None
    with_curvature: bool


class Packed:
    """All but its arguments is a cache. If Dask spills or moves it, only they go, and the rest is built again."""

    def __init__(self, local: Local, has_penalties: bool, components: Components | None = None, size: int = 0) -> None:
        self.local, self.has_penalties, self.components, self.size = local, has_penalties, components, size
        self.lock, self._setup = threading.RLock(), Setup()
        self._last: tuple[str, Expansion] | None = None
        self._means: dict[bool, Means] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self.local, self.has_penalties, self.components, self.size)

    def __sizeof__(self) -> int:
        """As it will be once built, or Dask would take one that it has read back for small."""
        return self.local.__sizeof__() + self.size

    @functools.cached_property
    def step(self) -> Step:
        problem = self.local.problem
        return record_step(problem, [each.start for each in problem.parameters])[0]

    @functools.cached_property
    def model(self) -> Model:
        problem = self.local.problem
        if not self.has_penalties:
            problem = problem._replace(block=problem.block._replace(penalties=()))
        penalty = record_penalty(problem)
        if inexact := find_inexact(self.step) or (penalty and find_inexact(penalty)):
            raise needs_steps(inexact[0].name, problem.block.table, inexact[1])
        with modelled(problem, self.step, problem.context.engine) as model:
            objective = model.objective
        stop, objective.workers = objective.workers.stop, Workers("python", 1)  # the task's own thread does the work
        stop[0], objective.workers.stop = 0, stop
        self._plain = [(part.design, part.offsets) for part in objective.parts]
        if self.components:
            _label(objective, self.components)
        return model

    @property
    def objective(self) -> Objective:
        return self.model.objective

    @functools.cached_property
    def widths(self) -> Widths:
        return Widths(self.objective)

    def built(self) -> Packed:
        with self.local.store.locating():
            parts = self.objective.parts
        self.size = sum(_BYTES_OF_A_CELL * each.design.cell_count + _BYTES_OF_A_ROW * each.row_count for each in parts)
        return self

    def within(self, components: Components) -> Packed:
        """The same, once the components of the whole problem are known. It takes over what was built."""
        later = Packed(self.local, self.has_penalties, components, self.size)
        with self.lock:
            if model := vars(self).pop("model", None):
                vars(later).update(model=model, step=self.step, _plain=self._plain)
                _label(model.objective, components)
        return later

    def run(self, setup: Setup, work: Callable[[Packed], Any]) -> Any:
        with self.lock, self.local.store.locating():
            self._enter(setup)
            return work(self)

    def _enter(self, setup: Setup) -> None:
        if setup.rewrites != self._setup.rewrites:
            objective, done = self.objective, self._setup.rewrites
            if setup.rewrites[: len(done)] != done:
                for part, plain in zip(objective.parts, self._plain, strict=True):
                    part.adopt(*plain)
                done = ()
            for rewrite in setup.rewrites[len(done) :]:
                objective.each(pickle.loads(rewrite))
            objective.survey()
        if setup.widths is not None or self._setup.widths is not None:
            own = self.widths
            own.set(0 * own.values if setup.widths is None else setup.widths[: len(own.kinks)])
        self._setup = setup

    def at(self, place: Place) -> Expansion:
        if self._last is None or self._last[0] != place.token:
            self._last, setup = None, self._setup
            self._enter(place.setup)
            self._last = place.token, self.objective.expand(place.point, place.active, place.with_curvature)
            self._enter(setup)
        return self._last[1]

    def totals(self, held_out: bool, values: list[Array]) -> Array:
        """Of the loss and the metrics."""
        if held_out not in self._means:
            problem = self.local.problem
            engine = problem.context.engine if engines.can_compile(self.step.tape.root) else "python"
            self._means[held_out] = Means(
                self.step, problem.validation if held_out else training_lines(problem), engine
            )
        return self._means[held_out].at(values) * self._means[held_out].count


def _label(objective: Objective, components: Components) -> None:
    objective.components = components
    for part in objective.parts:
        part.components = None if components.count == 1 else np.zeros(part.count, np.intp)
        if part.components is not None:
            rows, entries, _ = part.design.cells(objective.touched)
            part.components[rows // max(part.width, 1)] = components.labels[entries]  # type: ignore[operator]
