"""Runs a tape that failed once more, slowly, to find the operation that first made a value not finite."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from envdiff.base.errors import EnvdiffError, Span
from envdiff.library.blame import OVERFLOW, cause_and_cure, excerpt, listed
from envdiff.library.registry import function_with
from envdiff.tape.arrays import Arrays
from envdiff.tape.engines.python import Interpreter
from envdiff.tape.nodes import (
    Buffer,
    Constant,
    Load,
    Node,
    Origin,
    Store,
    Tape,
    Write,
)
from envdiff.tape.primitives import select, with_gradient_of, with_slope

LARGEST_GRADIENT = 1e154  # Adam squares it


class Culprit(NamedTuple):
    origin: Origin | None
    operands: list[Any]
    value: float

    def error(self, when: str, fallback: Span) -> EnvdiffError:
        """`when` is a phrase such as "in epoch 3, on line 7 of `Sales`"."""
        if self.origin is None:
            return EnvdiffError(f"A sum is too large for a number {when}. Scale the data down.", fallback)
        origin, what = self.origin, "is undefined" if np.isnan(self.value) else "is infinite"
        text, operands = f"`{excerpt(origin.span)}`", listed([f"{float(each):.6g}" for each in self.operands])
        steps = " A lower `learningRate` may also help." if when.startswith("in epoch") else ""
        if origin.is_gradient:
            what = what if not np.isfinite(self.value) else "is too large"
            cure = f"Keep the parameters away from this point with bounds.{steps}"
            return EnvdiffError(f"The gradient of {text} {what} {when}.{operands} {cure}", origin.span)
        if origin.fault:
            return EnvdiffError(f"{text} has no value {when}: {origin.fault}.", origin.span)
        cause, cure = cause_and_cure(function_with(origin.signature), self.operands)
        cure += steps if (cause, cure) == OVERFLOW else ""
        return EnvdiffError(f"{text} {what} {when}: {cause}.{operands} {cure}", origin.span)


class Replay:
    """After a run, `culprits` has an entry for each node, and each entry of a buffer, that is not finite."""

    def __init__(self, tape: Tape, arrays: Arrays) -> None:
        self.interpreter = Interpreter(tape, arrays, observe=self._observe)
        self.culprits: dict[Node | tuple[Buffer, int], Culprit] = {}

    def _observe(self, node: Node) -> None:
        values, suspects = self.interpreter.values, list[Node | tuple[Buffer, int]](node.operands)
        place: Node | tuple[Buffer, int] = node
        if isinstance(node, Write):
            place = (node.buffer, int(values[node.operands[0]]))
            value = self.interpreter.arrays[node.buffer][place[1]]
            suspects = [node.operands[1]] if type(node) is Store else [place, node.operands[1]]
        elif isinstance(values[node], float) and type(node) is not Constant:
            value = values[node]
        else:
            return
        if type(node) is Load:
            suspects = [(node.buffer, int(values[node.operands[0]]))]
        elif node.applies(select):
            suspects = [node.operands[1 if values[node.operands[0]] else 2]]
        elif node.applies(with_gradient_of, with_slope):
            suspects = [node.operands[0]]

        causes = [self.culprits[each] for each in suspects if each in self.culprits]
        earlier = min(causes, key=lambda cause: not np.isnan(cause.value), default=None)  # an infinity may be harmless
        if abs(value) < (LARGEST_GRADIENT if node.origin and node.origin.is_gradient else np.inf):
            self.culprits.pop(place, None)
        else:
            given = node.origin.operands if node.origin else ()
            operands = [each.value if type(each) is Constant else values.get(each, np.nan) for each in given]  # type: ignore[arg-type]
            self.culprits[place] = earlier or Culprit(node.origin, operands, float(value))
