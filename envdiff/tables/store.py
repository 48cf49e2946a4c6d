"""The data of a run: each table's size, its columns, its links upstream, and the filters in force."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from envdiff.base.blockwise import gather
from envdiff.base.values import Array, Column, Type, chosen, index_dtype, zero
from envdiff.tables.schema import LINE_NUMBER, SCALAR, Links, Table, Variable


@dataclass(eq=False, repr=False)
class Store:
    links: Links = field(default_factory=Links)
    sizes: dict[Table, int] = field(default_factory=lambda: {SCALAR: 1})
    columns: dict[Variable, Column] = field(default_factory=dict)
    pointers: dict[tuple[Table, Table], Array] = field(default_factory=dict)  # each child line's line in the parent
    filters: tuple[tuple[Table, Array], ...] = ()
    draws: int = 0  # how many random streams have been used
    headers_read: dict[Path, list[str]] = field(default_factory=dict)  # of each file
    provenance: Mapping[Variable, Any] = field(default_factory=dict)  # how columns came from fits, for `stderr`

    def copy(self) -> Store:
        return replace(
            self,
            sizes=dict(self.sizes),
            columns=dict(self.columns),
            pointers=dict(self.pointers),
            headers_read=dict(self.headers_read),
        )

    def add_table(self, table: Table, size: int) -> None:
        self.links = self.links.with_table(table)
        self.sizes[table] = size

    def link(self, child: Table, parent: Table, lines: Array) -> None:
        self.links = self.links.with_link(child, parent)
        self.pointers[child, parent] = lines.astype(index_dtype(self.sizes[parent]), copy=False)

    def unlink(self, child: Table, parent: Table) -> None:
        self.links = self.links.without_link(child, parent)
        del self.pointers[child, parent]

    def drop(self, table: Table) -> None:
        self.links = self.links.without_table(table)
        for variable in [each for each in self.columns if each.table is table]:
            del self.columns[variable]
        self.pointers = {ends: lines for ends, lines in self.pointers.items() if table not in ends}
        self.filters = tuple(each for each in self.filters if each[0] is not table)

    def column(self, variable: Variable) -> Column:
        if variable.key == LINE_NUMBER:
            return Column(Type.NUMBER, np.arange(1, self.sizes[variable.table] + 1, dtype=np.int32))
        return self.columns[variable]

    def assign(self, variable: Variable, column: Column) -> None:
        """Lines that are filtered out keep their old value, or get the type's zero."""
        if (kept := self.kept(variable.table)) is not None:
            column = chosen(
                kept[0] if variable.table is SCALAR else kept, column, self.columns.get(variable, zero(variable.type))
            )
        self.columns[variable] = column if variable.table is SCALAR else self.full(column, variable.table)

    def key_columns(self, table: Table) -> list[Column]:
        return [self.spread(self.column(part), part.table, table) for part in table.key]

    def lines(self, child: Table, ancestor: Table) -> Array:
        """For each line of `child`, its line in a table upstream."""
        if (child, ancestor) in self.pointers:
            return self.pointers[child, ancestor]
        if ancestor is SCALAR:
            return np.zeros(self.sizes[child], np.int8)
        size = self.sizes[ancestor]
        if self.links.routes((child,))[ancestor] is None:
            rows, columns = (self.lines(child, side) for side in ancestor.sides)
            return rows.astype(np.int32) * self.sizes[ancestor.sides[1]] + columns
        return self.broadcast(np.arange(size, dtype=index_dtype(size)), ancestor, child)

    def broadcast(self, values: Array, source: Table, target: Table) -> Array:
        """The values of `source` on the lines of a table downstream. A scalar stays one."""
        routes = self.links.routes((target,))
        while source is not target and values.ndim:
            child = routes[source]
            if child is None:
                return gather(values, self.lines(target, source))
            if source not in child.sides:
                values = gather(values, self.pointers[child, source])
            elif source is child.sides[0]:
                values = np.repeat(values, self.sizes[child.sides[1]])
            else:
                values = np.tile(values, self.sizes[child.sides[0]])
            source = child
        return values

    def spread(self, column: Column, source: Table, target: Table) -> Column:
        return column if source is target else column.moved(lambda held: self.broadcast(held, source, target))

    def any_of(self, marks: Array, child: Table, ancestor: Table) -> Array:
        """Which lines of a table upstream have a marked line of `child`."""
        return np.bincount(self.lines(child, ancestor)[marks], minlength=self.sizes[ancestor]) > 0

    def full(self, column: Column, table: Table) -> Column:
        """A scalar repeated on each line of the table, or the vector itself."""
        return column.moved(lambda held: np.full(self.sizes[table], held)) if column.is_scalar else column

    def kept(self, table: Table) -> Array | None:
        """Which lines the filters keep, or None if they keep all."""
        kept, size = None, self.sizes[table]
        for source, mask in self.filters:
            if self.links.reaches(table, source) and not mask.all():
                mask = np.broadcast_to(mask if source is SCALAR else self.broadcast(mask, source, table), size)
                kept = mask if kept is None else kept & mask
        return kept

    def kept_lines(self, table: Table) -> Array | None:
        kept = self.kept(table)
        return None if kept is None else np.flatnonzero(kept)

    def visible(self, column: Column, table: Table) -> Column:
        """The column on the kept lines."""
        kept = self.kept(table)
        return self.full(column, table).take(slice(None) if kept is None else kept)
