"""The log-determinant of the random effects' Hessian, and its exact gradient.

With the Hessian as AᵀWA, the change of its log-determinant is the trace of `V dW`, where V = A H⁻¹ Aᵀ. Only the
diagonal blocks of V count, one for each element, and they need only the cells of the inverse that the Hessian has too.
The change of W is a third derivative of the element's loss, which the tape gives.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from envdiff.base import limits
from envdiff.base.values import Array
from envdiff.fitting.inference.inverse import Inverse
from envdiff.fitting.minimum.factors import Factor
from envdiff.fitting.objective import kernels
from envdiff.fitting.objective.design import Share
from envdiff.fitting.objective.kernels import Kernels, Position
from envdiff.fitting.objective.parts import Derivatives, Part
from envdiff.fitting.objective.predictors import SLOTS
from envdiff.fitting.objective.total import Expansion, Objective
from envdiff.tables.keys import encode
from envdiff.tape.engines import Kernel
from envdiff.tape.forward import direction_for, with_tangents
from envdiff.tape.nodes import Buffer, Kind, Role, Turns

_VARIANCES = Buffer("variances", Role.DATA, Kind.NUMBER, np.dtype(np.float64))  # V's blocks, by row and then by slot
_BYTES_PER_PAIR = 64


def log_determinant(factor: Factor) -> float:
    """Infinite unless the Hessian is positive definite."""
    if factor.downhill.any():
        return np.inf
    roots = [each.roots for each in factor.interior] + ([factor.border_root[None]] if len(factor.parts.border) else [])
    diagonals = [np.diagonal(each, axis1=1, axis2=2) for each in roots]
    if any(np.count_nonzero(each[:, -1]) > len(each) for each in roots):  # not a triangle, so Cholesky's method failed
        return np.inf
    return -2 * float(sum(np.log(np.abs(each)).sum() for each in [*diagonals, factor.units[factor.units > 0]]))


class _Pairs(NamedTuple):
    """The pairs of a design's cells that are in one element."""

    places: Array  # in V's blocks
    keys: Array  # the two entries, in one number
    products: Array


def _pairs(part: Part, wanted: Array) -> _Pairs:
    rows, entries, coefficients = part.design.cells(wanted)
    assert not isinstance(rows, slice)
    elements, slots = np.divmod(rows, max(part.width, 1))
    counts = np.bincount(elements, minlength=part.count)
    limits.require_memory(_BYTES_PER_PAIR * float(counts @ counts), "Pairing the random effects of each line", None)
    one = np.repeat(np.arange(len(elements)), counts[elements])
    ends = np.cumsum(counts[elements])
    other = np.arange(len(one)) + (np.cumsum(counts)[elements] - ends)[one]
    low, high = np.minimum(entries[one], entries[other]).astype(np.int64), np.maximum(entries[one], entries[other])
    return _Pairs(
        rows[one] * part.width + slots[other], low * len(wanted) + high, coefficients[one] * coefficients[other]
    )


class DeterminantSlopes:
    def __init__(self, objective: Objective, is_effect: Array) -> None:
        self.objective, size = objective, objective.size
        self.is_dense = np.zeros(size, bool)
        pairs = []
        for part in objective.parts:
            is_dense = np.isin(np.arange(size), part.design.dense_entries) & is_effect
            pairs.append(_pairs(part, is_effect & ~is_dense))
            self.is_dense |= is_dense
        keys, codes = encode(np.concatenate([each.keys for each in pairs]))
        self.rows, self.columns = np.divmod(keys.astype(np.int64), size)
        of_parts = np.split(codes, np.cumsum([len(each.keys) for each in pairs])[:-1])
        self.gathers = [  # from those cells of the inverse to V's blocks
            sparse.csr_array((each.products, (each.places, own)), shape=(part.row_count * part.width, len(keys)))
            for part, each, own in zip(objective.parts, pairs, of_parts, strict=True)
        ]
        self.kernel_of = functools.cache(_third_order)

    def at(self, here: Expansion, inverse: Inverse) -> Array:
        """The gradient in all the entries."""
        objective, size = self.objective, self.objective.size
        cells, dense = inverse.cells(self.rows, self.columns, objective.workers), np.flatnonzero(self.is_dense)
        columns = inverse.times(1.0 * (np.arange(size)[:, None] == dense))  # whole, for the effects on most lines
        for part in objective.parts:
            self.kernel_of(part.code)

        def work(part: Part, at: Derivatives, gather: Any) -> list[Share]:
            design, width = part.design, part.width
            blocks = (gather @ cells).reshape(part.count, width, width)
            if len(own := np.flatnonzero(self.is_dense[design.dense_entries])):
                entries, rows = design.dense_entries[own], design.dense[own].T
                covariances = columns[:, np.searchsorted(dense, entries)]
                halves = 0.5 * rows @ covariances[entries]
                if design.sparse is not None:
                    halves += design.sparse @ covariances[design.sparse_entries]
                half = halves.reshape(part.count, width, -1) @ rows.reshape(part.count, width, -1).transpose(0, 2, 1)
                blocks += half + half.transpose(0, 2, 1)
            if not blocks.any():
                return []
            given = {SLOTS: at.predictors, _VARIANCES: blocks.ravel()}
            return design.transposed_times(part.run(self.kernel_of(part.code), None, given, kernels.RESPONSE)[0])

        return objective.added(work, here.parts, self.gathers)


def _third_order(code: Kernels) -> Kernel:
    """For each slot, forward mode twice over the gradient: along that slot, then along its row of V."""
    gradient, shadow = code.gradient
    first = direction_for(SLOTS, shadow)
    second = direction_for(SLOTS, first[shadow])
    tape = with_tangents(with_tangents(gradient, [first]), [second])

    def record(at: Position) -> None:
        with at.builder.loop(at.width, Turns(code.width or 1, code.width or 1), ordered=code.width != 1) as slot:
            routes = {
                first[SLOTS]: at.unit(slot),
                second[SLOTS]: lambda other: at.builder.load(_VARIANCES, (at.first_row + slot) * at.width + other),
                second[first[shadow]]: at.add_to(kernels.RESPONSE),
            }
            at.copy(tape, routes)

    return code.kernel(record)
