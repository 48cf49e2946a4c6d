"""The tapes that a fit runs: the step, copied into loops over lines, with or without its gradient and the update."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from envdiff.fitting.prefetch import prefetch
from envdiff.fitting.segments import Segment, each_segment
from envdiff.fitting.state import VALUE, Addresses, Group, State
from envdiff.fitting.step import Step
from envdiff.fitting.touched import Touched
from envdiff.fitting.update import Update
from envdiff.tape.builder import Builder, state
from envdiff.tape.nodes import Buffer, Form, Node, Operand, Tape, Turns, known
from envdiff.tape.primitives import is_finite, select, to_number
from envdiff.tape.prune import prune
from envdiff.values import Array

# Adds to the gradient of one entry: (group, row, column, amount).
Deposit = Callable[[Group, Operand, Operand, Node], None]


def is_one_row_a_line(group: Group) -> bool:
    return len(group.reach.rows) == 1 and bool(known(group.reach.rows[0][1]))


class KernelBuilder:
    """Builds one tape. After it runs, `totals` has each segment's sums of the loss and the metrics."""

    def __init__(self, step: Step, parameters: State, edges: Array, epochs_at_once: int = 1) -> None:
        self.step, self.parameters, self.edges = step, parameters, edges
        self.builder = Builder()
        self.at = {group: Addresses(group, self.builder) for group in parameters.groups}
        self.totals = state("totals", np.zeros(epochs_at_once * (len(edges) - 1) * len(step.outputs)))

    def scoring(self, with_gradient: bool) -> Tape:
        """No update. Gradients are added to each group's `gradient`."""
        builder = self.builder
        with each_segment(builder, self.edges) as segment:
            sums, local = (
                self._open_sums(),
                self._local_gradients(lambda group: with_gradient and group.reach.is_global),
            )
            with builder.loop(segment.count, segment.turns) as index:
                position = segment.first + index
                self._line(position, position, segment, sums, self._deposit(local) if with_gradient else None)
            for group, gradient in local.items():
                with builder.loop(self.at[group].width, self.at[group].turns) as column:
                    builder.add_to(group.gradient, column, builder.load(gradient, column))
            self._close_sums(sums, segment)
        return self._finish()

    def training(
        self, options: Mapping[str, Any], order: Buffer | None, is_independent: bool, prefetches: bool
    ) -> Tape:
        builder, size = self.builder, int(min(options["batch"], self.edges[-1]))
        is_single = options["batch"] == 1
        update = Update(builder, options)
        # A group whose rows are known as the step starts keeps its gradient at hand. The others list what they touch.
        listed = [group for group in self.at if not (group.reach.is_global or (is_single and is_one_row_a_line(group)))]
        batch = builder.constant(1) if is_single else builder.setting("batch", size)

        def slot_at(position: Node, segment: Segment) -> Node:
            return position if order is None else builder.load(order, segment.offset + position)

        with each_segment(builder, self.edges, epochs_inside=is_independent) as segment:
            sums, end = self._open_sums(), segment.first + segment.count
            steps = segment.count if is_single else (segment.count + batch - 1) // batch
            with builder.loop(
                steps, Turns(segment.turns.largest, segment.turns.largest / size), not is_independent
            ) as number:
                first = segment.first + number * batch
                count = batch if is_single else select(end - first < batch, end - first, batch)
                local = self._local_gradients(lambda group: group not in listed)
                touched = Touched(builder, self.step, [self.at[group] for group in listed], size, is_single)
                with builder.loop(count, Turns(size, size)) as index:
                    position = first + index
                    if prefetches:

                        def ahead(distance: int) -> Node:
                            later = position + distance
                            return slot_at(later if order else select(later < end, later, position), segment)

                        prefetch(builder, self.step, list(self.at.values()), ahead, order is not None)
                    copies = self._line(slot_at(position, segment), position, segment, sums, self._deposit(local))
                if listed:
                    with builder.loop(count, Turns(size, size), ordered=not is_single) as index:
                        touched.note(slot_at(first + index, segment), segment.epoch, self._rewrite)
                for group, gradient in local.items():
                    row = 0 if group.reach.is_global else copies[group.reach.rows[0][0]]
                    share = 1.0 / to_number(count)
                    update.row(self.at[group], row, lambda column, g=gradient: builder.load(g, column) * share)  # type: ignore[misc]
                touched.update_all(update)
            self._close_sums(sums, segment)
        return self._finish()

    def _finish(self) -> Tape:
        prune(self.builder.root)
        return self.builder.finish()

    def _open_sums(self) -> list[Buffer]:
        return [self.builder.cell("sum", 0.0) for _ in self.step.outputs]

    def _close_sums(self, sums: list[Buffer], segment: Segment) -> None:
        for number, cell in enumerate(sums):
            self.builder.store(self.totals, segment.row * len(sums) + number, self.builder.load(cell))

    def _local_gradients(self, wanted: Callable[[Group], bool]) -> dict[Group, Buffer]:
        return {
            group: self.builder.scratch("gradient", at.width, group.width, fill=0.0)
            for group, at in self.at.items()
            if wanted(group)
        }

    def _deposit(self, local: dict[Group, Buffer]) -> Deposit:
        def deposit(group: Group, row: Operand, column: Operand, amount: Node) -> None:
            if group in local:
                self.builder.add_to(local[group], column, amount)
            else:
                self.builder.add_to(group.gradient, self.at[group].flat(row, column), amount)

        return deposit

    def _locate(self, parameter: Buffer, entry: Node, copies: dict[Any, Any]) -> tuple[Group, Operand, Operand]:
        group = self.parameters.group_of[parameter]
        row, column = (copies.get(part, part) for part in group.reach.split(entry))
        return group, row, column + group.columns[parameter]

    def _rewrite(self, node: Node, copies: dict[Any, Any]) -> Any:
        """A parameter is read from its group's state."""
        if node.op is Form.LOAD and node.detail in self.parameters.group_of:
            group, row, column = self._locate(node.detail, node.operands[0], copies)
            return self.builder.load(group.state, self.at[group].field(row, VALUE, column))
        return None if node.op is Form.TOUCH else NotImplemented

    def _line(
        self, slot: Node, position: Node, segment: Segment, sums: list[Buffer], deposit: Deposit | None
    ) -> dict[Any, Any]:
        """One line's loss and gradient. The tape stops here, before any update, if either is not finite."""
        builder, step = self.builder, self.step
        owners = {shadow: parameter for parameter, shadow in step.shadows.items()}
        copies: dict[Any, Any] = {step.line: slot, step.epoch: segment.epoch}
        squares = builder.cell("squares", 0.0)

        def rewrite(node: Node, operands: tuple[Node, ...]) -> Any:
            if node.op is not Form.ADD_TO or node.detail not in owners:
                return self._rewrite(node, copies)
            if deposit:
                deposit(*self._locate(owners[node.detail], node.operands[0], copies), operands[1])
                builder.add_to(squares, 0, operands[1] * operands[1])
            return None

        builder.copy(step.builder.root.nodes, copies, rewrite)
        builder.check(is_finite(copies[step.outputs[0]] + builder.load(squares)), segment.offset + position)
        for cell, output in zip(sums, step.outputs, strict=True):
            builder.add_to(cell, 0, copies[output])
        return copies
