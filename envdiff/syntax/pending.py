"""Refuses the syntax that parses but that no module of the checker reads yet."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envdiff.base.errors import EnvdiffError, Span
from envdiff.syntax import ast

_NODES = {
    ast.Penalize: "`penalize`", ast.Export: "`export`", ast.Public: "`export` and modules",
    ast.Import: "`import` and modules", ast.MonteCarlo: "`montecarlo`", ast.Sample: "`sample`",
    ast.Process: "`def process`", ast.State: "`keep name = start`", ast.Walk: "`each` and `for` as statements",
    ast.ListLoop: "`loop` over a list", ast.Window: "`over`", ast.Descending: "`desc` in a list",
    ast.EnumValue: "`enum<<E>>`",
}  # fmt: skip


def _uses(node: Any) -> Iterator[tuple[str, str, Span]]:
    """A feature, the pattern that its check would hold, and its place."""
    if type(node) in _NODES:
        yield _NODES[type(node)], rf"ast\.{type(node).__name__}\b", node.span
    if isinstance(node, ast.Params) and node.law:
        yield "random effects", r"\.law\b", node.law.span
    if isinstance(node, ast.Write) and node.options:
        yield "the options of `write`", r"write\.options", node.options[0].span
    if isinstance(node, ast.Write) and node.order_by:
        yield "`order by` in `write`", r"write\.order_by", node.order_by[0][0].span
    if isinstance(node, ast.Show) and node.options:
        yield f"`{node.options[0].name.text}:` on a tile", r"show\.options", node.options[0].span
    if isinstance(node, ast.Show) and node.group_into:
        yield "`group into`", r"\.group_into", node.group_into.span
    if isinstance(node, ast.Item) and node.where:
        yield "`where` on an item", r"item\.where", node.where.span
    if isinstance(node, ast.Grouping) and node.picker:
        yield f"`{node.picker.text} by`", r"picker", node.picker.span
    if isinstance(node, ast.Each) and node.when:
        yield "`when` on `each` and `for`", r"each\.when", node.when.span
    if isinstance(node, ast.Each) and node.counter:
        yield "`for` over a range", r"each\.counter", node.counter[0].span


def refuse_pending(script: ast.Block) -> None:
    for feature, pattern, span in (use for node in ast.nodes_of(script) for use in _uses(node)):
        modules = (Path(__file__).parents[1] / "check").rglob("*.py")
        if not any(re.search(pattern, module.read_text("utf-8")) for module in modules):
            raise EnvdiffError(f"envdiff does not support this feature yet: {feature}.", span)
