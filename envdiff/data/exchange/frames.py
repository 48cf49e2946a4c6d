"""Finds the columns of a dict or a data frame. Who passes a frame has loaded its library, and needs no other."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.data.exchange.cells import TYPES_CURE, Cells, Unfit, from_array, from_codes, from_objects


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
    if _is(value, "polars", "DataFrame"):
        return [(column.name, column) for column in value.get_columns()]
    if _is(value, "polars", "LazyFrame"):
        raise EnvdiffError(f"The input `{name}` is a LazyFrame. Call `.collect()` on it first.")
    if _speaks_arrow(value) and not _is(value, "pandas", "Series", "Index") and not _is(value, "polars", "Series"):
        return _arrow().columns_of(name, value)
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
    if _is(values, "polars", "Series"):
        return _from_polars(values)
    if _speaks_arrow(values):
        return _arrow().cells_of(values)
    if isinstance(values, Sequence):
        return from_objects(values if isinstance(values, list) else list(values))
    return from_array(np.asarray(values))


def _from_pandas(series: Any) -> Cells:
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


def _from_polars(series: Any) -> Cells:
    polars, dtype = sys.modules["polars"], series.dtype
    if dtype in (polars.String, polars.Categorical, polars.Enum):
        lines, texts = series.to_frame().lazy(), polars.first()  # lazily, Polars uses all cores
        distinct = lines.unique().drop_nulls().collect().to_series().cast(polars.String)
        codes = lines.select(texts.cast(polars.Enum(distinct)).to_physical().cast(polars.Int32).fill_null(-1))
        return from_codes(codes.collect().to_series().to_numpy(), distinct.to_numpy())
    if dtype == polars.Datetime:
        series = series.dt.replace_time_zone(None)  # midnight is that of the column's own zone
    if dtype in (polars.Date, polars.Datetime) or dtype.is_float():
        return from_array(series.to_numpy())  # a null becomes NaT or NaN
    if dtype in (polars.Int128, polars.UInt128) or not (dtype.is_integer() or dtype == polars.Boolean):
        return from_objects(series.to_list())
    return from_array(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())


def _arrow() -> ModuleType:
    try:
        from envdiff.data.exchange import arrow
    except ImportError:
        raise EnvdiffError("An input is Arrow data, which needs pyarrow: `pip install pyarrow`.") from None
    return arrow


def _is(value: Any, library: str, *classes: str) -> bool:
    return any(isinstance(value, getattr(sys.modules.get(library), name, ())) for name in classes)


def _speaks_arrow(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
