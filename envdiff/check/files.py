"""Checks `read` and `write`."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError, suggest
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.bodies import type_named
from envdiff.check.linking import expect
from envdiff.check.relations import require_within
from envdiff.check.scope import Scope, checks
from envdiff.check.tables import made, take_input
from envdiff.check.tiles import check_items
from envdiff.data.exchange.inputs import converted
from envdiff.syntax import ast
from envdiff.tables.schema import Table, Variable


@checks(ast.Read)
def _read(read: ast.Read, scope: Scope) -> list[tree.Statement]:
    from envdiff.data import files

    span, table = read.path.span, Table(read.head.name.text)
    scope.require_script("`read`", span, "loop", "where")
    fields: dict[Variable, files.Field] = {}
    for field in read.fields:
        if (table, field.name.key) in scope.variables:
            raise EnvdiffError(f"There are two columns named `{field.name.text}`.", field.name.span)
        header = str(_literal(field.header, "A header")) if field.header else field.name.text
        column = scope.define(table, field.name.text, type_named(field.type))
        fields[column] = files.Field(header, column.type, field.is_optional, field.span)
    options = tuple(files.Option(each.name.text, _literal(each.value, "An option"), each.span) for each in read.options)
    path = scope.scalar(read.path, Type.TEXT, "A path")

    form: tree.Given | tree.File = tree.File(path, options, fields)
    if given := take_input(scope, read.head.name):
        columns = {
            column: given.column(field.header, column.name, field.is_optional, field.span)
            for column, field in fields.items()
        }
        what = f"The column `{{}}` of the input `{table.name}`"
        form = tree.Given(
            given.size,
            {each: converted(columns[each], each.type, what.format(each.name), fields[each].span) for each in fields},
        )
    elif isinstance(read.path, ast.Literal):
        files.check_read(str(read.path.value), options, span)
    statements = made(scope, table, read.head, form)
    for dimension in read.expected:
        if (table, dimension.name.key) not in scope.variables:
            hint = suggest(dimension.name.text, (column.name for column in fields))
            raise EnvdiffError(f"`expect` needs a column named `{dimension.name.text}` below.{hint}", dimension.span)
        column_reference = ast.Reference(dimension.span, read.head.name, dimension.name)
        statements += expect(scope, table, dimension.name, scope.keys(column_reference), makes_calendar=True)
    return statements


def _literal(expression: ast.Expression, role: str) -> str | float | bool:
    if not isinstance(expression, ast.Literal):
        raise EnvdiffError(f"{role} of `read` must be written out, not computed.", expression.span)
    return expression.value


@checks(ast.Write)
def _write(write: ast.Write, scope: Scope) -> list[tree.Statement]:
    from envdiff.data import files

    span, table = write.path.span, scope.table(write.table)
    scope.require_script("`write`", span)
    if isinstance(write.path, ast.Literal):
        files.check_write(str(write.path.value), span)
    items = check_items(scope.into(table), write.items)
    for item in items:
        require_within(scope, item.value, table, "A column of this file")
    return [tree.Write(span, scope.scalar(write.path, Type.TEXT, "A path"), table, tuple(items))]
