"""What a run gives back to Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from envdiff.check.scope import Schema
from envdiff.errors import suggest
from envdiff.outputs import Fit, Tile
from envdiff.tables.schema import SCALAR, Table, Variable
from envdiff.tables.store import Store
from envdiff.values import Array, Column


class Result(Mapping[str, Any]):
    """The variables of a script, by names such as `"base"` or `"Stores.Lift"`, with its tiles and fits."""

    def __init__(self, schema: Schema, store: Store, outputs: Sequence[Tile | Fit], files: Sequence[Path]) -> None:
        self._schema, self._store = schema, store
        self.outputs = list(outputs)
        self.tiles = [output for output in outputs if isinstance(output, Tile)]
        self.fits = [output for output in outputs if isinstance(output, Fit)]
        self.files = list(files)

    def __iter__(self) -> Iterator[str]:
        for table in self._schema.tables.values():
            yield from (name if table is SCALAR else f"{table.name}.{name}" for name in self._listed(table))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        """A Python scalar, or a NumPy array in table order."""
        schema = self._schema
        table_name, _, key = name.lower().rpartition(".")
        dimension = schema.dimensions.get(key)
        table = schema.tables.get(table_name) if table_name else dimension or SCALAR
        variable = {listed.lower(): each for listed, each in self._listed(table).items()}.get(key) if table else None
        if table and not variable and dimension and len(dimension.key) == 1 and schema.links.reaches(table, dimension):
            variable = dimension.key[0]
        if table is None or variable is None:
            problem = schema.unusable.get((table or SCALAR, key))
            raise KeyError(problem or f"The script has no variable `{name}`.{suggest(name, self)}")
        values = self._column(table, variable).to_numpy()
        return values.item() if table is SCALAR else values

    def table(self, name: str) -> dict[str, Array]:
        table = self._schema.tables.get(name.lower())
        if table is None:
            names = (table.name for table in self._schema.tables.values())
            raise KeyError(f"The script has no table `{name}`.{suggest(name, names)}")
        return {header: self._column(table, each).to_numpy() for header, each in self._listed(table).items()}

    def _listed(self, table: Table) -> dict[str, Variable]:
        listed = self._schema.listed_columns(table).items()
        return {name: each for name, each in listed if each in self._store.columns or each in table.key}

    def _column(self, table: Table, variable: Variable) -> Column:
        column = self._store.spread(self._store.column(variable), variable.table, table)
        return column if table is SCALAR else self._store.visible(column, table)
