"""Rough running times, to choose an engine and to cut work into pieces. They depend on the data, not the machine."""

from __future__ import annotations

from envdiff.tape.nodes import Block, Form, Primitive

_NATIVE_SECONDS_PER_COST = 0.15e-9


def operations(block: Block) -> float:
    """How many nodes one run of the block executes."""
    loops = (node.detail for node in block.nodes if node.op is Form.LOOP)
    return len(block.nodes) + sum(loop.turns.typical * (1 + operations(loop.body)) for loop in loops)


def native_seconds(block: Block) -> float:
    seconds = 0.0
    for node in block.nodes:
        if node.op is Form.LOOP:
            seconds += node.detail.turns.typical * native_seconds(node.detail.body)
        else:
            seconds += _NATIVE_SECONDS_PER_COST * (node.op.cost if isinstance(node.op, Primitive) else 1)
    return seconds
