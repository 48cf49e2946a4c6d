"""Computes a block's exports. A plain formula is done on whole columns, which saves recording and compiling a tape."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Column
from envdiff.check import tree
from envdiff.check.pruning import nodes_in, pruned, variables_read
from envdiff.evaluate.columns import Columns
from envdiff.tables.schema import SCALAR, Table, Variable


def export(evaluator: Columns, exports: Sequence[tree.Assign]) -> None:
    """All are computed before any is assigned, since the body reads the columns as the fit found them."""
    results = [_computed(evaluator, each.value, each.targets[0].table) for each in exports]
    for statement, columns in zip(exports, results, strict=True):
        for variable, column in zip(statement.targets, columns, strict=True):
            evaluator.store.assign(variable, column)


def _computed(evaluator: Columns, each: tree.Expression, table: Table) -> list[Column]:
    assert isinstance(each, tree.Each)
    with suppress(EnvdiffError):  # in a block, a fault counts only if it reaches a result, which the tape can tell
        if _is_formula(each):
            return _Formula(evaluator.store, evaluator.context).finite(each, table)
    try:
        return evaluator.finite(each, table)
    except EnvdiffError as error:
        raise _with_its_key(evaluator, each, error) from None


def _with_its_key(evaluator: Columns, each: tree.Each, error: EnvdiffError) -> EnvdiffError:
    """A tape says only that a key is missing. The same lookup on whole columns says which."""
    for lookup in (node for node in nodes_in(each) if isinstance(node, tree.Lookup) and node.span == error.span):
        alone = each._replace(body=pruned(each.body, variables_read(lookup)), results=(lookup,), target=each.table)
        try:
            if _is_formula(alone):
                _Formula(evaluator.store, evaluator.context).finite(alone, each.table)
        except EnvdiffError as named:
            return named if named.span == error.span else error
    return error


def _is_formula(each: tree.Each) -> bool:
    """Whether all its values are on the observation's own line."""
    assigned, looked_up = set[Variable](), set[Variable]()
    for node in nodes_in((each.body, each.results)):
        if getattr(node, "tables", ()) or isinstance(node, tree.Aggregate | tree.Each):
            return False
        if isinstance(node, tree.Branch) and any(own.table not in (SCALAR, each.table) for own in node.changed):
            return False
        if isinstance(node, tree.Assign):
            assigned.update(node.targets)
        elif isinstance(node, tree.Lookup):
            looked_up.add(node.variable)
    return each.target is each.table and assigned.isdisjoint(looked_up)


class _Formula(Columns):
    """Runs the body as a function is run: all on the lines of one table, here the observations."""

    def several(self, expression: tree.Expression) -> list[Column]:
        if not isinstance(expression, tree.Each):
            return super().several(expression)
        body = self.fork({})
        body.in_function = True
        body.run(expression.body)
        return [body.value(result) for result in expression.results]

    def _compute(self, expression: tree.Expression) -> Column:
        column = super()._compute(expression)
        if isinstance(expression, tree.Read) and expression.variable not in self.locals:
            return self.store.spread(column, expression.variable.table, self.table)
        return column
