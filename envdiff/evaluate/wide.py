"""Evaluates `unpivot`."""

from __future__ import annotations

import numpy as np

from envdiff.base.blockwise import BLOCK_LINES
from envdiff.base.values import Column, Type
from envdiff.check import tree
from envdiff.evaluate.columns import Columns

_FEWEST_LINES = 256  # of a strip, or the calls would cost more than the copies


def unpivot(evaluator: Columns, call: tree.Unpivot) -> Column:
    with evaluator.within(call.source):
        columns = [evaluator.value(each).held for each in call.columns]
    if call.tables[0].sides[1] is call.source:
        return Column(Type.NUMBER, np.concatenate(columns))
    lines, strip = len(columns[0]), max(4 * BLOCK_LINES // len(columns), _FEWEST_LINES)
    values = np.empty((lines, len(columns)), np.result_type(*{each.dtype for each in columns}))
    for start in range(0, lines, strip):  # a strip is transposed within the cache
        values[start : start + strip] = np.array([each[start : start + strip] for each in columns]).T
    return Column(Type.NUMBER, values.ravel())
