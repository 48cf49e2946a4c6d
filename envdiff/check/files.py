"""Checks `read`, `isMissing` and `write`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from envdiff.base.errors import EnvdiffError, suggest
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.bodies import type_named
from envdiff.check.expressions import SPECIAL_CALLS
from envdiff.check.items import check_items
from envdiff.check.linking import expect
from envdiff.check.names import check_reference
from envdiff.check.relations import require_within
from envdiff.check.scope import Scope, checks
from envdiff.check.tables import made, take_input
from envdiff.data import files
from envdiff.syntax import ast
from envdiff.tables.schema import Table, Variable


@checks(ast.Read)
def _read(read: ast.Read, scope: Scope) -> list[tree.Statement]:
    span, table = read.path.span, Table(read.head.name.text)
    scope.require_script("`read`", span, "loop", "where")
    fields: dict[Variable, files.Field] = {}
    marks: dict[Variable, Variable] = {}
    for field in read.fields:
        if (table, field.name.key) in scope.variables:
            raise EnvdiffError(f"There are two columns named `{field.name.text}`.", field.name.span)
        header = str(_literal(field.header, "A header")) if field.header else field.name.text
        column = scope.define(table, field.name.text, type_named(field.type))
        files.require_storable(column.type, field.span)
        fields[column] = files.Field(header, column.type, field.is_optional, field.span)
        if field.is_optional:
            marks[column] = scope.define(table, marks_name(field.name.text), Type.BOOLEAN)
    options = _options(read.options)
    file = tree.File(scope.scalar(read.path, Type.TEXT, "A path"), options, fields, marks)

    form: tree.Given | tree.File = file
    if given := take_input(scope, read.head.name):
        sought = [field._replace(header=given.header_for(field.header, each.name)) for each, field in fields.items()]
        form = tree.Given(given.size, file.columns(given.read(sought, files.check_read(None, options, span), span)))
    else:
        files.check_read(_if_literal(read.path), options, span)
    statements = made(scope, table, read.head, form)
    for dimension in read.expected:
        if (table, dimension.name.key) not in scope.variables:
            hint = suggest(dimension.name.text, (column.name for column in fields))
            raise EnvdiffError(f"`expect` needs a column named `{dimension.name.text}` below.{hint}", dimension.span)
        column_reference = ast.Reference(dimension.span, read.head.name, dimension.name)
        statements += expect(scope, table, dimension.name, scope.keys(column_reference), makes_calendar=True)
    return statements


def marks_name(column: str) -> str:
    """Of the hidden column that tells which cells of this one were missing."""
    return f"#missing {column}"


def _is_missing(call: ast.Call, scope: Scope) -> tree.Expression:
    match call:
        case ast.Call(arguments=[ast.Reference() as column], qualifiers=()):
            check_reference(column, scope)
            with suppress(EnvdiffError):
                return check_reference(
                    column._replace(name=ast.Name(column.name.span, marks_name(column.name.text))), scope
                )
    message = "`isMissing` takes one column that a `read` declares with `?` after its type, as in `Qty : number?`."
    raise EnvdiffError(message, call.span)


SPECIAL_CALLS["ismissing"] = _is_missing


def _literal(expression: ast.Expression, role: str) -> str | float | bool:
    if not isinstance(expression, ast.Literal):
        raise EnvdiffError(f"{role} must be written out, not computed.", expression.span)
    return expression.value


def _options(options: Sequence[ast.Option]) -> tuple[files.Option, ...]:
    return tuple(files.Option(each.name.text, _literal(each.value, "An option"), each.span) for each in options)


def _if_literal(path: ast.Expression) -> str | None:
    return str(path.value) if isinstance(path, ast.Literal) else None


@checks(ast.Write)
def _write(write: ast.Write, scope: Scope) -> list[tree.Statement]:
    span, table, options = write.path.span, scope.table(write.table), _options(write.options)
    scope.require_script("`write`", span)
    files.check_write(_if_literal(write.path), span, options)
    inside = scope.into(table)
    items = check_items(inside, write.items)
    for item in items:
        files.require_storable(item.value.type, item.value.span)
        require_within(scope, item.value, table, "A column of this file")
    order = tuple((key, descends) for each, descends in write.order_by for key in inside.keys(each))
    for key, _ in order:
        require_within(scope, key, table, "This file's order")
    return [tree.Write(span, scope.scalar(write.path, Type.TEXT, "A path"), table, tuple(items), options, order)]
