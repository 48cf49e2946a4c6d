"""The tapes that a fit runs: the step, copied into loops over lines, with or without its gradient and the update."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.step import Step
from envdiff.fitting.steps.prefetch import prefetch
from envdiff.fitting.steps.segments import Segment, Segments
from envdiff.fitting.steps.state import VALUE, Addresses, Group, State
from envdiff.fitting.steps.touched import Touched
from envdiff.fitting.steps.update import Rule, update_row
from envdiff.tape.arrays import Arrays
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import AddTo, Buffer, Load, Node, Operand, Tape, Touch, Turns, known
from envdiff.tape.primitives import chain, is_finite, select, square, to_number


class KernelBuilder:
    """Builds one tape. After it runs, `totals` has each segment's sums of the loss and the metrics.

    An *unguarded* tape leaves out the chain rule's tests for zero. Where one would have mattered, the gradient is
    undefined and the tape stops, so the caller can start again with a guarded one.
    """

    def __init__(
        self, step: Step, parameters: State, edges: Array, epochs_at_once: int = 1, is_unguarded: bool = False
    ) -> None:
        self.step, self.parameters, self.is_unguarded = step, parameters, is_unguarded
        self.builder = Builder(Arrays(step.arrays | parameters.arrays))
        self.segments = Segments(self.builder, edges)
        self.at = {group: Addresses(group, self.builder) for group in parameters.groups}
        self.totals = self.builder.arrays.state(
            "totals", np.zeros(epochs_at_once * self.segments.count * len(step.tape.outputs))
        )

    def scoring(self, with_gradient: bool) -> Tape:
        """No update. Gradients are added to each group's `gradient`."""
        builder = self.builder
        with self.segments.each() as segment:
            sums = self._open_sums()
            local = self._local_gradients(lambda group: with_gradient and group.pattern.is_global)
            with builder.loop(segment.length, segment.turns) as index:
                position = segment.first + index
                self._line(position, position, segment, sums, local if with_gradient else None)
            self._hand_over(local)
            self._close_sums(sums, segment)
        return builder.finish()

    def training(self, rule: Rule, size: int, order: Buffer | None, is_independent: bool, prefetches: bool) -> Tape:
        """Steps of `size` lines, each followed by the update."""
        builder, is_single, size = self.builder, size == 1, min(size, self.segments.positions)
        move, lines = rule.on(builder), Turns(size, size)
        # A group whose rows are known as the step starts keeps its gradient at hand. The others list what they touch.
        listed = [each for each in self.at if not (each.pattern.is_global or (is_single and each.pattern.is_one_row))]
        batch = builder.constant(1) if is_single else builder.setting("batch", size)

        with self.segments.each(epochs_inside=is_independent) as segment:
            sums, slots = self._open_sums(), _Slots(builder, order, segment)
            steps = segment.length if is_single else (segment.length + batch - 1) // batch
            turns = Turns(segment.turns.largest, segment.turns.largest / size)
            with builder.loop(steps, turns, ordered=not is_independent) as number:
                first = segment.first + number * batch
                count = batch if is_single else select(slots.end - first < batch, slots.end - first, batch)
                local = self._local_gradients(lambda group: group not in listed)
                touched = Touched(builder, self.step, [self.at[group] for group in listed], size, is_single)
                copies = self._batch(slots, first, count, lines, sums, local, touched, prefetches)
                for group, gradient in local.items():
                    row = 0 if group.pattern.is_global else copies[group.pattern.rows[0][0]]
                    gradient_of = functools.partial(builder.load, gradient)
                    update_row(move, self.at[group], row, gradient_of, 1.0 / to_number(count))
                touched.update_all(move)
            self._close_sums(sums, segment)
        return builder.finish()

    def gathering(self, order: Buffer | None) -> Tape:
        """For a segment that is part of a batch: adds to each group's `gradient` and `line_counts`."""
        builder, listed = self.builder, [at for group, at in self.at.items() if not group.pattern.is_global]
        with self.segments.each() as segment:
            sums, slots = self._open_sums(), _Slots(builder, order, segment)
            local = self._local_gradients(lambda group: group.pattern.is_global)
            touched = Touched(builder, self.step, listed, self.segments.largest, is_single=False)
            self._batch(slots, segment.first, segment.length, segment.turns, sums, local, touched, prefetches=True)
            self._hand_over(local)
            self._close_sums(sums, segment)
        return builder.finish()

    def updating(self, rule: Rule) -> Tape:
        """The update from what was gathered, given the number of the batch's lines."""
        builder, listed = self.builder, [at for group, at in self.at.items() if not group.pattern.is_global]
        move, share = rule.on(builder), 1.0 / to_number(builder.input("lines"))
        for at in self.at.values():
            if at not in listed:
                update_row(move, at, 0, functools.partial(at.take_gradient, 0), share)
        for each in Touched(builder, self.step, listed, self.segments.positions, is_single=False).lists:
            each.list_counted()
            each.update(move)
        return builder.finish()

    def _batch(
        self,
        slots: _Slots,
        first: Node,
        count: Node,
        lines: Turns,
        sums: list[Buffer],
        local: dict[Group, Buffer],
        touched: Touched,
        prefetches: bool,
    ) -> Copies:
        """Adds up the gradients of `count` lines, and notes the rows that they touch."""
        builder, segment = self.builder, slots.segment
        unchecked: dict[Group, Buffer] | None = {} if self.is_unguarded else None
        with builder.loop(count, lines) as index:
            position = first + index
            if prefetches:
                ahead = functools.partial(slots.ahead, position)
                prefetch(builder, self.step, list(self.at.values()), ahead, slots.order is not None)
            copies = self._line(slots.at(position), position, segment, sums, local, unchecked)
        if unchecked:
            self._check(unchecked, segment.offset + first)
        if touched.lists:
            with builder.loop(count, lines, ordered=known(count) != 1) as index:
                touched.note(slots.at(first + index), segment.epoch, self._read_from_state)
        return copies

    def _hand_over(self, local: dict[Group, Buffer]) -> None:
        for group, gradient in local.items():
            with self.builder.loop(self.at[group].width, self.at[group].turns) as column:
                self.builder.add_to(group.gradient, column, self.builder.load(gradient, column))

    def _check(self, gradients: dict[Group, Buffer], position: Node) -> None:
        builder, squares = self.builder, self.builder.cell("squares", 0.0)
        for group, gradient in gradients.items():
            with builder.loop(self.at[group].width, self.at[group].turns) as column:
                builder.add_to(squares, 0, square(builder.load(gradient, column)))
        builder.check(is_finite(builder.load(squares)), position)

    def _open_sums(self) -> list[Buffer]:
        return [self.builder.cell("sum", 0.0) for _ in self.step.tape.outputs]

    def _close_sums(self, sums: list[Buffer], segment: Segment) -> None:
        for number, cell in enumerate(sums):
            self.builder.store(self.totals, segment.row * len(sums) + number, self.builder.load(cell))

    def _local_gradients(self, wanted: Callable[[Group], bool]) -> dict[Group, Buffer]:
        return {
            group: self.builder.scratch("gradient", at.width, group.width, fill=0.0)
            for group, at in self.at.items()
            if wanted(group)
        }

    def _locate(self, parameter: Buffer, entry: Node, copies: Copies) -> tuple[Group, Operand, Operand]:
        group = self.parameters.group_of[parameter]
        row, column = (copies.get(part, part) for part in group.pattern.split(entry))
        return group, row, column + group.columns[parameter]

    def _read_from_state(self, node: Node, copies: Copies) -> Any:
        if type(node) is Load and node.buffer in self.parameters.group_of:
            group, row, column = self._locate(node.buffer, node.operands[0], copies)
            return self.builder.load(group.state, self.at[group].field(row, VALUE, column))
        return None if type(node) is Touch else NotImplemented

    def _line(
        self,
        slot: Node,
        position: Node,
        segment: Segment,
        sums: list[Buffer],
        local: dict[Group, Buffer] | None,
        unchecked: dict[Group, Buffer] | None = None,
    ) -> Copies:
        """One line's loss and, unless `local` is None, its gradient. The tape stops here if either is not finite.

        Given `unchecked`, it lists there the local gradients that inner loops add to, for the caller to check once.
        """
        builder, step = self.builder, self.step
        owners = {shadow: parameter for parameter, shadow in step.shadows.items()}
        copies: Copies = {step.line: slot, step.epoch: segment.epoch}
        squares = builder.cell("squares", 0.0)

        def rewrite(node: Node, operands: tuple[Node, ...]) -> Any:
            if node.applies(chain) and self.is_unguarded:
                return operands[0] * operands[1]
            if type(node) is not AddTo or node.buffer not in owners:
                return self._read_from_state(node, copies)
            if local is not None:
                group, row, column = self._locate(owners[node.buffer], node.operands[0], copies)
                index = column if group in local else self.at[group].flat(row, column)
                builder.add_to(local.get(group, group.gradient), index, operands[1])
                if unchecked is not None and group in local and node.block.depth:
                    unchecked[group] = local[group]
                else:
                    builder.add_to(squares, 0, operands[1] * operands[1])
            return None

        builder.copy(step.tape.root.nodes, copies, rewrite)
        builder.check(is_finite(copies[step.tape.outputs[0]] + builder.load(squares)), segment.offset + position)
        for cell, output in zip(sums, step.tape.outputs, strict=True):
            builder.add_to(cell, 0, copies[output])
        return copies


class _Slots:
    """From a position in the epoch to the slot that comes there."""

    def __init__(self, builder: Builder, order: Buffer | None, segment: Segment) -> None:
        self.builder, self.order, self.segment, self.end = builder, order, segment, segment.first + segment.length

    def at(self, position: Node) -> Node:
        return position if self.order is None else self.builder.load(self.order, self.segment.offset + position)

    def ahead(self, position: Node, distance: int) -> Node:
        later = position + distance  # the order has spare entries at its end
        return self.at(later if self.order else select(later < self.end, later, position))
