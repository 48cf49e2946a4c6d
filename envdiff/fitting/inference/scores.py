"""The gradient of each line's loss, or of each cluster's: the filling of a robust covariance's sandwich."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.inference.curvature import AtMinimum, reciprocal
from envdiff.fitting.minimum.method import Model, training_lines
from envdiff.fitting.objective import kernels
from envdiff.fitting.objective.kernels import Kernels, Position
from envdiff.fitting.objective.parts import Derivatives, Part
from envdiff.fitting.objective.predictors import SLOTS
from envdiff.tape.engines import Kernel
from envdiff.tape.forward import direction_for, with_tangents
from envdiff.tape.nodes import Buffer, Kind, Role

_CHANGES = Buffer("changes", Role.STATE, Kind.NUMBER, np.dtype(np.float64))  # of each element's loss


class Scores:
    """A line that is in no cluster is a cluster of its own."""

    def __init__(self, model: Model, curvature: AtMinimum) -> None:
        problem, self.curvature, self.objective = model.problem, curvature, model.objective
        self.parts, self.penalties = self.objective.parts[: model.loss_parts], self.objective.parts[model.loss_parts :]
        self.of_line = np.zeros(problem.store.sizes[problem.block.table], np.intp)
        training = training_lines(problem)
        if problem.clusters is None:
            self.of_line[training] = np.arange(problem.training_count)
        else:
            self.of_line[training] = np.unique(problem.clusters[training], return_inverse=True)[1]
        self.count = int(self.of_line.max()) + 1
        self.correction = self.count / max(self.count - 1, 1)
        self._kernels: dict[Kernels, Kernel] = {}

    @functools.cached_property
    def _clusters(self) -> list[Array]:
        """For each part, that of each element."""
        of_terms = {id(part.term): part.term for part in self.parts}
        clusters = {key: self.of_line[term.lines] for key, term in of_terms.items()}
        return [clusters[id(part.term)][part.elements] for part in self.parts]

    def _each(self) -> list[tuple[Part, Derivatives, Array]]:
        return list(zip(self.parts, self.curvature.here.parts, self._clusters, strict=False))

    def along(self, direction: Array) -> Array:
        """How each cluster's loss changes."""
        changes = [self._changes(part, at, part.design.times(direction)) for part, at, _ in self._each()]
        if not changes:
            return np.zeros(self.count)
        return np.bincount(np.concatenate(self._clusters), np.concatenate(changes), self.count)

    def _changes(self, part: Part, at: Derivatives, rows: Array) -> Array:
        if not part.code.is_shared:
            return part.by_element(at.slopes * rows)
        if part.code not in self._kernels:  # its slopes are already added up, so forward mode finds each element's
            direction = direction_for(SLOTS)
            tape = with_tangents(part.code.tape, [direction])

            def record(position: Position) -> None:
                copies = position.copy(tape, {direction[SLOTS]: position.load(kernels.DIRECTION)})
                position.builder.store(_CHANGES, position.element, copies[tape.outputs[-1]])

            self._kernels[part.code] = part.code.kernel(record)
        changes = np.empty(part.term.size)
        part.run(self._kernels[part.code], None, {SLOTS: at.predictors, kernels.DIRECTION: rows, _CHANGES: changes})
        return changes[part.elements]

    @functools.cached_property
    def plain_variances(self) -> Array:
        """Of each entry, if it alone were fitted and each element stood alone."""
        squares = self.objective.total_of(part.design.squares_times(at.slopes**2) for part, at, _ in self._each())
        return squares * reciprocal(self.curvature.here.scale) ** 2

    @functools.cached_property
    def is_lonely(self) -> Array:
        """The entries that one cluster alone informs. Its residual there is 0, whatever the noise."""
        size = self.objective.size
        lowest, highest = np.full(size, self.count), np.full(size, -1)
        for part, clusters in zip(self.parts, self._clusters, strict=True):
            design = part.design
            for of_rows in (
                (clusters.min(keepdims=True), clusters.max(keepdims=True)) if part.code.is_shared else [clusters]
            ):
                own = part.by_row(of_rows)
                for entry, column in zip(design.dense_entries, design.dense != 0, strict=True):
                    lowest[entry] = own.min(initial=lowest[entry], where=column)
                    highest[entry] = own.max(initial=highest[entry], where=column)
                rows, entries, _ = design._replace(
                    dense=design.dense[:0], dense_entries=design.dense_entries[:0]
                ).cells(np.ones(size, bool))
                np.minimum.at(lowest, entries, own[rows])
                np.maximum.at(highest, entries, own[rows])
        patterns = [part.design.pattern() for part in self.penalties]
        is_tied = self.objective.total_of(
            each.transposed_times(1.0 * (each.times(np.ones(size)) > 1)) for each in patterns
        )
        return (lowest == highest) & (is_tied == 0)  # a penalty on differences lends an entry its neighbours' lines

    @functools.cached_property
    def matrix(self) -> Any:
        """Sparse, with a row for each cluster."""
        from scipy.sparse import csr_array

        cells = [[np.zeros(0, np.intp)] * 3]
        for part, at, clusters in self._each():
            rows, entries, coefficients = part.design.cells(self.curvature.free)
            cells.append([at.slopes[rows] * coefficients, part.by_row(clusters)[rows], entries])
        values, rows, entries = map(np.concatenate, zip(*cells, strict=True))
        return csr_array((values, (rows, entries)), shape=(self.count, self.objective.size))
