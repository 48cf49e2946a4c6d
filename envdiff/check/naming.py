"""Gives a new table its name, key and dimension. In a session it may replace a table of an earlier entry."""

from __future__ import annotations

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.scope import Scope, require_key
from envdiff.syntax import ast
from envdiff.tables.schema import LINE_NUMBER, SCALAR, Table, variable


def claim(scope: Scope, name: ast.Name, table: Table, form: tree.Form) -> list[tree.Statement]:
    """Names and links the table. Gives the statements that drop what it replaces, to run after it is made."""
    schema, old = scope.schema, scope.schema.tables.get(name.key)
    if old is SCALAR or old in scope.run.defined or old in schema.calendar:
        raise EnvdiffError(f"The table `{name.text}` is already defined.", name.span)
    if name.key in schema.modules:
        raise EnvdiffError(f"`{name.text}` already names a module. Choose another name.", name.span)
    links = schema.links.with_table(table)
    match form:
        case tree.Range(parent=parent) | tree.Subset(source=parent) if parent is not SCALAR:
            links = links.with_link(table, parent)
        case tree.Grouping():
            links = links.with_link(form.source, table)
            for parent, _ in form.links:
                links = links.with_link(table, parent)
    schema.links = links
    if len(links.routes((table,))) > limits.UPSTREAM_TABLES:
        message = f"`{name.text}` would have more than {limits.UPSTREAM_TABLES} tables upstream, which is the limit."
        raise EnvdiffError(message, name.span)

    # What is made of the old table's lines goes with it.
    dropped = [each for each in links.parents if old and _is_made_of(each, old)]
    if table in dropped:
        raise EnvdiffError(f"`{name.text}` cannot be made from itself. Choose another name.", name.span)
    for each in dropped:
        schema.links = schema.links.without_table(each)
        for names in (schema.tables, schema.dimensions):
            for key in [key for key, named in names.items() if named is each]:
                del names[key]
        for column in [column for column in schema.variables if column[0] is each]:
            del schema.variables[column]
    schema.tables[name.key] = table
    scope.run.defined.add(table)
    return [tree.Drop(name.span, each) for each in dropped]


def _is_made_of(table: Table, other: Table) -> bool:
    return table is other or any(_is_made_of(each, other) for each in (*table.sides, table.subset_of) if each)


def set_key(scope: Scope, table: Table, dimension: ast.Name | None, form: tree.Form) -> None:
    if isinstance(form, tree.Grouping):
        table.key = form.columns
    elif dimension and (table, dimension.key) in scope.schema.unusable:
        raise EnvdiffError(scope.schema.unusable[table, dimension.key], dimension.span)
    elif dimension and (table, dimension.key) in scope.variables:
        table.key = (scope.variables[table, dimension.key],)
        require_key(table.key[0].type, dimension.span)
    elif parts := table.sides or (table.subset_of and not dimension and (table.subset_of,)):
        table.key = tuple(key for part in parts for key in part.key)
    else:
        table.key = (variable(table, LINE_NUMBER, Type.NUMBER),)


def name_dimension(scope: Scope, name: ast.Name, table: Table) -> None:
    if owner := scope.schema.dimensions.get(name.key):
        raise EnvdiffError(f"`{name.text}` is already the dimension of `{owner.name}`.", name.span)
    if (SCALAR, name.key) in scope.variables:
        raise EnvdiffError(f"`{name.text}` is already a variable, so it cannot name a dimension.", name.span)
    scope.schema.dimensions[name.key] = table
