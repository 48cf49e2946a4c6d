"""The sum of the pieces' objectives. To the search and its judge, it is an objective like any other."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from distributed import Future

from envdiff.base.values import Array
from envdiff.cluster.fitting.lazy import Lazy, applied
from envdiff.cluster.fitting.packed import Packed, Place, Setup
from envdiff.cluster.parcels import Parcel
from envdiff.cluster.parcels import packed as pickled
from envdiff.cluster.tasks import Tasks
from envdiff.fitting.objective.components import Components, connect
from envdiff.fitting.objective.design import Cells, Share
from envdiff.fitting.objective.parts import Part
from envdiff.fitting.objective.total import Expansion, Objective
from envdiff.tape.engines.workers import Workers

_SECONDS_OF_A_ROUND = 0.01  # at the least, whatever its tasks do. It tips the choice toward fewer, longer passes
_FEW_ENTRIES = 32  # their Hessian costs less than the round of its own that it would nearly always take


def added(*values: Any) -> Any:
    """In their order, and item by item if they are tuples."""
    if isinstance(values[0], tuple):
        return tuple(added(*each) for each in zip(*values, strict=True))
    return sum(values[1:], values[0])


class RemoteObjective(Objective):
    def __init__(self, tasks: Tasks, pieces: list[Future[Parcel]], sizes: Sequence[int]) -> None:
        self.tasks, self.pieces, self.setup = tasks, pieces, Setup()
        self.workers, self.sizes, self.size = Workers("python", 1), list(sizes), sum(sizes)
        self.on_pass = lambda is_product: None
        self.firsts = np.cumsum([0, *sizes])[:-1].tolist()
        self.survey()
        roots, width = self.merged(_outline, _merged_outlines)
        self.parts = [_AllParts(self, width)]  # type: ignore[list-item]
        first = roots[self.touched.argmax()] if self.size else 0  # entries that nothing touches join its component
        self.components = components = Components(np.where(self.touched & (roots != first), roots, 0))
        self.pieces = tasks.each(lambda packed: packed.within(components), pieces)

    def __reduce__(self) -> tuple[Any, ...]:
        """Work for the parts may refer to their objective, but only for its shape."""
        return functools.partial(SimpleNamespace, size=self.size, is_small=self.is_small), ()

    def merged(self, work: Callable[[Packed], Any], merge: Callable[..., Any] = added) -> Any:
        """One round of tasks."""
        setup = self.setup
        results = self.tasks.each(lambda packed: packed.run(setup, work), self.pieces)
        return self.tasks.merged(results, merge, self.workers.while_waiting)

    def survey(self) -> None:
        self.squares, self.uses, seconds, self.pass_seconds, large, shared, kinked, cells, assembly = self.merged(
            _survey
        )
        self.touched, self.product_seconds, self.is_small = self.uses > 0, seconds + _SECONDS_OF_A_ROUND, not large
        self.cell_count, self.assembly_seconds, self._has_blocks, self._has_kinks = (
            cells,
            assembly,
            not shared,
            kinked > 0,
        )

    @property
    def has_kinks(self) -> bool:
        return bool(self._has_kinks)

    @property
    def has_blocks(self) -> bool:
        return self._has_blocks

    def alter(self, rewrite: Callable[[Part], None]) -> None:
        self.setup = self.setup._replace(rewrites=(*self.setup.rewrites, pickled(rewrite)))
        self.survey()

    def each(self, work: Callable[..., Any], *by_part: Sequence[Any]) -> list[Any]:
        return [applied(work, self.parts[0], *(lazy for [lazy] in by_part))]

    def added(self, work: Callable[..., list[Share]], *by_part: Sequence[Any]) -> Array:
        recipes = [lazy.recipe for [lazy] in by_part]
        return self.merged(lambda packed: packed.objective.added(work, *(each(packed) for each in recipes)))

    def by_component(self, elements: Sequence[Any]) -> Array:
        [lazy] = elements
        return self.merged(lambda packed: packed.objective.by_component(lazy.recipe(packed)))

    def narrowed(self, active: Array | None) -> Objective:
        return self

    def among(self, entries: Array) -> Objective:
        return self

    def element_losses(self, point: Array, active: Array | None = None) -> list[Any]:
        point = point.copy()
        return [Lazy(lambda packed: packed.objective.element_losses(point, active))]

    def losses(self, point: Array, active: Array | None = None) -> Array:
        self.on_pass(False)
        return self.merged(lambda packed: packed.objective.losses(point, active))

    def expand(self, point: Array, active: Array | None = None, with_curvature: bool = True) -> Expansion:
        def sums(packed: Packed) -> tuple[Array, ...]:
            own = packed.at(place)
            return own.losses, own.magnitudes, own.gradient, own.scale, *([own.hessian] if with_hessian else [])

        self.on_pass(False)
        place = Place(
            uuid.uuid4().hex, self.setup, point.copy(), None if active is None else active.copy(), with_curvature
        )
        with_hessian = with_curvature and self.has_blocks and self.size <= _FEW_ENTRIES
        parts: Any = [Lazy(lambda packed: packed.at(place).parts)]
        losses, magnitudes, gradient, scale, *hessian = self.merged(sums)
        here = RemoteExpansion(self, place.point, parts, losses, magnitudes, gradient, scale)
        here.place = place
        if with_hessian:
            here.hessian = hessian[0]
        return here


class RemoteExpansion(Expansion):
    objective: RemoteObjective
    place: Place

    def __reduce__(self) -> tuple[Any, ...]:
        """Work for the parts may refer to an expansion, but only for its point."""
        return functools.partial(SimpleNamespace, point=self.point), ()

    @functools.cached_property
    def hessian(self) -> Any:
        place = self.place
        return self.objective.merged(lambda packed: packed.at(place).hessian, _added_matrices)

    @functools.cached_property
    def rounding(self) -> list[Any]:
        place = self.place
        return [Lazy(lambda packed: packed.at(place).rounding)]


def _added_matrices(*matrices: Any) -> Any:
    is_full = any(isinstance(each, np.ndarray) for each in matrices)
    return added(*(each.toarray() if is_full and not isinstance(each, np.ndarray) else each for each in matrices))


def _survey(packed: Packed) -> tuple[Any, ...]:
    own = packed.objective
    traits = map(int, (not own.is_small, not own.has_blocks, own.has_kinks))
    cells, assembly = (
        sum(part.design.cell_count for part in own.parts),
        sum(part.assembler.seconds for part in own.parts),
    )
    return own.squares, own.uses, own.product_seconds, own.pass_seconds, *traits, cells, assembly


def _outline(packed: Packed) -> tuple[Array, int]:
    """The first entry of each entry's component, and the most predictors that an element has."""
    objective = packed.objective
    entries, labels = np.flatnonzero(objective.touched), objective.components.labels[objective.touched]
    roots, firsts = np.arange(objective.size), np.full(objective.components.count, objective.size)
    np.minimum.at(firsts, labels, entries)
    roots[entries] = firsts[labels]
    return roots, max((part.width for part in objective.parts), default=0)


def _merged_outlines(*outlines: tuple[Array, int]) -> tuple[Array, int]:
    roots, widths = zip(*outlines, strict=True)
    return _united(*roots), max(widths)


def _united(*roots: Array) -> Array:
    """Entries that one piece connects are connected. Each entry's root is the first of its set."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = len(roots[0])
    edges = np.ones(size * len(roots), bool), (np.tile(np.arange(size), len(roots)), np.concatenate(roots))
    labels = connected_components(coo_array(edges, shape=(size, size)), directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


class _Designs(NamedTuple):
    """Stands for the designs of all the parts, as they were at one time."""

    objective: RemoteObjective
    rewrites: tuple[bytes, ...]
    cell_count: int

    def cells(self, wanted: Array) -> Cells:
        """Those of a design with an element for each set of wanted entries that the true ones connect."""
        roots = self.objective.merged(lambda packed: connect(packed.objective.parts, wanted), _united)
        return Cells(roots[wanted] * max(self.objective.parts[0].width, 1), np.flatnonzero(wanted), 1.0)


class _AllParts(Lazy):
    """Every part at once. What the search reads off its parts one by one is here the total for them all."""

    offsets: Any = None

    def __init__(self, objective: RemoteObjective, width: int) -> None:
        super().__init__(lambda packed: packed.objective.parts)
        self.objective, self.count, self.width = objective, objective.size, width

    @property
    def design(self) -> _Designs:
        return _Designs(self.objective, self.objective.setup.rewrites, self.objective.cell_count)

    @property
    def assembler(self) -> SimpleNamespace:
        return SimpleNamespace(seconds=self.objective.assembly_seconds)

    def adopt(self, design: _Designs, offsets: None) -> None:
        self.objective.setup = self.objective.setup._replace(rewrites=design.rewrites)
