"""Makes tables."""

from __future__ import annotations

import numpy as np

from envdiff.base import limits
from envdiff.base.dictionaries import FEW_TEXTS
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.spelling import quote
from envdiff.base.values import Column, Type, concatenated, index_dtype, listed
from envdiff.check import tree
from envdiff.evaluate.columns import Columns
from envdiff.evaluate.files import read
from envdiff.library import FUNCTIONS
from envdiff.tables.calling import call
from envdiff.tables.keys import Groups, find_lines
from envdiff.tables.schema import LINE_NUMBER, SCALAR, Table
from envdiff.tables.store import Store


def make_table(evaluator: Columns, statement: tree.Make) -> None:
    store, table, form, span = evaluator.store, statement.table, statement.form, statement.span
    match form:
        case tree.Rows():
            limits.require_lines(sum(store.sizes[source] for source, _ in form.rows), table.name, span)
            _rows(evaluator, table, form)
        case tree.Range():
            _range(evaluator, table, form, span)
        case tree.Grouping():
            _grouping(evaluator, table, form)
        case tree.Subset():
            meets, kept = evaluator.vector(form.condition, form.source).values, store.kept(form.source)
            lines = np.flatnonzero(meets if kept is None else meets & kept)
            store.add_table(table, len(lines))
            store.link(table, form.source, lines)
        case tree.Cross():
            size = store.sizes[table.sides[0]] * store.sizes[table.sides[1]]
            limits.require_lines(size, table.name, span)
            store.add_table(table, size)
        case tree.Given() | tree.File():
            read(evaluator, table, form)

    if statement.largest is not None and store.sizes[table] > statement.largest:
        message = f"`{table.name}` has {store.sizes[table]:,} lines, more than its `max` of {statement.largest:,.0f}."
        raise EnvdiffError(message, span)
    if table.key[0].table is table and table.key[0].key != LINE_NUMBER and not isinstance(form, tree.Grouping):
        _require_unique(store, table, span)


def _rows(evaluator: Columns, table: Table, form: tree.Rows) -> None:
    store = evaluator.store
    for number, variable in enumerate(form.columns):
        cells = [(source, row[number]) for source, row in form.rows]
        parts = [
            cell.value if isinstance(cell, tree.Constant) and source is SCALAR else _cell(evaluator, cell, source)
            for source, cell in cells
        ]
        store.columns[variable] = concatenated(parts)
    store.add_table(table, len(store.columns[form.columns[0]]))


def _cell(evaluator: Columns, cell: tree.Expression, source: Table) -> Column:
    column = evaluator.finite(cell, source)[0]
    return column if source is SCALAR else evaluator.store.visible(column, source)


def _range(evaluator: Columns, table: Table, form: tree.Range, span: Span) -> None:
    store, given = evaluator.store, evaluator.vector(form.length, form.parent)
    counts, kept = given.widened(), store.kept(form.parent)
    counts = counts if kept is None else np.where(kept, counts, 0)
    if (wrong := (counts < 0) | (counts != np.floor(counts))).any():
        message = f"A number of lines must be whole and at least 0, not {quote(given, int(wrong.argmax()))}."
        raise EnvdiffError(message, form.length.span)
    limits.require_lines(counts.sum(), table.name, span)
    counts = counts.astype(np.int32)
    store.add_table(table, int(counts.sum()))
    numbers = np.arange(1, store.sizes[table] + 1, dtype=np.int32)
    if form.parent is not SCALAR:
        store.link(table, form.parent, np.repeat(np.arange(len(counts), dtype=index_dtype(len(counts))), counts))
        numbers -= np.repeat(np.cumsum(counts, dtype=np.int32) - counts, counts)
    store.columns[form.column] = Column(Type.NUMBER, numbers)


def _grouping(evaluator: Columns, table: Table, form: tree.Grouping) -> None:
    store = evaluator.store
    keys, kept = [evaluator.vector(key, form.source) for key in form.keys], store.kept(form.source)
    groups = Groups([key.values if kept is None else key.values[kept] for key in keys])
    lines = groups.codes
    if kept is not None:
        lines = np.zeros(len(kept), groups.codes.dtype)
        lines[kept] = groups.codes
    store.add_table(table, len(groups))
    for variable, key, values in zip(form.columns, keys, groups.keys, strict=True):
        store.columns[variable] = key.holding(values)
    for variable, expression in zip(form.columns, form.keys, strict=True):
        if variable.type is Type.TEXT:
            _refuse_padded_twins(store.columns[variable], expression.span)
    store.link(form.source, table, lines)
    for parent, variable in form.links:
        store.link(table, parent, find_lines(store.key_columns(parent), [store.columns[variable]]))


def _refuse_padded_twins(keys: Column, span: Span) -> None:
    """Two keys that only outer spaces set apart look the same in every tile."""

    def applied(name: str, column: Column) -> Column:
        return call(FUNCTIONS[name][0], [column], lambda *_: None)

    keys = listed(Type.TEXT, keys.compacted().dictionary)
    if len(keys) <= FEW_TEXTS and all(word == word.strip() for word in keys.dictionary.strings()):
        return
    trimmed = applied("trim", keys)
    if np.array_equal(applied("strlen", trimmed).held, applied("strlen", keys).held):
        return
    if twins := _first_repeat(trimmed):
        shown = " and ".join(quote(keys, line) for line in twins)
        raise EnvdiffError(f"The keys {shown} differ only by outer spaces. To make them one, use `trim`.", span)


def _first_repeat(column: Column) -> tuple[int, int] | None:
    """The earlier line and the later one."""
    groups = Groups([column.values])
    if len(groups) == len(column):
        return None
    firsts = groups.first_lines()[groups.codes]
    line = int((firsts != np.arange(len(column))).argmax())
    return int(firsts[line]), line


def _require_unique(store: Store, table: Table, span: Span) -> None:
    key = store.column(table.key[0])
    if repeat := _first_repeat(key):
        first, line = repeat
        raise EnvdiffError(
            f"`{table.key[0]}` is the table's key, so it must be unique, but {quote(key, line)} is on lines "
            f"{first + 1:,} and {line + 1:,}. To get one line for each key, use `by`.",
            span,
        )
