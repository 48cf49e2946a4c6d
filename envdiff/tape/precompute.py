"""Replaces dear operations on data, such as `logGamma(k + 1)`, by tables that are computed once.

A node's *basis* is the one index that its value follows from: the index of the loads beneath it. The table has an
entry for each value of the basis or, if all follows from one column of counts, just one for each count.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from envdiff.base.blockwise import blocks
from envdiff.base.values import Array
from envdiff.tape.arrays import Arrays
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import Apply, Block, Kind, Load, Node, Search, Tape
from envdiff.tape.primitives import to_index
from envdiff.tape.tabulate import is_on_data, lines_from_zero, tabulate

_COST_WORTH_A_TABLE = 15
_COST_OF_A_TEST_WORTH_SETTLING = 4
_SEARCH_COST = 30
_COUNTS_ALWAYS_AFFORDABLE = 4096


def precompute(tape: Tape, arrays: Arrays) -> tuple[Tape, Arrays]:
    analysis = _Analysis(tape.root, arrays)
    builder, copies = Builder(arrays), Copies()
    chosen = analysis.outermost_dear_nodes(tape)
    count_limit = functools.cache(lambda column: _count_limit(arrays[column]))

    def rewrite(node: Node, _: object) -> Any:
        if node not in chosen:
            return NotImplemented
        basis = analysis.bases[node]
        if basis is None:
            return builder.setting("computed", tabulate(node, arrays, 1, {})[0], node.kind)
        size, column = analysis.extents[basis], analysis.columns[node]
        index = copies[basis]
        if column is not None and (limit := count_limit(column.buffer)):
            basis, size, index = column, limit, to_index(copies[column])
        values = tabulate(node, arrays, size, {basis: lines_from_zero(size)})
        if node.kind is Kind.INDEX and values.min() >= -(2**31) and values.max() < 2**31:  # lines do; streams do not
            values = values.astype(np.int32)
        if node.kind is Kind.BOOLEAN and values.all():  # as when a lookup finds every key, or a domain rule holds
            return builder.constant(True)
        is_dear = analysis.costs[node] >= _COST_WORTH_A_TABLE
        return builder.load(builder.arrays.data("computed", values), index) if is_dear else NotImplemented

    result = builder.rewritten(tape, copies, rewrite)
    return result, builder.arrays.of(result)


def _count_limit(values: Array) -> int:
    """One more than the largest value, if they are all small whole numbers from 0; else 0."""
    if not (values.min() >= 0 and (largest := values.max()) < max(len(values), _COUNTS_ALWAYS_AFFORDABLE)):
        return 0
    is_whole = values.dtype.kind != "f" or all((values[at] == np.floor(values[at])).all() for at in blocks(len(values)))
    return int(largest) + 1 if is_whole else 0


class _Analysis:
    def __init__(self, root: Block, arrays: Arrays) -> None:
        self.arrays = arrays
        self.bases: dict[Node, Node | None] = {}  # None: the same for all lines. Absent: not a function of one index
        self.columns: dict[Node, Load | None] = {}  # the one load of numbers that a node's value follows from, if any
        self.costs: dict[Node, int] = {}
        self.extents: dict[Node, int] = {}
        for node in filter(is_on_data, root.walk()):
            if type(node) is Load:
                self._load(node, node.operands[0])
            elif all(operand in self.bases for operand in node.operands):
                self._operation(node)

    def _load(self, node: Load, index: Node) -> None:
        self.columns[node] = None
        if index in self.bases and self.bases[index] is None:
            self.bases[node], self.costs[node] = None, self.costs[index]
        elif type(index) is Load and index.buffer.is_order:  # worth storing in that order, to be read in one run
            self.bases[node], self.costs[node] = self.bases[index], _COST_WORTH_A_TABLE
        else:
            self.bases[node], self.costs[node] = index, 0
            self.columns[node] = node if node.kind is Kind.NUMBER else None
            self.extents[index] = min(
                len(self.arrays[node.buffer]), self.extents.get(index, len(self.arrays[node.buffer]))
            )

    def _operation(self, node: Node) -> None:
        bases = [basis for operand in node.operands if (basis := self.bases[operand]) is not None]
        common = next((basis for basis in bases if all(basis in self._chain(other) for other in bases)), None)
        if bases and common is None:
            return
        self.bases[node] = common
        columns = {self.columns[operand] for operand in node.operands if self.bases[operand] is not None}
        self.columns[node] = columns.pop() if len(columns) == 1 else None
        own = node.primitive.cost if type(node) is Apply else _SEARCH_COST * (type(node) is Search)
        if common is None and type(node) is Apply and node.primitive.lowering:
            own = 0  # it leaves the loops anyway
        self.costs[node] = min(own + sum(self.costs[operand] for operand in node.operands), _COST_WORTH_A_TABLE)

    def _chain(self, basis: Node | None) -> list[Node]:
        """The basis, the basis of that, and so on."""
        chain = []
        while basis is not None:
            chain.append(basis)
            basis = self.bases.get(basis)
        return chain

    def outermost_dear_nodes(self, tape: Tape) -> set[Node]:
        dear = {
            node
            for node, cost in self.costs.items()
            if cost >= (_COST_OF_A_TEST_WORTH_SETTLING if node.kind is Kind.BOOLEAN else _COST_WORTH_A_TABLE)
        }
        used = {operand for node in tape.root.walk() if node not in dear for operand in node.operands}
        return dear & (used | set(tape.outputs) | self.extents.keys())
