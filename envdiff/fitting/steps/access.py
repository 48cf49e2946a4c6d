"""Which entries of a parameter a step touches, read off the shape of the tape.

A parameter is seen as a grid whose rows are touched whole. A scalar or a whole vector is one row; a column of an
upstream table has rows of one entry; a slice of a cross is a row. Anything else is *scattered*: rows of one entry,
known only as the inner loops run.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from envdiff.fitting.problem import Problem
from envdiff.fitting.step import Step
from envdiff.record.sources import is_size_compiled_in
from envdiff.tables.schema import Table
from envdiff.tape.nodes import Buffer, Load, Loop, Node, Touch, known
from envdiff.tape.primitives import pair


class AccessPattern(NamedTuple):
    row_count: int
    width: int
    rows: tuple[tuple[Node, Node], ...] = ()  # each row that a line touches, with its condition. Empty if one row
    is_scattered: bool = False
    has_fixed_width: bool = True
    row_operand: int | None = None  # for a slice: which operand of the entry's `pair` is the row

    @property
    def is_global(self) -> bool:
        """Every line touches all of it."""
        return not self.rows and not self.is_scattered

    @property
    def is_one_row(self) -> bool:
        """Every line touches exactly one row."""
        return len(self.rows) == 1 and bool(known(self.rows[0][1]))

    def split(self, entry: Node) -> tuple[Node | int, Node | int]:
        """An entry's row and column."""
        if self.row_operand is not None:
            return entry.operands[self.row_operand], entry.operands[2 - self.row_operand]
        return (0, entry) if self.is_global else (entry, 0)


def access_patterns(step: Step, problem: Problem) -> dict[Buffer, AccessPattern]:
    """For each parameter that the step refers to."""
    touches = defaultdict(list)
    for node in step.tape.root.walk():
        if type(node) is Touch:
            touches[node.buffer].append((node.operands[0], node.operands[1]))
    found = {}
    for parameter, buffer in zip(problem.parameters, step.parameters, strict=True):
        if buffer in touches:
            found[buffer] = _pattern(
                list(dict.fromkeys(touches[buffer])), parameter.variable.table, max(len(parameter.start), 1), problem
            )
    return found


def _is_every_line(index: Node) -> bool:
    if index.applies(pair):
        return _is_every_line(index.operands[0]) and _is_every_line(index.operands[2])
    if type(index) is Load and index.buffer.is_order:
        index = index.operands[0]
    return type(index) is Loop and index.turns.is_whole_table


def _is_outside_loops(*nodes: Node) -> bool:
    return all(node.block.depth == 0 for node in nodes)


def _pattern(touches: list[tuple[Node, Node]], table: Table, size: int, problem: Problem) -> AccessPattern:
    if any(known(live) and (_is_every_line(entry) or (known(entry) == 0 and size == 1)) for entry, live in touches):
        return AccessPattern(1, size, has_fixed_width=is_size_compiled_in(table, size))
    if all(_is_outside_loops(*touch) for touch in touches):
        return AccessPattern(size, 1, tuple(touches))
    for row, column in ((0, 2), (2, 0)):
        if (
            all(
                entry.applies(pair)
                and _is_outside_loops(entry.operands[row], live)
                and _is_every_line(entry.operands[column])
                for entry, live in touches
            )
            and problem.store.sizes[table]
        ):
            side = table.sides[column // 2]
            width, rows = (
                problem.store.sizes[side],
                dict.fromkeys((entry.operands[row], live) for entry, live in touches),
            )
            return AccessPattern(size // width, width, tuple(rows), False, is_size_compiled_in(side, width), row)
    return AccessPattern(size, 1, is_scattered=True)
