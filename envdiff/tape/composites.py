"""Building blocks for functions that are composed from primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from envdiff.tape.nodes import Node, Operand
from envdiff.tape.primitives import no_gradient, with_slope


def polynomial(x: Operand, coefficients: Sequence[Operand]) -> Operand:
    """The constant term comes first. Estrin's scheme: it pairs up terms, so the products need not wait in line."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = [low + high * x for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
    terms = [*pairs, *coefficients[2 * len(pairs) :]]
    return polynomial(x * x, terms) if len(terms) > 1 else terms[0]


def with_slopes(value: Operand, arguments: Sequence[Operand], slopes: Callable[[], Sequence[Operand]]) -> Operand:
    """The value, with a derivative in each argument from a formula that beats reverse mode in cost or accuracy.

    The formulas are differentiated in their turn for second derivatives. Columns have no gradient, so they never
    compute the slopes.
    """
    if not isinstance(value, Node):
        return value
    value = no_gradient(value)
    for argument, slope in zip(arguments, slopes(), strict=True):
        value = with_slope(value, argument, slope)
    return value
