"""Sparse Jacobians: for each line of a table, the derivatives of its value in the fitted entries."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from envdiff.base.values import Array
from envdiff.evaluate.delta.provenance import Fitted

_NONZEROS_WORTH_SAVING = 1_000_000


@dataclass(frozen=True, eq=False)
class Totals:
    """A few values that each depend on many entries, and that many lines use, as in `T.X - avg(T.X)`.

    Lines refer to them as if they were entries. Written out, their rows would make the Jacobian dense.
    """

    fitted: Fitted
    rows: sparse.csr_array


Jacobian: TypeAlias = dict[Fitted | Totals, sparse.csr_array]  # a sum, so it is empty for data


class Term(NamedTuple):
    """Each line takes a multiple of one row of a Jacobian. A weight of 0 takes nothing, even of an undefined row."""

    jacobian: Jacobian
    rows: Array
    weights: Array


def picking(rows: Array, weights: Array, width: int) -> sparse.csr_array:
    takes = weights != 0
    starts = np.concatenate([[0], np.cumsum(takes)])
    return sparse.csr_array((weights[takes], rows[takes].astype(np.intp), starts), shape=(len(rows), width))


def added(terms: Iterable[Term]) -> Jacobian:
    products: defaultdict[Fitted | Totals, list[tuple[sparse.csr_array, sparse.csr_array]]] = defaultdict(list)
    for term in terms:
        for source, matrix in term.jacobian.items():
            picks = picking(term.rows, term.weights, matrix.shape[0])
            nonzeros = np.diff(matrix.indptr)[picks.indices].sum()
            if isinstance(source, Fitted) and nonzeros > max(_NONZEROS_WORTH_SAVING, np.prod(matrix.shape)):
                source, matrix = Totals(source, matrix), sparse.eye_array(matrix.shape[0], format="csr")
            products[source].append((picks, matrix))
    return {
        source: sparse.hstack([left for left, _ in pairs], "csr") @ sparse.vstack([right for _, right in pairs], "csr")
        for source, pairs in products.items()
    }
