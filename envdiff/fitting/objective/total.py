"""The objective: all the parts of all the terms, added up."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.objective.assembly import assembled
from envdiff.fitting.objective.components import find_components
from envdiff.fitting.objective.design import Share
from envdiff.fitting.objective.parts import Derivatives, Part, parts_of
from envdiff.fitting.objective.terms import Term
from envdiff.tape.cost import native_seconds
from envdiff.tape.engines.workers import Workers

Result = TypeVar("Result")

EPSILON = float(np.finfo(float).eps)
_SECONDS_PER_BEND = 1e-9  # for each number of a block, in a product
_FEW_ACTIVE, _SECONDS_WORTH_NARROWING = 0.2, 1e-3
_LARGEST_ALL_DENSE = 1 << 18  # rows times entries: so small a problem is done before SciPy has loaded
_MOST_DENSE_ENTRIES = 1024


class Objective:
    def __init__(self, terms: Sequence[Term], sizes: Sequence[int], engine: str, workers: Workers) -> None:
        """`sizes` has the number of entries of each parameter."""
        self.on_pass: Callable[[bool], object] = lambda is_product: None  # may raise, to end the work
        self.workers, self.sizes, self.size = workers, list(sizes), sum(sizes)
        self.firsts = np.cumsum([0, *sizes])[:-1].tolist()
        self.parts = [
            part
            for term in terms
            for part in parts_of(
                term,
                dict(zip(term.parameters, self.firsts, strict=True)),
                dict(zip(term.parameters, sizes, strict=True)),
                engine,
            )
        ]
        rows = sum(part.row_count for part in self.parts)
        self.is_small = rows * self.size <= _LARGEST_ALL_DENSE and self.size <= _MOST_DENSE_ENTRIES
        self.pass_seconds = sum(part.length * native_seconds(part.term.tape.root) for part in self.parts)
        self.product_seconds = 0.0
        self._last_point = np.zeros(0)
        self.each(self._build)
        self.survey()
        self.components = find_components(self.parts, self.touched)

    def _build(self, part: Part) -> None:
        part.stop = self.workers.stop
        part.build(self.size, self.is_small)

    def survey(self) -> None:
        """To be called whenever the designs change."""
        self.product_seconds = sum(
            part.design.product_seconds + part.row_count * part.width * _SECONDS_PER_BEND for part in self.parts
        )
        self.squares = self.added(lambda part: part.design.squares_times(np.ones(part.row_count)))
        self.uses = self.local([np.ones(part.count) for part in self.parts])
        self.touched = self.uses > 0

    def alter(self, rewrite: Callable[[Part], None]) -> None:
        """Changes each part's design."""
        self.each(rewrite)
        self.survey()

    @property
    def has_kinks(self) -> bool:
        return any(part.code.kinks for part in self.parts)

    @property
    def has_blocks(self) -> bool:
        """Whether the Hessian can be assembled."""
        return not any(part.code.is_shared for part in self.parts)

    @property
    def is_regression(self) -> bool:
        """Whether no element has more than one predictor."""
        return all(part.width <= 1 for part in self.parts)

    def each(self, work: Callable[..., Result], *by_part: Sequence[Any]) -> list[Result]:
        """The work's result on each part, and on that part's item of each list."""
        tasks = [functools.partial(_quietly, work, *items) for items in zip(self.parts, *by_part, strict=True)]
        return self.workers.run(tasks, self.pass_seconds + self.product_seconds)

    def added(self, work: Callable[..., list[Share]], *by_part: Sequence[Any]) -> Array:
        return self.total_of(self.each(work, *by_part))

    def total_of(self, shares: Iterable[list[Share]]) -> Array:
        total = np.zeros(self.size)
        for each in shares:
            for entries, values in each:
                total[entries] += values
        return total

    def local(self, elements: Sequence[Array]) -> Array:
        """For each entry, the total of a finite number over the elements that it has a part in."""
        return self.added(lambda part, own: part.design.pattern().transposed_times(part.by_row(own)), elements)

    def by_component(self, elements: Sequence[Array]) -> Array:
        return self._summed(map(self._by_component, self.parts, elements))

    def _by_component(self, part: Part, elements: Array) -> Any:
        count = self.components.count
        return elements.sum() if part.components is None else np.bincount(part.components, elements, count)

    def _summed(self, totals: Iterable[Any]) -> Array:
        return sum(totals, np.zeros(self.components.count))

    def _begin_pass(self, point: Array) -> Array:
        """The very array of the last pass if the point is the same, so that the parts reuse their predictors."""
        self.on_pass(False)
        self._last_point = self._last_point if np.array_equal(point, self._last_point) else point.copy()
        return self._last_point

    def among(self, entries: Array) -> Objective:
        """With just the parts that these entries are in."""
        marks, fewer = entries.astype(float), copy.copy(self)
        is_in = self.each(lambda part: part.design.pattern().times(marks).any())
        fewer.parts = list(itertools.compress(self.parts, is_in))
        return fewer

    def narrowed(self, active: Array | None) -> Objective:
        """If few components are active, a copy with just their elements, so that a few slow ones cost little."""
        if active is None or active.mean() > _FEW_ACTIVE or self.product_seconds < _SECONDS_WORTH_NARROWING:
            return self
        fewer = copy.copy(self)
        fewer.parts, fewer.product_seconds = [], self.product_seconds * active.mean()
        fewer.pass_seconds *= active.mean()
        for part in self.parts:
            if part.components is None or not part.code.is_listed:
                fewer.parts.append(part)
            elif len(chosen := np.flatnonzero(active[part.components])):
                fewer.parts.append(part.narrowed(chosen))
        return fewer

    def element_losses(self, point: Array, active: Array | None = None) -> list[Array]:
        point = self._begin_pass(point)
        return self.each(lambda part: part.losses(point, active))

    def losses(self, point: Array, active: Array | None = None) -> Array:
        """Of each active component. One that is not finite is given as infinity."""
        point = self._begin_pass(point)
        totals = self.narrowed(active).each(lambda part: self._by_component(part, part.losses(point, active)))
        return _defined(self._summed(totals))

    def expand(self, point: Array, active: Array | None = None, with_curvature: bool = True) -> Expansion:
        def work(part: Part) -> tuple[Derivatives, list[Share], list[Share], Any, Any]:
            found = part.derivatives(point, active, with_curvature)
            gradient, scale = part.gradient_and_scale(found)
            return (
                found,
                gradient,
                scale,
                self._by_component(part, found.losses),
                self._by_component(part, found.magnitudes),
            )

        point = self._begin_pass(point)
        parts, gradients, scales, losses, magnitudes = list(zip(*self.each(work), strict=True)) or [()] * 5
        sums = _defined(self._summed(losses)), self._summed(magnitudes), self.total_of(gradients), self.total_of(scales)
        return Expansion(self, point, list(parts), *sums)


def _quietly(work: Callable[..., Result], *arguments: Any) -> Result:
    with np.errstate(all="ignore"):  # each thread has its own setting
        return work(*arguments)


def _defined(losses: Array) -> Array:
    return np.where(np.isfinite(losses), losses, np.inf)


@dataclass(eq=False)
class Expansion:
    """The objective around one point."""

    objective: Objective
    point: Array
    parts: list[Derivatives]
    losses: Array  # of each component
    magnitudes: Array  # likewise: the sizes of all that its loss adds up
    gradient: Array
    scale: Array  # the Hessian's diagonal as it would be if nothing cancelled

    def times(self, vector: Array) -> Array:
        """The Hessian's product, which keeps the digits that the assembled matrix has lost."""
        self.objective.on_pass(True)
        return self.objective.added(lambda part, at: part.hessian_times(at, vector), self.parts)

    @functools.cached_property
    def hessian(self) -> Any:
        """A NumPy matrix where that is small or full, and else a sparse one of SciPy's."""
        objective, size = self.objective, self.objective.size
        shares = objective.each(lambda part, at: part.assembler(at.blocks), self.parts)
        return assembled([part.design for part in objective.parts], shares, size)

    @functools.cached_property
    def rounding(self) -> list[Array]:
        """For each element, by how much its loss may be off."""
        sizes = np.abs(self.point)

        def work(part: Part, at: Derivatives) -> Array:
            errors = EPSILON * (part.design.mapped(np.abs).times(sizes) + np.abs(at.predictors))
            return EPSILON * at.magnitudes + part.by_element(errors * (np.abs(at.slopes) + errors * at.bends))

        return self.objective.each(work, self.parts)
