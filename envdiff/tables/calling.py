"""Applies a built-in function to columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from envdiff.base.blockwise import by_blocks, gather, part
from envdiff.base.dictionaries import Texts
from envdiff.base.values import Array, Column, Type, listed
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
    if function.on_python_values or any(each.type is Type.TEXT for each in arguments):
        return _on_text(function, arguments, on_fault)
    count = next((len(each) for each in arguments if not each.is_scalar), count)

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


def _on_text(function: Function, arguments: Sequence[Column], on_fault: OnFault) -> Column:
    codes, cases, count = _cases(arguments)
    results, faults = _one_by_one(function, cases, count)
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


def _one_by_one(function: Function, cases: Sequence[Column], count: int) -> tuple[Column, dict[str, Array]]:
    """The results, and for each fault the cases that have it."""
    arguments = [each.widened() if each.dictionary is None else each.to_numpy() for each in cases]
    results, faults = [], dict[str, Array]()
    unusable = "" if function.result is Type.TEXT else False if function.result is Type.BOOLEAN else math.nan
    for case, values in enumerate(zip(*(np.broadcast_to(each, count).tolist() for each in arguments), strict=True)):
        try:
            results.append(function.compute(*values))
        except (ValueError, OverflowError) as fault:
            results.append(unusable)
            if str(fault) not in faults:
                faults[str(fault)] = np.zeros(count, bool)
            faults[str(fault)][case] = True
    if function.result is Type.TEXT:
        return listed(Type.TEXT, Texts(results)), faults
    return Column(function.result, np.array(results, function.result.traits.dtype)), faults
