"""Checks `T.X[key]`, and decides which table each key is for."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.base.values import CALENDAR_TYPES, Type, zero
from envdiff.check import tree
from envdiff.check.aggregates import given_default, qualifiers_of
from envdiff.check.expressions import apply
from envdiff.check.names import read
from envdiff.check.relations import covers, most_downstream, tables_of
from envdiff.check.scope import PARAMETERS, Scope, checks
from envdiff.syntax import ast
from envdiff.tables.schema import LINE_NUMBER, SCALAR, Table, Variable

Keys = tuple[tree.Expression, ...]


@checks(ast.Lookup)
def _lookup(lookup: ast.Lookup, scope: Scope) -> tree.Expression:
    table, span = scope.table(lookup.column.table), lookup.span
    with scope.watching() as reads:
        column = scope.value(lookup.column)
    scope.run.reads |= reads & {PARAMETERS}
    if table is SCALAR or not isinstance(column, tree.Read) or column.variable.table is not table:
        raise EnvdiffError("Only a table's own column can be looked up, as in `T.X[key]`.", lookup.column.span)
    given = _keys(lookup, table, scope)
    lags = tuple(side for side, each in given.items() if _is_lag(scope, side, each))
    keys = {side: _as_keys_of(scope, side, each, span) for side, each in given.items()}
    if column.variable in scope.run.computed_for:
        _require_whole(scope, column.variable, list(keys), span)

    options = qualifiers_of(lookup.qualifiers)
    for word in options.keys() - {"default"}:
        raise EnvdiffError(f"`{word}` goes with aggregators. A lookup takes only `default`.", options[word].span)
    default: tree.Expression | None = tree.Constant(span, column.type, (), zero(column.type))
    required: tree.Tables = ()
    if "default" in options:
        default = given_default(scope, options["default"], column.type)
    elif column.variable in scope.schema.fitted:  # a zero would pass for a fitted value, except past the calendar's end
        default, required = (default, tuple(side for side in keys if side not in lags)) if lags else (None, ())

    free = [factor for factor in table.factors if table not in keys and factor not in keys]
    scope.run.reads |= {factor for factor in free if covers(scope, (), factor)}
    tables = most_downstream(
        scope, [*free, *tables_of(scope, [*(key for each in keys.values() for key in each), default])]
    )
    return tree.Lookup(span, column.type, tables, column.variable, tuple(keys.items()), default, lags, required)


@checks(ast.EnumValue)
def _enum_value(value: ast.EnumValue, scope: Scope) -> tree.Expression:
    """An enum's values are its labels, so this only makes sure that the text is one."""
    table = scope.table(value.table)
    if [key.type for key in table.key] != [Type.TEXT]:
        raise EnvdiffError(f"`{table.name}` is no enum: its key is not a text.", value.table.span)
    label = scope.value(value.label, Type.TEXT, "A label")
    return tree.Lookup(value.span, Type.TEXT, label.tables, table.key[0], ((table, (label,)),), None, (), ())


def _require_whole(scope: Scope, variable: Variable, tables: list[Table], span: Span) -> None:
    """A column that a block computes exists only for the lines that belong to the observation."""
    current = scope.run.computed_for[variable]
    for table in tables:
        if table in scope.schema.links.routes(current) or any(
            scope.schema.links.reaches(table, each) for each in current if each is not SCALAR
        ):
            message = f"`{variable}` is computed here for some lines of `{table.name}` only, so it cannot be looked up."
            raise EnvdiffError(message, span)


def _keys(lookup: ast.Lookup, table: Table, scope: Scope) -> dict[Table, Keys]:
    sides, keys = table.factors, {}
    with scope.watching() as reads:
        plain = tuple(key for each in lookup.keys if not isinstance(each, ast.Option) for key in scope.keys(each))
    scope.run.reads |= reads
    for option in (each for each in lookup.keys if isinstance(each, ast.Option)):
        side = scope.schema.dimensions.get(option.name.key)
        if side not in sides or side in keys or plain:
            names = [name for name, each in scope.schema.dimensions.items() if each in sides]
            listed = f"those of `{table.name}`, each once: {', '.join(names) or 'it has none with a name'}"
            raise EnvdiffError(f"Name all keys or none, with {listed}.{suggest(option.name.text, names)}", option.span)
        assert side
        keys[side] = scope.keys(option.value)
    if plain and len(plain) == sum(len(side.key) for side in sides):
        rest = iter(plain)
        keys = {side: tuple(next(rest) for _ in side.key) for side in sides}
    elif plain:
        keys = {_side_meant(scope, table, plain, reads <= {SCALAR}, lookup.span): plain}
    return keys


def _side_meant(scope: Scope, table: Table, keys: Keys, is_fixed: bool, span: Span) -> Table:
    """One key for a cross: it is for the side that the result does not vary over, or a lag, or goes by its type."""
    sides, is_lag = table.factors, is_fixed and keys[0].type is Type.NUMBER
    for fits in (
        lambda side: not (scope.target is not SCALAR and scope.schema.links.reaches(scope.target, side)),
        lambda side: is_lag and side in scope.schema.calendar,
        lambda side: [part.type for part in side.key] == [key.type for key in keys],
        lambda side: side.key[0].type in CALENDAR_TYPES and keys[0].type is Type.NUMBER,
        lambda side: covers(scope, (), side),
    ):
        sides = list(filter(fits, sides)) or sides
    if len(sides) > 1:
        raise EnvdiffError(f"`{table.name}` has several dimensions. Say which is meant: `[dimension: key]`.", span)
    return sides[0]


def _is_lag(scope: Scope, table: Table, keys: Keys) -> bool:
    return [key.type for key in keys] == [Type.NUMBER] and table in scope.schema.calendar


def _as_keys_of(scope: Scope, table: Table, keys: Keys, span: Span) -> Keys:
    expected, given = [part.type for part in table.key], [key.type for key in keys]
    if _is_lag(scope, table, keys):
        return (apply(scope, "+", [read(scope, table.key[0], span), keys[0]], span),)
    if given != expected:
        spelled = [" and ".join(f"a {type_}" for type_ in types) for types in (expected, given)]
        hint = (
            f" Name its key column, as in `table {table.name}[column] = …`." if table.key[0].key == LINE_NUMBER else ""
        )
        raise EnvdiffError(f"The key of `{table.name}` is {spelled[0]}, but this is {spelled[1]}.{hint}", keys[0].span)
    return keys
