"""Solves a Newton system: by conjugate gradients while those are quick, and else by a factorisation."""

from __future__ import annotations

import functools
from typing import Any, Protocol

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.minimum.factors import (
    LARGEST_DENSE_BORDER,
    RIDGE,
    Factor,
    NotPositive,
    Partition,
    TooDense,
    partition,
    seconds_to_factorise,
)
from envdiff.fitting.objective.total import Expansion, Objective

_PRODUCTS_OF_A_FACTOR = 25  # a factorisation that costs no more is always the better choice
_PRODUCTS_WORTH_KEEPING, _SECONDS_WORTH_KEEPING = 4, 0.02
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
        self.kept: Factor | None = None
        self.affordable = float(_MOST_PRODUCTS)  # how many products cost as much as a factorisation
        if objective.has_blocks:
            rough = partition(objective, objective.touched, is_rough=True)
            seconds = seconds_to_factorise(objective, rough)
            self.affordable = min(seconds / max(objective.product_seconds, 1e-9), _MOST_PRODUCTS / 2)
            self.affordable += _PRODUCTS_OF_A_FACTOR * (len(rough.border) > LARGEST_DENSE_BORDER)
        self.factorises = objective.has_blocks and (objective.is_small or self.affordable <= _PRODUCTS_OF_A_FACTOR)

    @functools.cached_property
    def partition(self) -> Partition:
        return partition(self.objective, self.objective.touched)

    def at(self, here: Expansion, free: Array, damping: Array) -> Solver:
        """A factor that is dear is kept, to precondition conjugate gradients for as long as it does that well."""
        if not self.factorises or (self._is_worth_keeping and self.kept and (self.kept.units != 0)[free].all()):
            return ConjugateGradients(self, here, free, damping)
        return self.factor(here, free, damping)

    def factor(self, here: Expansion, free: Array, damping: Array) -> Solver:
        try:
            factor = Factor(here.hessian, self.partition, free, here.scale, damping, may_decline=True)
        except TooDense:
            self.factorises, self.affordable, self.kept = False, _MOST_PRODUCTS, None
            return ConjugateGradients(self, here, free, damping)
        except NotPositive:  # iterations cope with that, so they get longer before the next try
            self.factorises, self.affordable = False, min(4 * self.affordable + _PRODUCTS_OF_A_FACTOR, _MOST_PRODUCTS)
            return ConjugateGradients(self, here, free, damping)
        self.factorises = True
        self.kept = None if factor.downhill.any() else factor
        return factor

    @property
    def _is_worth_keeping(self) -> bool:
        seconds = self.affordable * self.objective.product_seconds
        if self.kept and len(self.partition.border) > LARGEST_DENSE_BORDER:
            return True
        return (
            self.affordable > _PRODUCTS_WORTH_KEEPING
            and seconds > _SECONDS_WORTH_KEEPING
            and not self.objective.has_kinks
        )


class ConjugateGradients:
    """Preconditioned by the diagonal or by an earlier factor. Each component has its own lengths and end."""

    def __init__(self, solvers: Solvers, here: Expansion, free: Array, damping: Array) -> None:
        self.solvers, self.here, self.free, self.given_damping = solvers, here, free, damping
        self.kept = solvers.kept
        self.exact: Solver | None = None  # takes over if this is too slow
        scale = np.where(here.scale + damping > 0, here.scale + damping, 1)
        self.inverse, self.damping = np.where(free, 1 / scale, 0), damping + RIDGE * scale
        self.downhill, self.is_exact = np.zeros(len(free)), True

    def _preconditioned(self, residual: Array) -> Array:
        return self.kept.solve(residual) * self.free if self.kept else residual * self.inverse

    def solve(self, vector: Array, tolerance: Any) -> Array:
        if self.exact:
            return self.exact.solve(vector, tolerance)
        by, solvers = self.here.objective.components, self.solvers
        solution, residual = np.zeros(len(vector)), vector * self.free
        direction = self._preconditioned(residual)
        energy = by.total(residual * direction)
        goal, going = tolerance**2 * energy, energy > 0
        for count in range(_MOST_PRODUCTS):
            if not going.any():
                break
            if solvers.affordable < _MOST_PRODUCTS and count > solvers.affordable / (2 if self.kept else 1):
                self.exact = solvers.factor(self.here, self.free, self.given_damping)
                solution = self.exact.solve(vector, tolerance)
                self.downhill, self.is_exact = self.exact.downhill, self.exact.is_exact
                return solution
            product = (self.here.times(direction) + self.damping * direction) * self.free
            curvature = by.total(direction * product)
            bends_down = going & (curvature <= 0)
            self.downhill = np.where(by.spread(bends_down), direction, self.downhill)
            length = by.spread(np.where(going, energy / np.maximum(np.abs(curvature), 1e-300), 0))
            solution, residual = solution + length * direction, residual - length * product
            guess = self._preconditioned(residual)
            earlier, energy = energy, by.total(residual * guess)
            going &= ~bends_down & (energy > goal)
            direction = np.where(by.spread(going), guess + by.spread(energy / earlier) * direction, 0)
        self.is_exact = not going.any()
        return solution
