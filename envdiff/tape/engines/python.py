"""The engine that defines what a tape means: one node after another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from envdiff.base.values import Array
from envdiff.tape.nodes import Access, Apply, Block, Buffer, Constant, Loop, Node, Tape
from envdiff.tape.printer import name_of


class _CheckFailed(Exception):
    pass


class _LoopLeft(Exception):
    pass


class Interpreter:
    """Runs a tape on the arrays of its buffers. `observe` is called after each node.

    A primitive knows its own value. Each other class of node has a method here.
    """

    def __init__(
        self, tape: Tape, arrays: Mapping[Buffer, Array], observe: Callable[[Node], None] | None = None
    ) -> None:
        self.tape, self.observe = tape, observe
        self.arrays = dict(arrays)
        for buffer in tape.buffers():
            if field := buffer.field_of:
                self.arrays[buffer] = arrays[field.records].getfield(buffer.dtype, field.offset)
        self.values: dict[Node, Any] = {}
        self._actions = {node: self._action(node) for node in tape.root.walk()}

    def _action(self, node: Node) -> Callable[..., Any]:
        if type(node) is Apply:
            return node.primitive.value
        return functools.partial(getattr(self, f"_{name_of(node)}"), node)

    def __call__(self, *inputs: int) -> int:
        self.values.update(zip(self.tape.inputs, map(np.int64, inputs), strict=True))
        try:
            with np.errstate(all="ignore"):
                self._run(self.tape.root)
        except _CheckFailed as failure:
            return int(failure.args[0])
        return -1

    def _run(self, block: Block) -> None:
        values, value_of, actions, observe = self.values, self.values.__getitem__, self._actions, self.observe
        for node in block.nodes:
            values[node] = actions[node](*map(value_of, node.operands))
            if observe:
                observe(node)

    def _constant(self, node: Constant) -> Any:
        return node.value

    def _input(self, node: Node) -> Any:
        return self.values[node]

    def _load(self, node: Access, index: int) -> Any:
        assert index >= 0
        value, cast = self.arrays[node.buffer][index], node.kind.cast
        return value if type(value) is cast else cast(value)

    def _search(self, node: Access, value: Any) -> Any:
        return np.int64(np.searchsorted(self.arrays[node.buffer], value))

    def _store(self, node: Access, index: int, value: Any) -> None:
        assert index >= 0
        self.arrays[node.buffer][index] = value

    def _add_to(self, node: Access, index: int, value: Any) -> None:
        self._store(node, index, self.arrays[node.buffer][index] + value)

    def _raise_to(self, node: Access, index: int, value: Any) -> None:
        self._store(node, index, np.maximum(self.arrays[node.buffer][index], value))

    def _local(self, node: Access, length: int) -> None:
        assert length <= node.buffer.capacity
        self.arrays[node.buffer] = np.zeros(max(length, 1), node.buffer.kind.cast)

    def _loop(self, node: Loop, count: int) -> None:
        try:
            for turn in range(count):
                self.values[node] = np.int64(turn)
                self._run(node.body)
        except _LoopLeft:
            pass

    def _leave(self, node: Node, condition: bool) -> None:
        if condition:
            raise _LoopLeft

    def _check(self, node: Node, condition: bool, position: int) -> None:
        if not condition:
            raise _CheckFailed(position)

    def _touch(self, node: Node, *operands: Any) -> None:
        """Only the passes read it."""

    _prefetch = _touch
