"""Applies a built-in function to columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from envdiff.base.blockwise import by_blocks, gather, part
from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array, Column, Type, zero
from envdiff.library.ranvars.reading import Reader
from envdiff.library.registry import Function
from envdiff.tables.keys import Groups
from envdiff.tables.piecewise_calls import OnFault, on_columns, operands_of
from envdiff.tables.text_calls import on_cases
from envdiff.tape.engines.workers import Workers


def call(
    function: Function,
    arguments: Sequence[Column],
    on_fault: OnFault,
    streams: Callable[[slice], Any] | None = None,
    count: int | None = None,
    workers: Workers | None = None,
) -> Column:
    """The arguments are scalars, or vectors of one length. A draw gets each line's stream, and needs `count`."""
    workers = workers or Workers("python", 1)
    if function.on_columns:
        return on_columns(function, arguments, on_fault, workers)
    if function.on_python_values or any(each.type is Type.TEXT for each in arguments):
        return _on_text(function, arguments, on_fault)
    count = next((len(each) for each in arguments if not each.is_scalar), count)

    def line_by_line(compute: Callable[[slice, list[Any]], Any]) -> Array:
        def of_block(block: slice) -> Any:
            return compute(block, [_operand(each, block) for each in arguments])

        return np.asarray(of_block(slice(0, 1))) if count is None else by_blocks(count, of_block)

    for rule in function.rules:
        holds = line_by_line(lambda _, operands, rule=rule: function.test(rule, operands))  # type: ignore[misc]
        if not holds.all():
            on_fault(~holds, rule.message)
    if (
        function.shortcut
        and count
        and (quick := function.shortcut(workers, *operands_of(arguments, count))) is not None
    ):
        return Column(function.result, quick)
    if streams:
        return Column(
            function.result, line_by_line(lambda block, operands: function.compute(streams(block), *operands))
        )
    return Column(function.result, line_by_line(lambda _, operands: function.compute(*operands)))


def _operand(column: Column, block: slice) -> Any:
    if column.dictionary is not None:
        return Reader(column.dictionary, part(column.held, block))
    return column.holding(part(column.values, block)).widened()[()]


def _on_text(function: Function, arguments: Sequence[Column], on_fault: OnFault) -> Column:
    codes, cases, count = _cases(arguments)
    try:
        results, faults = on_cases(function, cases, count)
    except EnvdiffError as refusal:  # of the whole column
        on_fault(np.ones(codes.shape, bool), refusal.message[0].lower() + refusal.message[1:].removesuffix("."))
        return zero(function.result).moved(lambda held: np.full(codes.shape, held))
    for message, is_faulty in faults.items():
        on_fault(gather(is_faulty, codes), message)
    if results.dictionary is not None:
        return Column(function.result, codes, results.entries())
    return results.moved(lambda held: gather(held, codes))


def _cases(arguments: Sequence[Column]) -> tuple[Array, list[Column], int]:
    """Each line's case, the arguments of each case, and the number of cases. Lines that repeat share one."""
    vectors = [each for each in arguments if not each.is_scalar]
    if not vectors:
        return np.zeros((), np.int8), list(arguments), 1
    lines, entries = len(vectors[0]), [len(each.dictionary) for each in vectors if each.dictionary is not None]
    if len(vectors) == len(entries) == 1 and entries[0] <= lines:
        codes, keys = vectors[0].held, [np.arange(entries[0], dtype=np.int32)]
    elif 2 * max(entries, default=0) > lines:
        codes, keys = np.arange(lines, dtype=np.int32), [each.held for each in vectors]
    else:
        groups = Groups([each.held for each in vectors])
        codes, keys = groups.codes, groups.keys
    remaining = iter(keys)
    cases = [each if each.is_scalar else Column(each.type, next(remaining), each.dictionary) for each in arguments]
    return codes, cases, len(keys[0])
