"""Where the parameters live during a fit.

Entries that are always touched together share a row of one array, which holds their values, then their moments,
then one count of steps for them all. So a step reads few cache lines, and updates neighbours in one vector.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from envdiff.base.values import Array, aligned_zeros
from envdiff.fitting.problem import Parameter, Problem
from envdiff.fitting.step import Step
from envdiff.fitting.steps.access import AccessPattern, access_patterns
from envdiff.tape.arrays import Arrays
from envdiff.tape.builder import Builder
from envdiff.tape.nodes import Buffer, Node, Operand, Turns
from envdiff.tape.primitives import select

VALUE, MOMENTUM, VARIANCE = range(3)
NUMBERS_IN_A_CACHE_LINE = 8


def padded(count: int, unit: int) -> int:
    return -(-count // unit) * unit


class Group:
    """Parameters with the same access pattern. A last, spare row takes the touches of lookups that found nothing."""

    def __init__(
        self, pattern: AccessPattern, members: dict[Buffer, Parameter], fields: int, vector: int, arrays: Arrays
    ) -> None:
        self.pattern, self.members, self.arrays = pattern, members, arrays
        self.columns = {buffer: number * pattern.width for number, buffer in enumerate(members)}
        used = len(members) * pattern.width
        self.is_wide = used > 1 or not pattern.has_fixed_width
        self.width = padded(used, vector) if self.is_wide else 1
        self.fields = max(fields, 1)
        alignment = math.gcd(self.width, NUMBERS_IN_A_CACHE_LINE) if vector > 1 else 1
        self.tail = alignment if fields else 0  # holds the count of steps, and keeps the next row aligned
        self.state = arrays.state(
            "state", aligned_zeros((pattern.row_count + 1) * (self.fields * self.width + self.tail))
        )
        self.grid = arrays[self.state].reshape(pattern.row_count + 1, -1)
        self.gradient = arrays.state("gradient", aligned_zeros((pattern.row_count + 1) * self.width))
        self.line_counts = arrays.state("line_counts", np.zeros(pattern.row_count + 1, np.int32))  # in this step
        self.bounds = [self._bound(side) for side in (0, 1)]

    def entries(self, grid: Array, buffer: Buffer) -> Array:
        """A view of one member in a grid with this group's columns, with its entries in table order."""
        first = self.columns[buffer]
        view = grid[: self.pattern.row_count, first : first + self.pattern.width]
        return view.T if self.pattern.row_operand == 2 else view

    def steps(self, grid: Array) -> Array:
        """A view of how often each row was updated, as one column."""
        return grid[..., self.fields * self.width, None]

    def shaped(self, values: Array) -> Array:
        shape = (self.pattern.row_count, self.pattern.width)
        return values.reshape(shape[::-1] if self.pattern.row_operand == 2 else shape) if len(values) else np.zeros(1)

    def _bound(self, side: int) -> tuple[Buffer, bool] | None:
        """The bounds by column, and whether they differ by row."""
        given = {buffer: (each.lower, each.upper)[side] for buffer, each in self.members.items()}
        if all(bound is None for bound in given.values()):
            return None
        by_row = any(bound is not None and bound.ndim for bound in given.values())
        grid = np.full((self.pattern.row_count + 1 if by_row else 1, self.width), np.inf if side else -np.inf)
        for buffer, bound in given.items():
            if bound is not None:
                self.entries(grid, buffer)[:] = self.shaped(bound) if bound.ndim else bound
        return self.arrays.data("bound", grid.ravel()), by_row


class Addresses:
    """A group's indices on one tape."""

    def __init__(self, group: Group, builder: Builder) -> None:
        self.group, self.builder = group, builder
        self.width = (
            builder.constant(group.width) if group.pattern.has_fixed_width else builder.setting("width", group.width)
        )
        self.stride = self.width * group.fields + group.tail
        self.turns = Turns(group.width, group.width)

    def field(self, row: Operand, field: int, column: Operand) -> Node:
        return self.stride * row + self.width * field + column

    def steps(self, row: Operand) -> Node:
        return self.field(row, self.group.fields, 0)

    def flat(self, row: Operand, column: Operand) -> Node:
        """In an array with one number for each entry."""
        return self.width * row + column

    def take_gradient(self, row: Operand, column: Operand) -> Node:
        """An entry's summed gradient, which starts again from 0."""
        total = self.builder.load(self.group.gradient, self.flat(row, column))
        self.builder.store(self.group.gradient, self.flat(row, column), 0.0)
        return total


@dataclass
class Entry:
    """One entry on a tape. Its items are its fields."""

    at: Addresses
    row: Operand
    column: Node

    def __getitem__(self, field: int) -> Node:
        return self.at.builder.load(self.at.group.state, self.at.field(self.row, field, self.column))

    def __setitem__(self, field: int, value: Node) -> None:
        self.at.builder.store(self.at.group.state, self.at.field(self.row, field, self.column), value)

    def bounded(self, value: Node) -> tuple[Node, Node]:
        """The value brought within the entry's bounds, and whether it was beyond one."""
        is_beyond = self.at.builder.constant(False)
        for is_upper, bounds in enumerate(self.at.group.bounds):
            if bounds:
                buffer, by_row = bounds
                bound = self.at.builder.load(buffer, self.at.flat(self.row, self.column) if by_row else self.column)
                passes = value > bound if is_upper else value < bound
                value, is_beyond = select(passes, bound, value), is_beyond | passes
        return value, is_beyond


class State:
    def __init__(self, step: Step, problem: Problem, fields: int, engine: str) -> None:
        self.parameters = dict(zip(step.parameters, problem.parameters, strict=True))
        self.arrays = Arrays()
        sharing: dict[object, tuple[AccessPattern, dict[Buffer, Parameter]]] = {}
        for buffer, pattern in access_patterns(step, problem).items():
            shares = pattern.width == 1 and pattern.has_fixed_width and not pattern.is_scattered
            sharing.setdefault(pattern if shares else buffer, (pattern, {}))[1][buffer] = self.parameters[buffer]
        vector = 4 if engine == "native" else 1  # wide rows are padded to a multiple of this
        self.groups = [Group(pattern, members, fields, vector, self.arrays) for pattern, members in sharing.values()]
        self.group_of = {buffer: group for group in self.groups for buffer in group.members}
        self.set_values([each.start for each in problem.parameters])

    def restart(self) -> None:
        for group in self.groups:
            group.grid[:] = 0
        self.set_values([each.start for each in self.parameters.values()])

    def gathered(self, grids: dict[Group, Array], absent: Sequence[Array]) -> list[Array]:
        """For each parameter, its entries of its group's grid."""
        return [
            group.entries(grids[group], buffer).flatten()[: len(other)]
            if (group := self.group_of.get(buffer))
            else other
            for buffer, other in zip(self.parameters, absent, strict=True)
        ]

    def values(self, field: int = VALUE) -> list[Array]:
        """That field of each parameter. One that no step refers to has its start."""
        grids = {group: group.grid[:, field * group.width :] for group in self.groups}
        return self.gathered(grids, [each.start for each in self.parameters.values()])

    def set_values(self, values: Sequence[Array], field: int = VALUE) -> None:
        for buffer, each in zip(self.parameters, values, strict=True):
            if group := self.group_of.get(buffer):
                group.entries(group.grid[:, field * group.width :], buffer)[:] = group.shaped(each)

    def zeros(self) -> list[Array]:
        return [np.zeros(len(each.start)) for each in self.parameters.values()]

    def step_counts(self) -> list[Array]:
        grids = {each: np.broadcast_to(each.steps(each.grid), (len(each.grid), each.width)) for each in self.groups}
        return self.gathered(grids, self.zeros())
