"""Cuts the lines of an epoch into segments, and records the loops over them.

Segments depend on the data alone. Each has its own totals, added up in a fixed order, so no result depends on which
thread ran which segment.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.tape.builder import Builder
from envdiff.tape.nodes import Node, Turns

_SECONDS = 0.0002
LINES_AT_ONCE = 16  # the most that lanes take, so a failure is at most this far past the position reported


def even_edges(first: int, end: int, seconds_per_line: float, batch: int = 1) -> Array:
    unit = LINES_AT_ONCE if batch == 1 else batch
    length = unit * max(1, round(_SECONDS / seconds_per_line / unit))
    return np.append(np.arange(first, end, min(length, end - first)), end)


class Segment(NamedTuple):
    first: Node  # its first position
    length: Node
    turns: Turns
    epoch: Node
    offset: Node  # of this epoch's positions, when one call runs several epochs
    row: Node  # of its totals


class Segments:
    def __init__(self, builder: Builder, edges: Array) -> None:
        self.builder, self.edges = builder, builder.arrays.data("edges", edges)
        self.count, self.positions, self.largest = len(edges) - 1, int(edges[-1]), int(np.diff(edges).max())

    @contextmanager
    def each(self, epochs_inside: bool = False) -> Iterator[Segment]:
        """Gives the tape its inputs: a range of segments, and a range of epochs.

        With `epochs_inside`, a segment goes through all the epochs while its lines are in the cache.
        """
        builder, lines = self.builder, Turns(self.largest, self.largest)
        first, end, first_epoch, epochs = map(builder.input, ("first segment", "end segment", "first epoch", "epochs"))
        segment_count, positions = builder.setting("segments", self.count), builder.setting("positions", self.positions)
        counts = [end - first, epochs] if epochs_inside else [epochs, end - first]
        with ExitStack() as loops:
            turns = [loops.enter_context(builder.loop(count, Turns(1, 1), ordered=True)) for count in counts]
            epoch, number = turns[::-1] if epochs_inside else turns
            start = builder.load(self.edges, first + number)
            length = builder.load(self.edges, first + number + 1) - start
            row = epoch * segment_count + first + number
            yield Segment(start, length, lines, first_epoch + epoch, epoch * positions, row)
