"""Finds the columns of a dict or a data frame. No frame library is imported: who passes a frame has loaded its own."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from envdiff.errors import EnvdiffError
from envdiff.exchange.cells import TYPES_CURE, Cells, Unfit, from_array, from_codes, from_objects


def columns_of(name: str, value: Any) -> list[tuple[Any, Any]] | None:
    """The headers and columns of a table, or None if the value is not one."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, np.ndarray) and value.dtype.names:
        return [(header, value[header]) for header in value.dtype.names]
    if _is(value, "pandas", "DataFrame"):
        levels = [(level, header) for level, header in enumerate(value.index.names) if header is not None]
        index = [(header, value.index.get_level_values(level)) for level, header in levels if header not in value]
        return [*index, *value.items()]
    if _is(value, "polars", "DataFrame"):  # column by column, since one that Arrow lacks would spoil the stream
        return [(column.name, column) for column in value.get_columns()]
    if _is(value, "polars", "LazyFrame"):
        raise EnvdiffError(f"The input `{name}` is a LazyFrame. Call `.collect()` on it first.")
    if _speaks_arrow(value) and not _is(value, "pandas", "Series", "Index") and not _is(value, "polars", "Series"):
        from envdiff.exchange import arrow

        return arrow.columns_of(name, value)
    return None


def is_column(value: Any) -> bool:
    if isinstance(value, str | bytes | np.generic) or getattr(value, "ndim", 1) == 0:
        return False
    is_array = hasattr(value, "__array__") or _speaks_arrow(value)
    return isinstance(value, Sequence) or (is_array and hasattr(value, "__len__"))


def cells_of(values: Any) -> Cells:
    if isinstance(values, np.ndarray):
        is_masked = type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray)  # `np.ma` loads slowly
        return from_array(np.asarray(values), np.ma.getmaskarray(values) if is_masked else None)
    if _is(values, "pandas", "Series", "Index"):
        return _from_pandas(values)
    if _is(values, "pandas.api.extensions", "ExtensionArray"):
        return _from_pandas(sys.modules["pandas"].Series(values))
    if _is(values, "polars", "Series") and str(values.dtype) in ("Int128", "UInt128", "Object"):  # not in Arrow
        return from_objects(values.to_list())
    if _speaks_arrow(values):
        from envdiff.exchange import arrow

        return arrow.cells_of(values)
    if isinstance(values, Sequence):
        return from_objects(values if isinstance(values, list) else list(values))
    return from_array(np.asarray(values))


def _from_pandas(series: Any) -> Cells:
    """Not through Arrow, for which pandas needs pyarrow."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return from_array(series.to_numpy())
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        return from_array(
            series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0)), np.array(series.isna())
        )
    if dtype.name == "category":
        return from_codes(series.array.codes, dtype.categories.to_numpy())
    try:
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError):
        raise Unfit(f"the unsupported type `{dtype}`", TYPES_CURE) from None
    return from_codes(codes, distinct.to_numpy(object))


def _is(value: Any, library: str, *classes: str) -> bool:
    return any(isinstance(value, getattr(sys.modules.get(library), name, ())) for name in classes)


def _speaks_arrow(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
