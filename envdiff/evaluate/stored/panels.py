"""Checks that no observation's result depends on which others are there, by way of a table that they make together.

A recurrence over `Day` starts on the first day of any observation. That is its own first day only in a full panel.
"""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError
from envdiff.evaluate.stored.lineage import Lineage, sources_of
from envdiff.evaluate.stored.memos import Axis, refusal
from envdiff.tables.keys import Groups
from envdiff.tables.schema import Table
from envdiff.tables.store import Store


def require_full_panel(store: Store, lineage: Lineage, axis: Axis) -> None:
    table, observed = axis.table, axis.observed
    if table in lineage.calendar:
        makers = [] if lineage.has_span else [pair for pair in store.pointers if pair[1] in lineage.calendar]
    else:
        makers = [(source, table) for source in sources_of(lineage.forms.get(table))]
    for source, made in makers:
        if (source, made) in store.pointers and lineage.links.reaches(source, observed):
            if store.links.reaches(source, observed) and not _is_full(store, source, made, observed, lineage):
                raise _ragged(axis, made, made in lineage.calendar)
        elif table not in lineage.calendar:
            require_full_panel(store, lineage, axis._replace(table=source))


def _is_full(store: Store, source: Table, made: Table, observed: Table, lineage: Lineage) -> bool:
    """Whether each observation's own lines would have made all of that table."""
    kept = store.kept(source)
    owners, lines = (store.lines(source, each)[slice(None) if kept is None else kept] for each in (observed, made))
    present, wanted = len(Groups([owners])), store.sizes[made]
    if made in lineage.calendar:  # which has every day between its ends
        is_an_end = (lines == 0) | (lines == wanted - 1)
        owners, lines, wanted = owners[is_an_end], lines[is_an_end], min(wanted, 2)
    return len(Groups([owners, lines])) == present * wanted


def _ragged(axis: Axis, made: Table, is_calendar: bool) -> EnvdiffError:
    cure = "Give each one a line for all of them."
    if is_calendar:
        cure = "Fix the days with `keep span date = [first .. last]`, whose ends may be scalars that `predict` sets."
    return refusal(
        axis.span,
        f"it goes over `{made.name}`, which the lines of `{axis.observed.name}` make together, so one's result would "
        f"depend on the others. {cure}",
    )
