"""Evaluates `stderr(e)`."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array, Column, Type, chosen
from envdiff.check import tree
from envdiff.evaluate.columns import Columns
from envdiff.evaluate.delta.chain_rule import jacobian_of
from envdiff.evaluate.delta.jacobians import Jacobian, Totals
from envdiff.evaluate.delta.provenance import Fitted
from envdiff.fitting.inference.gradients import Doubt, Gradients
from envdiff.fitting.inference.uncertainty import errors_after
from envdiff.library.blame import excerpt
from envdiff.tables.schema import SCALAR

_TWO_FITS = (
    "it mixes the parameters of the blocks on lines {} and {}, whose joint error is unknown. Fit them in one block"
)


def standard_error(evaluator: Columns, node: tree.StandardError) -> Column:
    table, store, name = evaluator.table, evaluator.store, excerpt(node.value.span)
    values = store.full(evaluator.value(node.value), table).values
    jacobian = jacobian_of(node.value, table, store, evaluator.context, node.span)
    if not jacobian and len(values):
        refusal = f"`{name}` does not move with the parameters of an earlier block, so it has no standard error."
        raise EnvdiffError(refusal, node.value.span)

    errors, doubts = np.zeros(len(values)), [Doubt(~np.isfinite(values), lambda _: "its value is not finite")]
    earlier: list[tuple[int, Array]] = []
    for fitted, gradients in _by_fit(jacobian).items():
        own, own_doubts = errors_after(fitted.fit, gradients)
        line, moves = fitted.fit.line, gradients.moves()
        doubts += [Doubt(moves & both, lambda _, a=first, b=line: _TWO_FITS.format(a, b)) for first, both in earlier]  # type: ignore[misc]
        errors, doubts, earlier = errors + own, doubts + own_doubts, [*earlier, (line, moves)]
    doubts.append(Doubt(~np.isfinite(errors), lambda _: "its derivative is not finite"))

    def shaped(lines: Array) -> Array:
        return lines.reshape(()) if table is SCALAR else lines

    def message(line: int, where: str) -> str:
        reason = next(doubt.reason(line) for doubt in doubts if doubt.lines[line])
        cure = " `stderr(…) default v` gives `v` on such lines." if where and not is_undefined.all() else ""
        return f"`{name}` has no standard error{where}: {reason}.{cure}"

    is_undefined = shaped(np.any([doubt.lines for doubt in doubts], axis=0))
    column = Column(Type.NUMBER, np.where(is_undefined, 0.0, shaped(errors)))
    if node.default is None:
        evaluator.fail_on(is_undefined, node.span, message)
        return column
    with evaluator.only_if(Column(Type.BOOLEAN, is_undefined), True):
        return chosen(is_undefined, evaluator.value(node.default), column)


def _by_fit(jacobian: Jacobian) -> dict[Fitted, Gradients]:
    gradients, count = {}, next(iter(jacobian.values())).shape[0] if jacobian else 0
    for fitted in dict.fromkeys(each.fitted if isinstance(each, Totals) else each for each in jacobian):
        size = sum(map(len, fitted.entries.values()))
        totals = [each for each in jacobian if isinstance(each, Totals) and each.fitted is fitted]
        shares = sparse.hstack([sparse.csr_array((count, 0)), *(jacobian[each] for each in totals)], "csr")
        rows = sparse.vstack([sparse.csr_array((0, size)), *(each.rows for each in totals)], "csr")
        gradients[fitted] = Gradients(jacobian.get(fitted, sparse.csr_array((count, size))), shares, rows.toarray())
    return gradients
