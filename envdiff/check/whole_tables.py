"""Lets the body of a `for` aggregate over the loop's own table.

The body has one line of that table, as that of an `each` does. So a column that it assigns is one value. If an
aggregator reads such a column, the assignment is checked a second time, for the whole table, as the column's *twin*.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from envdiff.base.errors import EnvdiffError
from envdiff.check import tree
from envdiff.check.relations import require_within
from envdiff.check.scope import Scope
from envdiff.syntax import ast
from envdiff.tables.aggregators import AGGREGATORS
from envdiff.tables.schema import SCALAR, Table, Variable

_TWIN = "#whole "


def _around(scope: Scope, table: Table) -> tuple[Table, ...]:
    return scope.current[: scope.current.index(table)]


def _is_of_loop(scope: Scope, table: Table, other: Table) -> bool:
    """Whether it is the loop over this table that puts one line of the other at hand."""
    routes, around = scope.schema.links.routes, _around(scope, table)
    return other in routes((*around, table)) and other not in routes(around)


def whole_table(scope: Scope, reads: set[Table]) -> Table | None:
    """The table of the innermost `for` that puts at hand a line of what was read."""
    loops = (table for table in reversed(scope.current) if table in scope.sees_whole)
    return next((table for table in loops if any(_is_of_loop(scope, table, each) for each in reads)), None)


def outside(scope: Scope, table: Table) -> Scope:
    """The scope in which the loop's table is whole, and twins stand for their columns."""
    twins = {
        (owner, key.removeprefix(_TWIN)): twin
        for (owner, key), twin in scope.variables.items()
        if key.startswith(_TWIN)
    }
    around = _around(scope, table)
    return scope.layered(twins)._replace(current=around, sees_whole=scope.sees_whole & set(around), target=SCALAR)


def whole(scope: Scope, table: Table, value: tree.Expression, tables: tree.Tables) -> tree.Whole:
    """`value` was checked outside. It must not read a column that exists only for the line at hand."""
    for node in ast.nodes_of(value):
        if isinstance(node, tree.Read | tree.Lookup) and node.variable.table is not SCALAR:
            variable = node.variable
            if table in scope.run.computed_for.get(variable, ()) or variable in scope.kept_by_line:
                message = f"`{variable}` is set here for one line of `{table.name}` at a time, so it has no total."
                raise EnvdiffError(f"{message} Write its formula inside the aggregator.", node.span)
    return tree.Whole(value.span, value.type, tables, value, table)


def body_with_twins(scope: Scope, table: Table, statements: ast.Block) -> Iterator[tree.Statement]:
    calls = (node for node in ast.nodes_of(statements) if isinstance(node, ast.Call))
    aggregated = {
        node.name.key
        for call in calls
        for node in ast.nodes_of(call)
        if call.function.key in AGGREGATORS and isinstance(node, ast.Reference)
    }
    for statement in statements:
        twin = _twin(scope, table, statement, aggregated)
        yield from [twin] if twin else []
        yield from [] if isinstance(statement, ast.Return) else scope.block((statement,))
        for node in (node for node in ast.nodes_of(statement) if isinstance(node, ast.Assignment)):
            for target in node.targets:
                with suppress(KeyError):
                    del scope.variables[scope.table(target.table), _TWIN + target.name.key]
        if twin:
            scope.variables[twin.targets[0].table, twin.targets[0].key] = twin.targets[0]


def _twin(scope: Scope, table: Table, statement: ast.Statement, aggregated: set[str]) -> tree.Assign | None:
    if not isinstance(statement, ast.Assignment) or statement.where:
        return None
    if any(isinstance(node, ast.Keep) for node in ast.nodes_of(statement)):  # running it twice would show
        return None
    target, *others = statement.targets
    owner = scope.table(target.table)
    if others or target.name.key not in aggregated or not _is_of_loop(scope, table, owner):
        return None
    if any(kept.table is owner and kept.key == target.name.key for kept in scope.kept_by_line):
        return None
    outer, depth, reads = outside(scope, table), scope.run.depth, scope.run.reads
    try:
        value = outer.into(owner).value(statement.value)
        require_within(outer, value, owner, "This column")
        twin = Variable(owner, _TWIN + target.name.key, value.type, target.name.text)
        return tree.Assign(statement.span, (twin,), whole(scope, table, value, value.tables))
    except EnvdiffError:  # then it has no twin, which `whole` reports if one is needed
        scope.run.depth, scope.run.reads = depth, reads
        return None
