"""A fault on a tape is a NaN, which counts only if it reaches a result.

So a boolean that may be at fault is held as a number: 1, 0 or NaN.
"""

from __future__ import annotations

from collections.abc import Iterable

from envdiff.record.sources import as_number
from envdiff.tape.nodes import Kind, Node, Primitive, known
from envdiff.tape.primitives import equal, select
from envdiff.values import Type


def truth(boolean: Node) -> Node:
    return boolean if boolean.kind is Kind.BOOLEAN else boolean > 0.0


def faults_of(node: Node, type_: Type) -> list[Node]:
    """A number that is NaN if the node is at fault and else 0; or nothing, if it cannot be."""
    if type_ is Type.BOOLEAN:
        may_fail = node.kind is Kind.NUMBER
    else:  # as outside a block, a NaN from plain arithmetic may be compared
        has_rules = node.origin is not None and bool(getattr(node.origin.function, "rules", ()))
        may_fail = isinstance(node.op, Primitive) and (type_ is not Type.NUMBER or has_rules)
    return [select(equal(node, node), 0.0, node)] if may_fail else []


def spoiled(result: Node, faults: Iterable[Node]) -> Node:
    """The result, or NaN if there is a fault. A sum leaves the gradient alone."""
    for fault in faults:
        result = result if known(fault) == 0 else as_number(result) + fault
    return result


def pick(condition: Node, then: Node, otherwise: Node) -> Node:
    """`select`, for booleans held either way."""
    if then.kind is not otherwise.kind:
        then, otherwise = as_number(then), as_number(otherwise)
    return spoiled(select(truth(condition), then, otherwise), faults_of(condition, Type.BOOLEAN))
