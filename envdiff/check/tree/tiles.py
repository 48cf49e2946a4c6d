"""A checked `show`."""

from __future__ import annotations

from typing import NamedTuple

from envdiff.base.errors import Span
from envdiff.base.tiles import Area, Role
from envdiff.check.tree.expressions import Expression
from envdiff.tables.schema import Table


class Item(NamedTuple):
    label: Expression
    value: Expression
    style: dict[str, str]
    role: Role = "value"
    where: Expression | None = None


class Show(NamedTuple):
    span: Span
    kind: str
    title: Expression
    table: Table
    items: tuple[Item, ...]
    area: Area | None = None
    style: dict[str, str] | None = None
    order: tuple[tuple[Expression, bool], ...] = ()
    limit: Expression | None = None
    path: Expression | None = None  # of the option `write:`
    warnings: tuple[str, ...] = ()
