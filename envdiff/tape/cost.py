"""Rough running times, to choose an engine and to cut work into pieces. They depend on the data, not the machine."""

from __future__ import annotations

from collections.abc import Iterator

from envdiff.tape.nodes import Apply, Block, Loop, Node

_NATIVE_SECONDS_PER_COST = 0.15e-9


def executions(block: Block, times: float = 1) -> Iterator[tuple[Node, float]]:
    """Each node, and how often one run of the block executes it."""
    for node in block.nodes:
        yield node, times
        if type(node) is Loop:
            yield from executions(node.body, times * node.turns.typical)


def operations(block: Block) -> float:
    return sum(times for _, times in executions(block))


def native_seconds(block: Block) -> float:
    costs = (times * (node.primitive.cost if type(node) is Apply else 1) for node, times in executions(block))
    return _NATIVE_SECONDS_PER_COST * sum(costs)
