"""Finds a chart's axis, and the keys that split its items into series."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import CALENDAR_TYPES, Type
from envdiff.check import tree
from envdiff.check.items import column_read, key_item
from envdiff.check.relations import covers
from envdiff.check.scope import Scope
from envdiff.check.tile_lines import Lines, aggregated
from envdiff.tables.schema import SCALAR, Variable


def chart_items(scope: Scope, kind: str, items: list[tree.Item], lines: Lines, span: Span) -> list[tree.Item]:
    """The keys of the series if there are any, the axis, and what is drawn."""
    keys = [key for key in lines.table.key if key not in lines.slice_keys]
    grouped_by = lines.group_keys or {}
    if axis := _implied_axis(scope, kind, items, lines, keys or list(lines.table.key)):
        items = [key_item(scope, axis, "value", items[0].value.span, grouped_by.get(axis)), *items]
    _require_shape(kind, items, span)
    series = _series_keys(scope, kind, items[0].value, keys, lines)
    return [*(key_item(scope, key, "series", span, grouped_by.get(key)) for key in series), *items]


def _implied_axis(
    scope: Scope, kind: str, items: list[tree.Item], lines: Lines, keys: list[Variable]
) -> Variable | None:
    """A chart's first item is its axis. But dates, names or groups take that place, and so does a lone series' key."""
    first = items[0].value
    if kind in ("plot", "scatter") or first.type is not Type.NUMBER or lines.table is SCALAR:
        return None
    key = keys[0]
    if kind == "linechart":
        calendar = [each.key[0] for each in scope.schema.calendar if covers(scope, (lines.table,), each)]
        dated = [each for each in (*calendar, *keys) if each.type in CALENDAR_TYPES]
        numbered = [each for each in (keys if lines.group_keys else reversed(keys)) if each.type is Type.NUMBER]
        key = (dated or numbered or keys)[0]
    if len(items) == 1 or items[0].role == "low":
        return key
    if key.type is not Type.NUMBER:
        return key if kind == "barchart" or key.type in CALENDAR_TYPES else None
    if lines.group_keys:
        is_key = first.span.text.lower() in (each.span.text.lower() for each in lines.group_keys.values())
        return None if is_key else key
    return key if lines.group_keys is not None and aggregated(first) else None


def _series_keys(scope: Scope, kind: str, axis: tree.Expression, keys: list[Variable], lines: Lines) -> list[Variable]:
    """Where a line has several keys, as in a cross, those that do not run along the axis."""
    column = column_read(axis)

    def runs_along(key: Variable) -> bool:
        if key.table is lines.table:  # a key of groups has the name of the column that it came from
            return column is not None and (key is column or key.name.lower() == column.key)
        tables = (column.table,) if column else axis.tables
        sliced = tuple(each.table for each in lines.slice_keys)
        return all(covers(scope, (key.table, *sliced), table) for table in tables)

    along = [key for key in keys if runs_along(key)]
    if not along and lines.table.sides and kind in ("linechart", "plot"):
        along = [key for key in keys if key.table is keys[-1].table]  # each series has x values of its own
    # The keys of one side go together.
    sides = {key.table for key in along} - {lines.table}
    return [key for key in keys if key not in along and key.table not in sides] if along else []


def _require_shape(kind: str, items: list[tree.Item], span: Span) -> None:
    axis, *series = items
    if not series or axis.role != "value":
        raise EnvdiffError(f"`show {kind}` takes what goes along the axis, then at least one series.", span)
    if axis.where:
        raise EnvdiffError("This item is the axis, which has no gaps. Put `where` on the series.", axis.where.span)
    if not axis.value.type.traits.is_comparable:
        raise EnvdiffError(f"A {axis.value.type} cannot be the axis of a chart.", axis.value.span)
    if kind != "barchart" and axis.value.type not in (Type.NUMBER, *CALENDAR_TYPES):
        message = f"The x axis of `show {kind}` is a number or a date, not a {axis.value.type}."
        raise EnvdiffError(f"{message} Give one first, or use `show barchart`.", axis.value.span)
    for item in series:
        if item.value.type is not Type.NUMBER:
            raise EnvdiffError(f"`show {kind}` takes a number here, not a {item.value.type}.", item.value.span)
