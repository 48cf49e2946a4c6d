"""Checks `columns` and `unpivot`, which turn many columns of a table into lines of another."""

from __future__ import annotations

from fnmatch import fnmatchcase

from envdiff.base.errors import EnvdiffError, suggest
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.expressions import SPECIAL_CALLS
from envdiff.check.names import read
from envdiff.check.scope import Scope, constant
from envdiff.check.tables import LITERAL_FORMS
from envdiff.syntax import ast
from envdiff.tables.schema import SCALAR, Table, Variable


def _named_table(scope: Scope, argument: ast.Expression) -> Table | None:
    if not isinstance(argument, ast.Reference):
        return None
    name = argument.name if argument.table is None else ast.Name(argument.span, argument.span.text)
    return scope.table(name) if argument.table is None or name.key in scope.schema.tables else None


def _columns(scope: Scope, table: Table, head: ast.Head, call: ast.Call) -> tree.Rows:
    source = _named_table(scope, call.arguments[0]) if len(call.arguments) > 1 else None
    if source is None or source is SCALAR or call.qualifiers or not head.dimension:
        raise EnvdiffError('Write `table Features[feature] = columns(T, "Age", "Price*")`.', call.span)
    columns = list(dict.fromkeys(each for pattern in call.arguments[1:] for each in _matching(scope, source, pattern)))
    scope.schema.listings[table] = tuple(columns)
    table.has_fixed_size = True
    rows = tuple((SCALAR, (constant(call.span, Type.TEXT, column.name),)) for column in columns)
    return tree.Rows((scope.define(table, head.dimension.text, Type.TEXT),), rows)


def _matching(scope: Scope, table: Table, pattern: ast.Expression) -> list[Variable]:
    if not isinstance(pattern, ast.Literal) or not isinstance(pattern.value, str):
        raise EnvdiffError('The name of a column must be written out, as "Age" or "Price*".', pattern.span)
    glob = pattern.value.lower().replace("[", "[[]").replace("?", "[?]")  # only `*` is special
    for (owner, key), problem in scope.schema.unusable.items():
        if owner is table and fnmatchcase(key, glob):
            raise EnvdiffError(problem, pattern.span)
    columns = scope.schema.columns_of(table)
    named = [column for column in columns if fnmatchcase(column.name.lower(), glob)]
    if numbers := [column for column in named if column.type is Type.NUMBER]:
        return numbers
    hint = f" `{named[0]}` is a {named[0].type}." if named else suggest(pattern.value, (each.name for each in columns))
    raise EnvdiffError(f'No number column of `{table.name}` matches "{pattern.value}".{hint}', pattern.span)


def _unpivot(call: ast.Call, scope: Scope) -> tree.Expression:
    features = _named_table(scope, call.arguments[0]) if len(call.arguments) == 1 and not call.qualifiers else None
    if features not in scope.schema.listings:
        raise EnvdiffError("`unpivot` takes the name of a table that `columns(…)` made.", call.span)
    assert features
    scope.require_script("`unpivot`", call.span)
    listed = scope.schema.listings[features]
    source = listed[0].table
    if set(scope.target.sides) != {source, features}:
        cure = f"`table TF = cross({source.name}, {features.name})`, then `TF.X = unpivot({features.name})`"
        raise EnvdiffError(f"`unpivot` gives a column of a cross. Write {cure}.", call.span)
    for column in listed:
        if (now := scope.variables[source, column.key]) != column:
            raise EnvdiffError(f"`{column}` is among `{features.name}`, but has become a {now.type}.", call.span)
    columns = tuple(read(scope, column, call.span) for column in listed)
    return tree.Unpivot(call.span, Type.NUMBER, (scope.target,), source, columns)


LITERAL_FORMS["columns"] = _columns
SPECIAL_CALLS["unpivot"] = _unpivot
