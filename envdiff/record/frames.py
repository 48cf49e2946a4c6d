"""What an expression is recorded in. Each loop and each call makes a new frame, and none ever changes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from envdiff.record.places import Place, Value
from envdiff.tables.schema import Table, Variable
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import Node


class Stream(NamedTuple):
    """A stream of random numbers. Its node is recorded only if something is drawn."""

    node: Callable[[], Node]
    sites: Iterator[int]  # numbers for the points of the script that draw from it

    @staticmethod
    def of(node: Callable[[], Node]) -> Stream:
        return Stream(node, itertools.count(1))

    def next_site(self, tables: tuple[Table, ...]) -> Callable[[Place], Node]:
        """For one more point of the script: its stream on each line of these tables."""
        site = next(self.sites)

        def stream(place: Place) -> Node:
            node = branch(self.node(), place.sources.builder.constant(site))
            for table in tables:
                node = branch(node, place.line(table))
            return node

        return stream


class Frame(NamedTuple):
    place: Place
    stream: Stream
    current: tuple[Table, ...] = ()  # the tables whose one line restricts the tables downstream, outermost first
    # A turn sees one line of a kept column upstream. These are the whole columns, as the turn found them.
    kept_columns: Mapping[Variable, Value] = MappingProxyType({})
    outside: Mapping[Table, Frame] = MappingProxyType({})  # for the table of each loop around, the frame of that loop
