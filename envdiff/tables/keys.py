"""Finding, grouping and ordering lines by key. Keys are numbers here: text has become codes."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from envdiff.base.blockwise import blocks, by_blocks, gather
from envdiff.base.dictionaries import Texts
from envdiff.base.values import Array, Column, index_dtype
from envdiff.tape.hashing import FIRST_MULTIPLIER
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import select, to_number

_WORDS_PER_BISECTION = 4000  # hashing as many takes about as long
_FEW = 512
_SAMPLE_LINES = 1 << 18


def encode(values: Array) -> tuple[Array, Array]:
    """The distinct values in order, and each line's position among them. NaN is one value, and the last."""
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    if len(values) <= _FEW or math.isnan(low):
        distinct, codes = np.unique(values, return_inverse=True)
        return distinct, codes.astype(index_dtype(len(distinct)))
    if high - low <= 4 * len(values) and max(-low, high) < 2**53 and _are_whole(values):
        return _encode_dense(values, int(low), int(high - low) + 1)
    # A sample holds most keys, unless nearly all differ. Sorting it is far cheaper than sorting everything.
    sample = values[:: len(values) // _SAMPLE_LINES + 1]
    distinct = _sorted_distinct(sample)
    if len(distinct) > 0.9 * len(sample):  # a hash table of them all would not stay in the cache
        return _encode_by_sorting(values)
    if 2 * len(distinct) > min(len(values), _SAMPLE_LINES):
        distinct = _sorted_distinct(values)
    codes = positions(distinct, values)
    if len(missed := np.flatnonzero(codes < 0)):
        sampled, distinct = distinct, _sorted_distinct(np.concatenate([distinct, values[missed]]))
        codes = gather(positions(distinct, sampled), codes)
        codes[missed] = positions(distinct, values[missed])
    return distinct, codes


def _are_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or all((np.floor(values[b]) == values[b]).all() for b in blocks(len(values)))


def _sorted_distinct(values: Array) -> Array:
    ordered = np.sort(values)
    return ordered[_starts_a_run(ordered)]


def _starts_a_run(ordered: Array) -> Array:
    return np.concatenate([[True], ordered[1:] != ordered[:-1]])


def _encode_by_sorting(values: Array) -> tuple[Array, Array]:
    """As `np.unique` does, but with narrow codes from the start, which is quicker."""
    order = np.argsort(values)
    ordered = values[order]
    is_new = _starts_a_run(ordered)
    distinct = ordered[is_new]
    codes = np.empty(len(values), index_dtype(len(distinct)))
    codes[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return distinct, codes


def _encode_dense(values: Array, low: int, width: int) -> tuple[Array, Array]:
    def offsets(block: slice) -> Array:
        return values[block].astype(np.intp) - low

    occurs = np.zeros(width, bool)
    for block in blocks(len(values)):
        occurs[offsets(block)] = True
    distinct = np.flatnonzero(occurs)
    ranks = np.zeros(width, index_dtype(len(distinct)))
    ranks[distinct] = np.arange(len(distinct))
    return (distinct + low).astype(values.dtype), by_blocks(len(values), lambda block: ranks.take(offsets(block)))


def positions(distinct: Array, sought: Array) -> Array:
    """Where each sought value is among the sorted distinct ones, or -1. NaN is nowhere."""
    dtype, distinct = index_dtype(len(distinct)), distinct.astype(np.float64, copy=False)
    if not len(distinct):
        return np.full(sought.shape, -1, dtype)

    def searched(values: Array) -> Array:
        found = np.minimum(np.searchsorted(distinct, values), len(distinct) - 1)
        return np.where(distinct[found] == values, found, -1).astype(dtype)

    if sought.size <= max(_FEW, len(distinct) // 8):
        return searched(sought)
    # A hash table that keeps one value per slot. The few values that lost theirs are searched for.
    bits = min((16 * len(distinct)).bit_length(), max(22, (2 * len(distinct)).bit_length()))

    def slots(values: Array) -> Array:
        raw = values.view(np.uint64)
        return ((raw ^ (raw >> 32)) * FIRST_MULTIPLIER.view(np.uint64) >> (64 - bits)).view(np.int64)

    table = np.zeros(1 << bits, dtype)
    table[slots(distinct)] = np.arange(len(distinct))

    def hashed(block: slice) -> Array:
        values = sought[block].astype(np.float64)
        found = table.take(slots(values))
        wrong = np.flatnonzero(distinct.take(found) != values)
        found[wrong] = searched(values[wrong])
        return found

    return by_blocks(len(sought), hashed)


class Groups:
    """The distinct combinations of some key columns, in order. `codes` gives each line's."""

    def __init__(self, keys: Sequence[Array]) -> None:
        distinct, self.codes = encode(keys[0])
        self.keys = [distinct]
        self._first = distinct.astype(np.float64, copy=False)
        self._further: list[tuple[Array, Array]] = []
        for key in keys[1:]:
            distinct, codes = encode(key)
            pairs, self.codes = encode(self.codes.astype(np.int64) * len(distinct) + codes)
            earlier, last = np.divmod(pairs, max(len(distinct), 1))
            self.keys = [*(values[earlier] for values in self.keys), distinct[last]]
            self._further.append((distinct.astype(np.float64, copy=False), pairs.astype(np.float64)))

    def __len__(self) -> int:
        return len(self.keys[0])

    def find(self, sought: Sequence[Operand], locate: Callable[[Array, Any], Operand] = positions) -> Operand:
        """The group of each sought combination, or -1. With another `locate`, this records a tape."""
        group = locate(self._first, sought[0])
        for (distinct, pairs), key in zip(self._further, sought[1:], strict=True):
            code = locate(distinct, key)
            combined = select((group < 0) | (code < 0), -1.0, to_number(group) * len(distinct) + to_number(code))
            group = locate(pairs, combined)
        return group

    def first_lines(self) -> Array:
        lines = np.empty(len(self), np.intp)
        lines[self.codes[::-1]] = np.arange(len(self.codes))[::-1]
        return lines


def sort_key(column: Column, descends: bool) -> Array:
    return -column.values.astype(np.float64) if descends else column.values


def ordering(keys: Sequence[Array]) -> Array:
    """The lines in ascending order of their keys, the first key deciding first. Ties keep their order."""
    codes = keys[0] if len(keys) == 1 and keys[0].dtype.kind == "i" and keys[0].itemsize <= 4 else Groups(keys).codes
    lines = np.arange(len(codes))
    if (codes[1:] >= codes[:-1]).all():
        return lines
    return np.sort(codes.astype(np.int64) << 32 | lines) & 0xFFFFFFFF  # several times faster than a stable argsort


def find(keys: Sequence[Column], sought: Sequence[Column], groups: Groups | None = None) -> Array:
    """Which group of the key columns each sought combination is, or -1. Pass `groups` if they are at hand."""
    groups = Groups([key.values for key in keys]) if groups is None else groups
    return np.asarray(groups.find([in_words_of(key, each) for key, each in zip(keys, sought, strict=True)]))


class Index:
    """Finds lines by their keys. Making one takes a pass over them, and each search then takes none."""

    def __init__(self, keys: Sequence[Column]) -> None:
        self._keys, self._groups = keys, Groups([key.values for key in keys])
        self._lines = np.append(self._groups.first_lines(), -1).astype(index_dtype(len(keys[0])))

    def lines(self, sought: Sequence[Column]) -> Array:
        """The line that has each sought combination of keys, or -1."""
        return np.asarray(self._lines[find(self._keys, sought, self._groups)])


def find_lines(keys: Sequence[Column], sought: Sequence[Column]) -> Array:
    return Index(keys).lines(sought)


def in_words_of(column: Column, other: Column) -> Array:
    """The other's values, with texts as codes of the column's words, or -1."""
    if other.dictionary is None:
        return other.held
    known = column.ranked().dictionary
    if known is other.dictionary:
        return other.held
    other = other.compacted() if len(other.dictionary) > other.held.size else other
    if len(other.dictionary) * _WORDS_PER_BISECTION < len(known):
        return gather(np.array([_position(known, word) for word in other.dictionary.strings()], np.int64), other.held)
    return gather(known.find(other.dictionary), other.held)


def _position(words: Texts, word: str) -> int:
    """Among sorted words, or -1."""

    def word_at(position: int) -> str:
        return words.take(np.array([position])).strings()[0]

    position = bisect_left(range(len(words) - 1), word, key=word_at)
    return position if word_at(position) == word else -1
