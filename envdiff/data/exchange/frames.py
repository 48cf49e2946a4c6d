"""Finds the columns of a dict or a data frame, each as NumPy values, an Arrow array or a list of objects."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.data.cells.request import BadCell, Masked, unsupported
from envdiff.data.exchange.borrowing import borrowed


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
    if not _speaks_arrow(value) or _is(value, "pandas", "Series", "Index") or _is(value, "polars", "Series"):
        return None
    try:
        lines = _chunked(value)
    except Exception as error:  # the stream runs its producer's code, which may raise anything
        raise EnvdiffError(f"The input `{name}` cannot be read as Arrow data: {error}") from error
    is_table = sys.modules["pyarrow"].types.is_struct(lines.type)
    return list(zip((field.name for field in lines.type), lines.flatten(), strict=True)) if is_table else None


def is_column(value: Any) -> bool:
    if isinstance(value, str | bytes | np.generic) or getattr(value, "ndim", 1) == 0:
        return False
    is_array = hasattr(value, "__array__") or _speaks_arrow(value)
    return isinstance(value, Sequence) or (is_array and hasattr(value, "__len__"))


def cells_of(values: Any, copy: bool) -> Any:
    """They share the caller's memory, unless `copy` is set."""
    if _is(values, "pandas.api.extensions", "ExtensionArray"):
        values = sys.modules["pandas"].Series(values)
    if _is(values, "pandas", "Series", "Index"):
        dtype = values.dtype
        kind = dtype.categories.dtype if dtype.name == "category" else dtype
        if isinstance(dtype, np.dtype) or kind == np.dtype(object):
            return _from_numpy(values.to_numpy(), copy)
        if getattr(dtype, "storage", "") == "python" and values.count():  # such strings may not be valid Unicode
            return values.tolist()
        import pyarrow

        try:
            values = pyarrow.array(values)
        except (pyarrow.ArrowException, TypeError):  # as for a sparse column
            return values.tolist()
    elif _is(values, "polars", "Series"):
        if any(name in str(values.dtype) for name in ("Object", "Int128")):  # which Arrow lacks
            return values.to_list()
        if (values.dtype.is_float() or values.dtype.is_integer()) and not values.null_count():
            return _from_numpy(values.to_numpy(), copy)
    if _speaks_arrow(values):
        lines, arrow = _chunked(values), sys.modules["pyarrow"]
        return (
            arrow.chunked_array([arrow.concat_arrays([each]) for each in lines.chunks], lines.type) if copy else lines
        )
    return list(values) if isinstance(values, Sequence) else _from_numpy(values, copy)


def _from_numpy(values: Any, copy: bool) -> Any:
    is_masked = type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray)  # `np.ma` loads slowly
    array, missing = np.asarray(values), np.ma.getmaskarray(values).copy() if is_masked else None
    if array.ndim != 1:
        return BadCell(None, f"it has {array.ndim} dimensions. Give each of its columns a name of its own.")
    if array.dtype.kind in "UT" and not len(array):  # as a list, it would have no type
        from envdiff.base.arrow import from_strings

        return from_strings([])
    if array.dtype.kind in "OUT":
        return (values if is_masked else array).tolist()
    if array.dtype.kind not in "biufM":
        return unsupported(str(array.dtype), array.dtype.kind == "m")
    is_odd_float = array.dtype.kind == "f" and array.itemsize not in (4, 8)
    with np.errstate(all="ignore"):
        array = np.require(array, np.float64 if is_odd_float else array.dtype.newbyteorder("="), ["C", "A"])
    return Masked(array.copy() if copy else borrowed(array), missing)


def _chunked(values: Any) -> Any:
    import pyarrow

    if isinstance(values, pyarrow.ChunkedArray):
        return values
    return pyarrow.chunked_array(values if hasattr(values, "__arrow_c_stream__") else [pyarrow.array(values)])


def _is(value: Any, library: str, *classes: str) -> bool:
    return any(isinstance(value, getattr(sys.modules.get(library), name, ())) for name in classes)


def _speaks_arrow(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
