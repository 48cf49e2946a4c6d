"""Applies a built-in function to columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from envdiff.base.blockwise import by_blocks, gather, part
from envdiff.base.values import Array, Column, Type, aligned, coded_text, zero
from envdiff.library.registry import Function
from envdiff.tables.keys import Groups

# Told which lines have arguments outside the function's domain, and why. If it returns, their results are not used.
OnFault = Callable[[Array, str], None]


def call(
    function: Function,
    arguments: Sequence[Column],
    on_fault: OnFault,
    streams: Callable[[slice], Any] | None = None,
    count: int | None = None,
) -> Column:
    """The arguments are scalars, or vectors of one length. A draw gets each line's stream, and needs `count`."""
    if function.on_python_values:
        return _on_distinct_values(function, arguments, on_fault)
    if arguments and arguments[0].type is Type.TEXT:
        arguments = aligned(arguments)
    count = next((len(each) for each in arguments if each.values.ndim), count)

    def line_by_line(compute: Callable[[slice, list[Any]], Any]) -> Array:
        def of_block(block: slice) -> Any:
            return compute(block, [each.holding(part(each.values, block)).widened()[()] for each in arguments])

        return np.asarray(of_block(slice(0, 1))) if count is None else by_blocks(count, of_block)

    for rule in function.rules:
        holds = line_by_line(lambda _, operands, rule=rule: function.test(rule, operands))  # type: ignore[misc]
        if not holds.all():
            on_fault(~holds, rule.message)
    if streams:
        return Column(
            function.result, line_by_line(lambda block, operands: function.compute(streams(block), *operands))
        )
    return Column(function.result, line_by_line(lambda _, operands: function.compute(*operands)))


def _on_distinct_values(function: Function, arguments: Sequence[Column], on_fault: OnFault) -> Column:
    vectors = [each.values for each in arguments if each.values.ndim]
    groups = Groups(vectors) if vectors else None
    codes, count = (groups.codes, len(groups)) if groups is not None else (np.zeros((), np.int8), 1)
    keys = iter(groups.keys if groups is not None else ())
    cases = [each.holding(next(keys) if each.values.ndim else np.full(count, each.values)) for each in arguments]
    listed = [(each.to_numpy() if each.type is Type.TEXT else each.widened()).tolist() for each in cases]

    results, faults = [], dict[str, list[int]]()
    unusable = "" if function.result is Type.TEXT else False if function.result is Type.BOOLEAN else np.nan
    for number, values in enumerate(zip(*listed, strict=True)):
        try:
            results.append(function.compute(*values))
        except (ValueError, OverflowError) as fault:
            results.append(unusable)
            faults.setdefault(str(fault), []).append(number)
    for message, numbers in faults.items():
        on_fault(np.isin(codes, numbers), message)
    if function.result is Type.TEXT:
        return coded_text(codes, results)
    return Column(function.result, gather(np.array(results, zero(function.result).values.dtype), codes))
