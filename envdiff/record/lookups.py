"""Finding a line by its keys, on the tape."""

from __future__ import annotations

import numpy as np

from envdiff.base.values import Array
from envdiff.record.places import Place
from envdiff.record.sources import Sources
from envdiff.tables.keys import Groups
from envdiff.tables.schema import Table
from envdiff.tape.nodes import Kind, Node
from envdiff.tape.primitives import select


def find_line(place: Place, table: Table, keys: dict[Table, list[Node]]) -> tuple[Place, Node]:
    """The place of the line that has these keys, and whether it exists. If not, the place is a dead line 0."""
    sources, lines = place.sources, {}
    found = sources.builder.constant(True)
    for factor in table.factors:
        if factor in keys:
            line = _line_of(sources, factor, keys[factor])
            found, lines[factor] = found & (line >= 0), select(line < 0, 0, line)
        else:
            lines[factor] = place.line(factor)
    there = Place(sources, lines, place.live)
    if sources.store.sizes[table] == 0:  # there is no line 0 of this cross, though one side may have lines
        there, found = Place(sources, dict.fromkeys(lines, sources.builder.constant(0)), place.live), found & False
    kept = sources.once(("kept", table), lambda: sources.store.kept(table))
    if kept is not None:
        found &= sources.load(("mask", table), "kept", kept.copy, Kind.BOOLEAN, there.line(table))
    return there.only_if(found), found


def _line_of(sources: Sources, table: Table, keys: list[Node]) -> Node:
    def index() -> tuple[Groups, Array]:
        groups = Groups([sources.glossary.numbers(column) for column in sources.store.key_columns(table)])
        return groups, np.append(-1, groups.first_lines())

    groups, lines = sources.once(("index", table), index)
    return sources.load(("lines", table), "lines", lambda: lines, Kind.INDEX, sources.find(groups, keys) + 1)
