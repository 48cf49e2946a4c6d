"""Applies a function that makes or compares whole ranvars and zedfuncs, once for each distinct case."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.piecewise import Piecewise
from envdiff.base.values import Array, Column, Type, index_dtype, zero
from envdiff.library.ranvars.building import Refusal
from envdiff.library.ranvars.functions import PROMOTIONS
from envdiff.library.registry import Function
from envdiff.tables.keys import Groups
from envdiff.tape.engines.workers import Workers

# Told which lines have arguments outside the function's domain, and why. If it returns, their results are not used.
OnFault = Callable[[Array, str], None]


def operands_of(arguments: Sequence[Column], count: int) -> list[Any]:
    """Arrays and dictionaries, each with `count` lines."""
    full = (each.moved(lambda held: np.broadcast_to(held, count)) for each in arguments)
    return [each.widened() if each.dictionary is None else each.entries() for each in full]


def on_columns(function: Function, arguments: Sequence[Column], on_fault: OnFault, workers: Workers) -> Column:
    shape = next((each.held.shape for each in arguments if not each.is_scalar), ())
    count = shape[0] if shape else 1
    operands, is_usable = operands_of(arguments, count), np.ones(count, bool)

    def refuse(is_faulty: Array, why: str) -> None:
        if (is_faulty := is_faulty & is_usable).any():
            on_fault(is_faulty.reshape(shape), why)
            is_usable[is_faulty] = False

    for numbers in (each for each in operands if isinstance(each, np.ndarray)):
        refuse(~np.isfinite(numbers), "an operand is not finite")
    for rule in function.rules:
        refuse(~function.test(rule, operands), rule.message)
    while len(lines := np.flatnonzero(is_usable)):
        try:
            usable = operands if len(lines) == count else [each.take(lines) for each in operands]
            results = _computed(function, usable, workers)
        except Refusal as refusal:
            refuse(np.bincount(lines, refusal.lines, count) > 0, refusal.why)
        except EnvdiffError as refusal:  # of the whole column
            refuse(is_usable, refusal.message[0].lower() + refusal.message[1:].removesuffix("."))
        else:
            codes = np.maximum(np.cumsum(is_usable, dtype=index_dtype(count)) - 1, 0).reshape(shape)
            if isinstance(results, Piecewise):
                return Column(function.result, codes, results)
            return Column(function.result, np.asarray(results[codes]))
    return zero(function.result).moved(lambda held: np.full(shape, held))


def _computed(function: Function, operands: list[Any], workers: Workers) -> Any:
    if function.promotes_numbers:
        operands = [_promoted(each, function.result) if isinstance(each, np.ndarray) else each for each in operands]
    if function.shortcut and (results := function.shortcut(workers, *operands)) is not None:
        return results
    return once_each(function.compute, operands)


def _promoted(numbers: Array, type_: Type) -> Piecewise:
    return once_each(PROMOTIONS[type_], [numbers])


def once_each(compute: Callable[..., Any], operands: Sequence[Any]) -> Any:
    operands = [each.stored if isinstance(each, Piecewise) else each for each in operands]
    keys = [each.codes if isinstance(each, Piecewise) else each for each in operands]
    varying = [key for key in keys if (key != key[0]).any()]
    cases = Groups(varying).codes if varying else np.zeros(len(keys[0]), np.int8)
    examples = np.empty(int(cases.max()) + 1, np.intp)
    examples[cases] = np.arange(len(cases))
    try:
        return compute(*(each.take(examples) for each in operands)).take(cases)
    except Refusal as refusal:
        raise Refusal(refusal.lines[cases], refusal.why) from None
