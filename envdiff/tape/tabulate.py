"""Computes nodes that depend on data alone, for many lines at once, with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from envdiff.base.blockwise import by_blocks, gather
from envdiff.base.values import Array
from envdiff.tape.nodes import Apply, Buffer, Constant, Load, Node, Role, Search


class NotData(Exception):
    """The node depends on a parameter, a draw, a kept variable or a line that was not given."""


def is_on_data(node: Node) -> bool:
    return node.is_pure and (type(node) is not Load or node.buffer.role is Role.DATA)


def tabulate(
    result: Node,
    arrays: Mapping[Buffer, Array],
    count: int,
    given: Mapping[Node, Callable[[slice], Array]],
    dtype: Any = None,
) -> Array:
    """The result's value in `count` cases. `given` supplies some nodes' values for a block of the cases."""
    steps = _in_order(result, given)

    def compute(block: slice) -> Any:
        values: dict[Node, Any] = {node: supply(block).astype(node.kind.cast) for node, supply in given.items()}
        for node in steps:
            operands = [values[operand] for operand in node.operands]
            match node:
                case Apply():
                    values[node] = node.primitive.value(*operands)
                case Load():
                    values[node] = node.kind.cast(gather(arrays[node.buffer], np.asarray(operands[0])))
                case Search():
                    values[node] = np.searchsorted(arrays[node.buffer], operands[0])
                case Constant():
                    values[node] = node.value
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
