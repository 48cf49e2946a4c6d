"""Evaluates `unpivot`."""

from __future__ import annotations

import numpy as np

from envdiff.base.values import Column, Type
from envdiff.check import tree
from envdiff.evaluate.columns import Columns

_STRIP_LINES = 2048  # a strip of the result stays in the cache while each column is written into it


def unpivot(evaluator: Columns, call: tree.Unpivot) -> Column:
    with evaluator.within(call.source):
        columns = [evaluator.value(each).held for each in call.columns]
    if call.tables[0].sides[1] is call.source:
        return Column(Type.NUMBER, np.concatenate(columns))
    values = np.empty((len(columns[0]), len(columns)), np.result_type(*{each.dtype for each in columns}))
    for start in range(0, len(values), _STRIP_LINES):
        strip = slice(start, start + _STRIP_LINES)
        np.stack([each[strip] for each in columns], axis=1, out=values[strip])
    return Column(Type.NUMBER, values.ravel())
