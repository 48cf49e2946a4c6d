"""Lays a step's data out so that one line is one record: shuffled lines then miss the cache once, not per column."""

from __future__ import annotations

from typing import Any

import numpy as np

from envdiff.base.blockwise import BLOCK_LINES, blocks
from envdiff.base.values import Array, aligned_zeros
from envdiff.fitting.step import Step
from envdiff.tape.arrays import Arrays
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import Buffer, Field, Kind, Load, Node, Role
from envdiff.tape.tabulate import lines_from_zero

_LINE = Buffer("line", Role.DATA, Kind.INDEX, np.dtype(np.int32))  # stands for the column of the lines' own numbers
_LINES_BEYOND_THE_CACHE = 1 << 18


def on_lines(step: Step, lines: Array | None, slots: Array | None, count: int, packs: bool) -> Step:
    """The step with a *slot* as its input. By default `lines` are all the lines, and their `slots` count from 0."""
    is_renumbered = lines is not None or slots is not None
    if not (is_renumbered or packs):
        return step
    nodes = list(step.tape.root.walk())
    loads = {node: node.buffer for node in nodes if packs and type(node) is Load and _is_column(node, step.line)}
    uses_line = any(step.line in node.operands for node in nodes if node not in loads)
    builder = Builder(step.arrays)
    fields = _pack(builder.arrays, [*loads.values(), *[_LINE] * (uses_line and is_renumbered)], lines, slots, count)
    slot = builder.input("slot")
    copies: Copies = {step.line: builder.load(fields[_LINE], slot) if _LINE in fields else slot}
    copies |= {node: builder.load(fields[buffer], slot) for node, buffer in loads.items()}
    return step.on(builder.rewritten(step.tape, copies), builder.arrays)


def _is_column(node: Load, line: Node) -> bool:
    return node.buffer.role is Role.DATA and node.operands[0] is line


def _narrowed(values: Array) -> np.dtype[Any]:
    """Half the bytes if that loses nothing, as with counts. Short columns stay, so that new data reuses the code."""
    if values.dtype != np.float64 or len(values) < _LINES_BEYOND_THE_CACHE:
        return values.dtype
    is_exact = all((values[block].astype(np.float32) == values[block]).all() for block in blocks(len(values)))
    return np.dtype(np.float32) if is_exact else values.dtype


def _pack(
    arrays: Arrays, columns: list[Buffer], lines: Array | None, slots: Array | None, count: int
) -> dict[Buffer, Buffer]:
    if not columns:
        return {}
    stored = {column: column.dtype if column is _LINE else _narrowed(arrays[column]) for column in columns}
    columns = sorted(columns, key=lambda column: -stored[column].itemsize)
    dtype = np.dtype([(str(number), stored[column]) for number, column in enumerate(columns)], align=True)
    records = aligned_zeros(count, dtype)
    spare = np.zeros(0 if slots is None else min(count, BLOCK_LINES), dtype)
    for block in blocks(count):
        chosen = lines_from_zero(count)(block) if lines is None else lines[block].astype(np.intp)
        packed = records[block] if slots is None else spare[: len(chosen)]
        for number, column in enumerate(columns):
            packed[str(number)] = chosen if column is _LINE else arrays[column][block if lines is None else chosen]
        if slots is not None:  # moving whole records, as bytes, is ten times faster than gathering each column
            records.view(f"V{dtype.itemsize}").put(slots[block], packed.view(f"V{dtype.itemsize}"), mode="clip")
    whole = arrays.data("records", records, Kind.NUMBER)
    assert dtype.fields
    return {
        column: Buffer(column.name, Role.DATA, column.kind, stored[column], field_of=Field(whole, offset))
        for column, (_, offset, *_) in zip(columns, dtype.fields.values(), strict=True)
    }
