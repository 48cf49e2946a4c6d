"""Asks the processor for a line's memory a few steps before the line comes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from envdiff.fitting.step import Step
from envdiff.fitting.steps.state import Addresses
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import (
    Buffer,
    Load,
    Loop,
    Node,
    Operand,
    Prefetch,
    Role,
    Turns,
    known,
)
from envdiff.tape.primitives import add, pair, select, shift_right
from envdiff.tape.tabulate import is_on_data

# The record comes first, because the other addresses are read from it.
RECORD_DISTANCE, _DISTANCE = 24, 8
_CACHE_LINE = 64
_MOST_CACHE_LINES = 32  # by then the processor has noticed the run by itself


def prefetch(
    builder: Builder, step: Step, groups: Sequence[Addresses], slot_ahead: Callable[[int], Node], is_shuffled: bool
) -> None:
    root = step.tape.root
    on_line = {step.line}
    for node in root.nodes:
        if is_on_data(node) and on_line.issuperset(node.operands):
            on_line.add(node)
    copies: Copies = {node: None for node in root.nodes if node not in on_line}
    copies[step.line] = slot_ahead(_DISTANCE)
    builder.copy(root.nodes, copies)

    if is_shuffled:
        _record(builder, step, slot_ahead(RECORD_DISTANCE))
    for at in groups:
        for row, _ in at.group.reach.rows:
            if row in on_line:
                _run(builder, at.group.state, at.field(copies[row], 0, 0), at.stride, not at.group.is_wide)
    runs: dict[tuple[Any, ...], Node] = {}
    for node in root.walk():
        if type(node) is Load and node.buffer.role is Role.DATA and node.operands[0].applies(pair, add):
            *start, turn = node.operands[0].operands
            if type(turn) is Loop and on_line.issuperset([*start, turn.operands[0]]):
                runs[node.buffer, *start] = turn.operands[0]
    for (buffer, *start), count in runs.items():
        _run(builder, buffer, copies[start[0]] * (copies[start[1]] if start[1:] else 1), copies[count])


def _record(builder: Builder, step: Step, slot: Node) -> None:
    """One field in each cache line of the slot's record."""
    columns = [node.buffer for node in step.tape.root.nodes if type(node) is Load and node.operands[0] is step.line]
    fields = sorted(((each.field_of, each) for each in columns if each.field_of), key=lambda pair: pair[0].offset)
    for buffer in {field.offset // _CACHE_LINE: buffer for field, buffer in reversed(fields)}.values():
        builder.access(Prefetch, buffer, slot)
    if fields and _CACHE_LINE % fields[0][0].records.dtype.itemsize:  # records straddle cache lines
        builder.access(Prefetch, fields[-1][1], slot)


def _run(builder: Builder, buffer: Buffer, start: Node, count: Node, is_in_one_line: bool = False) -> None:
    per_line = _CACHE_LINE // buffer.dtype.itemsize
    lines: Operand = shift_right(count + (per_line - 1), per_line.bit_length() - 1)
    builder.access(Prefetch, buffer, start + count - 1)
    if not is_in_one_line:
        with builder.loop(
            select(lines < _MOST_CACHE_LINES, lines, _MOST_CACHE_LINES), Turns(1, 1), known(lines) != 1
        ) as line:
            builder.access(Prefetch, buffer, start + line * per_line)
