"""Removes the nodes whose results reach nothing outside the tape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from envdiff.tape.nodes import WRITES, Block, Buffer, Form, Node, Role

_ALWAYS_NEEDED = (Form.CHECK, Form.TOUCH, Form.PREFETCH, Form.INPUT)


def needed_by(root: Block, results: Iterable[Node]) -> set[Node]:
    """The results, and every node that has a part in them."""
    makers: defaultdict[Buffer | Block | Node, list[Node]] = defaultdict(list)
    for node in root.walk():
        if node.op is Form.LOOP:
            makers[node.detail.body].append(node)
            for inner in node.detail.body.nodes:
                if inner.op is Form.LOOP:
                    makers[inner].append(node)
        elif node.op is Form.LEAVE:
            makers[node.block].append(node)
        elif node.op is Form.LOCAL or node.op in WRITES:
            makers[node.detail].append(node)

    needed: set[Node] = set()
    pending = list(results)
    while pending:
        node = pending.pop()
        if node not in needed:
            needed.add(node)
            pending += node.operands
            pending += makers.pop(node.block, ())
            pending += makers.pop(node.detail if node.op is Form.LOAD else node, ())
    return needed


def prune(root: Block, results: Iterable[Node] = ()) -> None:
    effects = [
        node
        for node in root.walk()
        if node.op in _ALWAYS_NEEDED or (node.op in WRITES and node.detail.role is Role.STATE)
    ]
    _keep(root, needed_by(root, [*results, *effects]))


def _keep(block: Block, needed: set[Node]) -> None:
    block.nodes[:] = [node for node in block.nodes if node in needed]
    block.shared = {key: node for key, node in block.shared.items() if node in needed}
    for node in block.nodes:
        if node.op is Form.LOOP:
            _keep(node.detail.body, needed)
