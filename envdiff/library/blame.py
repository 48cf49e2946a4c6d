"""Explains why an operation gave a value that is not finite, and what to do about it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from envdiff.base.errors import Span
from envdiff.library import Function

_LONGEST_EXCERPT = 60
_KEEP_IN_RANGE = "Guard the operation with `if` or `max`, or bound any parameter that it uses."
_CAUSES = {
    "/": ("division by zero", "Use `/.`, which gives 0 there, or keep the divisor away from 0."),
    "mod": ("division by zero", "Keep the divisor away from 0."),
    "log": ("a logarithm needs a number above 0", "Keep its argument above 0, with a bound, `max` or `if`."),
    "log1p": ("`log1p` needs a number above -1", "Keep its argument above -1, with a bound, `max` or `if`."),
    "sqrt": ("a square root needs a number of at least 0", "Keep its argument positive, with a bound, `max` or `if`."),
}
OVERFLOW = (
    "the result is too large for a number",
    "Scale the data down, or bound any parameter that it uses.",
)


def excerpt(span: Span) -> str:
    text = " ".join(span.text.split())
    return text if len(text) <= _LONGEST_EXCERPT else f"{text[: _LONGEST_EXCERPT - 1]}…"


def listed(operands: Sequence[str]) -> str:
    if not operands:
        return ""
    return f" The operand is {operands[0]}." if len(operands) == 1 else f" The operands are {', '.join(operands)}."


def cause_and_cure(function: Function | None, operands: Sequence[Any]) -> tuple[str, str]:
    if function is None:
        return OVERFLOW
    with np.errstate(all="ignore"):
        for rule in function.rules:
            if not function.test(rule, operands):
                return rule.message, _KEEP_IN_RANGE
    if function.name in ("/", "mod") and operands[1] != 0:
        return OVERFLOW
    if function.name == "^" and (operands[0] == 0 or (operands[0] < 0 and operands[1] != math.floor(operands[1]))):
        return "division by zero" if operands[0] == 0 else "a negative number has no fractional power", _KEEP_IN_RANGE
    if function.name.startswith("loglikelihood."):
        return "this observation is impossible under these arguments", _KEEP_IN_RANGE
    if function.on_columns:
        return "its operands are outside what it takes", "Compute it outside the loop or block, to see why."
    if function.name == "dispersion":
        return "the law's mean is 0", "Use `variance`."
    if function.on_python_values:
        return "its argument cannot be converted", "Compute it before the block, to see which value is at fault."
    return _CAUSES.get(function.name, OVERFLOW)
