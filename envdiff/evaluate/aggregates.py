"""Evaluates an aggregate on whole columns: picks the lines, groups and orders them, and places the results."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from envdiff.base.blockwise import gather
from envdiff.base.errors import EnvdiffError
from envdiff.base.spelling import quote
from envdiff.base.values import Array, Column, Type, chosen, zero
from envdiff.check import tree
from envdiff.evaluate.demand import Demand
from envdiff.library.blame import excerpt
from envdiff.tables.aggregators import ValuesDiffer
from envdiff.tables.folds import Running, Totals
from envdiff.tables.keys import Groups, find, ordering, sort_key
from envdiff.tables.schema import SCALAR

if TYPE_CHECKING:
    from envdiff.evaluate.columns import Columns


def aggregate(evaluator: Columns, call: tree.Aggregate) -> Column:
    store, source = evaluator.store, call.source

    def key(expression: tree.Expression) -> Column:
        return store.full(evaluator.key(expression), source)

    wanted = Demand(source, outer=Demand(call.target, outer=evaluator.demand))
    selected, counted = store.kept(source), wanted
    if call.when:
        with evaluator.within(source, wanted):
            when = store.full(evaluator.value(call.when), source).values
        selected, counted = when if selected is None else selected & when, Demand(source, when, wanted)
    stays = call.runs or (call.by and not call.at)  # then a line that does not count still needs its keys
    with evaluator.within(source, wanted if stays else counted):
        by, order = [key(each) for each in call.by], [sort_key(key(each), call.descends) for each in call.order]
    with evaluator.within(source, counted):
        value = key(call.value) if call.aggregator.takes_keys else store.full(evaluator.value(call.value), source)
    sought = [evaluator.key(each) for each in call.at]
    settings = [float(evaluator.value(setting).values) for setting in call.settings]
    if settings and not 0 <= settings[0] <= 1:
        raise EnvdiffError(
            f"The share of `percentile` must be from 0 to 1, not {settings[0]:g}.", call.settings[0].span
        )

    keys = Groups([key.values for key in by]) if by else None
    groups = keys.codes if keys is not None else store.lines(source, call.target)
    lines: Array | slice
    slots: Array | None
    if call.runs:
        lines, slots = _running_lines(groups, order, selected, call.aggregator.skips_lines)
        totals: Totals = Running(groups[lines])
    else:
        lines = _lines_in_order(order, selected)
        groups_here = groups[lines]
        totals = Totals(len(groups_here), groups_here, len(keys) if keys is not None else store.sizes[call.target])
        slots = find(by, sought, keys) if call.at else groups if by else None

    def placed(results: Array) -> Array:
        if slots is not None:
            return gather(results, slots)
        return results.reshape(()) if call.target is SCALAR else results

    def or_default(exists: Array, results: Column) -> Column:
        def message(line: int, where: str) -> str:
            keys = " with the key " + ", ".join(quote(each, line) for each in sought) if sought else ""
            lines = "no line" if call.aggregator.fewest_lines == 1 else "too few lines"
            return f"`{excerpt(call.span)}` has {lines}{keys} to aggregate{where}."

        if call.default is None:
            evaluator.fail_on(~exists, call.span, message)
            return results
        with evaluator.only_if(Column(Type.BOOLEAN, exists), False):
            default = evaluator.value(call.default)
        return results if exists.all() else chosen(exists, results, default)

    if totals.lines == 0:
        return or_default(np.array(False), zero(call.type))
    exists = np.array(True) if slots is None else slots >= 0
    try:
        results = call.aggregator.compute(totals, value.values[lines], *settings)
    except ValuesDiffer as differ:
        faulty, results, highest = differ.args

        def message(line: int, where: str) -> str:
            seen = [quote(_typed(placed(each), value, value.type), line) for each in (results, highest)]
            cure = "Aggregate them, or pick one with `first`."
            return f"`{excerpt(call.span)}` has differing values{where}: {seen[0]} and {seen[1]}. {cure}"

        evaluator.fail_on(placed(faulty) & exists, call.span, message)
    defaults_to_zero = isinstance(call.default, tree.Constant) and not call.default.value.held.any()
    if not (call.aggregator.is_zero_if_empty and defaults_to_zero):
        exists = exists & placed(totals.counts >= call.aggregator.fewest_lines)
    results = placed(results) if exists.all() else np.where(exists, placed(results), 0)
    return or_default(np.asarray(exists), _typed(results, value, call.type))


def _typed(results: Array, taken: Column, type_: Type) -> Column:
    if type_.traits.dictionary:
        return taken.holding(results.astype(taken.values.dtype))
    return Column(type_, np.asarray(results.astype(zero(type_).values.dtype, copy=False)))


def _lines_in_order(keys: list[Array], selected: Array | None) -> Array | slice:
    if not keys:
        return slice(None) if selected is None else selected
    lines = ordering(keys)
    return lines if selected is None else lines[selected[lines]]


def _running_lines(
    groups: Array, order: list[Array], selected: Array | None, only_selected: bool
) -> tuple[Array, Array]:
    """The selected lines by group and key; and for every line, the position among them of its result, or -1.

    A line that is not selected repeats the result of the last one in its group that is.
    """
    lines = ordering([groups, *order])
    counts = np.ones(len(lines), bool) if selected is None else selected[lines]
    latest, chosen_lines = np.cumsum(counts) - 1, lines[counts]
    applies = counts if only_selected else gather(groups[chosen_lines], latest) == groups[lines]
    slots = np.empty(len(lines), np.intp)
    slots[lines] = np.where(applies, latest, -1)
    return chosen_lines, slots
