"""The rules that every tape obeys. The tests check them on each tape that is finished."""

from __future__ import annotations

from envdiff.tape.nodes import (
    Access,
    Apply,
    Block,
    Buffer,
    Check,
    Input,
    Kind,
    Leave,
    Load,
    Local,
    Loop,
    Node,
    Role,
    Search,
    Tape,
    Touch,
    Write,
    written_by,
)
from envdiff.tape.primitives import select
from envdiff.tape.printer import name_of


class InvalidTape(Exception):
    pass


def verify(tape: Tape) -> None:
    _verify_block(tape.root, set(), None)
    nodes = set(tape.root.walk())
    if not nodes.issuperset((*tape.inputs, *tape.outputs)):
        raise InvalidTape("an input or an output is not on the tape")


def _require(holds: object, node: Node, fault: str) -> None:
    if not holds:
        raise InvalidTape(f"`{name_of(node)}` {fault}")


def _verify_block(block: Block, visible: set[Node | Buffer], loop: Loop | None) -> None:
    """`visible` has the nodes and the scratch buffers that exist as the block starts."""
    _verify_reversals(block)
    for node in block.nodes:
        _require(visible.issuperset(node.operands), node, "uses a node before it is computed, or outside its loop")
        _require([each.kind for each in node.operands] == _operand_kinds(node), node, "has operands of the wrong kinds")
        if type(node) is Loop:
            _require(node.body.depth == block.depth + 1, node, "is not in the block that it names")
            _verify_block(node.body, visible | {node}, node)
            continue
        _require(node.block is block, node, "is not in the block that it names")
        _require(type(node) is not Input or loop is None, node, "is inside a loop")
        _require(type(node) is not Leave or (loop is not None and loop.ordered), node, "needs an ordered loop")
        if type(node) is Local:
            visible.add(node.buffer)
        if isinstance(node, Access):
            _require(node.buffer.role is not Role.SCRATCH or node.buffer in visible, node, "uses undeclared scratch")
            _require(not (isinstance(node, Write) and node.buffer.is_constant), node, "changes a constant buffer")
        visible.add(node)


def _operand_kinds(node: Node) -> list[Kind]:
    match node:
        case Apply() if node.primitive is select:
            return [Kind.BOOLEAN, node.kind, node.kind]
        case Apply() | Search():
            return [node.operands[-1].kind] * len(node.operands)
        case Write():
            return [Kind.INDEX, node.buffer.kind]
        case Touch():
            return [Kind.INDEX, Kind.BOOLEAN]
        case Check():
            return [Kind.BOOLEAN, Kind.INDEX]
        case Leave():
            return [Kind.BOOLEAN]
    return [Kind.INDEX] if isinstance(node, Access | Loop) else []


def _verify_reversals(block: Block) -> None:
    """A turn that is computed again for the gradient must load what it loaded the first time."""
    loops = [node for node in block.nodes if type(node) is Loop]
    for backward in loops:
        if backward.reverses is None or backward.reverses not in loops:  # the forward loop may be needed for nothing
            continue
        since = block.nodes[block.nodes.index(backward.reverses) : block.nodes.index(backward)]
        written = written_by(each for node in since for each in (node.body.walk() if type(node) is Loop else [node]))
        for node in backward.body.walk():
            is_stale = type(node) is Load and node.buffer in written and not node.buffer.serves_reverse
            _require(not is_stale, node, "is computed again from a buffer that has been overwritten")
