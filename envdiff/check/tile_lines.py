"""Which table a tile has a line for: that of its items, its groups, `Day`, or one of these for each slice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.check import tree
from envdiff.check.aggregates import plain_aggregate
from envdiff.check.names import read
from envdiff.check.relations import common_table, covers, tables_of, unrelated
from envdiff.check.scope import Scope
from envdiff.check.tables import grouping
from envdiff.syntax import ast
from envdiff.tables.schema import SCALAR, Table, Variable


class Lines(NamedTuple):
    table: Table
    slice_keys: tuple[Variable, ...] = ()  # of `table` or upstream
    group_keys: dict[Variable, tree.Expression] | None = None  # None if the tile is not grouped
    making: tree.Make | None = None  # of a table that lasts only for this tile


def lines_of(scope: Scope, show: ast.Show, values: Sequence[tree.Expression], slices: ast.Expression | None) -> Lines:
    """`values` are the items, checked as if their aggregates were scalars."""
    span, sliced = show.span.to(show.title.span), _dimension(scope, slices) if slices else SCALAR
    sources = [table for value in values for table in (*value.tables, *aggregated(value))]
    if show.group_by:
        if show.group_into:
            raise EnvdiffError("A tile takes `group by` or `group into`, not both.", show.group_into.span)
        return _groups(scope, show, sliced, sources, span)
    if show.group_into:
        table = scope.table(show.group_into)
    else:
        tables = tables_of(scope, values)
        newcomers = (value.span for value in values if set(value.tables) & set(tables[1:]))
        table = common_table(scope, tables, next(newcomers, span))
    if slices and not any(covers(scope, (each,), sliced) for each in (table, *sources)):
        message = f"Nothing in this tile depends on `{slices.span.text}`, so all its slices would be the same."
        raise EnvdiffError(f"{message} Show or aggregate columns of a table linked to `{sliced.name}`.", slices.span)
    if show.kind.key == "linechart" and not show.group_into and covers(scope, (sliced,), table):
        table = _calendar_upstream(scope, sources) or table
    table, making = _for_each_slice(scope, table, sliced, span)
    return Lines(table, sliced.key, {} if show.group_into else None, making)


def aggregated(value: tree.Expression) -> list[Table]:
    """The tables that a value aggregates into the tile's lines."""
    return [each.source for each in _plain_aggregates(value)]


def refuse_totals_across_slices(
    scope: Scope, show: ast.Show, items: Sequence[tree.Item], slices: ast.Expression
) -> None:
    """An aggregate that cannot go into the tile's lines spans all slices, which a reader of one would not guess."""
    sliced = _dimension(scope, slices)
    explicit = [node.span for node in ast.nodes_of(show) if isinstance(node, ast.Into)]
    for total in _plain_aggregates(tuple((item.value, item.where) for item in items)):
        is_explicit = any(span.start <= total.span.start < span.end for span in explicit)
        if total.target is SCALAR and covers(scope, (total.source,), sliced) and not is_explicit:
            raise EnvdiffError(
                f"Is this for one slice or for all? Write `({total.span.text} into {sliced.name})` for each slice's, "
                "or `into Scalar` for that of all.",
                total.span,
            )


def _plain_aggregates(checked: object) -> list[tree.Aggregate]:
    return [node for node in ast.nodes_of(checked) if isinstance(node, tree.Aggregate) and not (node.by or node.runs)]


def on_lines(scope: Scope, value: tree.Expression, lines: Lines) -> tree.Expression:
    """In a grouped tile, what is not aggregated must be the same on all lines of a group."""
    if lines.group_keys is None or all(covers(scope, (lines.table,), table) for table in value.tables):
        return value
    for column, key in lines.group_keys.items():
        if value.span.text == key.span.text and value.type is key.type:
            return read(scope, column, value.span)
    tables = tables_of(scope, [value, *lines.group_keys.values()])
    source = common_table(scope, tables, value.span, scope.schema.links.parents)
    if not covers(scope, (source,), lines.table):
        raise unrelated(scope, source, lines.table, value.span)
    return plain_aggregate(scope, "same", value, source, lines.table)


def _dimension(scope: Scope, slices: ast.Expression) -> Table:
    dimensions = scope.schema.dimensions
    if not isinstance(slices, ast.Reference) or slices.name.key not in dimensions:
        hint = suggest(slices.span.text, dimensions) or " Make one, as in `table Stores[store] = by Sales.Store`."
        raise EnvdiffError(f"`slices` takes a dimension, and `{slices.span.text}` is not one.{hint}", slices.span)
    scope.keys(slices)
    return dimensions[slices.name.key]


def _groups(scope: Scope, show: ast.Show, sliced: Table, sources: Sequence[Table], span: Span) -> Lines:
    table, own = Table("the groups"), [key for each in show.group_by for key in scope.keys(each)]
    keys = [*(read(scope, key, span) for key in sliced.key), *own]
    form = grouping(scope, table, keys, None, sources)._replace(links=())
    table.key = form.columns
    scope.schema.links = scope.schema.links.with_table(table).with_link(form.source, table)
    slice_keys, group_keys = form.columns[: len(sliced.key)], dict(zip(form.columns, keys, strict=True))
    return Lines(table, slice_keys, group_keys, tree.Make(span, table, form))


def _calendar_upstream(scope: Scope, sources: Sequence[Table]) -> Table | None:
    """The finest of `Day`, `Week` and `Month` that is upstream of one of these tables, themselves aside."""
    calendar, reaches = scope.schema.calendar, scope.schema.links.reaches
    others = [source for source in sources if source not in calendar]
    return next((each for each in calendar for source in others if reaches(source, each)), None)


def _for_each_slice(scope: Scope, table: Table, sliced: Table, span: Span) -> tuple[Table, tree.Make | None]:
    for candidate in (table, sliced):
        if covers(scope, (candidate,), table) and covers(scope, (candidate,), sliced):
            return candidate, None
    pairs = Table(f"{table.name} for each slice", (sliced, table), (*sliced.key, *table.key))
    scope.schema.links = scope.schema.links.with_table(pairs)
    return pairs, tree.Make(span, pairs, tree.Cross())
