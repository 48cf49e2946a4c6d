"""Lists the rows that a step touches, so that each is updated once however often the step reaches it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from envdiff.fitting.step import Step
from envdiff.fitting.steps.state import Addresses
from envdiff.fitting.steps.update import Move, update_row
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.cost import executions
from envdiff.tape.nodes import Kind, Node, Touch, Turns
from envdiff.tape.primitives import equal, select, to_number
from envdiff.tape.prune import needed_by


class _List:
    def __init__(self, builder: Builder, at: Addresses, typical: float, is_single: bool) -> None:
        self.builder, self.at, pattern = builder, at, at.group.pattern
        rows = pattern.row_count + 1
        self.turns = Turns(rows, min(typical, rows))
        self.spare_row = builder.setting("spare", pattern.row_count)
        self.rows = builder.scratch("touched", self.spare_row + 2, rows + 1, Kind.INDEX)
        self.length = builder.cell("length", 0)
        self.is_single = is_single
        self.line_counts = at.group.line_counts
        # Where one line can reach a row twice, the row remembers the last line that counted.
        repeats = not is_single and (pattern.is_scattered or len(pattern.rows) > 1)
        self.last_slots = builder.arrays.state("last_slots", np.zeros(rows, np.int32)) if repeats else None

    def note(self, row: Node, live: Node, slot: Node) -> None:
        builder, one = self.builder, self.builder.constant(1)
        row = select(live, row, self.spare_row)
        count = builder.load(self.line_counts, row)
        self._append(row, equal(count, 0))
        increase = one
        if self.last_slots:
            increase = select((count > 0) & equal(builder.load(self.last_slots, row), slot), 0, one)
            builder.store(self.last_slots, row, slot)
        builder.store(self.line_counts, row, one if self.is_single else count + increase)

    def list_counted(self) -> None:
        """Lists the rows whose lines were counted elsewhere."""
        builder = self.builder
        with builder.loop(self.spare_row + 1, Turns(self.turns.largest, self.turns.largest), ordered=True) as row:
            self._append(row, builder.load(self.line_counts, row) > 0)

    def _append(self, row: Node, is_wanted: Node) -> None:
        builder, length = self.builder, self.builder.load(self.length)
        builder.store(self.rows, length, row)  # overwritten by the next one, unless it is wanted
        builder.store(self.length, 0, length + select(is_wanted, builder.constant(1), 0))

    def update(self, move: Move) -> None:
        builder = self.builder
        with builder.loop(builder.load(self.length), self.turns, ordered=self.is_single) as index:
            row = builder.load(self.rows, index)
            share = 1.0 if self.is_single else 1.0 / to_number(builder.load(self.line_counts, row))
            builder.store(self.line_counts, row, 0)
            update_row(move, self.at, row, functools.partial(self.at.take_gradient, row), share)


class Touched:
    """The lists of one step, for the groups that need one."""

    def __init__(self, builder: Builder, step: Step, groups: Sequence[Addresses], batch: int, is_single: bool) -> None:
        self.builder, self.step = builder, step
        self.touches = {node: n for node, n in executions(step.tape.root) if type(node) is Touch} if groups else {}
        self.lists = [
            _List(
                builder,
                at,
                batch * sum(n for node, n in self.touches.items() if node.buffer in at.group.members),
                is_single,
            )
            for at in groups
        ]

    def note(self, slot: Node, epoch: Node, read_parameters: Callable[[Node, Copies], Any]) -> None:
        """Copies just the part of the step that finds the rows. Apart from it, the rest can run in lanes."""
        builder, root = self.builder, self.step.tape.root
        scattered = {
            buffer: each
            for each in self.lists
            if each.at.group.pattern.is_scattered
            for buffer in each.at.group.members
        }
        rows = [node for each in self.lists for row in each.at.group.pattern.rows for node in row]
        needed = needed_by(root, [*rows, *(node for node in self.touches if node.buffer in scattered)])
        copies: Copies = {node: None for node in root.walk() if node not in needed}
        copies |= {self.step.line: slot, self.step.epoch: epoch}

        def rewrite(node: Node, operands: tuple[Node, ...]) -> Any:
            if type(node) is Touch:
                scattered[node.buffer].note(operands[0], operands[1], slot)
            return read_parameters(node, copies)

        builder.copy(root.nodes, copies, rewrite, in_order=True)
        for each in self.lists:
            for row, live in each.at.group.pattern.rows:
                each.note(copies[row], copies[live], slot)

    def update_all(self, move: Move) -> None:
        for each in self.lists:
            each.update(move)
