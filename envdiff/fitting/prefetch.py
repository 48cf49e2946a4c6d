"""Asks the processor for a line's memory a few steps before the line comes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from envdiff.fitting.state import Addresses
from envdiff.fitting.step import Step
from envdiff.tape.builder import Builder
from envdiff.tape.nodes import Buffer, Form, Node, Operand, Role, Turns, known
from envdiff.tape.primitives import add, pair, select, shift_right
from envdiff.tape.tabulate import is_on_data

# The record comes first, because the other addresses are read from it.
RECORD_DISTANCE, _DISTANCE = 24, 8
_CACHE_LINE = 64
_MOST_CACHE_LINES = 32  # by then the processor has noticed the run by itself


def prefetch(
    builder: Builder, step: Step, groups: Sequence[Addresses], slot_ahead: Callable[[int], Node], is_shuffled: bool
) -> None:
    root = step.builder.root
    on_line = {step.line}
    for node in root.nodes:
        if is_on_data(node) and on_line.issuperset(node.operands):
            on_line.add(node)
    copies: dict[Any, Any] = {node: None for node in root.nodes if node not in on_line}
    copies[step.line] = slot_ahead(_DISTANCE)
    builder.copy(root.nodes, copies)

    fields = [node.detail for node in root.nodes if node.op is Form.LOAD and node.operands[0] is step.line]
    records = sorted((each for each in fields if each.field_of), key=lambda each: each.field_of[1])
    for field in {each.field_of[1] // _CACHE_LINE: each for each in reversed(records)}.values() if is_shuffled else ():
        builder.effect(Form.PREFETCH, (slot_ahead(RECORD_DISTANCE),), field)
    if records and is_shuffled and _CACHE_LINE % records[0].field_of[0].array.itemsize:  # records straddle lines
        builder.effect(Form.PREFETCH, (slot_ahead(RECORD_DISTANCE),), records[-1])

    for at in groups:
        for row, _ in at.group.reach.rows:
            if row in on_line:
                _run(builder, at.group.state, at.field(copies[row], 0, 0), at.stride, not at.group.is_wide)
    runs: dict[tuple[Any, ...], Node] = {}
    for node in root.walk():
        if node.op is Form.LOAD and node.detail.role is Role.DATA and node.operands[0].op in (pair, add):
            *start, turn = node.operands[0].operands
            if turn.op is Form.LOOP and on_line.issuperset([*start, turn.operands[0]]):
                runs[node.detail, *start] = turn.operands[0]
    for (buffer, *start), count in runs.items():
        _run(builder, buffer, copies[start[0]] * (copies[start[1]] if start[1:] else 1), copies[count])


def _run(builder: Builder, buffer: Buffer, start: Node, count: Node, is_in_one_line: bool = False) -> None:
    per_line = _CACHE_LINE // buffer.array.itemsize
    lines: Operand = shift_right(count + (per_line - 1), per_line.bit_length() - 1)
    builder.effect(Form.PREFETCH, (start + count - 1,), buffer)
    if not is_in_one_line:
        with builder.loop(
            select(lines < _MOST_CACHE_LINES, lines, _MOST_CACHE_LINES), Turns(1, 1), known(lines) != 1
        ) as line:
            builder.effect(Form.PREFETCH, (start + line * per_line,), buffer)
