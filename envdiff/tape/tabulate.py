"""Computes nodes that depend on data alone, for many lines at once, with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from envdiff.base.blockwise import by_blocks, gather
from envdiff.base.values import Array
from envdiff.tape.nodes import Form, Node, Primitive, Role


class NotData(Exception):
    """The node depends on a parameter, a draw, a kept variable or a line that was not given."""


def is_on_data(node: Node) -> bool:
    return node.is_pure and (node.op is not Form.LOAD or node.detail.role is Role.DATA)


def tabulate(result: Node, count: int, given: Mapping[Node, Callable[[slice], Array]], dtype: Any = None) -> Array:
    """The result's value in `count` cases. `given` supplies some nodes' values for a block of the cases."""
    steps = _in_order(result, given)

    def compute(block: slice) -> Any:
        values: dict[Node, Any] = {node: supply(block).astype(node.kind.cast) for node, supply in given.items()}
        for node in steps:
            operands = [values[operand] for operand in node.operands]
            if isinstance(node.op, Primitive):
                values[node] = node.op.value(*operands)
            elif node.op is Form.LOAD:
                values[node] = node.kind.cast(gather(node.detail.array, np.asarray(operands[0])))
            elif node.op is Form.SEARCH:
                values[node] = np.searchsorted(node.detail.array, operands[0])
            else:
                values[node] = node.detail
        return np.asarray(values[result], dtype)

    return by_blocks(count, compute)


def lines_from_zero(count: int) -> Callable[[slice], Array]:
    return lambda block: np.arange(*block.indices(count))


def _in_order(result: Node, given: Mapping[Node, object]) -> list[Node]:
    ordered: dict[Node, None] = {}
    pending = [result]
    while pending:
        node = pending.pop()
        if node in given or node in ordered:
            continue
        if not is_on_data(node):
            raise NotData
        if missing := [operand for operand in node.operands if operand not in given and operand not in ordered]:
            pending += [node, *missing]
        else:
            ordered[node] = None
    return list(ordered)
