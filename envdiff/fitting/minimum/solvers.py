"""Solves a Newton system: by conjugate gradients while those are quick, and else by a factorisation."""

from __future__ import annotations

import functools
from typing import Any, Protocol

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.factors import RIDGE, Factor, Partition, partition, seconds_to_factorise
from envdiff.fitting.objective.total import Expansion, Objective

_PRODUCTS_OF_A_FACTOR = 12  # a factorisation that costs no more is always the better choice
_LARGEST_BORDER = 5000
_MOST_PRODUCTS = 5000


class Solver(Protocol):
    downhill: Array  # in each component where the loss bends down, such a direction
    is_exact: bool  # whether the last solution met its tolerance

    def solve(self, vector: Array, tolerance: Any) -> Array:
        """The inverse of the damped Hessian, times the vector. `tolerance` is relative, for each component."""


class Solvers:
    """Chooses by estimates of work, never by the clock, so that a fit takes the same path on any machine."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.affordable = float(_MOST_PRODUCTS)  # how many products cost as much as a factorisation
        if objective.has_blocks:
            rough = partition(objective, objective.touched, is_rough=True)
            if len(rough.border) <= _LARGEST_BORDER:
                self.affordable = (
                    seconds_to_factorise(objective, rough) / objective.product_seconds if objective.parts else 0
                )
        self.factorises = objective.is_small or self.affordable <= _PRODUCTS_OF_A_FACTOR

    @functools.cached_property
    def partition(self) -> Partition:
        return partition(self.objective, self.objective.touched)

    def at(self, here: Expansion, free: Array, damping: Array) -> Solver:
        if self.factorises and self.objective.has_blocks and len(self.partition.border) <= _LARGEST_BORDER:
            return Factor(here.hessian, self.partition, free, here.scale, damping)
        return ConjugateGradients(self, here, free, damping)


class ConjugateGradients:
    """Preconditioned by the diagonal. Each component has its own step lengths, and its own end."""

    def __init__(self, solvers: Solvers, here: Expansion, free: Array, damping: Array) -> None:
        self.solvers, self.here, self.free, self.given_damping = solvers, here, free, damping
        scale = np.where(here.scale + damping > 0, here.scale + damping, 1)
        self.inverse, self.damping = np.where(free, 1 / scale, 0), damping + RIDGE * scale
        self.downhill, self.is_exact = np.zeros(len(free)), True

    def solve(self, vector: Array, tolerance: Any) -> Array:
        by, solvers = self.here.objective.components, self.solvers
        solution, residual = np.zeros(len(vector)), vector * self.free
        direction = residual * self.inverse
        energy = by.total(residual * direction)
        goal, going = tolerance**2 * energy, energy > 0
        for count in range(_MOST_PRODUCTS):
            if not going.any():
                break
            if count > solvers.affordable and not solvers.factorises:
                solvers.factorises = True
                factor = solvers.at(self.here, self.free, self.given_damping)
                solution, self.downhill = factor.solve(vector, tolerance), factor.downhill
                self.is_exact = factor.is_exact
                return solution
            product = (self.here.times(direction) + self.damping * direction) * self.free
            curvature = by.total(direction * product)
            bends_down = going & (curvature <= 0)
            self.downhill = np.where(by.spread(bends_down), direction, self.downhill)
            length = by.spread(np.where(going, energy / np.maximum(np.abs(curvature), 1e-300), 0))
            solution, residual = solution + length * direction, residual - length * product
            earlier, energy = energy, by.total(residual**2 * self.inverse)
            going &= ~bends_down & (energy > goal)
            direction = np.where(by.spread(going), residual * self.inverse + by.spread(energy / earlier) * direction, 0)
        self.is_exact = not going.any()
        return solution
