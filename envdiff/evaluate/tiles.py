"""Computes what a `show` shows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.tiles import Tile, TileItem
from envdiff.base.values import Column
from envdiff.check import tree
from envdiff.evaluate.columns import Columns
from envdiff.tables.keys import ordering, sort_key
from envdiff.tables.schema import SCALAR, Table


def labelled(evaluator: Columns, items: Sequence[tree.Item], table: Table) -> dict[str, Column]:
    """Each item on the kept lines. A label that is taken gets a number."""
    columns: dict[str, Column] = {}
    for item in items:
        label = first_choice = evaluator.scalar(item.label)
        number = 1
        while label in columns:
            number += 1
            label = f"{first_choice} ({number})"
        columns[label] = evaluator.store.visible(evaluator.finite(item.value, table)[0], table)
    return columns


def make_tile(evaluator: Columns, show: tree.Show) -> Tile:
    title, columns = evaluator.scalar(show.title), labelled(evaluator, show.items, show.table)
    keys = [
        sort_key(evaluator.store.visible(evaluator.vector(key, show.table), show.table), descends)
        for key, descends in show.order
    ]
    if keys:
        lines = ordering(keys)
        columns = {label: column.take(lines) for label, column in columns.items()}
    if show.limit:
        limit = evaluator.scalar(show.limit)
        if limit < 0 or not limit.is_integer():
            raise EnvdiffError(f"The limit must be a whole number of at least 0, not {limit:g}.", show.limit.span)
        columns = {label: column.take(slice(int(min(limit, len(column))))) for label, column in columns.items()}
    if show.kind in ("linechart", "plot"):
        lines = ordering([next(iter(columns.values())).values])
        columns = {label: column.take(lines) for label, column in columns.items()}
    if show.kind == "assert":
        columns = _asserted(show, title, columns)
    styles = [item.style for item in show.items]
    items = tuple(TileItem(*pair, style) for pair, style in zip(columns.items(), styles, strict=True))
    return Tile(show.kind, title, items, show.area, show.style or {})


def _asserted(show: tree.Show, title: str, columns: dict[str, Column]) -> dict[str, Column]:
    [(label, column)] = columns.items()
    if failures := int((~column.values).sum()):
        where = "" if show.table is SCALAR else f" on {failures:,} line(s) of `{show.table.name}`"
        raise EnvdiffError(f'The assertion "{title}" fails{where}.', show.items[0].value.span)
    return {label: column.holding(np.ones(1, bool))}
