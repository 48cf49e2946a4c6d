"""Which values a derivative flows through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from envdiff.tape.nodes import AddTo, Apply, Block, Buffer, Load, Node, Role, Store
from envdiff.tape.primitives import sources


def find_active(root: Block, inputs: Collection[Buffer] | None = None) -> set[Node | Buffer]:
    """The nodes and scratch buffers that a derivative in these buffers, by default the parameters, reaches."""
    users: defaultdict[Node | Buffer, list[Node | Buffer]] = defaultdict(list)
    pending: list[Node | Buffer] = []
    for node in root.walk():
        if type(node) is Apply:
            for source in sources(node):
                users[source].append(node)
        elif type(node) is Load:
            is_input = node.buffer.role is Role.PARAMETER if inputs is None else node.buffer in inputs
            (pending if is_input else users[node.buffer]).append(node)
        elif isinstance(node, Store | AddTo) and node.buffer.role is Role.SCRATCH:
            users[node.operands[1]].append(node.buffer)
    active = set(pending)
    while pending:
        for user in users.pop(pending.pop(), ()):
            if user not in active:
                active.add(user)
                pending.append(user)
    return active
