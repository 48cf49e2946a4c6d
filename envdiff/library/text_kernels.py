"""The functions of text on many values at once, by Arrow.

A function's meaning is its definition on Python values. Its kernel gives the same results, and leaves to that
definition what is faulty or rare: a null for one case, or else None or a `ValueError` for all.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from envdiff.base import limits
from envdiff.base.arrow import TEXT, Arrow, from_numpy, joined, lengths, literal, to_numpy, utf8, where
from envdiff.base.spelling import NUMBER, SPACES
from envdiff.base.values import Array, Column, Type
from envdiff.library.date_kernels import formatted_dates, parsed_dates
from envdiff.library.elementary import WHOLE_FLOATS, nearest_product
from envdiff.library.texts import NUMBER_FORMAT

_CALENDAR_FORMATS = {Type.WEEK: "yyyy-Www", Type.MONTH: "yyyy-MM"}
_ARROW_PLAIN = range(-6, 10)  # the powers of ten that Arrow writes without an exponent
_SPELLED_PLAIN, _TEXT_PLAIN = range(-4, 16), range(-4, 21)  # those of `spell`, and of the function `text`
_MOST_DECIMALS = 15  # whose power of ten fits both a float and an integer


class Kernel(NamedTuple):
    compute: Callable[..., Arrow | None]
    columns: int | None = 1  # how many arguments it takes as columns, or None for all; the others are Python scalars


def arrow_of(column: Column) -> Any:
    """The column as an Arrow array, or as an Arrow scalar."""
    if column.dictionary is not None:
        array = column.entries().arrow
    elif column.type.traits.first_days:
        array = from_numpy(column.to_numpy().astype(np.int32).ravel()).view(pa.date32())
    else:
        array = from_numpy(column.widened().ravel())
    return array[0] if column.is_scalar else array


def _on_arrow(compute: Callable[..., Any], columns: int | None = 1) -> Kernel:
    return Kernel(lambda *given: compute(*(arrow_of(x) if isinstance(x, Column) else x for x in given)), columns)


def _recased(on_ascii: Callable[[Arrow], Arrow], on_string: Callable[[str], str], texts: Arrow) -> Arrow | None:
    """Arrow maps letters one to one, so it lacks `SS` for `ß`. Python does all the texts as one string instead."""
    data = utf8(texts)
    if data.max(initial=0) < 0x80:
        return on_ascii(texts)
    if data.min() == 0:
        return None
    recased = on_string(utf8(joined(texts, "\0"))[:-1].tobytes().decode())
    return pc.split_pattern(literal(recased), "\0").values


def _upper(texts: Any) -> Any:
    return (
        literal(texts.as_py().upper()) if isinstance(texts, pa.Scalar) else _recased(pc.ascii_upper, str.upper, texts)
    )


def _caseless(compare: Callable[..., Arrow], *texts: Any) -> Arrow | None:
    one, other = map(_upper, texts)
    return None if one is None or other is None else compare(one, other)


def _index_of(texts: Arrow, part: str) -> Arrow | None:
    if not part:
        return None
    before = pc.utf8_length(pc.list_element(pc.split_pattern(texts, part, max_splits=1), _integer(0)))
    return pc.if_else(pc.match_substring(texts, part), before, _integer(-1))


def _field(texts: Arrow, separator: str, index: float) -> Arrow | None:
    if not (separator and index.is_integer() and 0 <= index < 2**31):
        return None
    parts = pc.split_pattern(texts, separator, max_splits=int(index) + 1)
    ends = to_numpy(parts.offsets).astype(np.int64)
    return parts.values.take(where(ends[:-1] + index < ends[1:], from_numpy(ends[:-1] + int(index)))).fill_null(
        literal("")
    )


def _pad_left(texts: Arrow, padding: str, length: float) -> Arrow | None:
    if len(padding) != 1 or not length.is_integer() or not 0 <= length <= limits.TEXT_CHARACTERS:
        return None
    return pc.utf8_lpad(texts, int(length), padding) if is_affordable(np.maximum(lengths(texts), length)) else None


def _integer(value: int) -> Any:
    return from_numpy(np.array([value], np.int64))[0]


def is_affordable(sizes: Array) -> bool:
    limits.require_memory(sizes.sum() + 8 * sizes.size, "This text column", None)
    return sizes.max() <= limits.TEXT_CHARACTERS


def _concat(*texts: Any) -> Arrow | None:
    return joined(*texts) if is_affordable(functools.reduce(np.add, map(lengths, texts))) else None


def _replace(texts: Arrow, old: str, new: str) -> Arrow | None:
    if not old:
        return texts
    growth = len(new.encode()) - len(old.encode())
    if growth > 0 and not is_affordable(lengths(texts) + growth * to_numpy(pc.count_substring(texts, old))):
        return None
    return pc.replace_substring(texts, old, new)


def _substr(texts: Arrow, start: float, count: float | None = None) -> Arrow | None:
    if not all(n.is_integer() and abs(n) < 2**31 for n in (start, count or 0.0)) or (count or 0) < 0:
        return None
    rest = pc.utf8_slice_codeunits(texts, int(start), 2**31) if start else texts
    return rest if count is None else pc.utf8_slice_codeunits(rest, 0, int(count))


def plain_numbers(texts: Arrow) -> Array | None:
    """The numbers, if Arrow's own quick cast takes every text. Beyond `NUMBER` it knows only `nan` and `inf`."""
    try:
        texts[:1].cast(pa.float64())  # a cast goes on after a failure, and slowly
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return to_numpy(numbers, null=np.nan) if pc.all(pc.is_finite(numbers), min_count=0).as_py() else None


def parsed_numbers(texts: Arrow) -> Arrow:
    """Null for a text that is no number."""
    if (numbers := plain_numbers(texts)) is not None:
        return where(~np.isnan(numbers), from_numpy(numbers))
    texts = pc.utf8_trim(texts, SPACES)
    return where(to_numpy(pc.match_substring_regex(texts, f"^{NUMBER}$")), texts).cast(pa.float64())


def spelled(column: Column, plain: range = _SPELLED_PLAIN) -> Arrow:
    """As `spell` has it."""
    if column.type in _CALENDAR_FORMATS:
        return formatted_dates(column, _CALENDAR_FORMATS[column.type])
    if column.type is not Type.NUMBER:
        return where(np.isfinite(column.held), arrow_of(column)).cast(TEXT)
    numbers = column.widened()
    sizes = np.abs(numbers)
    if (np.floor(numbers) == numbers).all() and sizes.max(initial=0) < WHOLE_FLOATS:
        return _digits(numbers)
    texts = where(np.isfinite(numbers), from_numpy(numbers + 0.0)).cast(TEXT)
    is_odd = ((sizes < 10.0**plain.start) & (sizes > 0)) | (sizes >= 10.0**_ARROW_PLAIN.stop)
    if not is_odd.any():
        return texts
    return pc.replace_with_mask(texts, from_numpy(is_odd), _respelled(texts.filter(from_numpy(is_odd)), plain))


def _respelled(texts: Arrow, plain: range) -> Arrow:
    """Arrow finds the same digits as Python, but has other bounds for using an exponent, which it does not pad."""
    small = range(_ARROW_PLAIN.start, plain.start)
    rewrites = [(rf"^(-?)0\.0{{{-power - 1}}}([1-9])(.*)", rf"\1\2.\3e{power}") for power in small]
    rewrites += [(r"\.e", "e"), (r"e-(.)$", r"e-0\1")]
    for old, new in rewrites:
        texts = pc.replace_substring_regex(texts, old, new)
    for power in range(_ARROW_PLAIN.stop, plain.stop):
        if to_numpy(is_moved := pc.ends_with(texts, f"e+{power}")).any():
            padded = pc.replace_substring_regex(texts.filter(is_moved), r"(\d)\.?(\d*)e.*", r"\1\2" + "0" * power)
            moved = pc.replace_substring_regex(padded, rf"(\d{{{power + 1}}})(\d*?)0*$", r"\1.\2")
            texts = pc.replace_with_mask(texts, is_moved, pc.ascii_rtrim(moved, "."))
    return texts


def _digits(whole: Array, is_known: Array | None = None) -> Arrow:
    integers = from_numpy(whole.astype(np.int64))
    return (integers if is_known is None else where(is_known, integers)).cast(TEXT)


def _text(column: Column, pattern: str | None = None) -> Arrow | None:
    if pattern is None:
        return spelled(column, _TEXT_PLAIN)
    if column.type is not Type.NUMBER:
        return formatted_dates(column, pattern) if is_affordable(np.full(len(column), 3 * len(pattern))) else None
    if not (parts := re.fullmatch(NUMBER_FORMAT, pattern)):
        return None
    before, integers, decimals, after = parts.groups("")
    if len(decimals) > _MOST_DECIMALS or not is_affordable(np.full(len(column), len(pattern))):
        return None
    scaled = nearest_product(np.abs(column.widened()), 10.0 ** (len(decimals) + 2 * ("%" in before + after)))
    is_exact = scaled < WHOLE_FLOATS / 2
    wholes, fractions = np.divmod(np.where(is_exact, scaled, 0).astype(np.int64), 10 ** len(decimals))
    whole = pc.ascii_lpad(_digits(wholes, is_exact), integers.count("0"), "0")
    if "," in integers:
        whole = pc.ascii_reverse(
            pc.ascii_rtrim(pc.replace_substring_regex(pc.ascii_reverse(whole), "...", r"\0,"), ",")
        )
    fraction = pc.ascii_rtrim(pc.ascii_lpad(_digits(fractions), len(decimals), "0"), "0")
    fraction = pc.ascii_rtrim(joined(".", pc.ascii_rpad(fraction, decimals.count("0"), "0")), ".")
    sign = pc.if_else(from_numpy((column.held < 0) & (scaled > 0)), literal("-"), literal(""))
    return joined(sign, before, whole, fraction, after)


KERNELS = {
    "==": _on_arrow(pc.equal, None),
    "!=": _on_arrow(pc.not_equal, None),
    "<": _on_arrow(pc.less, None),
    "<=": _on_arrow(pc.less_equal, None),
    ">": _on_arrow(pc.greater, None),
    ">=": _on_arrow(pc.greater_equal, None),
    "min": _on_arrow(pc.min_element_wise, None),
    "max": _on_arrow(pc.max_element_wise, None),
    "concat": _on_arrow(_concat, None),
    "lowercase": _on_arrow(functools.partial(_recased, pc.ascii_lower, str.lower)),
    "uppercase": _on_arrow(_upper),
    "~": _on_arrow(_upper),
    "~~": _on_arrow(functools.partial(_caseless, pc.equal), None),
    "!~": _on_arrow(functools.partial(_caseless, pc.not_equal), None),
    "indexOf": _on_arrow(_index_of),
    "field": _on_arrow(_field),
    "padLeft": _on_arrow(_pad_left),
    "isNumber": _on_arrow(
        lambda texts: pc.is_finite(parsed_numbers(texts)).fill_null(from_numpy(np.zeros(1, bool))[0])
    ),
    "trim": _on_arrow(lambda texts: pc.utf8_trim(texts, SPACES)),
    "contains": _on_arrow(pc.match_substring),
    "startsWith": _on_arrow(pc.starts_with),
    "endsWith": _on_arrow(pc.ends_with),
    "strlen": _on_arrow(pc.utf8_length),
    "replace": _on_arrow(_replace),
    "substr": _on_arrow(_substr),
    "parseNumber": _on_arrow(parsed_numbers),
    "parseDate": _on_arrow(parsed_dates),
    "text": Kernel(_text),
}
