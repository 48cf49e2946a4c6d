"""Which lines' values matter. A fault on any other, filtered out or in a branch not taken, is no error."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.tables.schema import Table
from envdiff.tables.store import Store


class Demand(NamedTuple):
    """The lines of `table` that meet the condition and that the outer demand needs. Worked out only on a fault."""

    table: Table
    condition: Array = np.array(True)
    outer: Demand | None = None

    def on(self, table: Table, store: Store) -> Array:
        own = np.broadcast_to(self.condition, store.sizes[self.table])
        if self.outer:
            own = own & self.outer.on(self.table, store)
        if (kept := store.kept(self.table)) is not None:
            own = own & kept
        if table is self.table:
            return own
        if store.links.reaches(self.table, table):
            return store.any_of(own, self.table, table)
        if store.links.reaches(table, self.table):
            return own[store.lines(table, self.table)]
        return np.full(store.sizes[table], own.any())
