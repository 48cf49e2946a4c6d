"""Aggregates a large table in two stages. Each piece sums up its lines by group, and the summaries merge.

The last summary becomes a small table, and the script's aggregate is then an ordinary one over that. So defaults,
`at` and errors need no code here.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array, Column, Type, concatenated, zero
from envdiff.check import tree
from envdiff.cluster.pieces import PieceScript, trimmed
from envdiff.cluster.placement import AVERAGED, DEVIATIONS, PICKED, TOLD_APART
from envdiff.evaluate.demand import Demand
from envdiff.tables.aggregators import AGGREGATORS, Aggregator
from envdiff.tables.folds import Totals
from envdiff.tables.keys import Groups, ordering, sort_key
from envdiff.tables.schema import Table

_SUM = AGGREGATORS["sum"]


class Summary(NamedTuple):
    keys: list[Column]
    states: list[Column]
    fault: EnvdiffError | None = None  # why a value is not finite, should that turn out to matter
    draws: int = 0

    def take(self, lines: Array) -> Summary:
        keys, states = ([trimmed(each.take(lines)) for each in columns] for columns in self[:2])
        return self._replace(keys=keys, states=states)


def stacked(*summaries: Summary) -> Summary:
    filled = [each for each in summaries if len([*each.keys, *each.states][0])] or summaries[:1]
    keys, states = ([concatenated(own) for own in zip(*(each[n] for each in filled), strict=True)] for n in (0, 1))
    fault = next((each.fault for each in summaries if each.fault), None)
    return Summary(keys, states, fault, summaries[0].draws)


def distinct(*summaries: Summary) -> Summary:
    """Of those that have only keys."""
    whole = stacked(*summaries)
    return whole.take(Groups([key.values for key in whole.keys]).first_lines())


def distinct_keys(keys: Sequence[tree.Expression], table: Table, script: PieceScript) -> Summary:
    columns = [script.store.visible(script.vector(key, table), table) for key in keys]
    return distinct(Summary(columns, []))


def only_where(condition: tree.Expression | None, value: tree.Expression, table: Table) -> tree.Expression:
    """So that a fault on a line that does not count is no error."""
    if condition is None:
        return value
    otherwise = tree.Constant(value.span, value.type, (), zero(value.type))
    return tree.Cases(value.span, value.type, (table,), ((condition, value),), otherwise)


def summarise(call: tree.Aggregate, script: PieceScript) -> Summary:
    store, source, name = script.store, call.source, call.aggregator.name
    selected, fault = store.kept(source), None
    if call.when:
        when = script.vector(call.when, source).values
        selected = when if selected is None else selected & when
    filters = store.filters
    store.filters += () if selected is None else ((source, selected),)
    keys, order = ([script.vector(key, source) for key in each] for each in (call.by, call.order))
    arguments = []
    for argument in (call.value, *call.further):
        draws = store.draws
        try:
            with store.locating():
                arguments.append(script.vector(argument, source))
        except EnvdiffError as error:
            store.draws, fault, script._blaming = draws, fault or error, None
            with script.within(source, Demand(source)):
                is_key = call.aggregator.takes_keys and argument is call.value
                arguments.append(store.full(script.key(argument) if is_key else script.value(argument), source))
    store.filters = filters
    keys = keys or [Column(Type.NUMBER, store.lines(source, call.target))]
    keys, states = (
        [each if selected is None else each.take(selected) for each in own] for own in (keys, [*arguments, *order])
    )
    if name in TOLD_APART:
        return distinct(Summary([*keys, states[0]], [], fault, store.draws))
    if name in (*AVERAGED, *DEVIATIONS):  # a count, a total and the squares about the mean
        count, value = len(keys[0]), Column(Type.NUMBER, states[0].values)
        states = [
            Column(Type.NUMBER, np.broadcast_to(1.0, count)),
            value,
            Column(Type.NUMBER, np.broadcast_to(0.0, count)),
        ]
    return merged(call, Summary(keys, states, fault, store.draws))


def merged(call: tree.Aggregate, *summaries: Summary) -> Summary:
    """With one line for each group."""
    aggregator = call.aggregator
    if aggregator.name in TOLD_APART:
        return distinct(*summaries)
    whole = stacked(*summaries) if len(summaries) > 1 else summaries[0]
    if not len(whole.keys[0]):
        return whole
    groups = Groups([key.values for key in whole.keys])
    if aggregator.name in PICKED:
        return whole.take(_picked(call, whole, groups))
    totals = Totals(len(groups.codes), groups.codes, len(groups))
    if aggregator.name in (*AVERAGED, *DEVIATIONS):
        states = _moments(totals, whole.states, aggregator.name in DEVIATIONS)
    else:
        states = [trimmed(_second_stage(aggregator).compute(totals, whole.states[:1]))]
    keys = [trimmed(key.holding(values)) for key, values in zip(whole.keys, groups.keys, strict=True)]
    return whole._replace(keys=keys, states=states)


def _picked(call: tree.Aggregate, whole: Summary, groups: Groups) -> Array:
    """The line of each group that the aggregator takes its result from."""
    arguments, order = whole.states[: 1 + len(call.further)], whole.states[1 + len(call.further) :]
    lines = ordering(list(map(sort_key, order, call.descends))) if order else np.arange(len(groups.codes))
    labelled = [*(each.take(lines) for each in arguments[:-1]), Column(Type.NUMBER, lines)]
    return call.aggregator.compute(Totals(len(lines), groups.codes[lines], len(groups)), labelled).values.astype(
        np.intp
    )


def _moments(totals: Totals, states: list[Column], with_squares: bool) -> list[Column]:
    """Chan, Golub and LeVeque's merge of counts, totals and squares about the mean."""
    counts, sums, squares = states
    count, total = (_SUM.compute(totals, [each]) for each in (counts, sums))
    if not with_squares:
        return [count, total, Column(Type.NUMBER, np.zeros(len(count)))]
    gaps = sums.values / counts.values - totals.on_lines(total.values / count.values)
    return [count, total, _SUM.compute(totals, [Column(Type.NUMBER, squares.values + counts.values * gaps**2)])]


def _second_stage(aggregator: Aggregator) -> Aggregator:
    """The one that gives a group's result from its summary."""
    if aggregator.name in (*AVERAGED, *DEVIATIONS):
        return AGGREGATORS["whichever"]
    return _SUM if aggregator.name == "count" else aggregator


def finished(call: tree.Aggregate, summary: Summary) -> tuple[Aggregator, list[Column], list[Column]]:
    """The second stage: its aggregator, keys and arguments."""
    aggregator, (keys, states, *_) = call.aggregator, summary
    if aggregator.name in TOLD_APART:
        return aggregator, keys[:-1], keys[-1:]
    if aggregator.name in (*AVERAGED, *DEVIATIONS):
        keys, states, *_ = summary.take(np.flatnonzero(states[0].values >= aggregator.fewest_lines))
        count, total, squares = (each.widened() for each in states)
        is_mean = aggregator.name in AVERAGED
        states = [
            Column(Type.NUMBER, total / count if is_mean else np.sqrt(squares / (count + 1 - aggregator.fewest_lines)))
        ]
    return _second_stage(aggregator), keys, states[: 1 + len(call.further)]


def stages(call: tree.Aggregate) -> tuple[functools.partial[Summary], functools.partial[Summary]]:
    """What each piece does, and what merges the results."""
    return functools.partial(summarise, call), functools.partial(merged, call)
