"""Rows that are labelled as totals, and are: as data, they would count the others twice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from envdiff.base.arrow import TEXT, Arrow, chunks_of, from_numpy, holds_text, to_numpy, utf8
from envdiff.base.values import Array, Column

_WORD = r"((grand |sub[- ]?|sous[- ])?tota(le?s?|ux|al)|suma?|(zwischen|gesamt)?summe|gesamt|total général)"
_SIGN = r"[^\pL\pN]"
_ALONE = rf"(?i)^{_SIGN}*{_WORD}{_SIGN}*$"
_WITH_A_NAME = rf"(?i)^{_SIGN}*{_WORD}({_SIGN}|$)|[\s\pZ]{_WORD}{_SIGN}*$"  # `Total North` labels a subtotal
_STEMS = (b"tota", b"sum", b"gesamt")
_LOWER_CASE = 0x20  # the bit, in ASCII
_RELATIVE_GAP = 1e-3  # for a total that is given with a few significant digits
_MOST_DECIMALS = 6


class Labels(NamedTuple):
    lines: Array
    texts: Arrow


def labels_in(array: Arrow | Column, first_line: int) -> list[Labels]:
    if isinstance(array, Column):
        array = pa.DictionaryArray.from_arrays(from_numpy(array.held), array.dictionary.arrow, safe=False)
    found = []
    for chunk in chunks_of(array) if holds_text(array.type) else ():
        is_coded = isinstance(chunk, pa.DictionaryArray)
        texts = chunk.dictionary if is_coded else chunk
        texts = texts if texts.type == TEXT else texts.cast(TEXT)
        letters = (utf8(texts) | _LOWER_CASE).tobytes()
        if any(all(map(letters.__contains__, (*stem, stem))) for stem in _STEMS):  # far quicker than the pattern
            is_label = pc.match_substring_regex(texts, _WITH_A_NAME)
            lines = pc.indices_nonzero(is_label.take(chunk.indices) if is_coded else is_label)
            labels = texts.take(chunk.indices.take(lines) if is_coded else lines)
            found.append(Labels(to_numpy(lines).astype(np.int64) + first_line, labels))
        first_line += len(chunk)
    return found


def first_total(labels: Sequence[Labels], columns: Sequence[Array], file_starts: Array) -> tuple[int, str] | None:
    """The line and label of a row that adds up the rows above or below, as far as the next label or the file's end."""
    lines, firsts = np.unique(np.concatenate([each.lines for each in labels]), return_index=True)
    if not len(lines):
        return None
    texts, count = pa.concat_arrays([each.texts for each in labels]), len(columns[0])
    file = np.searchsorted(file_starts, lines, "right") - 1
    top, bottom = file_starts[file], np.append(file_starts, count)[file + 1]
    after_previous = np.maximum(np.append(0, lines[:-1] + 1), top)
    next_ = np.minimum(np.append(lines[1:], count), bottom)
    fits, is_alone = np.zeros(len(lines), bool), to_numpy(pc.match_substring_regex(texts, _ALONE))[firsts]
    for column in columns:
        rows = column.astype(np.float64)
        totals, rows[lines] = rows[lines], 0
        sums, row_unit = np.append(0, np.cumsum(rows)), _last_digit(rows).min()
        total_unit = np.where(is_alone, _last_digit(totals, -_MOST_DECIMALS), _last_digit(totals))
        for start, end in ((top, lines), (after_previous, lines), (lines + 1, next_), (lines + 1, bottom)):
            # Rows that were each rounded drift apart as the root of their number.
            drift = row_unit * np.minimum((end - start) / 2, np.sqrt(end - start)) * (end - start > 1)
            gap = np.abs(sums[end] - sums[start] - totals)
            is_near = gap <= drift + total_unit / 2 + _RELATIVE_GAP * np.abs(totals)
            fits |= is_near & (totals != 0) & (sums[end] != sums[start])
    if 2 * fits.sum() <= len(fits):  # a product's name may hold the word, and fit now and then by chance
        fits &= is_alone
    return (int(lines[fits.argmax()]), texts[int(firsts[fits.argmax()])].as_py()) if fits.any() else None


def _last_digit(values: Array, fewest_decimals: int = 0) -> Array:
    """The unit of each value's last decimal. Below 0 decimals, zeros count as rounding if two digits come before."""
    units = np.zeros(len(values))
    for decimals in range(_MOST_DECIMALS, fewest_decimals - 1, -1):
        is_round = np.round(values, decimals) == values
        units[is_round if decimals >= 0 else is_round & (np.abs(values) >= 10.0 ** (1 - decimals))] = 10.0**-decimals
    return units
