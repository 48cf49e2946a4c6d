"""Recording a tape.

Three simplifications happen as nodes arrive, so every pass that copies a tape gets them too: constants are folded,
a pure node is recorded once, and it goes to the outermost block in which its operands exist.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from envdiff.base.values import Array
from envdiff.tape.nodes import (
    Block,
    Buffer,
    Form,
    Kind,
    Loop,
    Node,
    Operand,
    Origin,
    Primitive,
    Role,
    Tape,
    Turns,
    known,
)
from envdiff.tape.primitives import select

# Given a node and the copies of its operands, records what stands for it, or returns NotImplemented to keep it.
Rewrite = Callable[[Node, tuple[Node, ...]], Any]


class Builder:
    def __init__(self) -> None:
        self.root = self.block = Block(self, 0)
        self.origin: Origin | None = None
        self.size = 0
        self._inputs: list[Node] = []

    def finish(self) -> Tape:
        self.root.builder = None
        self.root.shared.clear()
        return Tape(self.root, tuple(self._inputs))

    def input(self, name: str) -> Node:
        self._inputs.append(self.effect(Form.INPUT, (), name, Kind.INDEX))
        return self._inputs[-1]

    def constant(self, value: Any, kind: Kind | None = None) -> Node:
        kind = kind or Kind.of(np.asarray(value).dtype)
        value = kind.cast(value)
        return self._pure(Form.CONSTANT, (), kind, value, identity=(kind, value.tobytes()))

    def node(self, operand: Operand, kind: Kind | None = None) -> Node:
        return operand if isinstance(operand, Node) else self.constant(operand, kind)

    def setting(self, name: str, value: Any, kind: Kind | None = None) -> Node:
        """A scalar that is read when the tape runs, so that other values reuse the same machine code."""
        kind = kind or Kind.of(np.asarray(value).dtype)
        return self.load(data(name, np.array([value], kind.cast)), 0)

    def apply(self, primitive: Primitive, operands: Sequence[Operand]) -> Node:
        nodes = self.as_nodes(primitive, operands)
        kind = primitive.kind or nodes[-1].kind
        if all(node.op is Form.CONSTANT for node in nodes):
            value = primitive.value(*(node.detail for node in nodes))
            if np.isfinite(value):  # otherwise the operation stays, to take the blame
                return self.constant(value, kind)
        simpler = primitive.simplify(*nodes) if primitive.simplify else None
        return self._pure(primitive, nodes, kind) if simpler is None else simpler

    def load(self, buffer: Buffer, index: Operand = 0) -> Node:
        operands = (self.node(index, Kind.INDEX),)
        if buffer.is_constant:
            return self._pure(Form.LOAD, operands, buffer.kind, buffer)
        return self.effect(Form.LOAD, operands, buffer, buffer.kind)

    def search(self, buffer: Buffer, value: Node) -> Node:
        return self._pure(Form.SEARCH, (value,), Kind.INDEX, buffer)

    def store(self, buffer: Buffer, index: Operand, value: Operand, form: Form = Form.STORE) -> None:
        self.effect(form, (self.node(index, Kind.INDEX), self.node(value, buffer.kind)), buffer)

    def add_to(self, buffer: Buffer, index: Operand, value: Operand) -> None:
        self.store(buffer, index, value, Form.ADD_TO)

    def check(self, condition: Node, position: Node) -> None:
        self.effect(Form.CHECK, (condition, position))

    def scratch(self, name: str, length: Operand, capacity: int, kind: Kind = Kind.NUMBER, fill: Any = None) -> Buffer:
        buffer = Buffer(name, Role.SCRATCH, kind, np.empty(0, kind.cast), capacity)
        self.effect(Form.LOCAL, (self.node(length, Kind.INDEX),), buffer)
        if fill is not None:
            with self.loop(length, Turns(capacity, capacity)) as index:
                self.store(buffer, index, fill)
        return buffer

    def cell(self, name: str, start: Operand) -> Buffer:
        """A scratch buffer of one entry: a variable."""
        start = self.node(start)
        buffer = self.scratch(name, 1, 1, start.kind)
        self.store(buffer, 0, start)
        return buffer

    @contextmanager
    def loop(self, count: Operand, turns: Turns, ordered: bool = False) -> Iterator[Node]:
        if known(count) == 1 and not ordered:
            yield self.constant(0)
            return
        outer, body = self.block, Block(self, self.block.depth + 1)
        node = Node(Form.LOOP, (self.node(count, Kind.INDEX),), Kind.INDEX, body, Loop(body, turns, ordered))
        self.block = body
        yield node
        self.block, body.builder = outer, None
        body.shared.clear()
        outer.nodes.append(node)  # last, so that what was moved out of the loop comes before it

    def effect(self, form: Form, operands: tuple[Node, ...], detail: Any = None, kind: Kind = Kind.NUMBER) -> Node:
        """Records a node that must stay where it is."""
        return self._append(Node(form, operands, kind, self.block, detail, self.origin))

    def copy(self, nodes: Sequence[Node], copies: dict[Any, Any], rewrite: Rewrite | None = None) -> None:
        """Records the nodes again here. Notes the copy of each node and scratch buffer; skips those that have one."""
        for node in nodes:
            if node in copies:
                continue
            operands = tuple([copies.get(operand, operand) for operand in node.operands])
            self.origin = node.origin
            if node.op is Form.LOOP:
                with self.loop(operands[0], node.detail.turns, node.detail.ordered) as copies[node]:
                    self.copy(node.detail.body.nodes, copies, rewrite)
                continue
            if node.op is Form.LOCAL:
                copies[node.detail] = replace(node.detail)
            replacement = rewrite(node, operands) if rewrite else NotImplemented
            copies[node] = self._again(node, operands, copies) if replacement is NotImplemented else replacement

    def _again(self, node: Node, operands: tuple[Node, ...], copies: dict[Any, Any]) -> Node:
        if isinstance(node.op, Primitive):
            return self.apply(node.op, operands)
        if node.op is Form.CONSTANT:
            return self.constant(node.detail, node.kind)
        if node.op is Form.INPUT:
            return self.input(node.detail)
        if node.is_pure:
            return self._pure(node.op, operands, node.kind, node.detail)
        return self.effect(node.op, operands, copies.get(node.detail, node.detail), node.kind)

    def as_nodes(self, primitive: Primitive, operands: Sequence[Operand]) -> tuple[Node, ...]:
        """Plain numbers take the kind of the nodes beside them."""
        peers = operands[1:] if primitive is select else operands
        kind = next((peer.kind for peer in peers if isinstance(peer, Node)), None)
        return tuple([self.node(operand, None if isinstance(operand, np.bool_) else kind) for operand in operands])

    def _pure(
        self, op: Primitive | Form, operands: tuple[Node, ...], kind: Kind, detail: Any = None, identity: Any = None
    ) -> Node:
        block = self.root
        for operand in operands:
            if operand.block.depth > block.depth:
                block = operand.block
        key = (op, operands, identity or detail)
        if key not in block.shared:
            block.shared[key] = self._append(Node(op, operands, kind, block, detail, self.origin))
        return block.shared[key]

    def _append(self, node: Node) -> Node:
        node.block.nodes.append(node)
        self.size += 1
        return node


def data(name: str, array: Array, kind: Kind | None = None) -> Buffer:
    """A buffer of constants. Entry 0 always exists, because a lookup that finds nothing reads it."""
    array = np.ascontiguousarray(array) if array.size else np.zeros(1, array.dtype)
    return Buffer(name, Role.DATA, kind or Kind.of(array.dtype), array)


def state(name: str, array: Array) -> Buffer:
    return Buffer(name, Role.STATE, Kind.of(array.dtype), array)
