"""What is linear in the parameters on a tape, and with which coefficients."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.tape.arrays import Arrays
from envdiff.tape.nodes import (
    AddTo,
    Apply,
    Block,
    Buffer,
    Input,
    Kind,
    Load,
    Local,
    Loop,
    Node,
    Role,
    Store,
    Write,
    known,
)
from envdiff.tape.primitives import add, divide, multiply, negate, select, subtract, times_partial
from envdiff.tape.tabulate import is_on_data, tabulate


class Linearity:
    """Sorts a tape's nodes by how they depend on the parameters."""

    def __init__(self, root: Block) -> None:
        self.dependent = _dependent(root)
        self.data: set[Node] = set()  # can be computed ahead, for every line and turn
        self.fixed: set[Node] = set()  # of those, the same for all
        self.loops: dict[Node, tuple[Loop, ...]] = {}  # around each node, the outermost first
        self.sums: dict[Buffer, list[Write]] = {}  # the cells that only add up, with the additions
        self.linear: set[Node] = set()  # linear in those of their operands that are not data
        self.affine: set[Node] = set()  # linear all the way down to the parameters
        self._homes: dict[Buffer, Block] = {}
        self._visit(root, ())

    def _visit(self, block: Block, loops: tuple[Loop, ...]) -> None:
        for node in block.nodes:
            self.loops[node] = loops
            if (is_on_data(node) or isinstance(node, Input | Loop)) and self.data.issuperset(node.operands):
                self.data.add(node)
                if is_on_data(node) and self.fixed.issuperset(node.operands):
                    self.fixed.add(node)
            if type(node) is Loop:
                self._visit(node.body, (*loops, node))
            elif type(node) is Local and known(node.operands[0]) == 1:
                self.sums[node.buffer], self._homes[node.buffer] = [], block
            elif isinstance(node, Write) and node.buffer in self.sums:
                self._note_write(node)
            elif node in self.dependent and self._is_linear(node):
                self.linear.add(node)
                if self.affine.issuperset(self.sources(node)):
                    self.affine.add(node)
            elif is_parameter(node) and node.operands[0] in self.data:
                self.affine.add(node)

    def _note_write(self, write: Write) -> None:
        inner = self.loops[write][self._homes[write.buffer].depth :]
        if type(write) is AddTo and all(loop in self.data and not loop.ordered for loop in inner):
            self.sums[write.buffer].append(write)
        elif not (type(write) is Store and known(write.operands[1]) == 0 and not inner and not self.sums[write.buffer]):
            del self.sums[write.buffer]

    def _is_linear(self, node: Node) -> bool:
        if type(node) is Load:
            is_total = bool(self.sums.get(node.buffer)) and node.block is self._homes[node.buffer]
            return is_total and self.dependent.issuperset(self.sources(node))
        if node.kind is not Kind.NUMBER or not self.dependent.issuperset(self.sources(node)):
            return False
        is_data = [operand in self.data for operand in node.operands]
        return (
            node.applies(add, subtract, negate)
            or (node.applies(multiply) and any(is_data))
            or (node.applies(divide) and is_data[1])
            or (node.applies(select) and is_data[0])
        )

    def sources(self, node: Node) -> list[Node]:
        """What a linear node combines, apart from data."""
        is_total = type(node) is Load and node.buffer in self.sums
        operands = [write.operands[1] for write in self.sums[node.buffer]] if is_total else node.operands  # type: ignore[attr-defined]
        return [operand for operand in operands if operand not in self.data]


def is_parameter(node: Node) -> bool:
    return type(node) is Load and node.buffer.role is Role.PARAMETER


def _dependent(root: Block) -> set[Node | Buffer]:
    """The nodes and scratch buffers whose values depend on a parameter, with a derivative or without."""
    users: defaultdict[Node | Buffer, list[Node | Buffer]] = defaultdict(list)
    for node in root.walk():
        sources: list[Node | Buffer] = [node.buffer, *node.operands] if type(node) is Load else [*node.operands]
        for source in sources:
            users[source].append(node.buffer if isinstance(node, Write) else node)
    pending: list[Node | Buffer] = [node for node in root.walk() if is_parameter(node)]
    found = set(pending)
    while pending:
        fresh = set(users.pop(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found


class Runs(NamedTuple):
    """Each time that a block of a tape runs, so that its data can be computed for all those times at once."""

    linearity: Linearity
    arrays: Arrays
    count: int  # type: ignore[assignment]
    given: dict[Node, Array | slice]  # the inputs, and the turns of the loops around
    parent: Array | None = None  # for a loop's body: the run of the block around
    outermost: Array | None = None  # and that of the whole tape

    def values(self, node: Node) -> Any:
        """One value for each run, or one for all."""
        if node in self.linearity.fixed:
            return known(node) if known(node) is not None else tabulate(node, self.arrays, 1, {})[0]
        if type(node) is Load and (where := self.given.get(node.operands[0])) is not None:
            return self.arrays[node.buffer][where].astype(node.kind.cast, copy=False)
        given = {each: _listed(where).__getitem__ for each, where in self.given.items()}
        return tabulate(node, self.arrays, self.count, given)

    def inside(self, loop: Loop) -> Runs:
        counts = np.broadcast_to(self.values(loop.operands[0]), self.count)
        parent = np.repeat(np.arange(self.count), counts)
        given: dict[Node, Array | slice] = {node: _listed(where)[parent] for node, where in self.given.items()}
        given[loop] = np.arange(len(parent)) - (np.cumsum(counts) - counts)[parent]
        outermost = parent if self.outermost is None else self.outermost[parent]
        return Runs(self.linearity, self.arrays, len(parent), given, parent, outermost)


def _listed(where: Array | slice) -> Array:
    return np.arange(where.start, where.stop) if isinstance(where, slice) else where


class Summand(NamedTuple):
    node: Node
    runs: Runs
    coefficient: Any  # for each run, or one for all


_OFFSET = None  # among the nodes that have a coefficient, stands for the number 1


def as_sum(result: Node, root: Block, runs: Runs, opened: Container[Node]) -> tuple[list[Summand], Any]:
    """Multiplies out the `opened` linear nodes. Gives the summands, and for each run what the data adds to them."""
    coefficients: dict[Any, Any] = {result: 1.0}
    summands = list(_sweep(root, runs, opened, coefficients))
    return summands, coefficients.get(_OFFSET, 0.0)


def _sweep(block: Block, runs: Runs, opened: Container[Node], coefficients: dict[Any, Any]) -> Iterator[Summand]:
    """Reverse mode on whole columns: in a linear function, an adjoint is a coefficient."""

    def contribute(node: Any, coefficient: Any) -> None:
        if node in runs.linearity.data:
            node, coefficient = _OFFSET, _times(coefficient, runs.values(node))
        coefficients[node] = coefficients[node] + coefficient if node in coefficients else coefficient

    for node in reversed(block.nodes):
        if type(node) is Loop:
            totals = {each.buffer for each in node.body.walk() if type(each) is AddTo} & coefficients.keys()
            if totals:
                inner = runs.inside(node)
                found = {total: np.broadcast_to(coefficients[total], runs.count)[inner.parent] for total in totals}
                yield from _sweep(node.body, inner, opened, found)
                for outer in [each for each in found if not isinstance(each, Buffer)]:
                    weights = np.broadcast_to(found[outer], inner.count)
                    contribute(outer, np.bincount(inner.parent, weights, runs.count))  # type: ignore[arg-type]
        elif type(node) is AddTo and node.buffer in coefficients:
            contribute(node.operands[1], coefficients[node.buffer])
        elif node in coefficients:
            coefficient = coefficients.pop(node)
            if node not in opened:
                yield Summand(node, runs, coefficient)
            elif type(node) is Load:
                contribute(node.buffer, coefficient)
            elif type(node) is Apply:
                for operand, factor in _factors(node, runs):
                    contribute(operand, _times(coefficient, factor))


def _factors(node: Apply, runs: Runs) -> list[tuple[Node, Any]]:
    first, last = node.operands[0], node.operands[-1]
    if node.primitive is select:
        condition = runs.values(first)
        return [(node.operands[1], condition), (last, ~condition)]
    if node.primitive is multiply:
        return [(last, runs.values(first))] if first in runs.linearity.data else [(first, runs.values(last))]
    if node.primitive is divide:
        return [(first, 1.0 / runs.values(last))]
    return [(first, 1.0)] * (node.primitive is not negate) + [(last, 1.0 if node.primitive is add else -1.0)]


def _times(coefficient: Any, factor: Any) -> Any:
    """As in the chain rule, a zero wins over an undefined factor: it stands for a branch that is not taken."""
    factor = factor.astype(np.float64, copy=False) if isinstance(factor, np.ndarray) else np.float64(factor)
    for one, other in ((coefficient, factor), (factor, coefficient)):
        if np.ndim(one) == 0 and np.isfinite(one) and one != 0:
            return other if one == 1 else one * other
    product = coefficient * factor
    return times_partial(coefficient, factor) if np.isnan(product).any() else product
