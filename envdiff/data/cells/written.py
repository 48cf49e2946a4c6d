"""Cells that are text, as the type that is declared for them. All the files of a pattern are judged together."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from envdiff.base import arrow
from envdiff.base.arrow import TEXT, Arrow, chunks_of, empty_as_null, from_strings, has_byte, lengths, to_numpy, whole
from envdiff.base.dictionaries import FEW_TEXTS, Texts
from envdiff.base.spelling import SPACES
from envdiff.base.values import Array, Column, Type, concatenated, index_dtype, listed
from envdiff.data.cells import dates
from envdiff.data.cells.numbers import WrittenNumbers, require_exact
from envdiff.data.cells.request import Masked, Request, refuse_first, shown
from envdiff.library.dates import FROM_DATE
from envdiff.library.text_kernels import plain_numbers

_BOOLEANS = "true false t f yes no y n 1 0 1.0 0.0 on off vrai faux oui non wahr falsch ja nein verdadero falso"


def text_of(arrays: Sequence[Arrow]) -> tuple[Column, Array]:
    """The column, and which of its cells are null. Texts that repeat are kept once."""
    chunks = [chunk for array in arrays for chunk in chunks_of(array)]
    runs: list[Arrow] = []
    for is_coded, run in groupby(chunks, lambda chunk: isinstance(chunk, pa.DictionaryArray)):
        alike = list(run)
        runs += alike if is_coded else [whole(pa.chunked_array(alike))]
    runs = runs or [from_strings([])]
    is_null = np.concatenate([to_numpy(run.is_null()) if run.null_count else np.zeros(len(run), bool) for run in runs])
    return concatenated(list(map(_coded, runs))), is_null


def _coded(texts: Arrow) -> Column:
    if isinstance(texts, pa.DictionaryArray):
        entries = pa.concat_arrays([texts.dictionary, from_strings([""])])
        codes = to_numpy(texts.indices.cast(pa.int32()), null=len(entries) - 1)
    else:
        texts = texts.fill_null(from_strings([""])[0]) if texts.null_count else texts
        if len(texts) <= FEW_TEXTS or not arrow.mostly_repeats(texts):
            return listed(Type.TEXT, Texts(texts))
        codes, entries = arrow.factorized(texts)
    return Column(Type.TEXT, codes.astype(index_dtype(len(entries))), Texts(entries))


def is_empty(column: Column) -> Array:
    return (lengths(column.dictionary.arrow) == 0)[column.held]


def on_lines(pieces: Sequence[tuple[int, Arrow]], count: int) -> Arrow:
    """Texts that each start on some line, with nulls for the lines that none covers."""
    chunks, end = [], 0
    for start, texts in (*pieces, (count, None)):
        chunks += [pa.nulls(start - end, TEXT)] if start > end else []
        if texts is not None:
            chunks, end = chunks + chunks_of(texts), start + len(texts)
    return chunks[0] if len(chunks) == 1 else pa.chunked_array(chunks)


def judged(
    request: Request,
    columns: Mapping[int, Arrow],
    file_starts: Array,
    separators: set[str | None],
    blaming: Callable[[int], AbstractContextManager[None]],
) -> dict[int, Masked]:
    """The values of the fields at these positions, none of them text."""
    settings, values, numbers = request.settings, dict[int, Masked](), dict[int, WrittenNumbers]()
    favours_point, is_one_layout = ";" not in separators, len(separators) == 1
    plain = {at: plain_numbers(texts) for at, texts in columns.items() if request.fields[at].type is Type.NUMBER}
    is_point = favours_point and all(each is not None or not has_byte(columns[at], b",") for at, each in plain.items())
    mark = settings.decimal or ("." if is_point else None)
    for at, texts in columns.items():
        type_ = request.fields[at].type
        with blaming(at):
            quick = dates.iso_days(texts) if type_.traits.first_days else plain.pop(at, None)
            if quick is not None and type_ is not Type.NUMBER:
                values[at] = Masked(FROM_DATE[type_](quick).astype(np.int32, copy=False), _nulls(texts))
            elif quick is not None and (mark == "." or not has_byte(texts, b".")):
                require_exact(texts, quick)
                values[at] = Masked(np.nan_to_num(quick) if texts.null_count else quick, _nulls(texts))
            else:
                texts = empty_as_null(pc.utf8_trim(texts, SPACES))
                if type_ is Type.NUMBER:
                    numbers[at] = WrittenNumbers(texts, mark, file_starts)
                elif type_ is Type.BOOLEAN:
                    values[at] = Masked(_booleans(texts), _nulls(texts))
                else:
                    days = dates.written_dates(texts, type_, settings.dates, file_starts, is_one_layout)
                    values[at] = Masked(days, _nulls(texts))
    proved = {mark for each in numbers.values() for mark in each.proved if is_one_layout}
    for at, each in numbers.items():
        with blaming(at):
            values[at] = Masked(each.values(proved, favours_point), _nulls(each.texts))
    return values


def _nulls(texts: Arrow) -> Array | None:
    return to_numpy(texts.is_null()) if texts.null_count else None


def _booleans(texts: Arrow) -> Array:
    found = pc.index_in(pc.ascii_lower(texts), from_strings(_BOOLEANS.split()))
    problem = "is not a boolean, such as `true` and `false`, `yes` and `no`, or `1` and `0`."
    is_unknown = to_numpy(pc.and_(found.is_null(), texts.is_valid()))
    refuse_first(is_unknown, lambda line: f"{shown(texts[line].as_py())} {problem}")
    return to_numpy(found, null=1) % 2 == 0
