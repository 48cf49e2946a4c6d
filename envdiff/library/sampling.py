"""Exact samplers. Each takes a stream, then the parameters of its law.

Their branches and loops take every operand as an argument, so that columns can drop the lines that need no more work.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from envdiff.library import likelihoods
from envdiff.library.logistic import sigmoid, softplus
from envdiff.tape.composites import polynomial
from envdiff.tape.hashing import branch, uniform
from envdiff.tape.nodes import (
    Node,
    Operand,
    Turns,
)
from envdiff.tape.primitives import absolute, exp, floor, log, select, sqrt, to_number

# Valid arguments never get this far: a rejection loop would do so once in 1e50 draws.
_MOST_TURNS = 100
_REJECTION_FROM_MEAN = 10.0
_NEGLIGIBLE_CHANCE = 1e-17
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)]


def where(condition: Operand, compute: Callable[..., Operand], first: Operand, *others: Operand) -> Operand:
    """`compute(first, *others)` where the condition holds, and elsewhere 0 at no cost. It has no gradient."""
    if isinstance(condition, Node):
        builder = condition.builder
        # Reading `first` from a variable keeps the work inside the loop, which has one turn or none.
        result, variable = builder.cell("drawn", 0.0), builder.cell("given", first)
        with builder.loop(select(condition, 1, 0), Turns(1, 0.5), ordered=True):
            builder.store(result, 0, compute(builder.load(variable), *others))
        return builder.load(result)
    if np.all(condition):
        return compute(first, *others)
    if not np.any(condition):
        return np.float64(0.0)
    lines, results = np.flatnonzero(condition), np.zeros(len(condition))
    results[lines] = compute(*_on_lines(lines, [first, *others]))
    return results


def _repeat(attempt: Callable[..., Sequence[Operand]], *state: Operand) -> Operand:
    """Repeats `done, result, *state = attempt(turn, *state)`, and gives the last result."""
    if builder := next((each.builder for each in state if isinstance(each, Node)), None):
        cells = [builder.cell("attempt", value) for value in (0.0, *state)]
        with builder.loop(_MOST_TURNS, Turns(_MOST_TURNS, 3), ordered=True) as turn_node:
            done, *after = attempt(turn_node, *map(builder.load, cells[1:]))
            for cell, value in zip(cells, after, strict=True):
                builder.store(cell, 0, value)
            builder.leave_if(done)
        return builder.load(cells[0])
    results = np.empty(np.broadcast(*state).shape)
    lines = np.arange(results.size)
    for turn in np.arange(_MOST_TURNS):
        done, results.reshape(-1)[lines], *after = attempt(turn, *state)
        lines, *state = _on_lines(np.flatnonzero(~done), [lines, *after])  # type: ignore[assignment]
        if not len(lines):
            break
    return results[()]


def _on_lines(lines: Operand, operands: Sequence[Operand]) -> list[Operand]:
    return [operand[lines] if np.ndim(operand) else operand for operand in operands]


def unit(stream: Operand, label: Operand = 0) -> Operand:
    """Uniform, strictly between 0 and 1. Each label gives an independent draw."""
    return uniform(branch(stream, label))


def normal(stream: Operand) -> Operand:
    """Box and Muller's method. Over half a turn, the sine's Taylor series is exact, and it runs in vector lanes."""
    angle = math.pi * (unit(stream, 0) - 0.5)
    return sqrt(-2.0 * log(unit(stream, 1))) * (angle * polynomial(angle * angle, _SINE))


def poisson(stream: Operand, mean: Operand) -> Operand:
    small = where(mean < _REJECTION_FROM_MEAN, _poisson_by_inversion, stream, mean)
    return small + where(mean >= _REJECTION_FROM_MEAN, lambda *state: _repeat(_poisson_attempt, *state), stream, mean)


def _poisson_by_inversion(stream: Operand, mean: Operand) -> Operand:
    def try_count(turn: Operand, left: Operand, chance: Operand, mean: Operand) -> list[Operand]:
        k = to_number(turn)
        done = (left <= chance) | (chance < _NEGLIGIBLE_CHANCE)  # rounded chances may add up to less than 1
        return [done, k, left - chance, chance * (mean / (k + 1.0)), mean]

    return _repeat(try_count, unit(stream), exp(-mean), mean)


def _poisson_attempt(turn: Operand, stream: Operand, mean: Operand) -> list[Operand]:
    """Hörmann's transformed rejection with squeeze (PTRS), with his names and constants."""
    u, v = unit(stream, 2 * turn) - 0.5, unit(stream, 2 * turn + 1)
    b = 0.931 + 2.53 * sqrt(mean)
    a = -0.059 + 0.02483 * b
    edge = 0.5 - absolute(u)
    k = floor((2.0 * a / edge + b) * u + mean + 0.43)
    is_sure = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2.0))
    is_open = ~is_sure & (k >= 0.0)
    chance = where(is_open, lambda k, mean: exp(likelihoods.poisson(mean, k)), k, mean)
    height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)
    return [is_sure | (height < chance), k, stream, mean]


def binomial(stream: Operand, logit: Operand, n: Operand) -> Operand:
    """For a logit of at most 0."""
    mean = n * sigmoid(logit)
    small = where(mean < _REJECTION_FROM_MEAN, _binomial_by_inversion, stream, logit, n)
    large = where(mean >= _REJECTION_FROM_MEAN, lambda *state: _repeat(_binomial_attempt, *state), stream, logit, n)
    return small + large


def _binomial_by_inversion(stream: Operand, logit: Operand, n: Operand) -> Operand:
    def try_count(turn: Operand, left: Operand, chance: Operand, odds: Operand, n: Operand) -> list[Operand]:
        k = to_number(turn)
        done = (left <= chance) | (chance < _NEGLIGIBLE_CHANCE) | (k >= n)
        return [done, k, left - chance, chance * (odds * (n - k) / (k + 1.0)), odds, n]

    return _repeat(try_count, unit(stream), exp(-n * softplus(logit)), exp(logit), n)


def _binomial_attempt(turn: Operand, stream: Operand, logit: Operand, n: Operand) -> list[Operand]:
    """Hörmann's transformed rejection with squeeze (BTRS), with his names and constants."""

    def against_mode(k: Operand, logit: Operand, n: Operand) -> Operand:
        mode = floor((n + 1.0) * sigmoid(logit))
        return exp(likelihoods.binomial_logit(logit, n, k) - likelihoods.binomial_logit(logit, n, mode))

    u, v, p = unit(stream, 2 * turn) - 0.5, unit(stream, 2 * turn + 1), sigmoid(logit)
    deviation = sqrt(n * p * (1.0 - p))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    edge = 0.5 - absolute(u)
    k = floor((2.0 * a / edge + b) * u + n * p + 0.5)
    is_sure = (edge >= 0.07) & (v <= 0.92 - 4.2 / b)
    chance = where(~is_sure & (k >= 0.0) & (k <= n), against_mode, k, logit, n)
    height = v * (2.83 + 5.1 / b) * deviation / (a / (edge * edge) + b)
    return [is_sure | (height < chance), k, stream, logit, n]


def gamma(stream: Operand, shape: Operand) -> Operand:
    """Of scale 1. A shape below 1 is drawn with the shape plus 1, then scaled down."""
    is_small = shape < 1.0
    drawn = _repeat(_gamma_attempt, branch(stream, 0), select(is_small, shape + 1.0, shape) - 1 / 3)
    return drawn * select(is_small, exp(log(unit(stream, 1)) / shape), 1.0)


def _gamma_attempt(turn: Operand, stream: Operand, d: Operand) -> list[Operand]:
    """Marsaglia and Tsang's method, with their names."""
    x = normal(branch(stream, 2 * turn))
    root = 1.0 + x / sqrt(9.0 * d)
    v = root * root * root
    is_accepted = (v > 0.0) & (log(unit(stream, 2 * turn + 1)) < 0.5 * x * x + d * (1.0 - v + log(absolute(v))))
    return [is_accepted, d * v, stream, d]
