"""Checks `expect` and `span`, which link tables by their dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.assignments import filtered
from envdiff.check.expressions import apply, logical
from envdiff.check.names import read
from envdiff.check.naming import name_dimension
from envdiff.check.relations import require_within
from envdiff.check.scope import Scope, checks, constant
from envdiff.syntax import ast
from envdiff.tables.schema import SCALAR, Links, Table, Variable

_CALENDAR = {"Day": Type.DATE, "Week": Type.WEEK, "Month": Type.MONTH}


@checks(ast.Expect)
def _expect(statement: ast.Expect, scope: Scope) -> list[tree.Statement]:
    scope.require_script("`expect`", statement.span, "loop")
    table = scope.table(statement.dimension.table)
    if table is SCALAR:
        raise EnvdiffError("`expect` links a table: write `expect T.dimension = key`.", statement.dimension.span)
    keys = scope.into(table).keys(statement.key)
    return expect(scope, table, statement.dimension.name, keys, makes_calendar=not scope.schema.calendar)


def expect(
    scope: Scope, table: Table, name: ast.Name, keys: tuple[tree.Expression, ...], makes_calendar: bool
) -> list[tree.Statement]:
    schema, span = scope.schema, name.span.to(keys[0].span) if name.span.start <= keys[0].span.start else name.span
    statements: list[tree.Statement] = []
    is_calendar = name.key == keys[0].type.value and keys[0].type in _CALENDAR.values()
    if makes_calendar and is_calendar and schema.dimensions.get(name.key) in (None, *schema.calendar):
        statements.append(tree.Cover(span, _calendar(scope, name.span), table, keys))
    parent = schema.dimensions.get(name.key)
    if parent is None:
        hint = suggest(name.text, schema.dimensions) or f" Name one when making its table: `table U[{name.text}] = …`."
        raise EnvdiffError(f"No table has the dimension `{name.text}`.{hint}", name.span)
    if [key.type for key in keys] != [part.type for part in parent.key]:
        expected = " and ".join(f"a {part.type}" for part in parent.key)
        raise EnvdiffError(f"The dimension `{name.text}` is {expected}, but this is a {keys[0].type}.", keys[0].span)
    for key in keys:
        require_within(scope, key, table, "The key")
    before = schema.links
    if before.reaches(table, parent):
        return [
            *statements,
            *(tree.SameKeys(span, table, key, part) for key, part in zip(keys, parent.key, strict=True)),
        ]
    if before.reaches(parent, table):
        raise EnvdiffError(f"`{table.name}` is upstream of `{parent.name}`, so it cannot also be downstream.", span)
    schema.links = before.with_link(table, parent)
    exempt = [key.variable for key in keys if isinstance(key, tree.Read) and key.variable.key == name.key]
    return [*statements, tree.Link(span, table, parent, keys), *same_keys(scope, table, before, span, exempt)]


def same_keys(
    scope: Scope, linked: Table, before: Links, span: Span, exempt: Sequence[Variable]
) -> list[tree.Statement]:
    """The checks for the columns that new links have put downstream of a dimension of their own name."""
    schema, statements = scope.schema, list[tree.Statement]()
    upstream = schema.links.routes((linked,))
    for name, parent in schema.dimensions.items():
        for table in schema.links.parents if parent in upstream and len(parent.key) == 1 else ():
            column = schema.variables.get((table, name))
            if (
                not column
                or table is parent
                or before.reaches(table, parent)
                or not schema.links.reaches(table, parent)
            ):
                continue
            if column.type is not parent.key[0].type:
                message = f"`{column}` is a {column.type}, but has the name of the dimension of `{parent.name}`"
                raise EnvdiffError(f"{message}, which is a {parent.key[0].type}. Rename one of them.", span)
            if column not in exempt:
                statements.append(tree.SameKeys(span, table, read(scope, column, span), parent.key[0]))
    return statements


def _calendar(scope: Scope, span: Span) -> tuple[Table, ...]:
    schema = scope.schema
    if schema.calendar:
        return schema.calendar
    for name, type_ in _CALENDAR.items():
        if name.lower() in schema.tables:
            raise EnvdiffError(f"The calendar needs the name `{name}`, which another table has.", span)
        schema.tables[name.lower()] = table = Table(name)
        table.key = (scope.define(table, type_.value, type_),)
        name_dimension(scope, ast.Name(span, type_.value), table)
        schema.links = schema.links.with_table(table)
        schema.calendar += (table,)
    day, week, month = schema.calendar
    schema.links = schema.links.with_link(day, week).with_link(day, month)
    return schema.calendar


@checks(ast.Calendar)
def _span(statement: ast.Calendar, scope: Scope) -> list[tree.Statement]:
    span, dates = statement.dates.span, statement.dates
    scope.require_script("`span`", span, "loop")
    if statement.dimension.key != "date" or dates.low is None or dates.high is None:
        raise EnvdiffError("Write `span date = [first .. last]`, with both dates.", statement.dimension.span.to(span))
    ends = tuple(scope.scalar(end, Type.DATE, "An end of a span") for end in (dates.low, dates.high))
    calendar = _calendar(scope, span)
    tests = []
    for table in calendar:
        key = read(scope, table.key[0], span)
        first, last = (end if key.type is Type.DATE else apply(scope, key.type.value, [end], span) for end in ends)
        tests.append(
            logical(scope, "and", [apply(scope, ">=", [key, first], span), apply(scope, "<=", [key, last], span)], span)
        )
    filters = [filtered(scope, test, None, span) for test in tests]
    cover = tree.Cover(span, calendar, SCALAR, ends)
    if statement.body is None:
        return [cover, *filters]
    block = filtered(scope, constant(span, Type.BOOLEAN, True), statement.body, span)
    return [cover, block._replace(body=(*filters, *(block.body or ())))]
