"""Reverse mode: appends to a tape the operations that compute its gradient.

A node's *adjoint* is the derivative of the loss with respect to it. A buffer's adjoints live in its *shadow*, so
the reverse of a load adds to the shadow, and the reverse of a write loads from it. The reverse of a loop is a loop
that computes each turn again, then sweeps it backward. Only what is dear to compute, or has been overwritten, is
saved by the forward loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from envdiff.tape.builder import Builder, state
from envdiff.tape.nodes import WRITES, Block, Buffer, Form, Kind, Node, Primitive, Role
from envdiff.tape.primitives import chain, select, with_gradient_of

_COST_WORTH_SAVING = 8


class Gradient(NamedTuple):
    shadows: dict[Buffer, Buffer]  # of the parameters that the loss depends on
    adjoints: dict[Node, Node]  # of the nodes outside loops


def differentiate(builder: Builder, loss: Node) -> Gradient:
    reverse = _Reverse(builder)
    adjoints = {loss: builder.constant(1.0)} if loss in reverse.active else {}
    reverse.sweep(builder.block, adjoints)
    builder.origin = None
    shadows = {buffer: shadow for buffer, shadow in reverse.shadows.items() if buffer.role is Role.PARAMETER}
    return Gradient(shadows, adjoints)


def find_active(root: Block) -> set[Node | Buffer]:
    """The nodes and scratch buffers through which a parameter's gradient can flow."""
    active: set[Node | Buffer] = set()
    count = -1
    while count != len(active):  # a loop's later turns can activate its earlier nodes
        count = len(active)
        for node in root.walk():
            if node.op is Form.LOAD and (node.detail.role is Role.PARAMETER or node.detail in active):
                active.add(node)
            elif node.op in (Form.STORE, Form.ADD_TO) and node.operands[1] in active:
                active.add(node.detail)
            elif isinstance(node.op, Primitive) and node.op.partials and node.kind is Kind.NUMBER:
                sources = node.operands[1:] if node.op is with_gradient_of else node.operands
                if not active.isdisjoint(sources):
                    active.add(node)
    return active


class _Reverse:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.active = find_active(builder.root)
        self.shadows: dict[Buffer, Buffer] = {}

    def sweep(self, block: Block, adjoints: dict[Node, Node]) -> None:
        builder, nodes = self.builder, list(block.nodes)
        for node in nodes:
            if node.op is Form.LOCAL and node.detail in self.active:
                buffer = node.detail
                self.shadows[buffer] = builder.scratch(f"d_{buffer.name}", node.operands[0], buffer.capacity, fill=0.0)
        for node in reversed(nodes):
            builder.origin = node.origin and node.origin._replace(operands=node.operands, is_gradient=True)
            if node.op is Form.LOOP:
                self._reverse_loop(node, block, adjoints)
            elif node.op in WRITES and node.detail in self.active:
                index, value = node.operands
                self._contribute(adjoints, value, builder.load(self.shadows[node.detail], index))
                if node.op is Form.STORE:  # the value that it replaced had no further effect
                    builder.store(self.shadows[node.detail], index, 0.0)
            elif node in adjoints and node.op is Form.LOAD:
                builder.add_to(self._shadow(node.detail), node.operands[0], adjoints[node])
            elif node in adjoints:
                self._reverse_primitive(node, adjoints)

    def _shadow(self, buffer: Buffer) -> Buffer:
        if buffer not in self.shadows:
            self.shadows[buffer] = state(f"d_{buffer.name}", np.zeros(len(buffer.array)))
        return self.shadows[buffer]

    def _contribute(self, adjoints: dict[Node, Node], node: Node, share: Node) -> None:
        if node in self.active:
            adjoints[node] = adjoints[node] + share if node in adjoints else share

    def _reverse_primitive(self, node: Node, adjoints: dict[Node, Node]) -> None:
        assert isinstance(node.op, Primitive) and node.op.partials
        for operand, partial in zip(node.operands, node.op.partials(node, *node.operands), strict=True):
            if partial is None or operand not in self.active:
                continue
            is_switch = isinstance(partial, Node) and partial.kind is Kind.BOOLEAN
            share = select(partial, adjoints[node], 0.0) if is_switch else chain(adjoints[node], partial)
            self._contribute(adjoints, operand, share)

    def _reverse_loop(self, loop: Node, block: Block, adjoints: dict[Node, Node]) -> None:
        builder, body, count = self.builder, loop.detail.body, loop.operands[0]
        inside = list(body.walk())
        written = {node.detail for node in inside if node.op in WRITES}
        outputs = written - {node.detail for node in inside if node.op is Form.LOCAL}
        if self.active.isdisjoint(outputs):
            return
        outer = {
            operand: None
            for node in inside
            for operand in node.operands
            if operand in self.active and operand.block.depth < body.depth
        }
        totals = {node: builder.cell("adjoint", 0.0) for node in outer}

        with builder.loop(count, loop.detail.turns, loop.detail.ordered) as index:
            turn = count - 1 - index if loop.detail.ordered else index
            copies = {loop: turn}
            builder.copy(body.nodes, copies)
            self.active.update(copy for node, copy in copies.items() if node in self.active)
            inner: dict[Node, Node] = {}
            self.sweep(builder.block, inner)
            for node in outer:
                if node in inner:
                    builder.add_to(totals[node], 0, inner[node])
            _remove_effects(builder.block, outputs)
            saved = [node for node in body.nodes if _is_saved(node, written)]
            _save(saved, loop, block, copies)

        for node, total in totals.items():
            self._contribute(adjoints, node, builder.load(total))


def _is_saved(node: Node, written: set[Buffer]) -> bool:
    if isinstance(node.op, Primitive):
        return node.op.cost >= _COST_WORTH_SAVING
    return node.op is Form.LOAD and node.detail in written


def _save(nodes: Sequence[Node], loop: Node, block: Block, copies: dict[Node, Node]) -> None:
    """Makes the forward loop store these nodes, and turns their copies into loads."""
    body, declarations = loop.detail.body, []
    for node in nodes:
        buffer = Buffer("saved", Role.SCRATCH, node.kind, np.empty(0, node.kind.cast), loop.detail.turns.largest)
        declarations.append(Node(Form.LOCAL, loop.operands, Kind.NUMBER, block, buffer))
        body.nodes.append(Node(Form.STORE, (loop, node), Kind.NUMBER, body, buffer))
        copy = copies[node]
        copy.op, copy.operands, copy.detail = Form.LOAD, (copies[loop],), buffer
    position = block.nodes.index(loop)
    block.nodes[position:position] = declarations


def _remove_effects(block: Block, outputs: set[Buffer]) -> None:
    """A turn that is computed again must leave no trace outside itself."""
    block.nodes[:] = [
        node for node in block.nodes if node.op is not Form.TOUCH and not (node.op in WRITES and node.detail in outputs)
    ]
    for node in block.nodes:
        if node.op is Form.LOOP:
            _remove_effects(node.detail.body, outputs)
