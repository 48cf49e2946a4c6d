"""A fault on a tape, such as a missing key or a broken rule, is a NaN, which counts only if it reaches a result.

Plain arithmetic passes it on. Whatever else could drop it, as a comparison would, adds it back to its own result. So a
boolean that may be at fault is held as a number: 1, 0 or NaN. A NaN from arithmetic, such as `log(-1)`, becomes a fault
when it is compared, and so does a key that is not finite.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from envdiff.base.values import Type
from envdiff.tape.builder import Builder
from envdiff.tape.nodes import (
    Apply,
    Buffer,
    Constant,
    Kind,
    Load,
    Node,
    Write,
    known,
)
from envdiff.tape.primitives import (
    absolute,
    add,
    divide,
    equal,
    exp,
    log,
    maximum,
    multiply,
    negate,
    no_gradient,
    select,
    sqrt,
    square,
    subtract,
    tanh,
    to_number,
)

_PASS_ON_A_NAN = (absolute, add, divide, exp, log, maximum, multiply, negate, sqrt, square, subtract, tanh)
_SIMPLE_FUNCTION_DEPTH = 3  # `min` is a negated `maximum` of negations


class _Boolean(NamedTuple):
    truth: Node
    faults: list[Node]


class WatchfulBuilder(Builder):
    """Notes where a fault can get to, so that all other nodes are spared the tests."""

    def __init__(self) -> None:
        super().__init__()
        self.suspects: set[Node | Buffer] = set()
        self.booleans: dict[Node, _Boolean] = {}  # those held as numbers, to take apart again at no cost

    def _append(self, node: Node) -> Node:
        if isinstance(node, Write):
            self.suspects.update([node.buffer] if node.operands[1] in self.suspects else ())
        elif node.kind is Kind.NUMBER and self._is_suspect(node):
            self.suspects.add(node)
        return super()._append(node)

    def _is_suspect(self, node: Node) -> bool:
        if type(node) is Apply:  # a function of text has no machine code, and may refuse its argument
            return node.primitive.lowering is None or not self.suspects.isdisjoint(node.operands)
        return math.isnan(node.value) if type(node) is Constant else type(node) is Load and node.buffer in self.suspects


def as_number(node: Node) -> Node:
    return to_number(node) if node.kind is Kind.BOOLEAN else node


def truth(boolean: Node) -> Node:
    if parts := watching(boolean.builder).booleans.get(boolean):
        return parts.truth
    return boolean if boolean.kind is Kind.BOOLEAN else boolean > 0.0


def faults_of(node: Node, type_: Type) -> list[Node]:
    """A number that is NaN if the node is at fault and else 0; or nothing, if it cannot be."""
    if parts := watching(node.builder).booleans.get(node):
        return parts.faults
    may_fail = node.kind is Kind.NUMBER if type_ is Type.BOOLEAN else node in watching(node.builder).suspects
    return faults_if_undefined(node) if may_fail else []


def faults_if_undefined(node: Node) -> list[Node]:
    if _is_finite_data(node):
        return []
    value = no_gradient(node)
    return [_suspected(select(equal(value, value), 0.0, value))]


def faults_if_not_finite(node: Node) -> list[Node]:
    return [] if _is_finite_data(node) else [_suspected(no_gradient(node) * 0.0)]


def passes_on(result: Node, operand: Node, depth: int = _SIMPLE_FUNCTION_DEPTH) -> bool:
    """Whether the result is sure to be NaN if the operand is."""
    if result is operand:
        return True
    is_strict = depth > 0 and result.applies(*_PASS_ON_A_NAN)
    return is_strict and any(passes_on(each, operand, depth - 1) for each in result.operands)


def watching(builder: Builder) -> WatchfulBuilder:
    assert isinstance(builder, WatchfulBuilder)
    return builder


def _suspected(fault: Node) -> Node:
    watching(fault.builder).suspects.update([] if type(fault) is Constant else [fault])
    return fault


def _is_finite_data(node: Node) -> bool:
    if type(node) is Constant:
        return math.isfinite(node.value)
    return node.kind is not Kind.NUMBER or node.applies(to_number) or (type(node) is Load and node.buffer.is_constant)


def spoiled(result: Node, faults: Iterable[Node]) -> Node:
    """The result, or NaN if there is a fault. A sum leaves the gradient alone."""
    possible, plain = [fault for fault in faults if known(fault) != 0], result
    for fault in possible:
        result = as_number(result) + fault
    is_certain = any(type(fault) is Constant for fault in possible)  # then only the sum says where it came from
    if possible and plain.kind is Kind.BOOLEAN and not is_certain:
        watching(result.builder).booleans[result] = _Boolean(plain, possible)
    return result


def pick(condition: Node, then: Node, otherwise: Node) -> Node:
    """`select`, for booleans held either way."""
    if then.kind is not otherwise.kind:
        then, otherwise = as_number(then), as_number(otherwise)
    return spoiled(select(truth(condition), then, otherwise), faults_of(condition, Type.BOOLEAN))
