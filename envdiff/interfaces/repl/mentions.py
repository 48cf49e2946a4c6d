"""Which names a statement defines, changes and reads, from its syntax alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from envdiff.syntax import ast

Space = Literal["table", "function", "value"]
# A script `defines` a name once only. What it `sets` loses its old value; what it `changes` may keep some of it.
Use = Literal["reads", "changes", "sets", "defines"]


class Mention(NamedTuple):
    space: Space
    name: ast.Name
    use: Use


def mentions(statement: ast.Statement) -> list[Mention]:
    """In the order of their effect. A node comes before its parts, so the first word on a name stands."""
    found: dict[int, Mention] = {}
    for node in ast.nodes_of(statement):
        for mention in _own_mentions(node, statement):
            found.setdefault(mention.name.span.start, mention)
    ordered = sorted(found.values(), key=lambda mention: mention.name.span.start)
    has_inner_script = isinstance(statement, ast.Filter | ast.Calendar)
    return ordered if has_inner_script else sorted(ordered, key=lambda mention: mention.use != "reads")


def _own_mentions(node: Any, top: ast.Statement) -> Iterator[Mention]:
    match node:
        case ast.Assignment() if not isinstance(top, ast.Autodiff | ast.Function | ast.Process | ast.MonteCarlo):
            use: Use = "defines" if node.is_const else "sets" if node is top and not node.where else "changes"
            yield from (_target(target, use) for target in node.targets)
        case ast.Export():
            yield from (_target(target, "changes") for target in node.assignment.targets)
        case ast.Sample():
            yield _target(node.target, "sets" if isinstance(top, ast.MonteCarlo) else "changes")
        case ast.Params(alias_of=None):
            yield _target(node.target, "sets" if node.auto is not None and isinstance(top, ast.Autodiff) else "changes")
        case ast.Expect():
            yield _target(node.dimension, "changes")
            yield Mention("value", node.dimension.name, "reads")
        case ast.Filter(body=None):
            columns = (each for each in ast.nodes_of(node) if isinstance(each, ast.Reference) and each.table)
            yield from (_target(column, "changes") for column in columns)
        case ast.Head():
            yield Mention("table", node.name, "defines")
            if node.dimension:
                yield Mention("value", node.dimension, "defines")
        case ast.Function() | ast.Process():
            yield Mention("function", node.name, "defines")
            parameters = node.parameters + (node.settings if isinstance(node, ast.Process) else ())
            yield from (Mention("value", parameter.name, "reads") for parameter in parameters)
        case ast.Call(function=ast.Name(key="cross")):
            yield from (Mention("table", side.name, "reads") for side in node.arguments if type(side) is ast.Reference)
        case ast.Call():
            yield Mention("function", node.function, "reads")
        case ast.Lookup():
            yield from (Mention("value", key.name, "reads") for key in node.keys if isinstance(key, ast.Option))
        case ast.Reference(table=None):
            yield Mention("value", node.name, "reads")
        case ast.Reference() | ast.AllLines() | ast.Into() | ast.Each() | ast.Autodiff() | ast.Write() if node.table:
            yield Mention("table", node.table, "reads")


def _target(target: ast.Reference, use: Use) -> Mention:
    if target.table and target.table.key != "scalar":
        return Mention("table", target.table, "changes")
    return Mention("value", target.name, use)
