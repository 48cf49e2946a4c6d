"""Asks the processor for a line's memory a few steps before the line comes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from envdiff.fitting.step import Step
from envdiff.fitting.steps.state import Addresses
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import Buffer, Load, Loop, Node, Operand, Prefetch, Role, Turns, known
from envdiff.tape.primitives import add, pair, select, shift_right
from envdiff.tape.tabulate import is_on_data

# The record comes first, because the other addresses are read from it.
RECORD_DISTANCE, _DISTANCE = 24, 8
_CACHE_LINE = 64
_MOST_CACHE_LINES = 32  # by then the processor has noticed the run by itself


def prefetch(
    builder: Builder, step: Step, groups: Sequence[Addresses], slot_ahead: Callable[[int], Node], is_shuffled: bool
) -> None:
    early = _copy_ahead(builder, step, slot_ahead(_DISTANCE))
    if is_shuffled:
        _record(builder, step, slot_ahead(RECORD_DISTANCE))
    for at in groups:
        for row, _ in at.group.pattern.rows:
            if row in early:
                _run(builder, at.group.state, at.field(early[row], 0, 0), at.stride, not at.group.is_wide)
    runs: dict[tuple[Buffer, Node], Node] = {}  # the data that inner loops read in sequence: its start, and its length
    for node in step.tape.root.walk():
        if type(node) is Load and node.buffer.role is Role.DATA and node.operands[0].applies(pair, add):
            *factors, turn = node.operands[0].operands  # a row and a width, or just an offset
            if type(turn) is Loop and all(each in early for each in (*factors, turn.operands[0])):
                runs[node.buffer, functools.reduce(operator.mul, map(early.__getitem__, factors))] = turn.operands[0]
    for (buffer, start), count in runs.items():
        _run(builder, buffer, start, early[count])


def _copy_ahead(builder: Builder, step: Step, slot: Node) -> Copies:
    """Records for a later slot the nodes that follow from the data alone."""
    early: Copies = {step.line: slot}
    for node in step.tape.root.nodes:
        if is_on_data(node) and all(operand in early for operand in node.operands):
            builder.copy([node], early)
    return early


def _record(builder: Builder, step: Step, slot: Node) -> None:
    """One field in each cache line of the slot's record."""
    columns = [node.buffer for node in step.tape.root.nodes if type(node) is Load and node.operands[0] is step.line]
    at_offset = {each.field_of.offset: each for each in columns if each.field_of}
    first_in_line = {offset // _CACHE_LINE: offset for offset in sorted(at_offset, reverse=True)}
    may_straddle = any(each.field_of and _CACHE_LINE % each.field_of.records.dtype.itemsize for each in columns)
    for offset in [*first_in_line.values(), *([max(at_offset)] if may_straddle else [])]:
        builder.access(Prefetch, at_offset[offset], slot)


def _run(builder: Builder, buffer: Buffer, start: Node, count: Node, is_in_one_line: bool = False) -> None:
    per_line = _CACHE_LINE // buffer.dtype.itemsize
    lines: Operand = shift_right(count + (per_line - 1), per_line.bit_length() - 1)
    builder.access(Prefetch, buffer, start + count - 1)
    if not is_in_one_line:
        with builder.loop(
            select(lines < _MOST_CACHE_LINES, lines, _MOST_CACHE_LINES), Turns(1, 1), known(lines) != 1
        ) as line:
            builder.access(Prefetch, buffer, start + line * per_line)
