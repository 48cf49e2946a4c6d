"""The Jacobian of an `each`, a running aggregate or a window, in which a line has a part in many results."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Array
from envdiff.evaluate.delta.jacobians import Jacobian, Totals
from envdiff.evaluate.delta.provenance import Fitted
from envdiff.evaluate.delta.slopes import Directional
from envdiff.tables.schema import Table, Variable
from envdiff.tables.store import Store
from envdiff.tape.hashing import branch, uniform

_MOST_SECONDS = 10
_BYTES_PER_NONZERO = 60  # at the peak, while the pieces are joined
_AGREEMENT = 1e-10  # of two passes that differ by rounding only


def by_forward_mode(
    store: Store, directional: Directional, table: Table, inputs: dict[Variable, Jacobian], span: Span
) -> Jacobian:
    """One pass for each entry; or two for a whole parameter, if each line depends on its own entry of it alone."""
    used: dict[Fitted | Totals, Array] = {}
    for source, matrix in (pair for jacobian in inputs.values() for pair in jacobian.items()):
        used.setdefault(source, np.zeros(matrix.shape[1], bool))[matrix.indices] = True

    def pieces(source: Fitted | Totals, left: Array) -> Iterator[tuple[Array, Array]]:
        """Slopes on all lines, and the entry that each is in."""

        def along(direction: Array) -> Array:
            return directional.along([each[source] @ direction for each in padded])

        padded = [{source: sparse.csr_array((store.sizes[each.table], len(left)))} | inputs[each] for each in inputs]
        for variable, entries in source.entries.items() if isinstance(source, Fitted) else ():
            own = slice(entries.start, entries.stop)
            if left[own].sum() > 2 and store.links.reaches(table, variable.table):
                columns = entries.start + store.lines(table, variable.table).astype(np.intp)
                if (slopes := _own_slopes(along, len(left), own, columns)) is not None:
                    left[own] = False
                    yield slopes, columns
        if left.sum() * directional.seconds > _MOST_SECONDS:
            message = f"`stderr` would have to repeat an `each`, a scan, a window or an export for {left.sum():,}"
            raise EnvdiffError(f"{message} entries, which would take too long. Use a plain assignment.", span)
        for entry in np.flatnonzero(left):
            yield along(1.0 * (np.arange(len(left)) == entry)), np.full(store.sizes[table], entry)

    jacobian, nonzeros = Jacobian(), 0
    for source, left in ((source, left) for source, left in used.items() if left.any()):
        triplets = []
        for slopes, columns in pieces(source, left):
            lines = np.flatnonzero(slopes)
            triplets.append((slopes[lines], lines, columns[lines]))
            nonzeros += len(lines)
            limits.require_memory(_BYTES_PER_NONZERO * nonzeros, "This standard error", span)
        slopes, lines, columns = map(np.concatenate, zip(*triplets, strict=True))
        jacobian[source] = sparse.csr_array((slopes, (lines, columns)), shape=(store.sizes[table], len(left)))
    return jacobian


def _own_slopes(along: Callable[[Array], Array], size: int, own: slice, columns: Array) -> Array | None:
    """Moves all of a parameter's entries at once. A second move, by uneven amounts, shows if a line mixes several."""
    even = np.zeros(size)
    even[own] = 1
    uneven = even * (1 + uniform(branch(np.int64(0), np.arange(size))))
    slopes = along(even)
    return slopes if np.allclose(along(uneven), slopes * uneven[columns], _AGREEMENT, 0) else None
