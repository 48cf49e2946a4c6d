"""The engine that defines what a tape means: one node after another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from envdiff.tape.nodes import Block, Buffer, Form, Node, Primitive, Tape
from envdiff.values import Array


class _CheckFailed(Exception):
    pass


class Interpreter:
    """Runs a tape on its buffers' arrays, or on those given. `observe` is called after each node."""

    def __init__(
        self, tape: Tape, arrays: Mapping[Buffer, Array] | None = None, observe: Callable[[Node], None] | None = None
    ) -> None:
        self.tape = tape
        self.arrays = {buffer: buffer.array for buffer in tape.buffers()} | dict(arrays or {})
        self.values: dict[Node, Any] = {}
        self.observe = observe

    def __call__(self, *inputs: int) -> int:
        self.values.update(zip(self.tape.inputs, map(np.int64, inputs), strict=True))
        try:
            with np.errstate(all="ignore"):
                self._run(self.tape.root)
        except _CheckFailed as failure:
            return int(failure.args[0])
        return -1

    def _run(self, block: Block) -> bool:
        """Returns whether the block's loop goes on."""
        values, observe = self.values, self.observe
        value_of = values.__getitem__
        for node in block.nodes:
            op = node.op
            if type(op) is Primitive:
                values[node] = op.value(*map(value_of, node.operands))
            elif op is Form.LEAVE:
                if value_of(node.operands[0]):
                    return False
            else:
                _FORMS[op](self, node, *map(value_of, node.operands))
            if observe:
                observe(node)
        return True

    def _constant(self, node: Node) -> None:
        self.values[node] = node.detail

    def _load(self, node: Node, index: int) -> None:
        assert index >= 0
        self.values[node] = node.kind.value(self.arrays[node.detail][index])

    def _search(self, node: Node, value: Any) -> None:
        self.values[node] = np.int64(np.searchsorted(self.arrays[node.detail], value))

    def _store(self, node: Node, index: int, value: Any) -> None:
        assert index >= 0
        self.arrays[node.detail][index] = value

    def _add_to(self, node: Node, index: int, value: Any) -> None:
        self._store(node, index, self.arrays[node.detail][index] + value)

    def _raise_to(self, node: Node, index: int, value: Any) -> None:
        self._store(node, index, np.maximum(self.arrays[node.detail][index], value))

    def _local(self, node: Node, length: int) -> None:
        assert length <= node.detail.capacity
        self.arrays[node.detail] = np.zeros(max(length, 1), node.detail.kind.value)

    def _loop(self, node: Node, count: int) -> None:
        for turn in range(count):
            self.values[node] = np.int64(turn)
            if not self._run(node.detail.body):
                break

    def _check(self, node: Node, condition: bool, position: int) -> None:
        if not condition:
            raise _CheckFailed(position)

    def _nothing(self, node: Node, *operands: Any) -> None:
        pass


_FORMS: dict[Any, Callable[..., None]] = {
    Form.CONSTANT: Interpreter._constant,
    Form.LOAD: Interpreter._load,
    Form.SEARCH: Interpreter._search,
    Form.STORE: Interpreter._store,
    Form.ADD_TO: Interpreter._add_to,
    Form.RAISE_TO: Interpreter._raise_to,
    Form.LOCAL: Interpreter._local,
    Form.LOOP: Interpreter._loop,
    Form.CHECK: Interpreter._check,
    Form.INPUT: Interpreter._nothing,
    Form.TOUCH: Interpreter._nothing,
    Form.PREFETCH: Interpreter._nothing,
}
