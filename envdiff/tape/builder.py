"""Recording a tape.

Three simplifications happen as nodes arrive, so every pass that copies a tape gets them too: constants are folded,
a pure node is recorded once, and it goes to the outermost block in which its operands exist. A finished tape never
changes: a pass records a new one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from envdiff.tape.arrays import Arrays
from envdiff.tape.nodes import (
    Access,
    AddTo,
    Apply,
    Block,
    Buffer,
    Check,
    Constant,
    Input,
    Kind,
    Leave,
    Load,
    Local,
    Loop,
    Node,
    Operand,
    Origin,
    Primitive,
    Role,
    Search,
    Store,
    Tape,
    Turns,
    Write,
    known,
)
from envdiff.tape.primitives import select
from envdiff.tape.prune import prune

# What each node and scratch buffer of one tape became on another. None for a node that was left out.
Copies = dict[Any, Any]
# Given a node and the copies of its operands, records what stands for it, or returns NotImplemented to keep it.
Rewrite = Callable[[Node, tuple[Node, ...]], Any]


class Builder:
    def __init__(self, arrays: Arrays | None = None) -> None:
        self.root = self.block = Block(self, 0)
        self.arrays = Arrays(arrays or {})  # to run the tape with; they are no part of it
        self.origin: Origin | None = None
        self.size = 0
        self._inputs: list[Node] = []

    def finish(self, outputs: Sequence[Node] = ()) -> Tape:
        """The tape, without the nodes that have no effect and no part in an output."""
        prune(self.root, outputs)
        self.root.builder = None
        self.root.shared.clear()
        return Tape(self.root, tuple(self._inputs), tuple(outputs))

    def input(self, name: str) -> Node:
        self._inputs.append(self._append(Input((), Kind.INDEX, self.root, None, name)))
        return self._inputs[-1]

    def constant(self, value: Any, kind: Kind | None = None) -> Node:
        kind = kind or Kind.of(np.asarray(value).dtype)
        value = kind.cast(value)
        return self._pure(Constant, (), kind, value, identity=(kind, value.tobytes()))

    def node(self, operand: Operand, kind: Kind | None = None) -> Node:
        return operand if isinstance(operand, Node) else self.constant(operand, kind)

    def setting(self, name: str, value: Any, kind: Kind | None = None) -> Node:
        """A scalar that is read when the tape runs, so that other values reuse the same machine code."""
        kind = kind or Kind.of(np.asarray(value).dtype)
        return self.load(self.arrays.data(name, np.array([value], kind.cast)), 0)

    def apply(self, primitive: Primitive, operands: Sequence[Operand]) -> Node:
        nodes = self.as_nodes(primitive, operands)
        kind = primitive.kind or nodes[-1].kind
        if all(type(node) is Constant for node in nodes):
            value = primitive.value(*map(known, nodes))
            if np.isfinite(value):  # otherwise the operation stays, to take the blame
                return self.constant(value, kind)
        simpler = primitive.simplify(*nodes) if primitive.simplify else None
        return self._pure(Apply, nodes, kind, primitive) if simpler is None else simpler

    def load(self, buffer: Buffer, index: Operand = 0) -> Node:
        operands = (self.node(index, Kind.INDEX),)
        if buffer.is_constant:
            return self._pure(Load, operands, buffer.kind, buffer)
        return self.access(Load, buffer, *operands)

    def search(self, buffer: Buffer, value: Node) -> Node:
        return self._pure(Search, (value,), Kind.INDEX, buffer)

    def store(self, buffer: Buffer, index: Operand, value: Operand, form: type[Write] = Store) -> None:
        self.access(form, buffer, self.node(index, Kind.INDEX), self.node(value, buffer.kind))

    def add_to(self, buffer: Buffer, index: Operand, value: Operand) -> None:
        self.store(buffer, index, value, AddTo)

    def access(self, form: type[Access], buffer: Buffer, *operands: Node) -> Node:
        """Records a node that must stay where it is."""
        return self._append(form(operands, buffer.kind, self.block, self.origin, buffer))

    def check(self, condition: Node, position: Node) -> None:
        self._append(Check((condition, position), Kind.BOOLEAN, self.block, self.origin))

    def leave_if(self, condition: Node) -> None:
        self._append(Leave((condition,), Kind.BOOLEAN, self.block, self.origin))

    def scratch(
        self,
        name: str,
        length: Operand,
        capacity: int,
        kind: Kind = Kind.NUMBER,
        fill: Any = None,
        serves_reverse: bool = False,
    ) -> Buffer:
        buffer = Buffer(name, Role.SCRATCH, kind, np.dtype(kind.cast), capacity, serves_reverse=serves_reverse)
        self.access(Local, buffer, self.node(length, Kind.INDEX))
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
    def loop(self, count: Operand, turns: Turns, ordered: bool = False, reverses: Node | None = None) -> Iterator[Node]:
        if known(count) == 1 and not ordered:
            yield self.constant(0)
            return
        outer, body = self.block, Block(self, self.block.depth + 1)
        node = Loop(
            (self.node(count, Kind.INDEX),),
            Kind.INDEX,
            body,
            None,
            turns,
            ordered,
            reverses if type(reverses) is Loop else None,
        )
        self.block = body
        yield node
        self.block, body.builder = outer, None
        body.shared.clear()
        outer.nodes.append(node)  # last, so that what was moved out of the loop comes before it

    def copy(
        self, nodes: Sequence[Node], copies: Copies, rewrite: Rewrite | None = None, in_order: bool = False
    ) -> None:
        """Records the nodes again here, but for those that have a copy. `in_order` makes every loop an ordered one."""
        for node in nodes:
            if node in copies:
                continue
            operands = tuple([copies.get(operand, operand) for operand in node.operands])
            self.origin = node.origin and self._origin(node.origin, copies)
            if type(node) is Loop:
                ordered = node.ordered or (in_order and known(operands[0]) != 1)
                with self.loop(operands[0], node.turns, ordered) as copies[node]:
                    self.copy(node.body.nodes, copies, rewrite, in_order)
                continue
            if type(node) is Local:
                copies[node.buffer] = replace(node.buffer)
            replacement = rewrite(node, operands) if rewrite else NotImplemented
            copies[node] = self.again(node, operands, copies) if replacement is NotImplemented else replacement

    def rewritten(self, tape: Tape, copies: Copies, rewrite: Rewrite | None = None) -> Tape:
        self.copy(tape.root.nodes, copies, rewrite)
        return self.finish([copies[output] for output in tape.outputs])

    def again(self, node: Node, operands: tuple[Node, ...], copies: Copies) -> Node:
        """The same operation on other operands."""
        match node:
            case Apply():
                return self.apply(node.primitive, operands)
            case Constant():
                return self.constant(node.value, node.kind)
            case Input():
                return self.input(node.name)
            case Access() if node.is_pure:
                return self._pure(type(node), operands, node.kind, node.buffer)
            case Access():
                return self.access(type(node), copies.get(node.buffer, node.buffer), *operands)
        return self._append(type(node)(operands, node.kind, self.block, self.origin))

    def _origin(self, origin: Origin, copies: Copies) -> Origin:
        """With operands of this tape, so that it keeps no earlier one alive."""
        return Origin(origin.span, origin.signature, tuple(map(copies.get, origin.operands)), *origin[3:])

    def as_nodes(self, primitive: Primitive, operands: Sequence[Operand]) -> tuple[Node, ...]:
        """Plain numbers take the kind of the nodes beside them."""
        peers = operands[1:] if primitive is select else operands
        kind = next((peer.kind for peer in peers if isinstance(peer, Node)), None)
        return tuple([self.node(operand, None if isinstance(operand, np.bool_) else kind) for operand in operands])

    def _pure(
        self,
        form: Callable[..., Node],
        operands: tuple[Node, ...],
        kind: Kind,
        subject: object,
        identity: object = None,
    ) -> Node:
        """`subject` is the form's own field: a value, a primitive or a buffer."""
        block = self.root
        for operand in operands:
            if operand.block.depth > block.depth:
                block = operand.block
        key = (form, operands, identity or subject)
        if key not in block.shared:
            block.shared[key] = self._append(form(operands, kind, block, self.origin, subject))
        return block.shared[key]

    def _append(self, node: Node) -> Node:
        node.block.nodes.append(node)
        self.size += 1
        return node
