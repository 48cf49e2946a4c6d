"""Factorises a Hessian made of many small *interior* blocks that meet only through a dense *border*.

Each block is eliminated, and what that leaves of the border, its Schur complement, is factorised last. A factor here
is a *root* R, with R Rᵀ the inverse. Where a matrix is not positive definite, its eigenvalues' sizes stand in for them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.objective.components import Components, connect
from envdiff.fitting.objective.total import Objective

# On a diagonal of 1s: more than the rounding of a Hessian's cells, so that one that is only singular still factorises.
RIDGE = 1e-13
_CLEARLY_NEGATIVE = -1e-9  # an eigenvalue below this is no rounding
LARGEST_DENSE_BORDER = 3000
_MOST_SPARSE_PRODUCTS, _LARGEST_ENVELOPE = 2e8, 5e10  # each takes some seconds
_WIDE_RIDGE = 1e-11  # a large matrix gathers more rounding
_LARGEST_FOR_EIGENVALUES = 400
_LARGEST_INTERIOR_BLOCK = 64
_LARGEST_WHOLE_BLOCKS = 1e9  # in the cubes of their sizes: below this a border saves nothing
_LARGEST_VECTORISED = 12  # up to this size, loops over a block's columns beat a call of LAPACK for each block
_LARGEST_WITHOUT_SCIPY = 200
_SECONDS_PER_DENSE_OPERATION, _SECONDS_PER_SPARSE_OPERATION = 3e-11, 1.5e-8
_SECONDS_PER_COUPLING = 6e-8  # a cell between the blocks and the border is sorted, transposed and copied


class Partition(NamedTuple):
    blocks: list[Array]  # for each size of block, their entries: a row for each
    border: Array


def _grouped(components: Components, wanted: Array) -> list[Array]:
    entries = np.flatnonzero(wanted)
    entries = entries[np.argsort(components.labels[entries], kind="stable")]
    sizes = np.bincount(components.labels[entries])[components.labels[entries]]
    return [entries[sizes == size].reshape(-1, size) for size in np.unique(sizes).tolist()]


def partition(objective: Objective, wanted: Array, is_rough: bool = False) -> Partition:
    """The largest parameters go inside, for as long as the blocks stay small. A rough one looks at one part only."""
    blocks = _grouped(objective.components, wanted)
    if (
        objective.is_small
        or all(each.shape[1] <= _LARGEST_INTERIOR_BLOCK for each in blocks)
        or (sum(len(each) * each.shape[1] ** 3.0 for each in blocks) <= _LARGEST_WHOLE_BLOCKS)
    ):
        return Partition(blocks, np.zeros(0, np.intp))
    parts = objective.parts[:1] if is_rough else objective.parts
    inside, roots = np.zeros(objective.size, bool), np.arange(objective.size)
    sizes = np.repeat(objective.sizes, objective.sizes)
    for size in sorted(set(objective.sizes) - {0, 1}, reverse=True):  # parameters of one table go together
        more = wanted & (inside | (sizes == size))
        if (found := connect(parts, more, _LARGEST_INTERIOR_BLOCK)) is not None:
            inside, roots = more, found
    return Partition(_grouped(Components(roots), inside), np.flatnonzero(wanted & ~inside))


def seconds_to_factorise(objective: Objective, parts: Partition) -> float:
    """With the assembly. What a sparse border will take is not known beforehand."""
    border, interior = (
        float(len(parts.border) * (len(parts.border) <= LARGEST_DENSE_BORDER)),
        sum(each.size for each in parts.blocks),
    )
    dense = sum(len(each) * each.shape[1] ** 3.0 for each in parts.blocks) + border**3
    cells = sum(part.design.cell_count for part in objective.parts)
    schur = min(
        interior * border**2 * _SECONDS_PER_DENSE_OPERATION, cells**2 / max(interior, 1) * _SECONDS_PER_SPARSE_OPERATION
    )
    moving = min(interior * border, cells) * _SECONDS_PER_COUPLING
    assembly = sum(part.assembler.seconds for part in objective.parts)
    return dense * _SECONDS_PER_DENSE_OPERATION + schur + moving + assembly


class NotPositive(Exception):
    """A large matrix bends down, and its eigenvalues would take ten times as long as its factor."""


class Roots(NamedTuple):
    roots: Array  # one for each matrix
    downhill: Array  # for each, a unit vector along which it bends down, or zeros


def inverse_roots(matrices: Array, may_decline: bool = False) -> Roots:
    """Of symmetric matrices whose diagonals are about 1 or less."""
    roots, downhill = _cholesky_roots(matrices), np.zeros(matrices.shape[:2])
    failed = np.flatnonzero(~np.isfinite(roots).all(axis=(1, 2)))
    if len(failed) and may_decline and matrices.shape[1] > _LARGEST_FOR_EIGENVALUES:
        roots[failed] = _cholesky_roots(matrices[failed] + _WIDE_RIDGE * np.eye(matrices.shape[1]))
        if not np.isfinite(roots[failed]).all():
            raise NotPositive
    elif len(failed):
        values, vectors = np.linalg.eigh(np.nan_to_num(matrices[failed]))
        roots[failed] = vectors / np.sqrt(np.maximum(np.abs(values), RIDGE))[:, None, :]
        downhill[failed] = vectors[:, :, 0] * (values[:, :1] < _CLEARLY_NEGATIVE)
    return Roots(roots, downhill)


def _cholesky_roots(matrices: Array) -> Array:
    """NaN for a matrix that is not positive definite."""
    count, size, _ = matrices.shape
    if size <= _LARGEST_VECTORISED and count > 2 * size:
        # Gram and Schmidt's process on the unit vectors, with each matrix as the inner product.
        rest, roots = matrices.transpose(1, 2, 0).copy(), np.zeros((size, size, count))
        roots[range(size), range(size)] = 1
        for column in range(size):
            later, pivot = slice(column + 1, None), 1 / np.sqrt(rest[column, column])
            row, roots[:, column] = rest[column, later] * pivot, roots[:, column] * pivot
            rest[later, later] -= row[:, None] * row
            roots[:, later] -= roots[:, column, None] * row
        return roots.transpose(2, 0, 1).copy()
    roots = np.full(matrices.shape, np.nan)
    for root, matrix in zip(roots, matrices, strict=True):
        try:
            root[:] = _inverse_of_triangle(np.linalg.cholesky(matrix)).T
        except np.linalg.LinAlgError:
            continue
    return roots


def _inverse_of_triangle(lower: Array) -> Array:
    if len(lower) <= _LARGEST_WITHOUT_SCIPY:
        return np.linalg.inv(lower)
    from scipy.linalg.lapack import dtrtri

    return dtrtri(lower.T, lower=False, overwrite_c=True)[0].T


class Factor:
    """Of `hessian + diag(damping)`, on the free entries. It works on entries divided by `units`."""

    def __init__(
        self, hessian: Any, parts: Partition, free: Array, scale: Array, damping: Array, may_decline: bool = False
    ) -> None:
        """With `may_decline`, it may raise `NotPositive` or `TooDense`, and a large border has no root."""
        self.parts, self.is_exact, self._may_decline = parts, True, may_decline
        self._sparse_border: Any = None
        self.units = np.where(free, 1 / np.sqrt(np.where(scale + damping > 0, scale + damping, 1)), 0)
        self._extra = np.where(free, damping * self.units**2 + RIDGE, 1)
        self.interior = [inverse_roots(self._cut(hessian, entries), may_decline) for entries in parts.blocks]
        self.downhill = np.zeros(len(free))
        for entries, (_, downhill) in zip(parts.blocks, self.interior, strict=True):
            self.downhill[entries] = downhill
        if len(parts.border):
            self._eliminate(hessian)
        self.downhill *= self.units

    def _cut(self, hessian: Any, entries: Array) -> Array:
        rows, columns = np.broadcast_arrays(entries[:, :, None], entries[:, None, :])
        units, size = self.units[entries], entries.shape[1]
        matrices = hessian[rows.ravel(), columns.ravel()].reshape(rows.shape) * units[:, :, None] * units[:, None, :]
        matrices[:, range(size), range(size)] += self._extra[entries]
        return matrices

    def _eliminate(self, hessian: Any) -> None:
        from scipy import sparse

        border, size = self.parts.border, len(self.units)
        columns = sparse.csr_array(hessian)[border] * self.units[border, None] * self.units
        columns = sparse.csr_array(columns)
        cells = [
            [each.ravel() for each in np.broadcast_arrays(roots, entries[:, :, None], entries[:, None, :])]
            for entries, (roots, _) in zip(self.parts.blocks, self.interior, strict=True)
        ]
        values, rows, across = map(np.concatenate, zip(*cells, [np.zeros(0, int)] * 3, strict=True))
        # The border's rows of the Hessian, with the interior's columns multiplied by their roots.
        self.coupling = columns @ sparse.csr_array((values, (rows, across)), shape=(size, size))
        own = columns[:, border] + sparse.diags_array(self._extra[border])
        if len(border) > LARGEST_DENSE_BORDER and self._may_decline:
            self._sparse_border = _sparse_factor(own, self.coupling)
            return
        [self.border_root], [downhill] = inverse_roots((own.toarray() - _gram(self.coupling))[None], self._may_decline)
        if downhill.any():
            self.downhill = self._interior(-(self.coupling.T @ downhill), is_transposed=False)
            self.downhill[border] = downhill

    def _interior(self, vector: Array, is_transposed: bool) -> Array:
        result = np.zeros(len(vector))
        for entries, (roots, _) in zip(self.parts.blocks, self.interior, strict=True):
            result[entries] = np.einsum("bji,bj->bi" if is_transposed else "bij,bj->bi", roots, vector[entries])
        return result

    def solve(self, vector: Array, tolerance: object = None) -> Array:
        scaled, border = vector * self.units, self.parts.border
        half = self._interior(scaled, is_transposed=True)
        if not len(border):
            return self._interior(half, is_transposed=False) * self.units
        rest = scaled[border] - self.coupling @ half
        outer = self._sparse_border.solve(rest) if self._sparse_border else self.border_root @ (rest @ self.border_root)
        result = self._interior(half - self.coupling.T @ outer, is_transposed=False)
        result[border] = outer
        return result * self.units


class TooDense(Exception):
    """The border is too large to hold whole, and a sparse factor would fill up."""


def _sparse_factor(own: Any, coupling: Any) -> Any:
    """SuperLU's factor of a Schur complement. Effects that barely connect make a thin one, and foil iterations."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import splu

    if np.square(np.bincount(coupling.indices), dtype=float).sum() > _MOST_SPARSE_PRODUCTS:
        raise TooDense
    schur = (own - coupling @ coupling.T).tocsr()
    # The envelope of a banded order bounds the work. The few full rows would go last in any order.
    ordinary = np.flatnonzero(np.diff(schur.indptr) < schur.shape[0] / 4)
    graph = schur[ordinary][:, ordinary]
    place = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    widths = place - np.minimum.reduceat(place[graph.indices], graph.indptr[:-1]) + schur.shape[0] - len(ordinary)
    if not len(ordinary) or np.square(widths, dtype=float).sum() > _LARGEST_ENVELOPE:
        raise TooDense
    try:
        factor = splu(schur.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:  # a pivot of 0
        raise NotPositive from None
    if (factor.U.diagonal() <= 0).any():
        raise NotPositive
    return factor


def _gram(matrix: Any) -> Array:
    """`matrix @ matrix.T`. Its fuller columns go through BLAS, a piece at a time."""
    matrix = matrix.tocsc()
    rows, counts = matrix.shape[0], np.diff(matrix.indptr).astype(float)
    is_full = counts**2 * _SECONDS_PER_SPARSE_OPERATION > rows**2 * _SECONDS_PER_DENSE_OPERATION
    thin = matrix[:, np.flatnonzero(~is_full)]
    gram, full = (thin @ thin.T).toarray(), np.flatnonzero(is_full)
    for columns in np.array_split(full, 1 + len(full) * rows // (1 << 22)):
        piece = matrix[:, columns].toarray()
        gram += piece @ piece.T
    return gram
