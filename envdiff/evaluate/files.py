"""Runs `read` and `write`."""

from __future__ import annotations

from envdiff.check import tree
from envdiff.data.files import PendingWrites, read_table
from envdiff.evaluate.columns import Columns
from envdiff.evaluate.tiles import sort_keys, tile_items
from envdiff.tables.keys import ordering
from envdiff.tables.schema import Table


def read(evaluator: Columns, table: Table, form: tree.Given | tree.File) -> None:
    store = evaluator.store
    if isinstance(form, tree.File):
        path, fields = evaluator.scalar(form.path), list(form.fields.values())
        loaded = read_table(evaluator.context.data, path, fields, form.options, form.path.span, store.headers_read)
        form = tree.Given(len(loaded[0].column), form.columns(loaded))
    store.add_table(table, form.size)
    store.columns |= form.columns


def write(evaluator: Columns, statement: tree.Write, pending: PendingWrites) -> None:
    items = tile_items(evaluator, statement.items, statement.table)
    if keys := sort_keys(evaluator, statement.order, statement.table):
        lines = ordering(keys)
        items = [item.take(lines) for item in items]
    columns = {item.label: item.column for item in items}
    pending.add(evaluator.scalar(statement.path), columns, statement.span, statement.options)
