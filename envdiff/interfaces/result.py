"""What a run gives back to Python."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from envdiff.base import fits, tiles
from envdiff.base.errors import EnvdiffError, suggest
from envdiff.base.tiles import TileItem
from envdiff.base.values import Array, Column
from envdiff.check.scope import Schema
from envdiff.interfaces.outputs import Fit, Tile, html_of, printable
from envdiff.tables.schema import SCALAR, Table, Variable
from envdiff.tables.store import Store

if TYPE_CHECKING:
    from envdiff.base.models import Contents
    from envdiff.interfaces.model import Model

NO_EXPORTS = (
    "A model computes the exports of a script, and this one has none. In the `autodiff` block, name what to predict: "
    "`export T.Fitted = …`."
)

_ON_THE_CLUSTER = "`{}` is large, so it stayed on the cluster. `write` it, or aggregate it in the script."


class ResultTable(dict[str, Array]):
    """A table's columns by header, as arrays of the caller's own. It is a `dict` since pandas asks for no less."""

    def __init__(self, name: str, columns: Mapping[str, Column]) -> None:
        super().__init__({header: _handed_out(column) for header, column in columns.items()})
        self.name = name
        self._tile = Tile("table", name, tuple(TileItem(header, column) for header, column in columns.items()))

    def __missing__(self, header: str) -> Array:
        for known, values in self.items():
            if known.lower() == str(header).lower():
                return values
        raise KeyError(f"The table `{self.name}` has no column `{header}`.{suggest(str(header), self)}")

    def __eq__(self, other: object) -> bool:
        return _same(self, other) if isinstance(other, Mapping) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"<ResultTable {self.name}: {_some(self)}; lines: {self._tile.lines:,}>"

    def _repr_html_(self) -> str:
        return html_of([self._tile])

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self)

    def to_polars(self) -> Any:
        import polars

        return polars.DataFrame(self)

    def to_arrow(self) -> Any:
        import pyarrow

        return pyarrow.table(dict(self))


class Result(Mapping[str, Any]):
    """The variables of a script, by names such as `"base"` or `"Stores.Lift"`, with its tiles and fits."""

    def __init__(
        self,
        schema: Schema,
        store: Store,
        outputs: Sequence[tiles.Tile | fits.Fit],
        files: Sequence[Path],
        model: Contents | EnvdiffError | None = None,
    ) -> None:
        self._schema, self._store, self._model = schema, store, model
        self.outputs = [printable(output) for output in outputs]
        self.tiles = [output for output in self.outputs if isinstance(output, Tile)]
        self.fits = [output for output in self.outputs if isinstance(output, Fit)]
        self.files = list(files)

    def __iter__(self) -> Iterator[str]:
        for table in self._schema.tables.values():
            yield from (name if table is SCALAR else f"{table.name}.{name}" for name in self._listed(table))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def __getitem__(self, name: str) -> Any:
        """A Python scalar, or a new NumPy array in table order."""
        if (found := self._find(str(name))) is None:
            raise KeyError(self._why_absent(str(name)))
        values = self._column(*found).to_numpy()
        return values.item() if found[0] is SCALAR else values

    def __eq__(self, other: object) -> bool:
        return _same(self, other) if isinstance(other, Mapping) else NotImplemented

    def __repr__(self) -> str:
        parts = {
            "scalars": list(self._listed(SCALAR)),
            "tables": self.tables,
            "tiles": [repr(tile.title) for tile in self.tiles],
            "fits": [fit.table for fit in self.fits],
        }
        return f"<Result: {'; '.join(f'{kind} {_some(names)}' for kind, names in parts.items() if names) or 'empty'}>"

    def _repr_html_(self) -> str | None:
        return html_of(self.outputs) if self.outputs else None

    @property
    def tables(self) -> list[str]:
        """The names that `table` takes, besides "Scalar"."""
        return [table.name for table in self._schema.tables.values() if table is not SCALAR]

    def table(self, name: str) -> ResultTable:
        table = self._schema.tables.get(name.lower())
        if table is None:
            hint = suggest(name, self.tables) or (f" It has {_some(self.tables)}." if self.tables else "")
            raise KeyError(f"The script has no table `{name}`.{hint}")
        if table not in self._store.sizes:
            raise KeyError(_ON_THE_CLUSTER.format(table.name))
        columns = {header: self._column(table, each) for header, each in self._listed(table).items()}
        return ResultTable(table.name, {header: self._store.full(each, table) for header, each in columns.items()})

    def model(self) -> Model:
        """What computes the script's exports on new data, without fitting."""
        from envdiff.interfaces.model import Model

        if self._model is None:
            raise EnvdiffError(NO_EXPORTS)
        if isinstance(self._model, EnvdiffError):
            raise EnvdiffError(self._model.message, self._model.span)
        return Model(self._model)

    def _place(self, name: str) -> tuple[Table | None, str]:
        table_name, dot, key = name.lower().partition(".")
        if table_name in self._schema.modules:
            inner, dot, column = key.partition(".")
            return (self._schema.tables.get(f"{table_name}.{inner}"), column) if dot else (SCALAR, name.lower())
        if dot:
            return self._schema.tables.get(table_name), key
        return self._schema.dimensions.get(table_name, SCALAR), table_name

    def _find(self, name: str) -> tuple[Table, Variable] | None:
        table, key = self._place(name)
        if table is None or table not in self._store.sizes:
            return None
        if (own := self._schema.variables.get((table, key))) and own in self._store.columns:
            return table, own
        for header, variable in self._listed(table).items():
            if header.lower() == key:
                return table, variable
        dimension = self._schema.dimensions.get(key)
        if dimension and len(dimension.key) == 1 and self._schema.links.reaches(table, dimension):
            return table, dimension.key[0]
        return None

    def _why_absent(self, name: str) -> str:
        table, key = self._place(name)
        if table and table not in self._store.sizes:
            return _ON_THE_CLUSTER.format(table.name)
        if table and (table, key) in self._schema.unusable:
            return self._schema.unusable[table, key]
        if name.lower() in self._schema.tables:
            return f'`{name}` is a table. Ask for `.table("{name}")`, or for one of its columns.'
        return f"The script has no variable `{name}`.{suggest(name, self)}"

    def _listed(self, table: Table) -> dict[str, Variable]:
        listed = self._schema.listed_columns(table).items() if table in self._store.sizes else ()
        return {name: each for name, each in listed if each in self._store.columns or each in table.key}

    def _column(self, table: Table, variable: Variable) -> Column:
        column = self._store.spread(self._store.column(variable), variable.table, table)
        return column if table is SCALAR else self._store.visible(column, table)


def _handed_out(column: Column) -> Array:
    values = column.to_numpy()
    return values.astype(str) if values.dtype == object and not len(values) else values  # or its type would be lost


def _same(one: Mapping[str, Any], other: Mapping[Any, Any]) -> bool:
    return set(one) == set(other) and all(np.array_equal(one[name], other[name]) for name in one)


def _some(names: Iterable[str], most: int = 12) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
