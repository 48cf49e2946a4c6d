"""Scores a long table strip by strip, on several threads. Each strip's columns stay in the cache.

That is sound because no line's prediction depends on another's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from envdiff.base.errors import EnvdiffError
from envdiff.base.machine import available_cores
from envdiff.base.values import Column, concatenated
from envdiff.check import tree
from envdiff.evaluate.stored.plan import Plan
from envdiff.evaluate.stored.predicting import Predicting
from envdiff.tables.schema import LINE_NUMBER, Table
from envdiff.tables.store import Store

STRIP_LINES = 1 << 18  # long enough for the work in Python to vanish beside NumPy's


def scored_in_strips(
    plan: Plan,
    given: Mapping[Table, tree.Given],
    threads: int | None,
    predict: Callable[[Mapping[Table, tree.Given]], Predicting],
) -> Store | None:
    """A store with the exports alone. None if the table must be scored whole, as it is for a message about a line."""
    table = plan.exports[0].table
    if table not in given or not _can_split(plan, given, table):
        return None
    whole = given[table]

    def score(start: int) -> list[Column]:
        lines = slice(start, min(start + STRIP_LINES, whole.size))
        strip = tree.Given(lines.stop - start, {each: column.take(lines) for each, column in whole.columns.items()})
        done = predict({**given, table: strip})
        if done.warnings or done.store.kept(table) is not None:
            raise EnvdiffError("Some lines are hidden.")
        return [done.store.columns[each] for each in plan.exports]

    pool = ThreadPoolExecutor(threads or available_cores())
    try:
        strips = list(pool.map(score, range(0, whole.size, STRIP_LINES)))
    except EnvdiffError:
        return None
    finally:
        pool.shutdown(cancel_futures=True)
    store = Store(columns=dict(zip(plan.exports, map(concatenated, zip(*strips, strict=True)), strict=True)))
    store.add_table(table, whole.size)
    return store


def _can_split(plan: Plan, given: Mapping[Table, tree.Given], table: Table) -> bool:
    """Each strip has whole observations, and what all strips do again is small."""
    lineage, others = plan.lineage, [each for each in plan.columns if each is not table]
    texts = (column.dictionary for column in given[table].columns.values() if column.dictionary is not None)
    return (
        given[table].size > 2 * STRIP_LINES
        and plan.observed == [table]
        and table.key[0].key == LINE_NUMBER
        and all(each.table is table for each in plan.exports)
        and not any(plan.axes.values())
        and not any(lineage.links.reaches(each, table) for each in others)
        and all(given[each].size <= STRIP_LINES if each in given else lineage.is_fixed(each) for each in others)
        and all(len(each) <= STRIP_LINES for each in texts)
    )
