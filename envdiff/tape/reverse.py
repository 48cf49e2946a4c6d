"""Reverse mode: from a tape, the one that also computes the gradient of its first output.

A node's *adjoint* is the derivative of that output with respect to it. A buffer's adjoints live in its *shadow*, so
the reverse of a load adds to the shadow, and the reverse of a write loads from it. The reverse of a loop is a loop
that computes each turn again, then sweeps it backward. The forward loop saves only what is dear to compute, and what
it loaded from a buffer that will have been overwritten by then.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from envdiff.tape.activity import find_active
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import (
    Apply,
    Block,
    Buffer,
    Check,
    Load,
    Local,
    Loop,
    Node,
    Role,
    Store,
    Tape,
    Touch,
    Write,
    declared_by,
    written_by,
)
from envdiff.tape.primitives import times_partial

_COST_WORTH_SAVING = 8

Adjoints = dict[Node, Node]  # from a node of the given tape to one of the new tape


class Gradient(NamedTuple):
    tape: Tape
    shadows: dict[Buffer, Buffer]  # for each parameter that the output depends on: where its gradient is added
    copies: Copies
    adjoints: Adjoints  # of the nodes outside loops


def differentiate(tape: Tape, keeps_adjoints: bool = False) -> Gradient:
    reverse = _Reverse(tape)
    reverse.compute(tape.root)
    copies = dict(reverse.copies)
    adjoints = {tape.outputs[0]: reverse.builder.constant(1.0)} if tape.outputs[0] in reverse.active else {}
    reverse.sweep(tape.root, adjoints)
    outputs = [*(copies[output] for output in tape.outputs), *(adjoints.values() if keeps_adjoints else ())]
    shadows = {buffer: shadow for buffer, shadow in reverse.shadows.items() if buffer.role is Role.PARAMETER}
    return Gradient(reverse.builder.finish(outputs), shadows, copies, adjoints)


class _Saved(NamedTuple):
    """A node's value in each turn of the loops around it."""

    buffer: Buffer
    loops: tuple[Loop, ...]  # the outermost first
    widths: list[Node]  # of all but that one


class _Reverse:
    def __init__(self, tape: Tape) -> None:
        self.builder, self.copies = Builder(), Copies()
        self.active = find_active(tape.root)
        self.shadows: dict[Buffer, Buffer] = {}
        self.saved: dict[Node, _Saved] = {}

    def compute(self, block: Block) -> None:
        """The forward pass of a block that is swept next. That of a turn must leave no trace outside itself."""
        builder, copies, saving = self.builder, self.copies, dict[Node, _Saved]()
        own = declared_by(block.walk())
        last_write = {
            buffer: position
            for position, node in enumerate(block.nodes)
            for buffer in written_by(node.body.walk() if type(node) is Loop else [node])
        }

        def rewrite(node: Node, operands: tuple[Node, ...]) -> Any:
            if node in self.saved:
                return builder.load(self.saved[node].buffer, self._index(self.saved[node]))
            if block.depth and (isinstance(node, Touch | Check) or isinstance(node, Write) and node.buffer not in own):
                return None
            copy = builder.again(node, operands, copies)
            if node in saving:
                builder.store(saving[node].buffer, self._index(saving[node]), copy)
            return copy

        for position, node in enumerate(block.nodes):
            if type(node) is Loop and self._has_gradient(node):
                inner = declared_by(node.body.walk())
                for each, loops in _with_loops(node):
                    is_lost = (
                        type(each) is Load and each.buffer not in inner and last_write.get(each.buffer, -1) >= position
                    )
                    if each not in self.saved and (is_lost or (len(loops) == 1 and _is_dear(each, inner))):
                        saving[each] = self._reserve(each, loops)
            builder.copy([node], copies, rewrite)
        self.saved |= saving

    def _reserve(self, node: Node, loops: tuple[Loop, ...]) -> _Saved:
        builder, outermost = self.builder, loops[0]
        widths = [
            self.copies[count] if count.block.depth < outermost.body.depth else builder.constant(loop.turns.largest)
            for loop in loops[1:]
            for count in loop.operands
        ]
        length = math.prod(widths, start=self.copies[outermost.operands[0]])
        capacity = math.prod(loop.turns.largest for loop in loops)
        return _Saved(builder.scratch("saved", length, capacity, node.kind, serves_reverse=True), loops, widths)

    def _index(self, saved: _Saved) -> Node:
        index = self.copies[saved.loops[0]]
        for loop, width in zip(saved.loops[1:], saved.widths, strict=True):
            index = index * width + self.copies[loop]
        return index

    def _has_gradient(self, loop: Loop) -> bool:
        return not self.active.isdisjoint(written_by(loop.body.walk()) - declared_by(loop.body.walk()))

    def sweep(self, block: Block, adjoints: Adjoints) -> None:
        builder, copies = self.builder, self.copies
        for node in block.nodes:
            if type(node) is Local and (buffer := node.buffer) in self.active:
                length = copies[node.operands[0]]
                self.shadows[buffer] = builder.scratch(
                    f"d_{buffer.name}", length, buffer.capacity, fill=0.0, serves_reverse=True
                )
        for node in reversed(block.nodes):
            operands = tuple([copies[operand] for operand in node.operands])
            builder.origin = node.origin and node.origin._replace(operands=operands, is_gradient=True)
            match node:
                case Loop() if self._has_gradient(node):
                    self._reverse_loop(node, adjoints)
                case Write() if node.buffer in self.active:
                    shadow = self.shadows[node.buffer]
                    self._contribute(adjoints, node.operands[1], builder.load(shadow, operands[0]))
                    if type(node) is Store:  # the value that it replaced had no further effect
                        builder.store(shadow, operands[0], 0.0)
                case Load() if node in adjoints:
                    builder.add_to(self._shadow(node.buffer), operands[0], adjoints[node])
                case Apply() if node in adjoints and node.primitive.partials:
                    partials = node.primitive.partials(copies[node], *operands)
                    for operand, partial in zip(node.operands, partials, strict=True):
                        if partial is not None and operand in self.active:
                            self._contribute(adjoints, operand, times_partial(adjoints[node], partial))

    def _shadow(self, buffer: Buffer) -> Buffer:
        if buffer not in self.shadows:
            self.shadows[buffer] = replace(buffer, name=f"d_{buffer.name}", role=Role.STATE)
        return self.shadows[buffer]

    def _contribute(self, adjoints: Adjoints, node: Node, share: Node) -> None:
        if node in self.active:
            adjoints[node] = adjoints[node] + share if node in adjoints else share

    def _reverse_loop(self, loop: Loop, adjoints: Adjoints) -> None:
        builder, body, count = self.builder, loop.body, self.copies[loop.operands[0]]
        outer = {
            operand: None
            for node in body.walk()
            for operand in node.operands
            if operand in self.active and operand.block.depth < body.depth
        }
        totals = {node: builder.cell("adjoint", 0.0) for node in outer}
        with builder.loop(count, loop.turns, loop.ordered, reverses=self.copies[loop]) as index:
            for node in body.walk():
                del self.copies[node]
            self.copies[loop] = count - 1 - index if loop.ordered else index
            self.compute(body)
            inner: Adjoints = {}
            self.sweep(body, inner)
            for node in outer:
                if node in inner:
                    builder.add_to(totals[node], 0, inner[node])
        for node, total in totals.items():
            self._contribute(adjoints, node, builder.load(total))


def _is_dear(node: Node, inner: set[Buffer]) -> bool:
    """A load from a turn's own scratch may stand for a whole inner loop."""
    if type(node) is Apply:
        return node.primitive.cost >= _COST_WORTH_SAVING
    return type(node) is Load and node.buffer in inner


def _with_loops(loop: Loop, around: tuple[Loop, ...] = ()) -> Iterator[tuple[Node, tuple[Loop, ...]]]:
    """Each node inside the loop, with the loops that it is in."""
    loops = (*around, loop)
    for node in loop.body.nodes:
        yield from _with_loops(node, loops) if type(node) is Loop else [(node, loops)]
