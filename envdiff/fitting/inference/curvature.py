"""The inverse Hessian at a minimum: by one solve for each vector, or factorised for many."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.factors import RIDGE, Factor
from envdiff.fitting.minimum.method import Minimum
from envdiff.fitting.minimum.solvers import Solver
from envdiff.fitting.objective.total import Expansion

if TYPE_CHECKING:
    from envdiff.fitting.inference.inverse import Inverse

# These are curvatures on a diagonal of 1s.
UNDETERMINED = 1e-11  # the judge's own limit, below which it finds that entries trade off
_WORTH_REFINING = 1e-5  # below this, the solver's ridge and rounding reach the eighth digit
_REFINEMENTS = 4
_POLISHES, _DAMPING = 2, 1e-4
_TOLERANCE = 1e-10
_PRODUCTS_OF_A_SOLVE = 50  # by conjugate gradients, roughly
LARGEST_DENSE = 6000  # entries of a border: its inverse and factors then take about 2 GB
NO_RIDGE = -0.99 * RIDGE  # a damping that leaves only enough of the ridge to factorise


class Factorised(NamedTuple):
    inverse: Inverse  # of all that the data determines
    nulls: Array  # columns that mix the other directions, each as long as its huge deviation


class Curvature(Protocol):
    """All of it is in the search's coordinates."""

    @property
    def scale(self) -> Array:
        """About the Hessian's diagonal."""

    @property
    def seconds_to_solve(self) -> float: ...

    @property
    def factorised(self) -> Factorised | None: ...

    def solve(self, vector: Array) -> Array | None:
        """The inverse times the vector. None if the data does not determine that combination of the entries."""

    def from_script(self, rows: Any) -> Any:
        """Gradients in the script's entries, dense or sparse, as gradients in these coordinates."""


def is_undetermined(along_nulls: Array, plain_variances: Array) -> Array:
    """An undetermined direction has a variance near 1 / RIDGE, so even a part of 1e-7 along it outweighs the rest."""
    return np.asarray(np.square(along_nulls).sum(axis=-1) > plain_variances)


def reciprocal(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


class AtMinimum:
    """Of the summed loss and the penalties, with the held entries fixed."""

    def __init__(self, minimum: Minimum, is_held: Array) -> None:
        self.solution, self.search, self.objective = minimum.solution, minimum.solution.search, minimum.model.objective
        self.free = ~is_held & ~(self.search.frozen & self.objective.touched)

    @functools.cached_property
    def here(self) -> Expansion:
        """Where entries trade off along a curve, as in `a * b`, any slope that is left passes for curvature.

        So a few more steps remove it. They are damped, or they would wander along the curve and off it again.
        """
        search, here = self.search, self.objective.expand(self.search.point)
        for _ in range(_POLISHES if any(part.width > 1 for part in self.objective.parts) else 0):
            free = self.free & (here.scale > 0)
            if (np.abs(here.gradient) <= RIDGE * here.scale * search.sizes)[free].all():
                break
            step = search.solvers.at(here, free, _DAMPING * here.scale).solve(here.gradient * free, _DAMPING)
            there = self.objective.expand(search.box.clip(here.point - step))
            here = there if (there.losses <= here.losses + search.noise(here)).all() else here
        return here

    @functools.cached_property
    def scale(self) -> Array:
        """A coordinate that a shear left with no column takes its scale from the size that it had."""
        return np.where(self.here.scale > 0, self.here.scale, 1 / self.solution.units**2)

    @property
    def seconds_to_solve(self) -> float:
        products = 2 if self.search.solvers.factorises else _PRODUCTS_OF_A_SOLVE
        return products * (
            self.objective.product_seconds + self.objective.pass_seconds * (not self.objective.has_blocks)
        )

    @functools.cached_property
    def _solver(self) -> Solver:
        return self.search.solvers.at(self.here, self.free & (self.here.scale > 0), np.zeros(len(self.free)))

    def solve(self, vector: Array) -> Array | None:
        vector, is_flat = vector * self.free, self.here.scale == 0
        if is_undetermined(vector * is_flat / np.sqrt(RIDGE * self.scale), vector**2 @ (1 / self.scale)):
            return None
        solution = self._solver.solve(vector, _TOLERANCE)
        squares = self.scale @ solution**2
        if abs(vector @ solution) < UNDETERMINED * squares:
            return None
        for _ in range(_REFINEMENTS if vector @ solution < _WORTH_REFINING * squares else 0):
            solution = solution + self._solver.solve((vector - self.here.times(solution)) * self.free, _TOLERANCE)
        return solution

    @functools.cached_property
    def factorised(self) -> Factorised | None:
        from envdiff.fitting.inference.inverse import Inverse, mixtures

        if not self.objective.has_blocks or len((parts := self.search.solvers.partition).border) > LARGEST_DENSE:
            return None
        scale, is_flat = self.here.scale, self.free & (self.here.scale == 0)
        factor = Factor(self.here.hessian, parts, self.free & ~is_flat, scale, NO_RIDGE * scale)
        inverse, nulls = Inverse.of(factor).without_weak(scale, UNDETERMINED)
        return Factorised(inverse, nulls + mixtures(is_flat) / np.sqrt(RIDGE * self.scale)[:, None])

    def from_script(self, rows: Any) -> Any:
        for shear in self.solution.shears:
            is_other = shear.entries != shear.pivots
            entries, pivots, direction = shear.entries[is_other], shear.pivots[is_other], shear.direction[is_other]
            if isinstance(rows, np.ndarray):
                rows = rows.copy()
                np.add.at(rows.T, pivots, (rows[..., entries] * direction).T)
            else:
                rows = rows + rows @ type(rows)((direction, (entries, pivots)), shape=(rows.shape[1],) * 2)
        return rows
