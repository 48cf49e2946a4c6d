"""The functions of text whose pattern or position differs on each line, which Arrow's own kernels do not take."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from envdiff.base.arrow import Arrow, from_numpy, joined, lengths, to_numpy, utf8, where
from envdiff.base.values import Array, Column, Type
from envdiff.library.text_kernels import is_affordable

# In bytes. Past these, Python's own search is the quicker, and the cost of calling it on each line is slight.
_LONGEST_PATTERN, _LONGEST_MEAN = 256, 512


def _starts(texts: Arrow) -> Array:
    """Of each text among the bytes of all, and then their end."""
    return np.append(0, np.cumsum(lengths(texts)))


def _characters(texts: Arrow) -> Array:
    """Where each character starts among the bytes of all the texts, and then their end."""
    return np.flatnonzero(np.append(utf8(texts) & 0xC0 != 0x80, True))


def _between(texts: Arrow, starts: Array, ends: Array) -> Arrow:
    """Ranges of the bytes of all the texts, in order. With the gaps between them, they make an array as they lie."""
    offsets = np.column_stack([starts, ends]).astype(np.int64)
    pieces = pa.LargeStringArray.from_buffers(offsets.size - 1, pa.py_buffer(offsets), pa.py_buffer(utf8(texts)))
    return pieces.take(from_numpy(np.arange(0, offsets.size, 2)))


def _is_whole(numbers: Array) -> Array:
    return np.isfinite(numbers) & (np.floor(numbers) == numbers)


def _substr(texts: Arrow, starts: Array, counts: Array | float = 2.0**53) -> Arrow:
    is_sound, sizes = _is_whole(starts) & _is_whole(np.asarray(counts)) & (counts >= 0), to_numpy(pc.utf8_length(texts))
    first = np.where(is_sound, np.clip(np.where(starts < 0, starts + sizes, starts), 0, sizes), 0)
    last = np.where(is_sound, np.minimum(first + counts, sizes), 0)
    characters, before = _characters(texts), np.cumsum(sizes) - sizes
    return where(is_sound, _between(texts, *(characters[before + each.astype(np.int64)] for each in (first, last))))


def _starts_with(texts: Arrow, parts: Arrow) -> Arrow:
    return pc.equal(_substr(texts, np.zeros(len(texts)), to_numpy(pc.utf8_length(parts))), parts)


def _ends_with(texts: Arrow, parts: Arrow) -> Arrow:
    sizes = to_numpy(pc.utf8_length(parts))
    return pc.equal(_substr(texts, -sizes, sizes), parts)


def _pad_left(texts: Arrow, paddings: Arrow, wanted: Array) -> Arrow | None:
    sizes = to_numpy(pc.utf8_length(paddings))
    is_sound = _is_whole(wanted) & (sizes > 0)
    missing = np.where(is_sound, np.maximum(wanted - to_numpy(pc.utf8_length(texts)), 0), 0)
    repeats = np.ceil(missing / np.maximum(sizes, 1))
    if not is_affordable(lengths(texts) + repeats * lengths(paddings)):
        return None
    padding = pc.binary_repeat(paddings, from_numpy(repeats.astype(np.int64)))
    return where(is_sound, joined(_substr(padding, np.zeros(len(texts)), missing), texts))


def _occurrences(texts: Arrow, parts: Arrow) -> tuple[Array, Array]:
    """The line and first byte of each. All places are candidates, and each byte of the parts strikes some out."""
    data, sought, starts, part_starts = utf8(texts), utf8(parts), _starts(texts), _starts(parts)
    sizes = lengths(parts) * (lengths(parts) <= _LONGEST_PATTERN)
    places = np.flatnonzero(data == np.repeat(np.append(sought, np.uint8(0))[part_starts[:-1]], lengths(texts)))
    lines = np.searchsorted(starts, places, "right") - 1
    is_kept = (sizes[lines] > 0) & (places + sizes[lines] <= starts[lines + 1])
    for step in range(1, sizes.max()):
        lines, places = lines[is_kept], places[is_kept]
        at = np.minimum(step, sizes[lines] - 1)
        is_kept = data[places + at] == sought[part_starts[lines] + at]
    return lines[is_kept], places[is_kept]


def _index_of(texts: Arrow, parts: Arrow) -> Arrow:
    lines, places = _occurrences(texts, parts)
    lines, firsts = np.unique(lines, return_index=True)
    indices = np.where(lengths(parts) > 0, -1, 0)
    if len(lines):
        indices[lines] = to_numpy(pc.utf8_length(_between(texts, _starts(texts)[lines], places[firsts])))
    return where(lengths(parts) <= _LONGEST_PATTERN, from_numpy(indices))


def _split(texts: Arrow, parts: Arrow) -> tuple[Arrow, Array, Array]:
    """The pieces of all the texts, where each line's begin, and which lines have them right.

    Where occurrences overlap, each depends on the one before, so that line is left to the definition.
    """
    (lines, places), starts, sizes = _occurrences(texts, parts), _starts(texts), lengths(parts)
    is_split = (sizes > 0) & (sizes <= _LONGEST_PATTERN)
    is_split[lines[1:][places[1:] < (places + sizes[lines])[:-1]]] = False
    lines, places = lines[is_split[lines]], places[is_split[lines]]
    firsts, lasts = np.sort(np.append(starts[:-1], places + sizes[lines])), np.sort(np.append(starts[1:], places))
    return (
        _between(texts, firsts, lasts),
        np.append(0, np.cumsum(np.bincount(lines, minlength=len(texts)) + 1)),
        is_split,
    )


def _replace(texts: Arrow, old: Arrow, new: Arrow) -> Arrow | None:
    pieces, begins, is_split = _split(texts, old)
    if not is_affordable(lengths(texts) + (np.diff(begins) - 1) * lengths(new)):
        return None
    replaced = pc.binary_join(pa.LargeListArray.from_arrays(from_numpy(begins), pieces), new)
    return where(is_split | (lengths(old) == 0), replaced)


def _field(texts: Arrow, separators: Arrow, indices: Array) -> Arrow:
    pieces, begins, is_split = _split(texts, separators)
    is_sound = is_split & _is_whole(indices) & (indices >= 0)
    is_there = is_sound & (indices < np.diff(begins))
    found = pieces.take(from_numpy(begins[:-1] + np.where(is_there, indices, 0).astype(np.int64)))
    return where(is_sound, pc.binary_repeat(found, from_numpy(is_there.astype(np.int64))))


def _contains(texts: Arrow, parts: Arrow) -> Arrow:
    indices = _index_of(texts, parts)
    return where(to_numpy(indices.is_valid()), from_numpy(to_numpy(indices) >= 0))


_KERNELS: dict[str, Callable[..., Arrow | None]] = {
    "substr": _substr,
    "startsWith": _starts_with,
    "endsWith": _ends_with,
    "padLeft": _pad_left,
    "indexOf": _index_of,
    "contains": _contains,
    "replace": _replace,
    "field": _field,
}


def line_by_line(name: str, arguments: Sequence[Column], count: int) -> Arrow | None:
    """None if the function has no such kernel, or if the texts are long."""
    texts = (each for each in arguments if each.type is Type.TEXT)
    if name not in _KERNELS or any(lengths(each.dictionary.arrow)[each.held].mean() > _LONGEST_MEAN for each in texts):
        return None
    full = (each.moved(lambda held: np.broadcast_to(held, count)) for each in arguments)
    return _KERNELS[name](*(each.entries().arrow if each.type is Type.TEXT else each.widened() for each in full))
