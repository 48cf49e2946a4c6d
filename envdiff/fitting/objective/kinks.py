"""Rounds off the kinks of `abs`, `min`, `max` and `if`, each by a width that is read as the tape runs.

A kink is where some *gap* changes sign. Adding `(sqrt(gap² + width²) - |gap|) / 2`, times the jump of the slope, gives
a smooth function. It never lies below a maximum or above a minimum, so a `max` that guards a domain still does.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from envdiff.fitting.objective.linear import Linearity
from envdiff.tape.activity import find_active
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import Apply, Buffer, Kind, Load, Node, Operand, RaiseTo, Role, Tape, Write, known
from envdiff.tape.primitives import (
    absolute,
    add,
    at_most,
    divide,
    is_finite,
    less,
    maximum,
    multiply,
    no_gradient,
    select,
    sqrt,
    to_number,
    with_gradient_of,
)

_TINY = 1e-300  # keeps 0 / 0 out of the exact loss, which has widths of 0
_CONTINUOUS = 1e-9  # the two sides of an `if` meet if they differ from a kink by less than this share of their size


class Kink(NamedTuple):
    """Each has an entry for each element."""

    width: Buffer
    gaps: Buffer  # the total of their sizes, and then their count


class _Peaks(NamedTuple):
    """The aggregates `max` and `min` find their peak without a gradient, and then give it that of the tied terms.

    Rounded off, they have no ties, and the peak carries its own gradient.
    """

    comparisons: dict[Node, Node]  # from each node that compares a term with the peak, to the aggregate's result
    bypasses: set[Node]  # those that take the peak's own gradient away

    @staticmethod
    def of(tape: Tape, active: set[Node | Buffer]) -> _Peaks:
        peaks, results = _Peaks({}, set()), dict[Buffer, list[Node]]()
        for node in tape.root.walk():
            is_result = node.applies(with_gradient_of) and node in active and _is_written(node, "max", "min")
            if is_result and type(peak := node.operands[0]) is Load:
                results.setdefault(peak.buffer, []).append(node)
        for write in tape.root.walk():
            if not (isinstance(write, Write) and (found := results.get(write.buffer))):
                continue
            if type(write) is RaiseTo:
                peaks.comparisons[write] = found[0]
                peaks.bypasses.update(found)
            elif (running := write.operands[1]).applies(with_gradient_of) and running.operands[0].applies(maximum):
                peaks.comparisons[running.operands[0]] = found[0]
                peaks.bypasses.update([running, *found])
        return peaks


class _Smoother:
    def __init__(self, tape: Tape) -> None:
        self.tape, self.builder, self.copies = tape, Builder(), Copies()
        self.active, self.linearity = find_active(tape.root), Linearity(tape.root)
        self.kinks: dict[object, Kink] = {}
        self.peaks = _Peaks.of(tape, self.active)

    def rewrite(self, node: Node, operands: tuple[Node, ...]) -> Any:
        builder = self.builder
        if node in self.peaks.bypasses:
            return operands[0]
        if (aggregate := self.peaks.comparisons.get(node)) is not None:
            if not isinstance(node, RaiseTo):
                return self._larger(aggregate, *operands)
            peaks, (slot, term) = self.copies[node.buffer], operands
            return builder.store(peaks, slot, self._larger(aggregate, builder.load(peaks, slot), term))
        if node not in self.active:
            return NotImplemented
        if node.applies(select):
            return self._branches(node, operands)
        if node.applies(absolute) and _is_written(node, "abs"):
            return self._larger(node, operands[0], -operands[0])
        if node.applies(maximum) and _is_written(node, "max", "min"):
            return self._larger(node, *operands)
        return NotImplemented

    def _larger(self, node: Node, a: Node, b: Node) -> Node:
        """A NaN on either side comes through, as it does in `maximum`."""
        exact = select(a >= b, a, select(a < b, b, a + b))
        return exact + self._rounding(node, a - b, is_finite(a - b))

    def _rounding(self, node: Node, gap: Node, applies: Node) -> Node:
        builder, element = self.builder, self.copies[self.tape.inputs[0]]
        # A `loop` is written out in full, and all its copies of a kink share a width.
        kink = self.kinks.setdefault(node.origin.span if node.origin else node, _new_kink())
        size, width = select(applies, select(gap >= 0.0, gap, -gap), 0.0), builder.load(kink.width, element)
        builder.add_to(kink.gaps, element * 2, no_gradient(size))
        builder.add_to(kink.gaps, element * 2 + 1, to_number(applies))
        return select(applies, 0.5 * width * width / (sqrt(size * size + width * width) + size + _TINY), 0.0)

    def _branches(self, node: Node, operands: tuple[Node, ...]) -> Any:
        """An `if` is a kink where its two sides differ by a multiple of the gap that it tests."""
        test = _comparison(node.operands[0])
        if test is None or self.active.isdisjoint(test.operands):
            return NotImplemented
        (low, high), (_, then, otherwise) = test.operands, node.operands
        atom = low if low in self.active else high
        while atom in self.linearity.linear and type(atom) is Apply:
            atom = self.linearity.sources(atom)[0]
        slopes: dict[Node, Operand] = {atom: self.builder.constant(1.0)}
        low_slope, high_slope, then_slope, other_slope = (
            self._slope(each, slopes) for each in (low, high, then, otherwise)
        )
        jump = self.builder.node(then_slope - other_slope) / (high_slope - low_slope)
        if known(jump) == 0:
            return NotImplemented
        gap, (condition, first, second) = self.copies[high] - self.copies[low], operands
        meets = absolute(first - second - jump * gap) <= _CONTINUOUS * (absolute(first) + absolute(second))
        exact = select(meets, select(gap >= 0.0, first, second), select(condition, first, second))
        return exact + select(meets, jump, 0.0) * self._rounding(node, gap, meets)

    def _slope(self, node: Node, slopes: dict[Node, Operand]) -> Operand:
        """In the one node that `slopes` starts with, through linear operations only."""
        if node not in slopes:
            slopes[node] = 0.0
            if type(node) is Apply and node in self.linearity.linear:
                data = self.linearity.data
                is_factor = node.applies(multiply, divide, select)
                keeps = [
                    is_factor and each in data and not (node.applies(select) and n)
                    for n, each in enumerate(node.operands)
                ]
                given = [
                    self.copies[each] if keep else self._slope(each, slopes)
                    for each, keep in zip(node.operands, keeps, strict=True)
                ]
                slopes[node] = self.builder.apply(node.primitive, given)
        return slopes[node]


def _new_kink() -> Kink:
    number = np.dtype(np.float64)
    return Kink(Buffer("width", Role.DATA, Kind.NUMBER, number), Buffer("gaps", Role.STATE, Kind.NUMBER, number))


def _is_written(node: Node, *names: str) -> bool:
    """Whether the script itself calls one of these. The library's own uses of them are smooth."""
    return bool(node.origin and node.origin.signature and node.origin.signature.partition("(")[0] in names)


def _comparison(condition: Node) -> Node | None:
    """The script's `<` or `>` behind a condition, which may be held as a number so as to carry a fault."""
    node = condition
    if node.applies(less) and known(node.operands[0]) == 0 and _is_held_as_number(node.operands[1]):
        node = node.operands[1]
        while node.applies(add, to_number):
            node = node.operands[0]
    return node if node.applies(less, at_most) and _is_written(node, "<", "<=", ">", ">=") else None


def _is_held_as_number(node: Node) -> bool:
    while node.applies(add):
        node = node.operands[0]
    return node.applies(to_number) and node.operands[0].kind is Kind.BOOLEAN


def smoothed(tape: Tape) -> tuple[Tape, list[Kink]]:
    smoother = _Smoother(tape)
    in_order = bool(smoother.peaks.comparisons)
    smoother.builder.copy(tape.root.nodes, smoother.copies, smoother.rewrite, in_order)
    result = smoother.builder.finish([smoother.copies[output] for output in tape.outputs])
    return (result, list(smoother.kinks.values())) if smoother.kinks else (tape, [])
