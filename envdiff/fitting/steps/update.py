"""The update rule, recorded on a tape. docs/fitting.md states it in words.

Adam's m / (1 - beta^t) is a weighted mean of the past gradients, with weights 1, beta, beta^2 and so on. Here the
state holds the weighted sums, and the sum of the weights comes from a table, which spares each step a division.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.steps.state import MOMENTUM, VALUE, VARIANCE, Addresses, Entry
from envdiff.tape.builder import Builder
from envdiff.tape.nodes import Kind, Node, Operand
from envdiff.tape.primitives import select, sqrt, to_index

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
_SETTLED = 38_000  # after this many steps, the sums of the weights no longer change
# Moments decay into subnormal numbers, which are slow. Far above those, they already have no effect.
NEGLIGIBLE = 1e-140

# Records one entry's update, given its gradient and its count of earlier steps.
Move = Callable[[Entry, Node, Node], None]


class Rule(Protocol):
    @property
    def fields(self) -> int:
        """How many numbers it keeps for each entry, the value included."""

    def on(self, builder: Builder) -> Move: ...


def update_row(move: Move, at: Addresses, row: Operand, gradient_of: Callable[[Node], Node], share: Operand) -> None:
    """Updates each entry of a row, given its summed gradient by column, and 1 over the number of its lines."""
    steps = at.builder.load(at.group.state, at.steps(row))
    at.builder.store(at.group.state, at.steps(row), steps + 1.0)
    with at.builder.loop(at.width, at.turns) as column:
        move(Entry(at, row, column), gradient_of(column) * share, steps)


@functools.lru_cache(8)
def _corrections(count: int) -> Array:
    """For each count of earlier steps: what turns the first sum into a mean, then the root of the second."""
    betas = np.array([_BETA_1, _BETA_2])
    weights = np.expm1(np.arange(1, count + 1)[:, None] * np.log(betas)) / (betas - 1)
    return 1 / np.column_stack([weights[:, 0], np.sqrt(weights[:, 1])]).ravel()


class FixedRate(NamedTuple):
    """Adam, or without its moments, SGD."""

    has_moments: bool
    rate: float
    l2: float
    l1: float
    decay: float
    most_steps: int

    @property
    def fields(self) -> int:
        return 3 if self.has_moments else 1

    def on(self, builder: Builder) -> Move:
        count = min(_SETTLED, self.most_steps)
        oldest = builder.setting("oldest", count - 1, Kind.NUMBER)
        corrections = builder.arrays.data("corrections", _corrections(count)) if self.has_moments else None
        rate = builder.setting("learningRate", self.rate, Kind.NUMBER)
        l2, l1, decay = (
            builder.setting(name, size) if size else None
            for name, size in (("l2", self.l2), ("l1", self.l1), ("weightDecay", self.decay))
        )

        def move(entry: Entry, gradient: Node, steps: Node) -> None:
            value = entry[VALUE]
            if l2 is not None:
                gradient = gradient + l2 * value
            scale, step = builder.constant(1.0), rate * gradient
            if corrections:
                age = to_index(select(steps < oldest, steps, oldest)) * 2
                momentum, variance = entry[MOMENTUM], entry[VARIANCE]
                momentum = gradient + (_BETA_1 * momentum + NEGLIGIBLE - NEGLIGIBLE)  # rounds the tiniest away
                entry[VARIANCE] = variance = gradient * gradient + (_BETA_2 * variance + NEGLIGIBLE)
                scale = sqrt(variance) * builder.load(corrections, age + 1) + _EPSILON
                step = rate * builder.load(corrections, age) * momentum / scale
            moved = value - step if decay is None else value - decay * value - step
            if l1 is not None:
                pull = rate * l1 / scale
                moved = select(moved > pull, moved - pull, select(moved < -pull, moved + pull, 0.0))
            entry[VALUE], is_beyond = entry.bounded(moved)
            if corrections:
                entry[MOMENTUM] = select(is_beyond, 0.0, momentum)

        return move
