"""Runs a tape that failed once more, slowly, to find the operation that first made a value not finite."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from envdiff.base.errors import EnvdiffError, Span
from envdiff.library.blame import cause_and_cure, excerpt, listed
from envdiff.tape.engines.python import Interpreter
from envdiff.tape.nodes import WRITES, Buffer, Form, Node, Origin, Tape, known
from envdiff.tape.primitives import select, with_gradient_of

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
        if origin.is_gradient:
            what = what if not np.isfinite(self.value) else "is too large"
            cure = "Keep the parameters away from this point with bounds, or lower `learningRate`."
            return EnvdiffError(f"The gradient of {text} {what} {when}.{operands} {cure}", origin.span)
        if isinstance(origin.function, str):
            return EnvdiffError(f"{text} has no value {when}: {origin.function}.", origin.span)
        cause, cure = cause_and_cure(origin.function, self.operands)
        return EnvdiffError(f"{text} {what} {when}: {cause}.{operands} {cure}", origin.span)


class Replay:
    """After a run, `culprits` has an entry for each node, and each entry of a buffer, that is not finite."""

    def __init__(self, tape: Tape) -> None:
        self.interpreter = Interpreter(tape, observe=self._observe)
        self.culprits: dict[Node | tuple[Buffer, int], Culprit] = {}

    def _observe(self, node: Node) -> None:
        values, suspects = self.interpreter.values, list[Node | tuple[Buffer, int]](node.operands)
        place: Node | tuple[Buffer, int] = node
        if node.op in WRITES:
            place = (node.detail, int(values[node.operands[0]]))
            value = self.interpreter.arrays[node.detail][place[1]]
            suspects = [node.operands[1]] if node.op is Form.STORE else [place, node.operands[1]]
        elif isinstance(values[node], float) and node.op is not Form.CONSTANT:
            value = values[node]
        else:
            return
        if node.op is Form.LOAD:
            suspects = [(node.detail, int(values[node.operands[0]]))]
        elif node.op is select:
            suspects = [node.operands[1 if values[node.operands[0]] else 2]]
        elif node.op is with_gradient_of:
            suspects = [node.operands[0]]

        earlier = next((self.culprits[each] for each in suspects if each in self.culprits), None)
        if abs(value) < (LARGEST_GRADIENT if node.origin and node.origin.is_gradient else np.inf):
            self.culprits.pop(place, None)
        else:
            given = node.origin.operands if node.origin else ()
            operands = [values.get(each, np.nan) if known(each) is None else known(each) for each in given]
            self.culprits[place] = earlier or Culprit(node.origin, operands, float(value))
