"""The curvature of the marginal loss. The joint loss gives most, and differences of exact gradients the rest."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.inference.curvature import UNDETERMINED
from envdiff.fitting.inference.marginal import Laplace
from envdiff.fitting.minimum.search import Box

_DIFFERENCE, _LONGEST_DIFFERENCE = 1e-6, 0.1  # of an entry's size or of its error; and of its error
_BLUR = 1e-3  # of a curvature
FLAT = 2e-5  # in the basis: a curvature that such differences cannot tell from 0


class Quadratic(NamedTuple):
    """In a basis where the curvatures are about 1, which keeps their digits whatever the entries' units."""

    free: Array
    basis: Array  # a column for each direction
    matrix: Array
    nulls: Array  # the directions that the basis leaves out, since they change nothing
    is_blurred: Array  # the directions whose curvature may be owed to the slope that is left
    is_whole: bool  # whether every direction was measured

    def spectrum(self) -> tuple[Array, Array]:
        """The principal curvatures, the lowest first, and their directions in the basis."""
        return np.linalg.eigh(self.matrix)

    def without(self, directions: Array) -> Quadratic:
        return self._replace(basis=self.basis[:, ~directions], matrix=self.matrix[~directions][:, ~directions])

    def convex(self) -> Array:
        values, vectors = self.spectrum()
        return np.asarray(vectors * np.maximum(np.abs(values), FLAT) @ vectors.T)

    def updated(self, step: Array, change: Array) -> Quadratic | None:
        """By the rule of Broyden, Fletcher, Goldfarb and Shanno, after a step in the basis changed the gradient."""
        matrix, change = self.convex(), change @ self.basis
        if change @ step <= 0:
            return None
        expected = matrix @ step
        matrix += np.outer(change, change) / (change @ step) - np.outer(expected, expected) / (expected @ step)
        return self._replace(matrix=matrix, is_whole=False)


def measure(at: Laplace, box: Box, free: Array, spreads: Array, is_whole: bool) -> Quadratic:
    """`spreads` has the sizes of the entries that deviations depend on, and else 0. Those are always measured."""
    joint, is_spread = at.joint_curvature, free & (spreads > 0)
    others, diagonal = free & ~is_spread, np.abs(joint.diagonal())
    errors = np.where(diagonal > 0, 1 / np.sqrt(diagonal), 1)
    scaled = np.diag(errors)[:, others]
    values, vectors = np.linalg.eigh(scaled.T @ joint @ scaled)
    is_null = np.abs(values) < UNDETERMINED
    whitened = scaled @ (vectors[:, ~is_null] / np.sqrt(np.abs(values[~is_null])))
    basis = np.hstack([np.diag(spreads)[:, is_spread], whitened])

    matrix, count = basis.T @ joint @ basis, basis.shape[1] if is_whole else int(is_spread.sum())
    sizes = np.where(is_spread, spreads, np.maximum(np.abs(at.values), errors))
    shortest = max(_DIFFERENCE, _LONGEST_DIFFERENCE * np.sqrt(at.rounding))
    for number, direction in enumerate(basis.T[:count]):
        length = np.clip(shortest / np.max(np.abs(direction) / sizes), shortest, _LONGEST_DIFFERENCE)
        for step in (length, -length):
            point = at.values + step * direction
            if (box.clip(point) == point).all() and (
                near := at.marginal.at(at.here.point + at.following @ (point - at.values))
            ):
                matrix[:, number] = (near.gradient - at.gradient) @ basis / step
                break
    slopes = np.abs(at.gradient) + np.sqrt(abs(at.shortfall) * diagonal)
    is_blurred = slopes / sizes @ basis**2 > _BLUR
    matrix[:count, count:] = matrix[count:, :count].T
    shrinks = 1 / np.sqrt(np.maximum(np.abs(matrix.diagonal()), 1))
    matrix = (matrix + matrix.T) / 2 * shrinks * shrinks[:, None]
    return Quadratic(free, basis * shrinks, matrix, scaled @ vectors[:, is_null], is_blurred, count == basis.shape[1])
