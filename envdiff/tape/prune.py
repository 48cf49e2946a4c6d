"""Finds the nodes that a result needs. The builder drops the others as it finishes a tape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable

from envdiff.tape.nodes import Block, Buffer, Check, Input, Leave, Load, Local, Loop, Node, Prefetch, Role, Touch, Write


def needed_by(root: Block, results: Iterable[Node], given: Container[Node] = ()) -> set[Node]:
    """The results, and every node that has a part in them. What the given nodes need does not count."""
    makers: defaultdict[Buffer | Block | Node, list[Node]] = defaultdict(list)
    for node in root.walk():
        if type(node) is Loop:
            makers[node.body].append(node)
            for inner in node.body.nodes:
                if type(inner) is Loop:
                    makers[inner].append(node)
        elif type(node) is Leave:
            makers[node.block].append(node)
        elif isinstance(node, Local | Write):
            makers[node.buffer].append(node)

    needed: set[Node] = set()
    pending = list(results)
    while pending:
        node = pending.pop()
        if node not in needed:
            needed.add(node)
            if node in given:
                continue
            pending += node.operands
            pending += makers.pop(node.block, ())
            pending += makers.pop(node.buffer if type(node) is Load else node, ())
    return needed


def prune(root: Block, results: Iterable[Node]) -> None:
    effects = [
        node
        for node in root.walk()
        if isinstance(node, Check | Touch | Prefetch | Input)
        or (isinstance(node, Write) and node.buffer.role is Role.STATE)
    ]
    _keep(root, needed_by(root, [*results, *effects]))


def _keep(block: Block, needed: set[Node]) -> None:
    block.nodes[:] = [node for node in block.nodes if node in needed]
    for node in block.nodes:
        if type(node) is Loop:
            _keep(node.body, needed)
