"""The buckets of `extend.ranvar`: those below 0, then 0 alone, then the gap if there is one, then the rest."""

from __future__ import annotations

from envdiff.library.ranvars.reading import Reader, ceiling, quantile
from envdiff.library.registry import Rule, define
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import is_whole, maximum, select, to_number


def _below_zero(first: Operand, multiplier: Operand) -> Operand:
    return ceiling(maximum(0.0 - first, 0.0) / multiplier)


@define(
    "#bucketCount(r: ranvar, gap, multiplier, reach)",
    "How many buckets there are.",
    Rule(lambda gap: (gap >= 0.0) & is_whole(gap), "the gap must be a whole number of at least 0"),
    Rule(lambda multiplier: (multiplier >= 1.0) & is_whole(multiplier), "the multiplier must be whole and at least 1"),
)
def _count(law: Reader, gap: Operand, multiplier: Operand, reach: Operand) -> Operand:
    above = ceiling(maximum(maximum(quantile(law, 1.0), reach) - gap, 0.0) / multiplier)
    return _below_zero(quantile(law, 0.0), multiplier) + 1.0 + to_number(gap > 0.0) + above


@define("#bucketMin(number, first, gap, multiplier)", "The first value of the bucket of that number, from 1.")
def _least(number: Operand, first: Operand, gap: Operand, multiplier: Operand) -> Operand:
    after_zero = number - 1.0 - _below_zero(first, multiplier)
    above = gap + 1.0 + (after_zero - 1.0 - to_number(gap > 0.0)) * multiplier
    return select(after_zero <= 0.0, after_zero * multiplier, select(after_zero <= 1.0, 1.0, above))


@define("#bucketMax(number, first, gap, multiplier)", "Its last value.")
def _greatest(number: Operand, first: Operand, gap: Operand, multiplier: Operand) -> Operand:
    return _least(number + 1.0, first, gap, multiplier) - 1.0
