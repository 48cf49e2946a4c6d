"""Forward mode: from a tape, the one that also computes how all that it writes changes along some directions.

A node's *tangent* is its derivative along a direction. Applied to the tape of a gradient, this gives exact second
derivatives, and applied again, third ones. Tangents run beside the values, so loops need no special care.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from envdiff.tape.activity import find_active
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import AddTo, Apply, Buffer, Load, Local, Node, Store, Tape
from envdiff.tape.primitives import times_partial

# For each buffer that is read, where its direction is; and for each that is written, where its tangents go.
Direction = Mapping[Buffer, Buffer]


def direction_for(*buffers: Buffer) -> dict[Buffer, Buffer]:
    return {buffer: replace(buffer, name=f"t_{buffer.name}") for buffer in buffers}


def with_tangents(tape: Tape, directions: Sequence[Direction]) -> Tape:
    """Its outputs are the tape's, then their tangents along each direction."""
    builder, copies = Builder(), Copies()
    active = find_active(tape.root, directions[0].keys())
    buffers = [dict(direction) for direction in directions]
    tangents: list[dict[Node, Node]] = [{} for _ in directions]

    def rewrite(node: Node, operands: tuple[Node, ...]) -> Any:
        copy = builder.again(node, operands, copies)
        for buffer_of, tangent_of in zip(buffers, tangents, strict=True):
            match node:
                case Local() if node.buffer in active:
                    buffer_of[node.buffer] = builder.scratch(f"t_{node.buffer.name}", operands[0], node.buffer.capacity)
                case Load() if node in active:
                    tangent_of[node] = builder.load(buffer_of[node.buffer], operands[0])
                case Store() | AddTo() if node.buffer in buffer_of:
                    builder.store(
                        buffer_of[node.buffer], operands[0], tangent_of.get(node.operands[1], 0.0), type(node)
                    )
                case Apply() if node in active and node.primitive.partials:
                    tangent_of[node] = sum(
                        times_partial(tangent_of[operand], partial)
                        for operand, partial in zip(
                            node.operands, node.primitive.partials(copy, *operands), strict=True
                        )
                        if partial is not None and operand in active
                    )  # type: ignore[assignment]
        return copy

    builder.copy(tape.root.nodes, copies, rewrite)
    changes = [builder.node(tangent_of.get(output, 0.0)) for tangent_of in tangents for output in tape.outputs]
    return builder.finish([*(copies[output] for output in tape.outputs), *changes])
