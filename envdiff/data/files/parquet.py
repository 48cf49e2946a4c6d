"""Parquet, which stays on the disk: columns are fetched from it a slice at a time."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from envdiff.base.values import CALENDAR_TYPES, Array, Column, Type
from envdiff.data.files import headers
from envdiff.data.files.cells import Cells, connected, file_literal, literal, reason
from envdiff.data.files.request import Request

_EXPRESSIONS = {Type.NUMBER: "{}::DOUBLE", Type.BOOLEAN: "{}", Type.TEXT: "{}::VARCHAR"}
_DATE = "DATE '1970-01-01' + {}"


def read(request: Request, database: Any) -> Cells:
    database.execute("SET parquet_metadata_cache = true")
    path = file_literal(request.path)
    relation = database.sql(f"FROM read_parquet({path}, hive_partitioning = false)")
    positions = headers.positions(request, relation.columns)
    for field, position in zip(request.fields, positions, strict=True):
        if (kind := relation.types[position].id) in ("list", "array", "struct", "map", "union"):
            raise request.error(f"each cell holds a {kind}, not one {field.type}.", field=field)

    # Columns are renamed by position, so that their own names stay out of the query.
    names = ", ".join(f"f{position}" for position in range(len(relation.columns)))
    scan = f"read_parquet({path}, hive_partitioning = false, binary_as_string = true) AS file({names})"
    columns = ", ".join(f"f{position} AS c{column}" for column, position in enumerate(positions))
    database.execute(f"CREATE VIEW cells AS SELECT file_row_number AS line, {columns} FROM {scan}")
    return Cells(request, database, lambda line: f"row {line + 1}")


def write(path: Path, columns: Mapping[str, Column]) -> None:
    """Numbers are stored as doubles, and a week or a month as its first day."""
    import duckdb

    arrays = {f"c{position}": _stored(column) for position, column in enumerate(columns.values())}
    items = ", ".join(
        f"{_EXPRESSIONS.get(column.type, _DATE).format(key)} AS {_identifier(label)}"
        for key, (label, column) in zip(arrays, columns.items(), strict=True)
    )
    try:
        with connected() as database:
            database.register("lines", arrays)
            database.execute(
                f"COPY (SELECT {items} FROM lines) TO {literal(str(path))} (FORMAT parquet, USE_TMP_FILE false)"
            )
    except duckdb.Error as error:
        raise OSError(reason(error).rpartition(": ")[2]) from None


def _stored(column: Column) -> Array:
    if column.type in CALENDAR_TYPES:
        return column.to_numpy().astype(np.int32)
    return column.to_numpy() if column.type is Type.TEXT else np.ascontiguousarray(column.values)


def _identifier(label: str) -> str:
    return '"' + (label.replace('"', '""').replace("\0", "") or " ") + '"'
