"""Checks the items of a tile or of a written file, and labels them."""

from __future__ import annotations

from collections.abc import Sequence

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.tiles import Role
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.names import read
from envdiff.check.scope import Scope, constant
from envdiff.syntax import ast
from envdiff.tables.schema import Table, Variable


def check_items(scope: Scope, items: Sequence[ast.Item], takes_bands: bool = False) -> list[tree.Item]:
    checked = []
    for item in items:
        where = scope.value(item.where, Type.BOOLEAN, "The condition after `where`") if item.where else None
        label = scope.scalar(item.label, Type.TEXT, "A label") if item.label else None
        match item.value:
            case ast.AllLines(span, name):
                checked += [each._replace(where=where) for each in all_columns(scope, scope.table(name), span)]
            case ast.Call(function=ast.Name(key="band")) if "band" not in scope.schema.functions:
                low, high = _band_ends(scope, item.value, takes_bands)
                label = label or _as_written(item.value.span)
                checked += [tree.Item(label, low, item.style, "low", where)]
                checked += [tree.Item(label, high, item.style, "high", where)]
            case _:
                value = scope.value(item.value)
                checked.append(tree.Item(label or header(value), value, item.style, "value", where))
    return checked


def header(value: tree.Expression) -> tree.Expression:
    """A column's name as first spelled, or else the expression's text."""
    if (column := column_read(value)) is None:
        return _as_written(value.span)
    name = value.span.text.rpartition(".")[2] if column.key.startswith("#") else column.name
    return constant(value.span, Type.TEXT, name)


def column_read(value: tree.Expression) -> Variable | None:
    """The variable, if the value is nothing more."""
    plain = value.value if isinstance(value, tree.Spread) else value
    return plain.variable if isinstance(plain, tree.Read) else None


def all_columns(scope: Scope, table: Table, span: Span) -> list[tree.Item]:
    return [
        tree.Item(constant(span, Type.TEXT, name), read(scope, column, span), {})
        for name, column in scope.schema.listed_columns(table).items()
    ]


def key_item(scope: Scope, key: Variable, role: Role, span: Span, grouped_by: tree.Expression | None) -> tree.Item:
    """A key that the tile needs and the script did not list."""
    named = key if grouped_by is None else column_read(grouped_by)
    names = {column: name for name, column in scope.schema.listed_columns((named or key).table).items()}
    if named is not None and named in names:
        label: tree.Expression = constant(span, Type.TEXT, names[named])
    else:
        label = header(grouped_by) if grouped_by else constant(span, Type.TEXT, key.table.name)
    return tree.Item(label, read(scope, key, span), {}, role)


def _as_written(span: Span) -> tree.Expression:
    return constant(span, Type.TEXT, " ".join(span.text.split()))


def _band_ends(scope: Scope, band: ast.Call, is_allowed: bool) -> list[tree.Expression]:
    if not is_allowed:
        raise EnvdiffError("Only a `linechart`, `plot` or `scatter` draws a band. List its two ends.", band.span)
    if len(band.arguments) != 2 or band.qualifiers:
        raise EnvdiffError("A band is written `band(low, high)`.", band.span)
    return [scope.value(end, Type.NUMBER, "An end of a band") for end in band.arguments]
