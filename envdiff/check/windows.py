"""Checks `over`: which dimension a window slides along, and which others it stays within."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError, suggest
from envdiff.base.values import CALENDAR_TYPES, Type
from envdiff.check import tree
from envdiff.check.names import read
from envdiff.check.relations import covers, require_within
from envdiff.check.scope import Scope
from envdiff.syntax import ast
from envdiff.tables.schema import SCALAR, Table, Variable

Keys = tuple[tree.Expression, ...]


def check_window(
    scope: Scope, over: ast.Window, source: Table, by: Keys, at: Keys
) -> tuple[tree.Window, Table, Keys, Keys]:
    """Also gives the table of the results, and the keys that a window does not cross, on both its sides."""
    span = over.span
    table, key = _table_and_key(scope, over, source)
    position, inside = read(scope, key, span), scope.into(table)
    low, high = (inside.value(end) if end else None for end in (over.offsets.low, over.offsets.high))
    for end in filter(None, (low, high)):
        if end.type not in (Type.NUMBER, key.type):
            raise EnvdiffError(f"A window's end is a shift from the present {key.type}, not a {end.type}.", end.span)
    if isinstance(low, tree.Constant) and isinstance(high, tree.Constant) and low.value.held > high.value.held:
        raise EnvdiffError("This window is empty: its lower end goes first.", span)
    others = [each for each in table.key if each != key and each.name.lower() != key.name.lower()]
    within = tuple(read(scope, each, span) for each in others if len(table.key) > 1 and _has(scope, source, each))
    for each in filter(None, (low, high, *(at or by))):
        require_within(scope, each, table, "This window")
    return tree.Window(position, position, low, high), table, (*within, *by), (*within, *(at or by))


def _has(scope: Scope, table: Table, key: Variable) -> bool:
    return table is not SCALAR and covers(scope, (table,), key.table)


def _table_and_key(scope: Scope, over: ast.Window, source: Table) -> tuple[Table, Variable]:
    """The results are on the table being assigned if it has the dimension, and else on the source."""
    schema, name = scope.schema, over.dimension
    if name and name.key not in schema.dimensions:
        raise EnvdiffError(f"There is no dimension `{name.text}`.{suggest(name.text, schema.dimensions)}", name.span)
    for table in (scope.target, source):
        if name:
            keys = list(schema.dimensions[name.key].key)
        else:
            keys = [key for key in table.key if key.type in CALENDAR_TYPES]
            keys = keys or [day.key[0] for day in schema.calendar[:1] if _has(scope, table, day.key[0])]
            keys = keys or [key for key in table.key if key.type is Type.NUMBER]
        fits = len(keys) == 1 and keys[0].type in (Type.NUMBER, *CALENDAR_TYPES)
        if fits and _has(scope, table, keys[0]) and _has(scope, source, keys[0]):
            return table, keys[0]
    needed = f"one dimension of `{source.name}` that is a number or a date, week or month"
    raise EnvdiffError(f"`over` needs {needed}. Name it, as in `over date = [-6 .. 0]`.", over.span)
