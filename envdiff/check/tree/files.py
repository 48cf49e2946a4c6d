"""Checked `read` and `write`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from envdiff.base.errors import Span
from envdiff.base.values import Column
from envdiff.check.tree.expressions import Expression
from envdiff.check.tree.tiles import Item
from envdiff.tables.schema import Table, Variable

if TYPE_CHECKING:
    from envdiff.data.files import Field, Option


class Given(NamedTuple):
    size: int
    columns: dict[Variable, Column]


class File(NamedTuple):
    path: Expression
    options: tuple[Option, ...]
    fields: dict[Variable, Field]


class Write(NamedTuple):
    span: Span
    path: Expression
    table: Table
    items: tuple[Item, ...]
