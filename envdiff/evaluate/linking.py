"""Links tables by their keys, and keeps the calendar long enough."""

from __future__ import annotations

import numpy as np

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.spelling import quote
from envdiff.base.values import Array, Column, Type, concatenated, scalar, zero
from envdiff.check import tree
from envdiff.evaluate.columns import Columns
from envdiff.evaluate.demand import Demand
from envdiff.library.dates import FROM_DATE
from envdiff.tables.keys import find_lines, in_words_of
from envdiff.tables.schema import SCALAR, Table
from envdiff.tables.store import Store


def link(evaluator: Columns, statement: tree.Link) -> None:
    store, child, parent, span = evaluator.store, statement.child, statement.parent, statement.span
    keys = [evaluator.vector(key, child) for key in statement.keys]
    lines = find_lines(store.key_columns(parent), keys)

    def unknown(line: int, where: str) -> str:
        hint = _lookalike(keys[0].take(line), store.key_columns(parent)[0]) if len(keys) == 1 else ""
        return f"The key {', '.join(quote(key, line) for key in keys)}{where} is not in `{parent.name}`.{hint}"

    with evaluator.within(child, Demand(child)):
        evaluator.fail_on(lines < 0, span, unknown)
    lines = np.maximum(lines, 0)
    _require_one_route(store, child, parent, lines, span)
    store.link(child, parent, lines)


def _lookalike(key: Column, known: Column) -> str:
    """A sentence on the known text that only case or outer spaces set apart from this one, or nothing."""
    plain = str(key.to_numpy()).strip().lower()
    for word in known.compacted().dictionary.strings() if known.type is Type.TEXT else ():
        if word.strip().lower() == plain:
            return f" It has {quote(scalar(Type.TEXT, word))}: case and spaces count, so use `trim` or `lowercase`."
    return ""


def _require_one_route(store: Store, child: Table, parent: Table, lines: Array, span: Span) -> None:
    """A table that the new link leads to by a second route must be reached at the same lines."""
    links = store.links
    for table in (each for each in links.parents if links.reaches(each, child)):
        for ancestor in links.routes((parent,)):
            if ancestor is SCALAR or not links.reaches(table, ancestor) or not store.sizes[parent]:
                continue
            differ = store.broadcast(store.lines(parent, ancestor)[lines], child, table) != store.lines(table, ancestor)
            if store.visible(Column(Type.BOOLEAN, differ), table).values.any():
                raise EnvdiffError(
                    f"This link would give some lines of `{table.name}` two different lines in `{ancestor.name}`. "
                    f"Use a lookup instead: `{parent.name}.X[key]`.",
                    span,
                )


def require_same_keys(evaluator: Columns, statement: tree.SameKeys) -> None:
    store, table, dimension = evaluator.store, statement.table, statement.dimension
    given = evaluator.vector(statement.value, table)
    keys = store.spread(store.column(dimension), dimension.table, table)

    def message(line: int, where: str) -> str:
        return (
            f"`{table.name}` has the dimension of `{dimension.table.name}`, and a column of that name must hold the "
            f"same keys. But{where} the key is {quote(keys, line)} and the column has {quote(given, line)}."
        )

    with evaluator.within(table, Demand(table)):
        evaluator.fail_on(in_words_of(keys, given) != keys.values, statement.span, message)


def cover(evaluator: Columns, statement: tree.Cover) -> None:
    store, (day, *coarser) = evaluator.store, statement.calendar
    moments = [store.visible(evaluator.finite(each, statement.table)[0], statement.table) for each in statement.moments]
    if len(moments) == 2 and (moments[0].values > moments[1].values).any():
        raise EnvdiffError(f"This span ends on {quote(moments[1])}, before it starts.", statement.span)
    if day not in store.sizes:
        for table in statement.calendar:
            store.add_table(table, 0)
            store.columns[table.key[0]] = Column(table.key[0].type, np.zeros(0, np.int32))
        for table in coarser:
            store.link(day, table, np.zeros(0, np.int32))
    days = store.column(day.key[0]).values[[0, -1] if store.sizes[day] else []].tolist()
    for moment in (moment for moment in moments if len(moment)):
        first, beyond = moment.holding([moment.values.min(), int(moment.values.max()) + 1]).to_numpy().astype(int)
        days += [first, beyond - 1]
    if not days:
        return
    dates = np.arange(min(days), max(days) + 1)
    for table in statement.calendar:
        keys = FROM_DATE[table.key[0].type](dates).astype(np.int32)
        _lengthen(store, table, np.arange(keys[0], keys[-1] + 1, dtype=np.int32), statement)
        if table is not day:
            store.pointers[day, table] = keys - keys[0]


def _lengthen(store: Store, table: Table, keys: Array, statement: tree.Cover) -> None:
    old = store.column(table.key[0]).values
    if len(keys) == len(old):
        return
    for other in store.links.parents:
        if table in other.sides or (other in store.links.parents[table] and other not in statement.calendar):
            message = f"This lengthens the calendar, but `{other.name}` was already made from `{table.name}`."
            raise EnvdiffError(f"{message} Set the whole span before making it.", statement.span)
    before = int(old[0] - keys[0]) if len(old) else 0
    margins = (before, len(keys) - len(old) - before)
    for variable, column in store.columns.items():
        if variable.table is table:
            blank = zero(variable.type)
            head, tail = (blank.holding(np.full(count, blank.values)) for count in margins)
            store.columns[variable] = concatenated([head, column, tail])
    store.filters = tuple((each, np.pad(mask, margins) if each is table else mask) for each, mask in store.filters)
    for (child, parent), lines in store.pointers.items():
        if parent is table:
            store.pointers[child, parent] = lines.astype(np.int32) + before
    store.sizes[table], store.columns[table.key[0]] = len(keys), Column(table.key[0].type, keys)
