"""The variances of many values at once, from the factors. No inverse is written out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.inference.forms import bilinear
from envdiff.fitting.inference.gradients import Gradients
from envdiff.fitting.inference.inverse import Inverse
from envdiff.tape.engines.workers import Workers

_CELLS_AT_ONCE = 1 << 22


def of_likelihood(gradients: Gradients, inverse: Inverse, workers: Workers) -> Array:
    return _with_totals(gradients, inverse, lambda rows: inverse.forms(rows, workers), inverse.times)


def of_sandwich(gradients: Gradients, inverse: Inverse, scores: Any, workers: Workers) -> Array:
    """`scores` has a row for each cluster."""
    count, size = scores.shape
    by_cluster = count * (gradients.direct.nnz + inverse.following.nnz + size + inverse.root.size)
    if by_cluster < np.square(np.diff(scores.indptr), dtype=float).sum():  # a few wide clusters make the filling dense
        variances, step = np.zeros(gradients.direct.shape[0]), _CELLS_AT_ONCE // max(gradients.direct.shape) + 1
        for first in range(0, count, step):
            influences = gradients.times(inverse.times(scores[first : first + step].toarray().T))
            variances += np.square(influences).sum(axis=1)
        return variances

    # With the inverse as D + W C Wᵀ, and the filling M, the sandwich is D M D + 2 (D M W) C Wᵀ + W (C Wᵀ M W C) Wᵀ.
    filling, inner, middle = (scores.T @ scores).tocsr(), inverse.interior @ inverse.interior.T, inverse.middle
    followed = filling @ inverse.following
    inside, across = inner @ filling @ inner, inner @ followed
    outside = middle @ (inverse.following.T @ followed).toarray() @ middle

    def forms(rows: Any) -> Array:
        outer, each = rows @ inverse.following, np.arange(rows.shape[0])
        mixed = bilinear(rows @ across, middle, outer, each, each, workers)
        return (
            (rows @ inside).multiply(rows).sum(axis=1)
            + 2 * mixed
            + bilinear(outer, outside, outer, each, each, workers)
        )

    return _with_totals(gradients, inverse, forms, lambda vectors: inverse.times(filling @ inverse.times(vectors)))


def _with_totals(
    gradients: Gradients, inverse: Inverse, forms: Callable[[Any], Array], times: Callable[[Array], Array]
) -> Array:
    """`forms` gives the variances of sparse rows, and `times` multiplies dense columns by the covariance."""
    direct, shares, totals = gradients
    count, widest = (
        direct.shape[0],
        np.diff(inverse.following.indptr).max(initial=0) + np.diff(inverse.interior.indptr).max(initial=0),
    )
    step = int(_CELLS_AT_ONCE / max(min(direct.nnz / count * widest, direct.shape[1]), len(totals), 1)) + 1
    covariances = times(totals.T)
    among_totals = totals @ covariances
    variances = []
    for own in (slice(first, first + step) for first in range(0, count, step)):
        with_totals = 2 * (direct[own] @ covariances) + shares[own] @ among_totals
        variances.append(forms(direct[own]) + (shares[own].toarray() * with_totals).sum(axis=1))
    return np.concatenate(variances)
