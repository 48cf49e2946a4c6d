"""Drops the statements of a body that some results do not need."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any

from envdiff.check import tree
from envdiff.tables.schema import Variable

_PART = tree.Expression | tree.Assign | tree.Repeat | tree.Branch


def nodes_in(node: object) -> Iterator[object]:
    """The node, and every expression and statement inside it, short of the functions that it calls."""
    yield node
    for part in tree.parts_of(node):
        yield from nodes_in(part)


def rewritten(node: Any, change: Callable[[Any], Any]) -> Any:
    """The node, with a change made to each of its `parts_of`. What does not change stays the same object."""
    if not isinstance(node, tuple) or isinstance(node, tree.UserFunction):
        return node
    fields = [change(field) if isinstance(field, _PART) else rewritten(field, change) for field in node]
    if all(map(operator.is_, fields, node)):
        return node
    return tuple(fields) if type(node) is tuple else type(node)(*fields)


def tidied(node: Any) -> Any:
    """The node, with the body of each `each` in it pruned."""
    node = rewritten(node, tidied)
    if isinstance(node, tree.Each):
        return node._replace(body=_pruned(node.body, {*node.keeps, *variables_read(node.results)}))
    return node


def variables_read(node: object) -> set[Variable]:
    """From outside the node, which is tidy."""
    if isinstance(node, tree.Each):
        read = {*node.keeps, *variables_read(node.results)}
        _pruned(node.body, read)
        return read.union(node.keeps, variables_read(tuple(node._replace(body=(), results=()))))
    own = {node.variable} if isinstance(node, tree.Read | tree.Lookup) else set()
    return own.union(*map(variables_read, tree.parts_of(node)))


def variables_kept(node: object) -> set[Variable]:
    """Those that an `each` inside changes on the side."""
    return {variable for each in nodes_in(node) if isinstance(each, tree.Each) for variable in each.keeps}


def pruned(body: tree.Block, wanted: Collection[Variable]) -> tree.Block:
    return _pruned(tidied(body), set(wanted))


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
