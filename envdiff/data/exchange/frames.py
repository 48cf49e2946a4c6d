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


def row_labels(value: Any) -> list[Any]:
    """An index with no name is no column, but it is where `frame.loc["Total"] = …` puts its label."""
    is_labelled = _is(value, "pandas", "DataFrame") and value.index.names == [None] and value.index.dtype.kind == "O"
    return [value.index] if is_labelled else []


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
            is_empty_text = dtype.name == "category" and kind == np.dtype(object) and not len(values)
            return _from_numpy(values.to_numpy(str if is_empty_text else None), copy)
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
        return _from_arrow(_chunked(values), copy)
    return list(values) if isinstance(values, Sequence) else _from_numpy(values, copy)


def _from_arrow(lines: Any, copy: bool) -> Any:
    import pyarrow as pa

    from envdiff.base.arrow import to_numpy

    is_plain = pa.types.is_integer(lines.type) or pa.types.is_floating(lines.type)
    if is_plain and lines.num_chunks == 1 and not lines.null_count:  # other numbers are copied as they are loaded
        return _from_numpy(to_numpy(lines), copy)
    return pa.chunked_array([pa.concat_arrays([each]) for each in lines.chunks], lines.type) if copy else lines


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
        plain = np.require(array, np.float64 if is_odd_float else array.dtype.newbyteorder("="), ["C", "A"])
    if np.may_share_memory(plain, array):
        plain = plain.copy() if copy else borrowed(plain)
    return Masked(plain, missing)


def _chunked(values: Any) -> Any:
    import pyarrow

    if isinstance(values, pyarrow.ChunkedArray):
        return values
    return pyarrow.chunked_array(values if hasattr(values, "__arrow_c_stream__") else [pyarrow.array(values)])


def _is(value: Any, library: str, *classes: str) -> bool:
    return any(isinstance(value, getattr(sys.modules.get(library), name, ())) for name in classes)


def _speaks_arrow(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
