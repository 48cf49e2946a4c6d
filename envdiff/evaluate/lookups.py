"""Evaluates a lookup on whole columns."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from envdiff.base.blockwise import gather
from envdiff.base.spelling import quote
from envdiff.base.values import Array, Column, Type, chosen, zero
from envdiff.check import tree
from envdiff.tables.keys import Index
from envdiff.tables.schema import LINE_NUMBER, Table

if TYPE_CHECKING:
    from envdiff.evaluate.columns import Columns

Made = TypeVar("Made")

_REMEMBERED = 16


class Recent:
    """What the latest lookups worked out about their tables, so that the next turn of a `loop` need not."""

    def __init__(self) -> None:
        self._made: dict[Hashable, tuple[Sequence[object], Any]] = {}

    def get(self, key: Hashable, inputs: Sequence[object], make: Callable[[], Made]) -> Made:
        """It is made again unless the inputs are the very same objects."""
        earlier, made = self._made.pop(key, ((), None))
        if list(map(id, earlier)) != list(map(id, inputs)):
            made = make()
        self._made[key] = inputs, made
        if len(self._made) > _REMEMBERED:
            del self._made[next(iter(self._made))]
        return made


def _lines(evaluator: Columns, table: Table, sought: list[Column]) -> Array:
    store = evaluator.store
    if [(key.table, key.key) for key in table.key] == [(table, LINE_NUMBER)]:
        numbers = sought[0].widened()
        is_line = (numbers >= 1) & (numbers <= store.sizes[table]) & (numbers == np.floor(numbers))
        return np.where(is_line, numbers - 1, -1).astype(np.int32)
    inputs = [store.links, store.sizes[table], *map(store.columns.get, table.key)]
    return evaluator.recent.get(table, inputs, lambda: Index(store.key_columns(table))).lines(sought)


def look_up(evaluator: Columns, lookup: tree.Lookup) -> Column:
    store, table = evaluator.store, lookup.variable.table
    sought = {factor: [evaluator.key(key) for key in keys] for factor, keys in lookup.keys}
    lines, found, is_past = np.array(0), np.array(store.sizes[table] > 0), np.array(bool(lookup.lags))

    def message(line: int, where: str) -> str:
        keys = ", ".join(quote(key, line) for each in sought.values() for key in each)
        missing = f"`{table.name}` has no line with the key {keys}, which is looked up{where or ' here'}."
        return f"{missing} To allow that, add `default` and a value."

    for factor in table.factors:
        own = _lines(evaluator, factor, sought[factor]) if factor in sought else store.lines(evaluator.table, factor)
        lines, found = own if factor is table else np.asarray(lines * store.sizes[factor] + own), found & (own >= 0)
        if factor in lookup.required:
            evaluator.fail_on(np.asarray(own < 0), lookup.span, message)
        if factor in lookup.lags:
            is_past = is_past & (own < store.lines(evaluator.table, factor))
    visibility = [store.filters, store.links, store.sizes[table]]
    if (kept := evaluator.recent.get(("kept", table), visibility, lambda: store.kept(table))) is not None:
        found = found & (gather(kept, lines) | is_past)
    column = evaluator.variable(lookup.variable, lookup.span)
    values = column.moved(lambda held: gather(held, lines)) if len(column) else zero(lookup.type)
    if lookup.default:
        with evaluator.only_if(Column(Type.BOOLEAN, np.asarray(found)), False):
            default = evaluator.value(lookup.default)
        return values if found.all() else chosen(found, values, default)
    evaluator.fail_on(np.asarray(~found), lookup.span, message)
    return values
