"""Checked statements that make and link tables."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from envdiff.base.errors import Span
from envdiff.check.tree.expressions import Expression, Tables
from envdiff.check.tree.files import File, Given
from envdiff.tables.schema import Table, Variable


class Rows(NamedTuple):
    columns: tuple[Variable, ...]
    rows: tuple[tuple[Table, tuple[Expression, ...]], ...]  # a row of vectors gives one line for each of theirs


class Range(NamedTuple):
    parent: Table
    length: Expression
    column: Variable


class Grouping(NamedTuple):
    source: Table
    keys: tuple[Expression, ...]
    columns: tuple[Variable, ...]
    links: tuple[tuple[Table, Variable], ...]  # the tables whose dimension is one of the keys


class Subset(NamedTuple):
    source: Table
    condition: Expression


class Cross(NamedTuple):
    pass


Form: TypeAlias = Rows | Range | Grouping | Subset | Cross | Given | File


class Make(NamedTuple):
    span: Span
    table: Table
    form: Form
    largest: float | None = None


class Drop(NamedTuple):
    span: Span
    table: Table


class Link(NamedTuple):
    span: Span
    child: Table
    parent: Table
    keys: tuple[Expression, ...]


class SameKeys(NamedTuple):
    """A column named as a dimension must hold that dimension's keys."""

    span: Span
    table: Table
    value: Expression
    dimension: Variable


class Cover(NamedTuple):
    """Makes the calendar tables, or lengthens them, to hold these dates, weeks or months."""

    span: Span
    calendar: Tables
    table: Table
    moments: tuple[Expression, ...]
