"""Evaluates a lookup on whole columns."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from envdiff.base.blockwise import gather
from envdiff.base.spelling import quote
from envdiff.base.values import Column, Type, chosen, zero
from envdiff.check import tree
from envdiff.tables.keys import find_lines

if TYPE_CHECKING:
    from envdiff.evaluate.columns import Columns


def look_up(evaluator: Columns, lookup: tree.Lookup) -> Column:
    store, table = evaluator.store, lookup.variable.table
    sought = {factor: [evaluator.key(key) for key in keys] for factor, keys in lookup.keys}
    lines, found, is_past = np.array(0), np.array(store.sizes[table] > 0), np.array(bool(lookup.lags))

    def message(line: int, where: str) -> str:
        keys = ", ".join(quote(key, line) for each in sought.values() for key in each)
        missing = f"`{table.name}` has no line with the key {keys}, which is looked up{where or ' here'}."
        return f"{missing} To allow that, add `default` and a value."

    for factor in table.factors:
        own = (
            find_lines(store.key_columns(factor), sought[factor])
            if factor in sought
            else store.lines(evaluator.table, factor)
        )
        lines, found = own if factor is table else np.asarray(lines * store.sizes[factor] + own), found & (own >= 0)
        if factor in lookup.required:
            evaluator.fail_on(np.asarray(own < 0), lookup.span, message)
        if factor in lookup.lags:
            is_past = is_past & (own < store.lines(evaluator.table, factor))
    if (kept := store.kept(table)) is not None:
        found = found & (gather(kept, lines) | is_past)
    column = evaluator.variable(lookup.variable, lookup.span)
    values = column.moved(lambda held: gather(held, lines)) if len(column) else zero(lookup.type)
    if lookup.default:
        with evaluator.only_if(Column(Type.BOOLEAN, np.asarray(found)), False):
            default = evaluator.value(lookup.default)
        return values if found.all() else chosen(found, values, default)
    evaluator.fail_on(np.asarray(~found), lookup.span, message)
    return values
