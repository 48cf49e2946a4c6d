"""Computes what a `show` shows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.tiles import BAND_ENDS, Tile, TileItem
from envdiff.base.values import Array, Column, Type, scalar, zero
from envdiff.check import tree
from envdiff.evaluate.columns import Columns
from envdiff.tables.keys import Groups, ordering, sort_key
from envdiff.tables.schema import SCALAR, Table, variable

if TYPE_CHECKING:
    from envdiff.data.files import PendingWrites


def make_tile(evaluator: Columns, show: tree.Show) -> Tile:
    title, items = evaluator.scalar(show.title), tile_items(evaluator, show.items, show.table)
    slices = [item.column.values for item in items if item.role == "slice"]
    if keys := slices + sort_keys(evaluator, show.order, show.table):
        items = _on(items, ordering(keys))
    if show.limit:
        items = _limited(items, _limit(evaluator, show.limit))
    if show.kind in ("linechart", "plot"):
        axis = next(position for position, item in enumerate(items) if item.role == "value")
        items = _on(items, ordering([item.column.values for item in items[: axis + 1]]))
    if show.kind == "assert":
        items = [_asserted(show, title, items[0])]
    return Tile(show.kind, title, tuple(items), show.area, show.style or {}, show.warnings)


def write_tile(evaluator: Columns, path: tree.Expression, tile: Tile, pending: PendingWrites) -> None:
    columns = {item.label: item.column for item in tile.items}
    pending.add(evaluator.scalar(path), columns, path.span, gaps=tile.gaps)


def sort_keys(evaluator: Columns, order: Sequence[tuple[tree.Expression, bool]], table: Table) -> list[Array]:
    """What `order by` sorts the kept lines by."""
    return [sort_key(evaluator.store.visible(evaluator.vector(key, table), table), down) for key, down in order]


def tile_items(evaluator: Columns, items: Sequence[tree.Item], table: Table) -> list[TileItem]:
    """Each item on the kept lines. A label that is taken gets a number."""
    made: dict[str, TileItem] = {}
    condition = None
    for item in items:
        first_choice, ending = evaluator.scalar(item.label), BAND_ENDS.get(item.role, "")
        label, number = first_choice + ending, 1
        while label in made:
            number += 1
            label = f"{first_choice} ({number}){ending}"
        if item.role != "high":  # which shares the condition of the low end, draws included
            condition = evaluator.finite(item.where, table)[0] if item.where else None
        column = evaluator.store.visible(_only_where(evaluator, item.value, condition, table), table)
        gaps = None if condition is None else ~evaluator.store.visible(condition, table).values
        made[label] = TileItem(label, column, item.style, item.role, gaps)
    return list(made.values())


_tile_items = tile_items


def _only_where(evaluator: Columns, value: tree.Expression, condition: Column | None, table: Table) -> Column:
    """As `if condition then value else zero`, so that a fault in a gap is no error."""
    if condition is None:
        return evaluator.finite(value, table)[0]
    span, tables, shown = value.span, () if table is SCALAR else (table,), variable(table, "#shown", Type.BOOLEAN)
    case = (tree.Read(span, Type.BOOLEAN, tables, shown), value)
    guarded = tree.Cases(span, value.type, tables, (case,), tree.Constant(span, value.type, (), zero(value.type)))
    evaluator.locals[shown] = condition
    column = evaluator.finite(guarded, table)[0]
    del evaluator.locals[shown]
    return column


def _on(items: Sequence[TileItem], lines: Array | slice) -> list[TileItem]:
    return [item.take(lines) for item in items]


def _limit(evaluator: Columns, expression: tree.Expression) -> int:
    limit = evaluator.scalar(expression)
    if limit < 0 or not limit.is_integer():
        raise EnvdiffError(f"The limit must be a whole number of at least 0, not {limit:g}.", expression.span)
    return int(limit)


def _limited(items: Sequence[TileItem], limit: int) -> list[TileItem]:
    """The first lines of each slice."""
    count, keys = len(items[0].column), [item.column.values for item in items if item.role == "slice"]
    if not keys or limit >= count:
        return _on(items, slice(min(limit, count)))
    slices = Groups(keys)
    return _on(items, np.arange(count) - slices.first_lines()[slices.codes] < limit)


def _asserted(show: tree.Show, title: str, item: TileItem) -> TileItem:
    holds = item.column.values if item.gaps is None else item.column.values | item.gaps
    if failures := int((~holds).sum()):
        where = "" if show.table is SCALAR else f" on {failures:,} line(s) of `{show.table.name}`"
        raise EnvdiffError(f'The assertion "{title}" fails{where}.', show.items[0].value.span)
    return TileItem(item.label, scalar(Type.BOOLEAN, [True]), item.style)
