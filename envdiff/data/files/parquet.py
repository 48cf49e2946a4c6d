"""Parquet, a slice at a time. Besides the declared columns, only those of text are read, which may label a total."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from envdiff.base import limits
from envdiff.base.arrow import Arrow, from_numpy, from_strings, holds_text, where
from envdiff.base.values import Type
from envdiff.data.cells import headers
from envdiff.data.cells.request import Part, Request, unsupported
from envdiff.data.cells.unpacking import uuids

SLICE_LINES = 1 << 18
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_TEXT_BYTES = 4  # a text takes at least as many for its length, unless it is a code into a dictionary


def read(request: Request, name: str, path: Path, row_groups: range | None = None) -> Iterator[Part]:
    with path.open("rb"):  # so that the system's refusal is not taken for damage
        pass
    try:
        yield from _parts(request, name, path, row_groups)
    except pa.ArrowNotImplementedError as error:
        raise request.error(f"it uses a feature of Parquet that pyarrow lacks ({_one_line(error)}).") from None
    except (pa.ArrowInvalid, OSError, UnicodeError) as error:
        raise request.error(f"this is not a Parquet file, or it is damaged ({_one_line(error)}).") from None


def _one_line(error: Exception) -> str:
    return "".join(filter(str.isprintable, str(error).partition("\n")[0]))


def _parts(request: Request, name: str, path: Path, row_groups: range | None) -> Iterator[Part]:
    with pa.OSFile(str(path)) as source:
        file = pq.ParquetFile(source, pre_buffer=False, coerce_int96_timestamp_unit="us")
        schema, metadata = file.schema_arrow, file.metadata
        own = schema.names
        folders = {unquote(key): unquote(value) for key, value in re.findall("([^/=]+)=([^/]*)/", name)}
        names = own + [each for each in folders if headers.key(each) not in map(headers.key, own)]
        chosen = [names[position] for position in headers.positions(request, names)]
        leaves = {path[0]: at for at, path in enumerate(file.reader.column_paths) if len(path) == 1}
        groups = range(metadata.num_row_groups) if row_groups is None else row_groups
        start, lines = (sum(metadata.row_group(at).num_rows for at in some) for some in (range(groups.start), groups))
        limits.require_lines(lines, name, request.span)
        texts = [each for each, field in zip(chosen, request.fields, strict=True) if field.type is Type.TEXT]
        unused = set(own).difference(chosen) if request.seeks_totals else set()
        others = {each.name for each in schema if each.name in unused and holds_text(each.type)} if unused else unused
        sizes = {each: _size(metadata, groups, leaves[each]) for each in (*texts, *others) if each in leaves}
        request.require_memory(8 * lines * len(chosen) + 2 * sum(sizes.get(each, 0) for each in texts))
        if coded := [leaves[each] for each, size in sizes.items() if size < _PLAIN_TEXT_BYTES * lines]:
            file = pq.ParquetFile(
                source, metadata=metadata, read_dictionary=coded, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )

        def cells(batch: Any, at: int) -> Arrow:
            if chosen[at] not in batch:
                return _repeated(folders[chosen[at]], count)
            array = batch[chosen[at]]
            if pa.types.is_fixed_size_binary(array.type):  # of which Arrow leaves the meaning to the schema
                meaning = str(file.schema.column(leaves[chosen[at]]).logical_type)
                if meaning == "Interval":
                    raise request.error(unsupported(meaning, is_duration=True).problem, field=request.fields[at])
                return uuids(array) if meaning == "UUID" else array
            return array

        yield Part(request, 0, (), str, names)
        for batch in file.iter_batches(SLICE_LINES, list(groups), [*{*chosen, *others} & set(own)] or own[:1]):
            count, by_name = len(batch), dict(zip(batch.schema.names, batch.columns, strict=True))
            columns = [cells(by_name, at) for at in range(len(chosen))]
            labels = [batch[at] for at, each in enumerate(batch.schema.names) if each in others]
            yield Part(request, count, columns, partial(_place, start), own, labels)
            start += count


def _place(start: int, line: int) -> str:
    return f"row {start + line + 1}"


def _size(metadata: Any, groups: range, leaf: int) -> int:
    return sum(metadata.row_group(group).column(leaf).total_uncompressed_size for group in groups)


def _repeated(text: str, count: int) -> Arrow:
    entry = where(np.array([text != _NULL_PARTITION]), from_strings([text]))
    return pa.DictionaryArray.from_arrays(from_numpy(np.zeros(count, np.int8)), entry)
