"""Checked `read` and `write`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from envdiff.base.errors import Span
from envdiff.base.values import Column
from envdiff.check.tree.expressions import Expression
from envdiff.check.tree.tiles import Item
from envdiff.tables.schema import Table, Variable

if TYPE_CHECKING:
    from envdiff.data.cells.loading import Loaded
    from envdiff.data.files import Field, Option


class Given(NamedTuple):
    size: int
    columns: dict[Variable, Column]


class File(NamedTuple):
    path: Expression
    options: tuple[Option, ...]
    fields: dict[Variable, Field]
    marks: dict[Variable, Variable]  # for each column with `?`, the one that tells its missing cells

    def columns(self, loaded: Sequence[Loaded]) -> dict[Variable, Column]:
        read = dict(zip(self.fields, loaded, strict=True))
        marks = {self.marks[variable]: each.missing for variable, each in read.items() if each.missing is not None}
        return {variable: each.column for variable, each in read.items()} | marks


class Write(NamedTuple):
    span: Span
    path: Expression
    table: Table
    items: tuple[Item, ...]
    options: tuple[Option, ...]
    order: tuple[tuple[Expression, bool], ...]  # each key, and whether it descends
