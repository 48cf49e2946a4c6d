"""From any Arrow array to one of two forms: NumPy values that suit the declared type, or else text."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from envdiff.base import arrow
from envdiff.base.arrow import TEXT, Arrow, from_numpy, holds_text, joined, to_numpy, where, whole
from envdiff.base.values import Array, Column, Type
from envdiff.data.cells import stored
from envdiff.data.cells.request import BadCell, Masked, unsupported
from envdiff.library.text_kernels import spelled

_HEAD_LINES = 1 << 16
_SAFE_DIGITS = 15  # a float keeps any decimal of as many


def natural_type(kind: pa.DataType) -> Type:
    """For a column that no `read` declares."""
    if types.is_dictionary(kind):
        return natural_type(kind.value_type)
    if holds_text(kind) or getattr(kind, "extension_name", "") == "arrow.uuid":
        return Type.TEXT
    if types.is_decimal(kind) or types.is_null(kind):
        return Type.NUMBER
    if type_ := stored.TYPE_OF_KIND.get(_numpy_kind(kind)):
        return type_
    raise unsupported(str(kind), types.is_duration(kind) or types.is_interval(kind))


def _numpy_kind(kind: pa.DataType) -> str:
    if types.is_floating(kind) or types.is_integer(kind):
        return "f"
    return "b" if types.is_boolean(kind) else "M" if types.is_timestamp(kind) or types.is_date(kind) else ""


def unpacked(cells: Masked | Arrow, type_: Type) -> Masked | Arrow:
    """Text that is to stay text may keep its dictionary."""
    array = _packed(cells) if isinstance(cells, Masked) else cells
    kind = array.type
    if kind == TEXT:
        return array
    if types.is_dictionary(kind):
        return _of_dictionary(array, type_)
    if kind == pa.string_view() and type_ is Type.TEXT and arrow.mostly_repeats(array[:_HEAD_LINES].cast(TEXT)):
        return _of_dictionary(pc.dictionary_encode(whole(array)), type_)  # which spares copying each line's text
    if types.is_decimal(kind) and type_ is Type.NUMBER:
        return _decimals(array)
    if not stored.suits(_numpy_kind(kind), type_):
        return _as_text(array)
    missing = to_numpy(array.is_null()) if array.null_count else None
    if types.is_timestamp(kind):
        local = pc.local_timestamp(array) if kind.tz else array  # midnight is that of the column's own zone
        return Masked(to_numpy(local.cast(pa.int64())).view(f"M8[{kind.unit}]"), missing)
    if types.is_date(kind):
        return Masked(to_numpy(array).astype("M8[D]" if types.is_date32(kind) else "M8[ms]"), missing)
    return Masked(to_numpy(array.cast(pa.float32()) if kind == pa.float16() else array), missing)


def _packed(cells: Masked) -> Arrow:
    values, missing = cells
    if values.dtype.kind != "M":
        array = from_numpy(values)
    else:
        unit = np.datetime_data(values.dtype)[0]
        array = pa.array(values.astype("M8[D]" if unit in "YMWD" else "M8[ns]" if unit == "ns" else "M8[us]"))
    return array if missing is None else where(~missing, array)


def _of_dictionary(array: Arrow, type_: Type) -> Masked | Arrow:
    """Each chunk has a dictionary of its own, which may hold what no line uses."""
    chunks, is_text = arrow.chunks_of(array), holds_text(array.type)
    entries = [chunk.dictionary.cast(TEXT) if is_text else chunk.dictionary for chunk in chunks]
    if type_ is Type.TEXT and is_text and chunks and not any(each.null_count for each in entries):
        recoded = map(pa.DictionaryArray.from_arrays, (chunk.indices for chunk in chunks), entries)
        return pa.chunked_array(list(recoded))
    plain = [each.take(chunk.indices) for each, chunk in zip(entries, chunks, strict=True)]
    return unpacked(pa.chunked_array(plain, TEXT if is_text else array.type.value_type), type_)


def _decimals(array: Arrow) -> Masked:
    texts = array.cast(TEXT)  # through text, to round once
    if array.type.precision > _SAFE_DIGITS:
        is_long = pc.match_substring_regex(texts, rf"[1-9](\.?[0-9]){{{_SAFE_DIGITS - 1},}}\.?[1-9]")
        refuse_rounded(texts, to_numpy(is_long))
    return Masked(to_numpy(texts.cast(pa.float64()), null=np.nan))


def refuse_rounded(texts: Arrow, is_suspect: Array) -> None:
    """As keys, two numbers that round to one float would merge."""
    for line in np.flatnonzero(is_suspect).tolist():
        if stored.is_rounded(text := texts[line].as_py()):
            raise BadCell(line, stored.too_many_digits(text))


def _as_text(array: Arrow) -> Arrow:
    kind = array.type
    if types.is_floating(kind):
        exact = array if kind == pa.float64() else array.cast(pa.float32()).cast(TEXT).cast(pa.float64())
        numbers = to_numpy(exact, null=np.nan)
        return pc.if_else(from_numpy(np.isinf(numbers)), exact.cast(TEXT), spelled(Column(Type.NUMBER, numbers)))
    if types.is_timestamp(kind) or types.is_time(kind):
        zone = getattr(kind, "tz", None)
        texts = (array.cast(pa.timestamp(kind.unit)) if zone else array).cast(TEXT)
        return joined(pc.replace_substring_regex(texts, r"\.0*$|(\.[0-9]*[1-9])0*$", r"\1"), "+00" if zone else "")
    if types.is_decimal(kind):  # Arrow writes the smallest with an exponent, as `0E-8`
        texts = array.cast(TEXT)
        digits = pc.ascii_lpad(pc.replace_substring_regex(texts, "E.*|[-.]", ""), max(kind.scale, 0), "0")
        plain = joined(pc.replace_substring_regex(texts, "[0-9].*", "0."), digits)
        return pc.if_else(pc.match_substring(texts, "E-"), plain, texts)
    if getattr(kind, "extension_name", "") == "arrow.uuid":
        return uuids(whole(array).storage)
    if getattr(kind, "extension_name", "") == "arrow.json":
        return whole(array).storage.cast(TEXT)
    if kind not in (pa.binary(), pa.large_binary(), pa.binary_view()) and not types.is_fixed_size_binary(kind):
        natural_type(kind)
    try:
        return array.cast(TEXT)
    except pa.ArrowInvalid:
        raise BadCell(None, "it holds bytes that are not text in UTF-8.") from None


def uuids(array: Arrow) -> Arrow:
    array = whole(array)
    digits = array.buffers()[1].to_pybytes()[16 * array.offset :][: 16 * len(array)].hex(" ", 16)
    texts = pc.split_pattern(arrow.from_strings([digits]), " ").values[: len(array)]
    dashed = pc.replace_substring_regex(texts, "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
    return where(to_numpy(array.is_valid()), dashed)
