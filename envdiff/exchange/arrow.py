"""Columns to and from Arrow's C interface, which Polars, pyarrow, DuckDB and others speak."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from arro3 import compute, core
from arro3.core import DataType

from envdiff.errors import EnvdiffError
from envdiff.exchange.cells import LONGEST_INTEGER, TYPES_CURE, Cells, Unfit, from_array, from_codes, from_objects
from envdiff.values import Array


def columns_of(name: str, value: Any) -> list[tuple[Any, Any]] | None:
    """None for a stream of plain values, which is a column and not a table."""
    try:
        lines = core.ChunkedArray.from_arrow(value)
    except Exception as error:  # the stream runs its producer's code, which may raise anything
        raise EnvdiffError(f"The input `{name}` cannot be read as Arrow data: {error}") from error
    if not DataType.is_struct(lines.type):
        return None
    return [
        (field.name, core.ChunkedArray([core.struct_field(chunk, position) for chunk in lines.chunks], field.type))
        for position, field in enumerate(lines.type.fields)
    ]


def cells_of(values: Any) -> Cells:
    chunked = core.ChunkedArray.from_arrow(values)
    if chunked.null_count == len(chunked) and not _is_text(chunked.type) and not DataType.is_date(chunked.type):
        return from_array(np.zeros(len(chunked)), np.ones(len(chunked), bool))
    array = chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()
    if _is_text(array.type):
        array = array.cast(DataType.dictionary(DataType.int32(), DataType.large_string()))
    type_, missing = array.type, compute.is_null(array).to_numpy() if array.null_count else None

    if DataType.is_dictionary(type_):
        codes = _plain(core.dictionary_indices(array).cast(DataType.int32()), missing, -1)
        distinct = core.dictionary_dictionary(array).to_pylist()
        return from_codes(codes, np.fromiter(distinct, object, len(distinct)))
    if DataType.is_decimal(type_):
        numbers = _plain(array.cast(DataType.large_string()).cast(DataType.float64()), missing)  # text rounds once
        return from_array(numbers, missing) if abs(numbers).max() < LONGEST_INTEGER else from_objects(array.to_pylist())
    if DataType.is_timestamp(type_) and type_.tz:
        return from_objects(array.to_pylist())  # midnight is that of the column's own zone
    if DataType.is_timestamp(type_) or DataType.is_date(type_):
        unit = "D" if DataType.is_date32(type_) else type_.time_unit or "ms"
        return from_array(_plain(array.cast(DataType.int64()), missing).view(f"datetime64[{unit}]"), missing)
    if DataType.is_numeric(type_) or DataType.is_boolean(type_):
        return from_array(_plain(array, missing), missing)
    name = repr(type_).strip().removeprefix("arro3.core.DataType<").removesuffix(">")
    raise Unfit(f"the unsupported type `{name}`", TYPES_CURE)


def stream_of(columns: Mapping[str, Array], requested_schema: object) -> object:
    table = core.Table.from_pydict({header: _exported(values) for header, values in columns.items()})
    return table.__arrow_c_stream__(requested_schema)


def _exported(values: Array) -> core.Array:
    if values.dtype.kind in "OU":
        return core.Array(values.tolist(), DataType.large_string())
    if values.dtype.kind == "M":
        return core.Array.from_numpy(values.astype("datetime64[D]").astype(np.int32)).cast(DataType.date32())
    return core.Array.from_numpy(values)


def _is_text(type_: DataType) -> bool:
    return DataType.is_string(type_) or DataType.is_large_string(type_) or DataType.is_string_view(type_)


def _plain(array: core.Array, missing: Array | None, filler: int = 0) -> Array:
    """NumPy has no nulls, so the filler takes their place."""
    if missing is None:
        return array.to_numpy()
    present = compute.filter(array, compute.is_not_null(array)).to_numpy()
    values = np.full(len(array), filler, present.dtype)
    values[~missing] = present
    return values
