"""Where on the tape we are, and the vectors that are computed only when a loop comes to need them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from envdiff.record.sources import Sources
from envdiff.tables.schema import SCALAR, Routes, Table
from envdiff.tape.nodes import Node
from envdiff.tape.primitives import pair, select


class Place(NamedTuple):
    """One line of each pinned table, and so of every table upstream of those."""

    sources: Sources
    pins: dict[Table, Node]
    live: Node  # false on a line that is filtered out, or that a lookup did not find
    turns: Mapping[object, Node] = MappingProxyType({})  # of the loops around, by what they go over

    @property
    def routes(self) -> Routes:
        return self.sources.store.links.routes(tuple(self.pins))

    def pin(self, table: Table, line: Node) -> Place:
        return self._replace(pins=self.pins | {table: line})

    def only(self, table: Table) -> Place:
        """The line of this table, and the lines upstream of it, whatever else is pinned."""
        return Place(self.sources, {table: self.line(table)}, self.live)

    def only_if(self, condition: Node) -> Place:
        return self._replace(live=self.live & condition)

    def line(self, table: Table) -> Node:
        sources, via = self.sources, self.routes[table]
        if table is SCALAR:
            return sources.builder.constant(0)
        if via is table:
            return self.pins[table]
        if via is None:
            rows, columns = table.sides
            return pair(self.line(rows), sources.size(columns), self.line(columns))
        if table not in via.sides:
            return sources.link(via, table, self.line(via))
        line, width = self.line(via), sources.size(via.sides[1])
        width = select(width > 0, width, 1)  # a lookup that finds nothing reads line 0, even of an empty cross
        return line // width if table is via.sides[0] else line - line // width * width

    def axes(self, table: Table) -> list[Table]:
        """The tables to loop over, to go through the lines of this one that belong here."""
        if table in self.routes:
            return []
        return [axis for side in table.sides for axis in self.axes(side)] if table.sides else [table]


@dataclass(eq=False)
class Vector:
    """A recipe for the value on one line. Loops fuse, and a line that no loop reaches costs nothing."""

    tables: tuple[Table, ...]
    start: Place  # where it was made
    compute: Callable[[Place], Node]
    depth: int = 1  # of the recipes within recipes
    _recorded: dict[tuple[Node, ...], Node] = field(default_factory=dict)


Value: TypeAlias = Node | Vector


def at(value: Value, place: Place) -> Node:
    if isinstance(value, Node):
        return value
    key = (place.live, *map(place.line, value.tables))
    node = value._recorded.get(key)
    if node is None or node.block.builder is None:
        node = value._recorded[key] = value.compute(place)
    return node


def depth_of(*values: Value) -> int:
    return 1 + max((value.depth for value in values if isinstance(value, Vector)), default=0)
