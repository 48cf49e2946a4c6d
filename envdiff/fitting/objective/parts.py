"""A part is a run of a term's elements that fits in the cache: their design, and the arrays that the kernels fill."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.objective import kernels, slabs
from envdiff.fitting.objective.assembly import Assembler
from envdiff.fitting.objective.design import Design, Share
from envdiff.fitting.objective.fused import FusedProducts, Shape
from envdiff.fitting.objective.kernels import Kernels
from envdiff.fitting.objective.predictors import SLOTS, Predictors
from envdiff.fitting.objective.terms import Term
from envdiff.tape.arrays import Arrays
from envdiff.tape.cost import operations
from envdiff.tape.engines import Kernel
from envdiff.tape.nodes import Buffer

_ROWS_IN_A_PART = 1 << 16
_OPERATIONS_IN_A_PART = 4e6
_FUSED_FROM = 300_000  # elements: fewer would not repay the compiling
_MOST_SHARED_PARTS = 16  # each has a gradient of all the entries
# Past this many numbers the blocks are not stored, and each product with them is a pass of its own.
_LARGEST_BLOCKS = 5e7
_NARROW = 6  # slots: blocks this small take about the memory of the data
_LARGEST_DERIVATIVE = 1e150  # an infinite one is held to this, whose square is still a number


class Derivatives(NamedTuple):
    """Of one part, in its predictors."""

    losses: Array
    magnitudes: Array
    predictors: Array
    slopes: Array
    blocks: Array | None  # None if the part is shared, or if they were not asked for
    bends: Array | None  # for each row: the size of its own second derivative


class Part:
    """If its kernels are *shared*, all its elements see the same rows and count as one."""

    def __init__(
        self, predictors: Predictors, code: Kernels, elements: Array | slice, width: int, arrays: Arrays
    ) -> None:
        self.predictors, self.term, self.code, self.elements, self.width = (
            predictors,
            predictors.term,
            code,
            elements,
            width,
        )
        self.length = elements.stop - elements.start if isinstance(elements, slice) else len(elements)
        self.count = 1 if code.is_shared else self.length
        self.row_count = self.count * width
        self.arrays, self.stop = Arrays(arrays), np.zeros(1, np.uint8)
        self._predicted: tuple[Array, Array] | None = None  # the last point, and its predictors
        self.components: Array | None = None  # of each element, if there are several

    def build(self, entry_count: int, all_dense: bool) -> None:
        cells, offsets = self.predictors.below(slice(0, 1) if self.code.is_shared else self.elements, self.width)
        if self.code.is_shared:
            reached = self.run(self.code.reached, None, {}, kernels.REACHED)[0]
            cells = [each._replace(coefficients=reached[each.rows].astype(float)) for each in cells]
        self.adopt(Design.of(cells, self.row_count, entry_count, all_dense and not self.code.is_shared), offsets)

    def adopt(self, design: Design, offsets: Array | None, may_fuse: bool = True) -> None:
        self.design, self.offsets, self._predicted = design, offsets, None
        self.assembler = Assembler(design, self.width)
        is_large = may_fuse and self.code.engine == "native" and self.width == 1 and self.term.size >= _FUSED_FROM
        shape = Shape.of(design) if is_large and not self.code.is_shared else None
        self.fused = FusedProducts(design, shape, self.stop) if shape else None

    def narrowed(self, chosen: Array) -> Part:
        """With just the elements at these positions. Its kernels must be listed."""
        assert self.components is not None
        part = Part(self.predictors, self.code, self._listed[chosen], self.width, self.arrays)
        part.stop, part.components = self.stop, self.components[chosen]
        rows = (chosen[:, None] * self.width + np.arange(self.width)).ravel()
        part.adopt(self.design.on_rows(rows), None if self.offsets is None else self.offsets[rows], may_fuse=False)
        return part

    def run(self, kernel: Kernel, active: Array | None, given: Mapping[Buffer, Array], *results: Buffer) -> list[Array]:
        """The elements of components that are not active may be left out, and then get 0."""
        sizes = {
            kernels.LOSSES: self.count,
            kernels.MAGNITUDES: self.count,
            kernels.BLOCKS: self.row_count * self.width,
        }
        found = [slabs.zeros(sizes.get(buffer, self.row_count), buffer.dtype) for buffer in results]
        arrays, count = {**self.arrays, **given, **dict(zip(results, found, strict=True))}, self.length
        if self.code.is_listed:
            is_all = active is None or self.components is None
            chosen = np.arange(count) if is_all else np.flatnonzero(active[self.components])  # type: ignore[index]
            arrays, count = arrays | {kernels.CHOSEN: chosen, kernels.ELEMENTS: self._listed}, len(chosen)
        if count:
            first = self.elements.start if isinstance(self.elements, slice) else 0
            kernel.runner(arrays, self.stop)(count, first, self.width)
        return found

    @functools.cached_property
    def _listed(self) -> Array:
        return np.arange(self.elements.start, self.elements.stop) if isinstance(self.elements, slice) else self.elements

    def predict(self, point: Array) -> Array:
        if self._predicted is None or self._predicted[0] is not point:
            predictors = (self.fused or self.design).times(point)
            self._predicted = point, predictors if self.offsets is None else predictors + self.offsets
        return self._predicted[1]

    def losses(self, point: Array, active: Array | None = None) -> Array:
        for kink in self.code.kinks:
            self.arrays[kink.gaps].reshape(-1, 2)[self.elements] = 0
        return self.run(self.code.losses, active, {SLOTS: self.predict(point)}, kernels.LOSSES)[0]

    def feels(self, point: Array, entries: Array) -> Array:
        """Which elements' losses read one of these entries, in a branch that is taken."""
        is_marked = self.design.pattern().times(entries.astype(float)) > 0
        predictors = np.where(is_marked, np.nan, self.predict(point))
        return np.isnan(self.run(self.code.felt, None, {SLOTS: predictors}, kernels.LOSSES)[0])

    def derivatives(self, point: Array, active: Array | None, with_curvature: bool) -> Derivatives:
        predictors, first_order = self.predict(point), (kernels.LOSSES, kernels.MAGNITUDES, kernels.SLOPES)
        blocks = bends = None
        if with_curvature and not self.code.is_shared:
            losses, magnitudes, slopes, flat = self.run(
                self.code.blocks, active, {SLOTS: predictors}, *first_order, kernels.BLOCKS
            )
            blocks = _finite(flat).reshape(self.count, self.width, self.width)
            bends = blocks.diagonal(axis1=1, axis2=2).ravel()
            bends = bends if bends.min(initial=0) == 0 else np.abs(bends)
        else:
            losses, magnitudes, slopes = self.run(self.code.slopes, active, {SLOTS: predictors}, *first_order)
        found = Derivatives(losses, magnitudes, predictors, _finite(slopes), blocks, bends)
        if with_curvature and bends is None:  # the norms of the rows stand in for the diagonal
            found = found._replace(
                bends=np.sqrt(np.mean([self.bend(found, each) ** 2 for each in self._signs], axis=0))
            )
        return found

    @functools.cached_property
    def _signs(self) -> Array:
        return np.random.default_rng(0).choice([-1.0, 1.0], (3, self.row_count))

    def bend(self, at: Derivatives, rows: Array) -> Array:
        """The blocks of second derivatives, times a vector over the rows."""
        if at.blocks is None:
            given = {SLOTS: at.predictors, kernels.DIRECTION: rows}
            return _finite(self.run(self.code.response, None, given, kernels.RESPONSE)[0])
        if self.width == 1:
            return at.blocks.ravel() * rows
        return np.einsum("eij,ej->ei", at.blocks, rows.reshape(self.count, self.width)).ravel()

    def gradient_and_scale(self, at: Derivatives) -> tuple[list[Share], list[Share]]:
        if at.bends is None:
            return self.design.transposed_times(at.slopes), []
        if self.fused:
            return self.fused.transposed_and_squares_times(at.slopes, at.bends)
        return self.design.transposed_times(at.slopes), self.design.squares_times(at.bends)

    def hessian_times(self, at: Derivatives, vector: Array) -> list[Share]:
        if self.fused and at.blocks is not None:
            return self.fused.sandwich_times(at.blocks, vector)
        return self.design.transposed_times(self.bend(at, self.design.times(vector)))

    def by_element(self, rows: Array) -> Array:
        return rows if self.width == 1 else rows.reshape(self.count, self.width).sum(axis=1)

    def by_row(self, elements: Array) -> Array:
        return elements if self.width == 1 else np.repeat(elements, self.width)


def _finite(derivatives: Array) -> Array:
    if derivatives @ derivatives <= _LARGEST_DERIVATIVE**2:
        return derivatives
    return np.clip(np.nan_to_num(derivatives), -_LARGEST_DERIVATIVE, _LARGEST_DERIVATIVE)


def parts_of(term: Term, firsts: Mapping[Buffer, int], sizes: Mapping[Buffer, int], engine: str) -> Iterator[Part]:
    """Their sizes depend on the script and the data alone, so that sums come out the same on any number of threads."""
    predictors = Predictors(term, firsts, sizes, whole=False)
    widths = predictors.slot_counts()
    is_shared = np.max(widths) > _NARROW and np.mean(np.square(widths, dtype=float)) * term.size > _LARGEST_BLOCKS
    if is_shared:
        predictors = Predictors(term, firsts, sizes, whole=True)
        widths = predictors.slot_counts()
    code = Kernels(predictors.above(), engine, None if predictors.sites or is_shared else widths, bool(is_shared))
    arrays = Arrays(term.arrays)
    for kink in code.kinks:
        arrays |= {kink.width: np.zeros(term.size), kink.gaps: np.zeros(2 * term.size)}

    is_uniform = np.min(widths) == np.max(widths)
    order = None if is_uniform else np.argsort(widths, kind="stable")
    code.is_listed = not is_uniform
    edges = [0, term.size] if order is None else [0, *(np.flatnonzero(np.diff(widths[order])) + 1).tolist(), term.size]
    for first, end in itertools.pairwise(edges):
        width = int(np.max(widths) if order is None else widths[order[first]])
        by_work = (end - first) * operations(term.tape.root) / _OPERATIONS_IN_A_PART
        count = min(by_work, _MOST_SHARED_PARTS) if is_shared else max(by_work, (end - first) * width / _ROWS_IN_A_PART)
        count = min(end - first, 2 * round(count / 2) or 1)  # an even number shares out better
        for start, stop in itertools.pairwise(np.linspace(first, end, count + 1).astype(int).tolist()):
            yield Part(predictors, code, slice(start, stop) if order is None else order[start:stop], width, arrays)
