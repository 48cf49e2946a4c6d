"""Applies a function of text to its cases: a few one by one in Python, and many by its kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from envdiff.base import limits
from envdiff.base.dictionaries import FEW_TEXTS, Texts
from envdiff.base.values import Array, Column, Type, concatenated, listed
from envdiff.library.registry import Function
from envdiff.tables.keys import Groups, ordering

Faults: TypeAlias = dict[str, Array]  # for each message, which cases have it

_CASES_WORTH_A_KERNEL = 100  # on average, among those that share a pattern, a format or a position


def on_cases(function: Function, cases: Sequence[Column], count: int) -> tuple[Column, Faults]:
    """Each argument is a scalar, or has `count` lines."""
    faults: Faults = {}
    if count <= FEW_TEXTS:
        return _one_by_one(function, cases, np.arange(count), count, faults), faults
    done = list(_by_kernel(function, cases, count))
    if len(done) == 1 and len(done[0][1]) == count:
        return done[0][1], faults
    is_left = np.ones(count, bool)
    for lines, _ in done:
        is_left[lines] = False
    left = np.flatnonzero(is_left)
    done.append((left, _one_by_one(function, cases, left, count, faults)))
    places = np.empty(count, np.intp)
    places[np.concatenate([lines for lines, _ in done])] = np.arange(count)
    return concatenated([results for _, results in done]).take(places), faults


def _by_kernel(function: Function, cases: Sequence[Column], count: int) -> Iterator[tuple[Array, Column]]:
    """Some of the cases, with their results."""
    from envdiff.base import arrow

    for lines, results in _batches(function, cases, count):
        if results.null_count:
            lines, results = lines[arrow.to_numpy(results.is_valid())], results.drop_null()
        if function.result is Type.TEXT:
            yield lines, listed(Type.TEXT, Texts(results))
        else:
            yield lines, Column(function.result, arrow.to_numpy(results))


def _batches(function: Function, cases: Sequence[Column], count: int) -> Iterator[tuple[Array, Any]]:
    """Arrow takes one pattern, format or position at a time, so cases that share theirs go together."""
    from envdiff.library.linewise_kernels import line_by_line
    from envdiff.library.text_kernels import KERNELS

    if (kernel := KERNELS.get(function.name)) is None:
        return
    columns, settings = cases[: kernel.columns], cases[kernel.columns or len(cases) :]
    batches = [np.arange(count)]
    if varying := [each.held for each in settings if not each.is_scalar]:
        if (results := line_by_line(function.name, cases, count)) is not None:
            yield batches[0], results
            return
        groups = Groups(varying)
        if len(groups) * _CASES_WORTH_A_KERNEL > count or all(each.is_scalar for each in columns):
            return
        batches = np.split(ordering([groups.codes]), np.cumsum(np.bincount(groups.codes))[:-1])
    for lines in batches:
        given = [_on(each, lines) if varying else each for each in columns]
        with suppress(ValueError):
            results = kernel.compute(*given, *(_python_values(each, lines[:1])[0] for each in settings))
            results = line_by_line(function.name, cases, count) if results is None and not varying else results
            if results is not None:
                yield lines, results


def _on(column: Column, lines: Array) -> Column:
    return column if column.is_scalar else column.take(lines)


def _python_values(column: Column, lines: Array) -> list[Any]:
    column = _on(column, lines)
    return np.broadcast_to(column.widened() if column.dictionary is None else column.to_numpy(), len(lines)).tolist()


def _one_by_one(function: Function, cases: Sequence[Column], lines: Array, count: int, faults: Faults) -> Column:
    gives_text, results, size, next_check = function.result is Type.TEXT, [], 0, limits.TEXT_CHARACTERS
    unusable = "" if gives_text else False if function.result is Type.BOOLEAN else math.nan
    for line, *values in zip(lines.tolist(), *(_python_values(each, lines) for each in cases), strict=True):
        try:
            results.append(function.compute(*values))
        except (ValueError, OverflowError) as fault:
            results.append(unusable)
            if str(fault) not in faults:
                faults[str(fault)] = np.zeros(count, bool)
            faults[str(fault)][line] = True
        if gives_text and (size := size + len(results[-1])) > next_check:
            limits.require_memory(size / len(results) * (len(lines) - len(results)), "This text column", None)
            next_check = 2 * size
    if gives_text:
        return listed(Type.TEXT, Texts(results))
    return Column(function.result, np.array(results, function.result.traits.dtype))
