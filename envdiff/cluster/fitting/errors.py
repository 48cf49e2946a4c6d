"""Standard errors of a fit in pieces. Of the lines' scores, only their sum of squares and products comes back."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from envdiff.base.values import Array
from envdiff.cluster.fitting.objective import RemoteExpansion
from envdiff.cluster.fitting.packed import Packed, Place
from envdiff.fitting.inference.curvature import AtMinimum, reciprocal
from envdiff.fitting.inference.scores import Scores
from envdiff.fitting.inference.summary import at_minimum
from envdiff.fitting.inference.uncertainty import Uncertainty, robust_exclusions
from envdiff.fitting.minimum.method import Minimum

_LARGEST_ROOTED = 3000  # entries: the square root of a larger matrix takes too long, so errors take a solve each


def uncertainty_of(minimum: Minimum) -> Uncertainty:
    model, plain = minimum.model, at_minimum(minimum, "likelihood")
    block, asked = model.problem.block, model.problem.options.errors
    if not block.cluster and (asked == "likelihood" or (block.is_likelihood and not asked)):
        return plain
    assert isinstance(plain.curvature, AtMinimum)
    if model.objective.size > _LARGEST_ROOTED:
        plain.curvature.factorised = None
    scores: Any = _RemoteScores(plain.curvature)

    def exclusions() -> list[Any]:
        return plain.exclusions() + (
            [] if model.objective.has_kinks else robust_exclusions(scores, bool(block.cluster))
        )

    return _Robust(model, plain.curvature, scores, exclusions)


class _RemoteScores:
    """Any matrix with the scores' own sum of products gives the same errors as they do."""

    def __init__(self, curvature: AtMinimum) -> None:
        self.curvature, self.objective = curvature, curvature.objective

    @functools.cached_property
    def _sums(self) -> tuple[Any, ...]:
        here = self.curvature.here
        assert isinstance(here, RemoteExpansion)
        return here.objective.merged(functools.partial(_sums_of, here.place, self.curvature.free, here.scale))

    @property
    def count(self) -> int:
        return self._sums[0]

    @property
    def correction(self) -> float:
        return self.count / max(self.count - 1, 1)

    @property
    def products(self) -> Any:
        return self._sums[1]

    @property
    def plain_variances(self) -> Array:
        return self._sums[2]

    @property
    def is_lonely(self) -> Array:
        informing, lonely = self._sums[3:]
        return (informing == 1) & (lonely == 1)

    @functools.cached_property
    def matrix(self) -> Any:
        from scipy.sparse import csr_array

        norms = np.sqrt(self.products.diagonal())
        values, vectors = np.linalg.eigh(self.products.toarray() * reciprocal(norms)[:, None] * reciprocal(norms))
        return csr_array(np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * norms)


def _sums_of(place: Place, free: Array, scale: Array, packed: Packed) -> tuple[Any, ...]:
    model, parts = packed.model, packed.objective.parts
    curvature: Any = SimpleNamespace(free=free, here=SimpleNamespace(parts=packed.at(place).parts, scale=scale))
    scores = Scores(model, curvature)
    informs = model.objective.local([np.full(part.count, 1.0 * (n < model.loss_parts)) for n, part in enumerate(parts)])
    products = (scores.matrix.T @ scores.matrix).tocsr()
    return scores.count, products, scores.plain_variances, 1 * (informs > 0), 1 * scores.is_lonely


class _Robust(Uncertainty):
    scores: Any

    def _matrix(self, rows: Sequence[Array]) -> Array:
        unknown = np.full(self.model.objective.size, np.nan)
        solutions = np.array([unknown if (own := self.curvature.solve(row)) is None else own for row in rows])
        solutions = solutions.reshape(len(rows), len(unknown))
        matrix = self.scores.correction * solutions @ (self.scores.products @ solutions.T)
        return (matrix + matrix.T) / 2
