"""Between NumPy and Arrow, through their buffers: pyarrow's own conversions import pandas, which takes 0.2 s.

pyarrow is slow to import too, so this module is imported only for a file, a frame or many texts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from envdiff.base.arrays import Array
from envdiff.base.errors import EnvdiffError
from envdiff.base.machine import available_cores

Arrow: TypeAlias = Any  # an array, whole or in chunks
TEXT = pa.large_string()  # plain strings stop at 2 GB for an array
_TEXTS = (TEXT, pa.string(), pa.string_view())
_SAMPLE = 1 << 12

pa.set_cpu_count(min(pa.cpu_count(), available_cores()))


def from_numpy(values: Array) -> Arrow:
    """Numbers or booleans."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, pa.py_buffer(data)])


def to_numpy(array: Arrow, null: Any = 0) -> Array:
    """Numbers, booleans or dates, with no copy if they are in one piece and none is null."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), null).view(bool)
    kind = "f" if pa.types.is_floating(array.type) else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    dtype = np.dtype(f"{kind}{array.type.bit_width // 8}")
    if not len(array):
        return np.zeros(0, dtype)
    array = whole(
        array.fill_null(from_numpy(np.array([null], dtype)).view(array.type)[0]) if array.null_count else array
    )
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def holds_text(kind: Any) -> bool:
    return (kind.value_type if isinstance(kind, pa.DictionaryType) else kind) in _TEXTS


def chunks_of(array: Arrow) -> list[Arrow]:
    return array.chunks if isinstance(array, pa.ChunkedArray) else [array]


def whole(array: Arrow) -> Arrow:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else pa.concat_arrays(array.chunks or [pa.nulls(0, array.type)])


def from_strings(texts: Sequence[str]) -> Arrow:
    try:
        encoded = list(map(str.encode, texts))
    except UnicodeEncodeError as error:
        raise EnvdiffError(f"The text {error.object[:60]!a} is not valid Unicode: it has a lone surrogate.") from None
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return pa.Array.from_buffers(TEXT, len(texts), [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))])


def literal(text: str) -> Any:
    """A text as the argument of a compute function."""
    return from_strings([text])[0]


def literal_of(data: Any) -> Any:
    """A buffer of UTF-8 as one text."""
    return pa.Array.from_buffers(TEXT, 1, [None, pa.py_buffer(np.array([0, len(data)], np.int64)), data])[0]


def joined(*parts: Arrow | str, separator: str = "") -> Arrow:
    """Texts end to end, line by line."""
    return pc.binary_join_element_wise(*(literal(p) if isinstance(p, str) else p for p in (*parts, separator)))


def where(condition: Array, values: Arrow) -> Arrow:
    """Null where the condition fails."""
    return values if condition.all() else pc.if_else(from_numpy(condition), values, pa.nulls(1, values.type)[0])


def empty_as_null(texts: Arrow) -> Arrow:
    return where(lengths(texts) > 0, whole(texts))


def _ends_and_bytes(texts: Arrow) -> tuple[Array, Array]:
    texts = whole(texts)
    if not len(texts):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, ends, data = texts.buffers()
    return np.frombuffer(ends, np.int64, len(texts) + 1, 8 * texts.offset), np.frombuffer(data or b"", np.uint8)


def utf8(texts: Arrow) -> Array:
    """The bytes of all the texts, end to end."""
    ends, data = _ends_and_bytes(texts)
    return data[ends[0] : ends[-1]]


def has_byte(texts: Arrow, byte: bytes) -> bool:
    return bool((utf8(texts) == byte[0]).any())


def first_bytes(texts: Arrow) -> Array:
    """0 for an empty text."""
    ends, data = _ends_and_bytes(texts)
    return data.take(ends[:-1], mode="clip") * (ends[1:] > ends[:-1]) if len(data) else np.zeros(len(texts), np.uint8)


def last_bytes(texts: Arrow) -> Array:
    """Of texts that are not empty."""
    ends, data = _ends_and_bytes(texts)
    return data.take(ends[1:] - 1)


def lengths(texts: Any) -> Array:
    """In bytes, of an array's texts or of a scalar."""
    sizes = pc.binary_length(texts)
    return np.array(sizes.as_py()) if isinstance(sizes, pa.Scalar) else to_numpy(sizes)


def mostly_repeats(array: Arrow) -> bool:
    """Whether an even sample repeats itself, so that the distinct values are far fewer than the lines."""
    sample = whole(array).take(from_numpy(np.arange(0, len(array), len(array) // _SAMPLE + 1)))
    return len(pc.unique(sample)) < 0.95 * len(sample)


def factorized(array: Arrow) -> tuple[Array, Arrow]:
    """Each line's position among the distinct values, and those in order of appearance. A null is a value."""
    encoded = pc.dictionary_encode(whole(array), null_encoding="encode")
    return to_numpy(encoded.indices), encoded.dictionary


def sorted_distinct(texts: Arrow) -> tuple[Array, Arrow]:
    """Each text's position among the distinct ones, and those in order. UTF-8 sorts as code points do."""
    codes, texts = factorized(texts) if mostly_repeats(texts) else (slice(None), texts)
    order = pc.sort_indices(texts)
    ordered, is_new = texts.take(order), np.ones(len(texts), bool)
    is_new[1:] = to_numpy(pc.not_equal(ordered[1:], ordered[:-1]))
    ranks = np.empty(len(texts), np.int32)
    ranks[to_numpy(order).view(np.int64)] = np.cumsum(is_new, dtype=np.int32) - 1
    return ranks[codes], ordered if is_new.all() else ordered.filter(from_numpy(is_new))
