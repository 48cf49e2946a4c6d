"""Columns from Arrow's C interface, which pyarrow, DuckDB and others speak."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow
from pyarrow import types

from envdiff.base.errors import EnvdiffError
from envdiff.data.exchange.cells import LONGEST_INTEGER, TYPES_CURE, Cells, Unfit, from_array, from_codes, from_objects


def columns_of(name: str, value: Any) -> list[tuple[Any, Any]] | None:
    """None for a stream of plain values, which is a column and not a table."""
    try:
        lines = _chunked(value)
    except Exception as error:  # the stream runs its producer's code, which may raise anything
        raise EnvdiffError(f"The input `{name}` cannot be read as Arrow data: {error}") from error
    return list(zip(lines.type.names, lines.flatten(), strict=True)) if types.is_struct(lines.type) else None


def cells_of(values: Any) -> Cells:
    lines = _chunked(values)
    type_ = lines.type
    if types.is_string(type_) or types.is_large_string(type_) or types.is_string_view(type_):
        return _coded(lines.dictionary_encode())
    if types.is_dictionary(type_):
        return _coded(lines)
    if types.is_decimal(type_):
        cells = cells_of(lines.cast(pyarrow.large_string()).cast(pyarrow.float64()))  # through text, to round once
        return from_objects(lines.to_pylist()) if (abs(cells.column.values) >= LONGEST_INTEGER).any() else cells
    if types.is_null(type_):
        return from_array(np.full(len(lines), np.nan))
    if types.is_timestamp(type_) and type_.tz:
        from pyarrow.compute import local_timestamp

        lines = local_timestamp(lines)  # midnight is that of the column's own zone
    if types.is_timestamp(type_) or types.is_date(type_) or types.is_floating(type_):
        return from_array(lines.to_numpy())  # a null becomes NaT or NaN
    if not (types.is_integer(type_) or types.is_boolean(type_)):
        raise Unfit(f"the unsupported type `{type_}`", TYPES_CURE)
    if not lines.null_count:
        return from_array(lines.to_numpy())
    return from_array(lines.fill_null(pyarrow.scalar(0).cast(type_)).to_numpy(), lines.is_null().to_numpy())


def _chunked(values: Any) -> Any:
    return pyarrow.chunked_array(values if hasattr(values, "__arrow_c_stream__") else [pyarrow.array(values)])


def _coded(lines: Any) -> Cells:
    array = lines.combine_chunks()
    codes, distinct = array.indices.cast(pyarrow.int32()).fill_null(-1).to_numpy(), array.dictionary.to_pylist()
    return from_codes(codes, np.fromiter(distinct, object, len(distinct)))
