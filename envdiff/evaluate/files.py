"""Runs `read` and `write`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envdiff.check import tree
from envdiff.evaluate.columns import Columns
from envdiff.evaluate.tiles import labelled
from envdiff.tables.schema import Table

if TYPE_CHECKING:
    from envdiff.data.files import PendingWrites


def read(evaluator: Columns, table: Table, form: tree.Given | tree.File) -> None:
    store = evaluator.store
    if isinstance(form, tree.Given):
        store.add_table(table, form.size)
        store.columns |= form.columns
        return
    from envdiff.data import files

    path, fields = evaluator.scalar(form.path), list(form.fields.values())
    columns = files.read_table(evaluator.context.data, path, fields, form.options, form.path.span)
    store.add_table(table, len(columns[0]))
    store.columns.update(zip(form.fields, columns, strict=True))


def write(evaluator: Columns, statement: tree.Write, pending: PendingWrites) -> None:
    pending.add(evaluator.scalar(statement.path), labelled(evaluator, statement.items, statement.table), statement.span)
