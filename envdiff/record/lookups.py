"""Finding a line by its keys, on the tape."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.check import tree
from envdiff.record.places import Place
from envdiff.record.sources import Sources
from envdiff.tables.keys import Groups
from envdiff.tables.schema import Table
from envdiff.tape.nodes import Kind, Node
from envdiff.tape.primitives import select


class Found(NamedTuple):
    place: Place  # of the line. If there is none, line 0; and dead unless the line is visible
    is_visible: Node
    is_reached: Node  # it is visible, or a lag into the past reaches it behind a filter
    has_required_keys: Node


def find_line(place: Place, lookup: tree.Lookup, keys: dict[Table, list[Node]]) -> Found:
    sources, table, lines = place.sources, lookup.variable.table, {}
    exists = has_required_keys = sources.builder.constant(True)
    is_past = sources.builder.constant(bool(lookup.lags))
    for factor in table.factors:
        if factor not in keys:
            lines[factor] = place.line(factor)
            continue
        line = _line_of(sources, factor, keys[factor])
        exists, lines[factor] = exists & (line >= 0), select(line < 0, 0, line)
        if factor in lookup.required:
            has_required_keys &= line >= 0
        if factor in lookup.lags:
            is_past &= line < place.line(factor)
    if sources.store.sizes[table] == 0:  # there is no line 0 of this cross, though one side may have lines
        lines, exists = dict.fromkeys(lines, sources.builder.constant(0)), exists & False
    there, is_visible, is_reached = Place(sources, lines, place.live), exists, exists
    kept = sources.once(("kept", table), lambda: sources.store.kept(table))
    if kept is not None:
        is_kept = sources.load(("mask", table), "kept", kept.copy, Kind.BOOLEAN, there.line(table))
        is_visible, is_reached = exists & is_kept, exists & (is_kept | is_past)
    return Found(there.only_if(is_visible), is_visible, is_reached, has_required_keys)


def _line_of(sources: Sources, table: Table, keys: list[Node]) -> Node:
    def index() -> tuple[Groups, Array]:
        groups = Groups([sources.glossary.numbers(column) for column in sources.store.key_columns(table)])
        return groups, np.append(-1, groups.first_lines())

    groups, lines = sources.once(("index", table), index)
    return sources.load(("lines", table), "lines", lambda: lines, Kind.INDEX, sources.find(groups, keys) + 1)
