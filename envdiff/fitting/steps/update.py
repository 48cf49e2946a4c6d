"""The update rule, recorded on a tape. docs/fitting.md states it in words.

Adam's m / (1 - beta^t) is a weighted mean of the past gradients, with weights 1, beta, beta^2 and so on. Here the
state holds the weighted sums, and the sum of the weights comes from a table, which spares each step a division.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from envdiff.base.values import Array
from envdiff.check.options import Options
from envdiff.fitting.steps.state import MOMENTUM, VALUE, VARIANCE, Addresses
from envdiff.tape.builder import Builder
from envdiff.tape.nodes import (
    Kind,
    Node,
    Operand,
)
from envdiff.tape.primitives import select, sqrt, to_index

DEFAULT_EPOCHS = 10
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
_SETTLED = 38_000  # after this many steps, the sums of the weights no longer change
# Moments decay into subnormal numbers, which are slow. Far above those, they already have no effect.
_NEGLIGIBLE = 1e-140


@functools.lru_cache(8)
def _corrections(count: int) -> Array:
    """For each count of earlier steps: what turns the first sum into a mean, then the root of the second."""
    betas = np.array([_BETA_1, _BETA_2])
    weights = np.expm1(np.arange(1, count + 1)[:, None] * np.log(betas)) / (betas - 1)
    return 1 / np.column_stack([weights[:, 0], np.sqrt(weights[:, 1])]).ravel()


class Update:
    def __init__(self, builder: Builder, options: Options, lines: int) -> None:
        self.builder, count = builder, int(min(_SETTLED, (options.epochs or DEFAULT_EPOCHS) * lines))
        self.oldest = builder.setting("oldest", count - 1, Kind.NUMBER)
        self.corrections = (
            builder.arrays.data("corrections", _corrections(count)) if options.optimizer != "sgd" else None
        )
        self.rate = builder.setting("learningRate", options.learning_rate, Kind.NUMBER)
        self.l2, self.l1, self.decay = (
            builder.setting(name, size) if size else None
            for name, size in (("l2", options.l2), ("l1", options.l1), ("weightDecay", options.weight_decay))
        )

    def row(self, at: Addresses, row: Operand, gradient_of: Callable[[Node], Node], share: Operand) -> None:
        """Updates each entry of a row, given its summed gradient by column, and 1 over the number of its lines."""
        builder, state = self.builder, at.group.state
        steps = builder.load(state, at.steps(row))
        builder.store(state, at.steps(row), steps + 1.0)
        age = to_index(select(steps < self.oldest, steps, self.oldest)) * 2
        with builder.loop(at.width, at.turns) as column:
            value, gradient = builder.load(state, at.field(row, VALUE, column)), gradient_of(column) * share
            if self.l2 is not None:
                gradient = gradient + self.l2 * value
            scale, step = builder.constant(1.0), self.rate * gradient
            if self.corrections:
                momentum, variance = (builder.load(state, at.field(row, each, column)) for each in (MOMENTUM, VARIANCE))
                momentum = gradient + (_BETA_1 * momentum + _NEGLIGIBLE - _NEGLIGIBLE)  # rounds the tiniest away
                variance = gradient * gradient + (_BETA_2 * variance + _NEGLIGIBLE)
                builder.store(state, at.field(row, VARIANCE, column), variance)
                scale = sqrt(variance) * builder.load(self.corrections, age + 1) + _EPSILON
                step = self.rate * builder.load(self.corrections, age) * momentum / scale
            moved = value - step if self.decay is None else value - self.decay * value - step
            if self.l1 is not None:
                pull = self.rate * self.l1 / scale
                moved = select(moved > pull, moved - pull, select(moved < -pull, moved + pull, 0.0))
            moved, is_beyond = self._bounded(at, row, column, moved)
            builder.store(state, at.field(row, VALUE, column), moved)
            if self.corrections:
                builder.store(state, at.field(row, MOMENTUM, column), select(is_beyond, 0.0, momentum))

    def _bounded(self, at: Addresses, row: Operand, column: Node, value: Node) -> tuple[Node, Node]:
        is_beyond = self.builder.constant(False)
        for is_upper, bounds in enumerate(at.group.bounds):
            if bounds:
                buffer, by_row = bounds
                bound = self.builder.load(buffer, at.flat(row, column) if by_row else column)
                passes = value > bound if is_upper else value < bound
                value, is_beyond = select(passes, bound, value), is_beyond | passes
        return value, is_beyond
