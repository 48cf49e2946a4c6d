"""Evaluates an aggregate on whole columns: picks the lines, groups and orders them, and places the results."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from envdiff.base.blockwise import gather
from envdiff.base.errors import EnvdiffError
from envdiff.base.spelling import quote
from envdiff.base.values import Array, Column, Type, chosen, zero
from envdiff.check import tree
from envdiff.evaluate.demand import Demand
from envdiff.evaluate.processes import run_process
from envdiff.library.blame import excerpt
from envdiff.tables.aggregators import OnColumns, ValuesDiffer
from envdiff.tables.folds import Ranges, Running, Totals
from envdiff.tables.keys import Groups, encode, find, ordering, sort_key
from envdiff.tables.schema import SCALAR, Table

if TYPE_CHECKING:
    from envdiff.evaluate.columns import Columns


class _Plan(NamedTuple):
    lines: Array | slice  # those of the source that count, as the totals take them
    totals: Totals
    slots: Array | None  # for each line of `table`, its result or -1. None: they come in that order
    table: Table

    def placed(self, results: Array) -> Array:
        if self.slots is not None:
            return gather(results, self.slots)
        return results.reshape(()) if self.table is SCALAR else results


def aggregate(evaluator: Columns, call: tree.Aggregate) -> Column:
    store, source, aggregator = evaluator.store, call.source, call.aggregator

    def key(expression: tree.Expression) -> Column:
        return store.full(evaluator.key(expression), source)

    def value(expression: tree.Expression) -> Column:
        return store.full(evaluator.value(expression), source)

    wanted = Demand(source, outer=Demand(call.target, outer=evaluator.demand))
    selected, counted = store.kept(source), wanted
    if call.when:
        with evaluator.within(source, wanted):
            when = value(call.when).values
        selected, counted = when if selected is None else selected & when, Demand(source, when, wanted)
    stays = call.runs or (call.by and not call.at)  # then a line that does not count still needs its keys
    keyed = wanted if stays else counted
    if not store.sizes[evaluator.table]:  # a bad key is an error even if there is no result to give
        keyed = Demand(source) if stays or selected is None else Demand(source, selected)
    with evaluator.within(source, keyed):
        by = [key(each) for each in call.by]
        order = [sort_key(key(each), descends) for each, descends in zip(call.order, call.descends, strict=True)]
        positions = key(call.window.position).widened() if call.window else None
    with evaluator.within(source, counted):
        first = key(call.value) if aggregator.takes_keys else value(call.value)
        arguments = [first, *map(key if aggregator.takes_weight or aggregator.starts_at_one else value, call.further)]
    if aggregator.takes_weight and call.further:
        selected = (arguments[-1].values != 0) & (True if selected is None else selected)
    sought = [evaluator.key(each) for each in call.at]

    plan = _plan(evaluator, call, by, sought, order, selected, positions)
    share = _share(evaluator, call.share) if call.share else None
    if share is not None and share.ndim:
        plan = _with_a_result_per_line(evaluator, call, plan)

    def or_default(exists: Array, results: Column) -> Column:
        def message(line: int, where: str) -> str:
            keys = " with the key " + ", ".join(quote(each, line) for each in sought) if sought else ""
            lines = "no line" if aggregator.fewest_lines == 1 else "too few lines"
            return f"`{excerpt(call.span)}` has {lines}{keys} to aggregate{where}."

        if call.default is None:
            evaluator.fail_on(~exists, call.span, message)
            return results
        with evaluator.only_if(Column(Type.BOOLEAN, exists), False):
            default = evaluator.value(call.default)
        return results if exists.all() else chosen(exists, results, default)

    if plan.totals.lines == 0 or (call.window and not plan.totals.counts.any()):
        return or_default(np.array(False), zero(call.type))
    exists = np.array(True) if plan.slots is None else plan.slots >= 0
    results = _results(evaluator, call, plan, [each.take(plan.lines) for each in arguments], share, exists)
    defaults_to_zero = isinstance(call.default, tree.Constant) and not call.default.value.held.any()
    if not (aggregator.is_zero_if_empty and defaults_to_zero):
        exists = exists & plan.placed(plan.totals.counts >= aggregator.fewest_lines)
    results = results.moved(plan.placed)
    if results.dictionary is None and not exists.all():  # a line that no one needs must still be finite
        results = chosen(exists, results, zero(call.type))
    return or_default(np.asarray(exists), results)


def _share(evaluator: Columns, expression: tree.Expression) -> Array:
    def message(line: int, where: str) -> str:
        return f"The share of `percentile` must be from 0 to 1, not {quote(share, line)}{where}."

    share = evaluator.value(expression)
    is_share = (share.values >= 0) & (share.values <= 1)
    evaluator.fail_on(~is_share, expression.span, message)
    return np.where(is_share, share.widened(), 0.0)


def _results(
    evaluator: Columns, call: tree.Aggregate, plan: _Plan, arguments: list[Column], share: Array | None, exists: Array
) -> Column:
    aggregator = call.aggregator
    if call.process:
        aggregator = aggregator._replace(rule=OnColumns(partial(run_process, evaluator, call, plan.lines)))
    try:
        return aggregator.compute(plan.totals, arguments, share)
    except ValuesDiffer as differ:
        faulty, results, other, problem, cure = differ.args
    except EnvdiffError as refusal:
        raise EnvdiffError(refusal.message, refusal.span or call.span) from None

    def message(line: int, where: str) -> str:
        seen = " and ".join(quote(each.moved(plan.placed), line) for each in (results, other))
        return f"`{excerpt(call.span)}` has {problem}{where}: {seen}. {cure}"

    evaluator.fail_on(plan.placed(faulty) & exists, call.span, message)
    return results


def _plan(
    evaluator: Columns,
    call: tree.Aggregate,
    by: list[Column],
    sought: list[Column],
    order: list[Array],
    selected: Array | None,
    positions: Array | None,
) -> _Plan:
    store = evaluator.store
    keys = Groups([key.values for key in by]) if by else None
    groups = keys.codes if keys is not None else store.lines(call.source, call.target)
    found = find(by, sought, keys) if call.at else None
    if call.window and positions is not None:
        return _windows(evaluator, call.window, groups, found, selected, positions)
    if call.runs:
        lines, slots = _running_lines(groups, order, selected, call.aggregator.skips_lines)
        return _Plan(lines, Running(groups[lines]), slots, call.source)
    members = _lines_in_order(order, selected)
    own = groups[members]
    totals = Totals(len(own), own, len(keys) if keys is not None else store.sizes[call.target])
    if call.at:
        return _Plan(members, totals, found, evaluator.table)
    return _Plan(members, totals, groups, call.source) if by else _Plan(members, totals, None, call.target)


def _windows(
    evaluator: Columns,
    window: tree.Window,
    groups: Array,
    found: Array | None,
    selected: Array | None,
    positions: Array,
) -> _Plan:
    """With the lines in order of group and position, each window is a range of them."""
    distinct, ranks = encode(positions)
    keys = groups.astype(np.int64) * len(distinct) + ranks
    lines = np.arange(len(keys))[_lines_in_order([keys], selected)]
    group, centre = 0 if found is None else found.astype(np.int64), evaluator.key(window.centre).widened()

    def edge(end: tree.Expression | None, endless: float, side: Literal["left", "right"]) -> Array:
        position = evaluator.key(end).widened() + (centre if end.type is Type.NUMBER else 0) if end else endless
        key = group * len(distinct) + np.searchsorted(distinct, position, side)
        return np.broadcast_to(np.searchsorted(keys[lines], key), evaluator.store.sizes[evaluator.table])

    starts, ends = edge(window.low, -np.inf, "left"), edge(window.high, np.inf, "right")
    return _Plan(lines, Ranges(len(lines), starts, np.maximum(starts, ends)), None, evaluator.table)


def _with_a_result_per_line(evaluator: Columns, call: tree.Aggregate, plan: _Plan) -> _Plan:
    """So that the lines of one group can each ask for another share."""
    store, (order, ranges) = evaluator.store, plan.totals.as_ranges()
    slots = plan.placed(np.arange(ranges.group_count)) if plan.slots is None else plan.slots
    slots = np.broadcast_to(store.broadcast(slots, plan.table, evaluator.table), store.sizes[evaluator.table])
    starts, ends = (np.where(slots < 0, 0, gather(each, slots)) for each in (ranges.starts, ranges.ends))
    lines = np.arange(store.sizes[call.source])[plan.lines][order]
    return _Plan(lines, Ranges(len(lines), starts, ends), None, evaluator.table)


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
