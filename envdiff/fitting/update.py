"""The update rule, recorded on a tape. docs/fitting.md states it in words."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from envdiff.fitting.state import MOMENTUM, MOMENTUM_DECAY, STEPS, VALUE, VARIANCE, VARIANCE_DECAY, Addresses
from envdiff.tape.builder import Builder
from envdiff.tape.nodes import Kind, Node, Operand
from envdiff.tape.primitives import absolute, select, sqrt

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
# Moments and powers decay into subnormal numbers, which are slow. Far above those, they already have no effect.
_NEGLIGIBLE = 1e-150


def _flushed(x: Node) -> Node:
    return select(absolute(x) < _NEGLIGIBLE, 0.0, x)


class Update:
    def __init__(self, builder: Builder, options: Mapping[str, Any]) -> None:
        self.builder = builder
        self.is_adam = options["optimizer"] == "adam"
        self.rate = builder.setting("learningRate", options["learningRate"], Kind.NUMBER)
        self.l2, self.l1, self.decay = (
            builder.setting(name, options[name]) if options[name] else None for name in ("l2", "l1", "weightDecay")
        )

    def row(self, at: Addresses, row: Operand, gradient_of: Callable[[Node], Node]) -> None:
        """Updates each entry of a row, given its gradient by column."""
        builder, state = self.builder, at.group.state
        builder.store(state, at.clock(row, STEPS), builder.load(state, at.clock(row, STEPS)) + 1.0)
        corrections = self._bias_corrections(at, row) if self.is_adam else None
        with builder.loop(at.width, at.turns) as column:
            value, gradient = builder.load(state, at.field(row, VALUE, column)), gradient_of(column)
            if self.l2 is not None:
                gradient = gradient + self.l2 * value
            scale, momentum = builder.constant(1.0), gradient
            step = self.rate * gradient
            if corrections:
                momentum = (1 - _BETA_1) * gradient + _BETA_1 * builder.load(state, at.field(row, MOMENTUM, column))
                decayed = _BETA_2 * builder.load(state, at.field(row, VARIANCE, column)) + _NEGLIGIBLE
                variance = (1 - _BETA_2) * gradient * gradient + decayed
                builder.store(state, at.field(row, VARIANCE, column), variance)
                scale = sqrt(variance * corrections[1]) + _EPSILON
                step = self.rate * corrections[0] * momentum / scale
            moved = value - step if self.decay is None else value - step - self.decay * value
            if self.l1 is not None:
                pull = self.rate * self.l1 / scale
                moved = select(moved > pull, moved - pull, select(moved < -pull, moved + pull, 0.0))
            moved, is_beyond = self._bounded(at, row, column, moved)
            builder.store(state, at.field(row, VALUE, column), moved)
            if corrections:
                builder.store(state, at.field(row, MOMENTUM, column), select(is_beyond, 0.0, _flushed(momentum)))

    def _bias_corrections(self, at: Addresses, row: Operand) -> tuple[Node, Node]:
        """1 / (1 - beta^t) for both betas, with one division."""
        builder, rests = self.builder, []
        for part, beta in ((MOMENTUM_DECAY, _BETA_1), (VARIANCE_DECAY, _BETA_2)):
            power = beta * builder.load(at.group.state, at.clock(row, part)) + _NEGLIGIBLE
            builder.store(at.group.state, at.clock(row, part), power)
            rests.append(1.0 - power)
        inverse = 1.0 / (rests[0] * rests[1])
        return inverse * rests[1], inverse * rests[0]

    def _bounded(self, at: Addresses, row: Operand, column: Node, value: Node) -> tuple[Node, Node]:
        is_beyond = self.builder.constant(False)
        for is_upper, bounds in enumerate(at.group.bounds):
            if bounds:
                buffer, by_row = bounds
                bound = self.builder.load(buffer, at.flat(row, column) if by_row else column)
                passes = value > bound if is_upper else value < bound
                value, is_beyond = select(passes, bound, value), is_beyond | passes
        return value, is_beyond
