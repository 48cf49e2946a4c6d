"""The inverse of a factorised Hessian, in a form that gives any of its cells without holding them all.

It is `E Eᵀ + W F Fᵀ Wᵀ`. E has the roots of the interior blocks, F is the root of the border's Schur complement, and
W says how each entry follows the border's. Only F is dense.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from envdiff.base.values import Array
from envdiff.fitting.inference.forms import bilinear
from envdiff.fitting.minimum.factors import Factor
from envdiff.tape.engines.workers import Workers

_MIXTURES = 3
_LARGEST_SPARSE_BLOCK, _LARGEST_WHOLE = 64, 2000  # a few larger blocks are better off in the dense part


@dataclass(eq=False)
class Inverse:
    interior: Any  # E
    following: Any  # W
    root: Array  # F

    @staticmethod
    def of(factor: Factor) -> Inverse:
        size, border = len(factor.units), factor.parts.border
        blocks = [(entries, found.roots) for entries, found in zip(factor.parts.blocks, factor.interior, strict=True)]
        large = [(entries, roots) for entries, roots in blocks if entries.shape[1] > _LARGEST_SPARSE_BLOCK]
        if len(border):
            interior, root = _block_diagonal(blocks, size), factor.border_root
            following = _selecting(border, size) - interior @ factor.coupling.T
        else:
            large = large if sum(entries.size for entries, _ in large) <= _LARGEST_WHOLE else []
            interior = _block_diagonal(blocks[: len(blocks) - len(large)], size)
            root = linalg.block_diag(np.zeros((0, 0)), *(root for _, roots in large for root in roots))
            following = _selecting(np.concatenate([border, *(entries.ravel() for entries, _ in large)]), size)
        units = sparse.diags_array(factor.units)
        return Inverse((units @ interior).tocsr(), (units @ following).tocsr(), root)

    @functools.cached_property
    def middle(self) -> Array:
        return self.root @ self.root.T

    def plus(self, root: Array) -> Inverse:
        """With `root @ root.T` added."""
        following = sparse.hstack([self.following, sparse.csr_array(root)], "csr")
        return Inverse(self.interior, following, linalg.block_diag(self.root, np.eye(root.shape[1])))

    def without_weak(self, scale: Array, weakest: float) -> tuple[Inverse, Array]:
        """Drops the directions whose curvature is below that share of `scale`. Also gives a few mixtures of them."""
        is_weak_inside = weakest * (scale @ self.interior.power(2)) > 1
        is_weak = weakest * np.square(self.root).sum(axis=0) > 1  # F is on a diagonal of 1s already
        inside, outside = (mixtures(each) for each in (is_weak_inside, is_weak))
        strong = Inverse(
            self.interior @ sparse.diags_array(1.0 * ~is_weak_inside), self.following, self.root * ~is_weak
        )
        return strong, self.interior @ inside + self.following @ (self.root @ outside)

    def times(self, vectors: Array) -> Array:
        outer = self.following @ (self.root @ (self.root.T @ (self.following.T @ vectors)))
        return np.asarray(self.interior @ (self.interior.T @ vectors) + outer)

    def cells(self, rows: Array, columns: Array, workers: Workers) -> Array:
        inner = (self.interior @ self.interior.T)[rows, columns] if len(rows) else 0
        return inner + bilinear(self.following, self.middle, self.following, rows, columns, workers)

    def forms(self, rows: Any, workers: Workers) -> Array:
        """The diagonal of `rows @ inverse @ rows.T`."""
        inner, outer, each = (
            (rows @ self.interior).power(2).sum(axis=1),
            rows @ self.following,
            np.arange(rows.shape[0]),
        )
        return inner + bilinear(outer, self.middle, outer, each, each, workers)


def mixtures(is_mixed: Array) -> Array:
    """Random weights. A vector that is orthogonal to these mixtures of directions is so to each of them."""
    return np.random.default_rng(len(is_mixed)).normal(size=(len(is_mixed), _MIXTURES)) * is_mixed[:, None]


def _selecting(entries: Array, size: int) -> Any:
    return sparse.csr_array((np.ones(len(entries)), (entries, np.arange(len(entries)))), shape=(size, len(entries)))


def _block_diagonal(blocks: list[tuple[Array, Array]], size: int) -> Any:
    cells = [
        [each.ravel() for each in np.broadcast_arrays(roots, entries[:, :, None], entries[:, None, :])]
        for entries, roots in blocks
    ]
    values, rows, columns = map(np.concatenate, zip(*cells, [np.zeros(0, int)] * 3, strict=True))
    matrix = sparse.csr_array((values.astype(float), (rows, columns)), shape=(size, size))
    matrix.eliminate_zeros()
    return matrix
