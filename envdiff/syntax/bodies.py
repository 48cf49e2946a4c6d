"""The blocks of statements inside a statement."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from envdiff.syntax import ast

_HOLDERS: dict[type, str] = {
    ast.Assignment: "value", ast.Return: "value", ast.Walk: "each", ast.Public: "definition", ast.Export: "assignment",
}  # fmt: skip


def with_bodies(node: Any, change: Callable[[ast.Block], ast.Block]) -> Any:
    """The statement, with each of the blocks directly inside it changed, in the order of the text."""
    if part := _HOLDERS.get(type(node)):
        return node._replace(**{part: with_bodies(getattr(node, part), change)})
    if isinstance(node, ast.Branch):
        return node._replace(then=change(node.then), otherwise=node.otherwise and change(node.otherwise))
    if isinstance(node, ast.Match):
        return node._replace(arms=tuple((pattern, with_bodies(value, change)) for pattern, value in node.arms))
    return node._replace(body=change(node.body)) if getattr(node, "body", None) else node


def children_of(statement: ast.Statement) -> list[ast.Statement]:
    children: list[ast.Statement] = []

    def note(body: ast.Block) -> ast.Block:
        children.extend(body)
        return body

    with_bodies(statement, note)
    return children


def header_of(statement: ast.Statement) -> ast.Statement:
    """The statement with its blocks emptied."""
    return with_bodies(statement, lambda body: ())


def statements_of(block: ast.Block) -> Iterator[ast.Statement]:
    """At any depth, each before those inside it."""
    pending = list(reversed(block))
    while pending:
        yield (statement := pending.pop())
        pending += reversed(children_of(statement))


def path_to(statement: ast.Statement, position: int) -> list[ast.Statement]:
    """The statement, then those inside it that hold the position, outermost first."""
    path = [statement]
    while inside := [each for each in children_of(path[-1]) if each.span.start <= position <= each.span.end]:
        path.append(inside[0])
    return path
