"""Runs the statements of a checked script."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.fits import Fit
from envdiff.base.tiles import Tile
from envdiff.base.values import Column
from envdiff.check import tree
from envdiff.evaluate.blocks import prepare
from envdiff.evaluate.columns import Columns
from envdiff.evaluate.delta.provenance import traced
from envdiff.evaluate.exports import export
from envdiff.evaluate.files import write
from envdiff.evaluate.linking import cover, link, require_same_keys
from envdiff.evaluate.tables import make_table
from envdiff.evaluate.tiles import make_tile, write_tile
from envdiff.evaluate.wide import unpivot
from envdiff.fitting.context import Context
from envdiff.fitting.fit import fit
from envdiff.fitting.problem import Problem
from envdiff.tables.schema import SCALAR
from envdiff.tables.store import Store

if TYPE_CHECKING:
    from envdiff.data.files import PendingWrites


class Script(Columns):
    def __init__(self, store: Store, context: Context, before_fit: Callable[[Problem], None] | None = None) -> None:
        super().__init__(store, context)
        self.before_fit = before_fit
        self.outputs: list[Tile | Fit] = []
        self.writes: PendingWrites | None = None

    def run_to_end(self, block: tree.Block, writes: bool = True) -> list[Any]:
        """Returns the paths of the files written, which appear only now."""
        with np.errstate(all="ignore"):
            self.run(block)
        return self.writes.commit() if writes and self.writes else []

    def execute(self, statement: tree.Statement) -> None:
        try:
            with nullcontext() if self.in_function else traced(self.store, statement, self.outputs):
                self._execute(statement)
        except MemoryError:
            raise EnvdiffError("There is not enough memory for this.", statement.span) from None

    def _execute(self, statement: tree.Statement) -> None:
        match statement:
            case tree.Filter():
                self._filter(statement)
            case tree.Make():
                make_table(self, statement)
            case tree.Drop():
                self.store.drop(statement.table)
            case tree.Link():
                link(self, statement)
            case tree.SameKeys():
                require_same_keys(self, statement)
            case tree.Cover():
                cover(self, statement)
            case tree.Fit():
                self._fit(statement)
            case tree.Show():
                if statement.table is not SCALAR or self.store.kept(SCALAR) is None:
                    self._show(statement)
            case tree.Write():
                write(self, statement, self._pending())
            case _:
                super().execute(statement)

    def assign(self, statement: tree.Assign) -> None:
        if self.in_function:
            return super().assign(statement)
        columns = self.finite(statement.value, statement.targets[0].table)
        for variable, column in zip(statement.targets, columns, strict=True):
            self.store.assign(variable, column)
        return None

    def _compute(self, expression: tree.Expression) -> Column:
        return unpivot(self, expression) if isinstance(expression, tree.Unpivot) else super()._compute(expression)

    def _filter(self, statement: tree.Filter) -> None:
        store, count = self.store, len(self.store.filters)
        store.filters += ((statement.table, self.vector(statement.condition, statement.table).values),)
        if statement.periods and (days := store.kept(statement.table)) is not None:
            store.filters += tuple((each, store.any_of(days, statement.table, each)) for each in statement.periods)
        if statement.body is not None:
            self.run(statement.body)
            store.filters = store.filters[:count]
            for child, parent in statement.links_to_drop:
                store.unlink(child, parent)

    def _fit(self, block: tree.Fit) -> None:
        problem = prepare(self, block)
        if self.before_fit:
            self.before_fit(problem)
        record, columns = fit(problem)
        for variable, column in columns.items():
            self.store.assign(variable, column)
        self.outputs.append(record)
        export(self, block.exports)

    def _show(self, statement: tree.Show) -> None:
        self.outputs.append(tile := make_tile(self, statement))
        if statement.path:
            write_tile(self, statement.path, tile, self._pending())

    def _pending(self) -> PendingWrites:
        from envdiff.data.files import PendingWrites

        self.writes = self.writes or PendingWrites(self.context.data, self.store.headers_read)
        return self.writes
