"""Drops the statements of a body that some results do not need."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from envdiff.check import tree
from envdiff.tables.schema import Variable


def nodes_in(node: object) -> Iterator[object]:
    """The node, and every expression and statement inside it, short of the functions that it calls."""
    yield node
    for part in tree.parts_of(node):
        yield from nodes_in(part)


def variables_read(node: object) -> set[Variable]:
    read: set[Variable] = set()
    for each in nodes_in(node):
        if isinstance(each, tree.Read | tree.Lookup):
            read.add(each.variable)
        elif isinstance(each, tree.Each):
            read.update(each.keeps)
    return read


def variables_kept(node: object) -> set[Variable]:
    """Those that an `each` inside changes on the side."""
    return {variable for each in nodes_in(node) if isinstance(each, tree.Each) for variable in each.keeps}


def pruned(body: tree.Block, wanted: Collection[Variable]) -> tree.Block:
    return _pruned(body, set(wanted))


def _pruned(body: tree.Block, needed: set[Variable]) -> tree.Block:
    """`needed` goes from the variables that are needed after the body to those that are needed before."""
    kept: list[tree.Statement] = []
    for statement in reversed(body):
        match statement:
            case tree.Assign():
                if needed.isdisjoint({*statement.targets, *variables_kept(statement)}):
                    continue
                needed.difference_update(statement.targets)
                needed |= variables_read(statement.value)
            case tree.Branch():
                changed = tuple(each for each in statement.changed if each in needed)
                if not changed:
                    continue
                sides = set(changed), set(changed)
                then, otherwise = map(_pruned, (statement.then, statement.otherwise), sides)
                statement = statement._replace(then=then, otherwise=otherwise, changed=changed)
                needed.difference_update(changed)
                needed.update(*sides, variables_read(statement.condition))
            case tree.Repeat():
                count = -1
                while count < len(needed):  # a turn feeds the next
                    count, before = len(needed), set(needed)
                    turn = _pruned(statement.body, before)
                    needed |= before
                if not turn and statement.counter not in needed:
                    continue
                statement = statement._replace(body=turn)
                needed |= variables_read((statement.first, statement.last))
            case _:
                needed |= variables_read(statement)
        kept.append(statement)
    return tuple(reversed(kept))
