"""Randomness without state: a draw is a hash of where it is made, so engines, lanes and threads agree."""

import numpy as np

from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import from_bits, shift_right

# The constants of SplitMix64, as signed integers.
_GOLDEN, FIRST_MULTIPLIER, SECOND_MULTIPLIER = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64
).view(np.int64)
_BITS_OF_ONE = 0x3FF << 52


def branch(stream: Operand, label: Operand) -> Operand:
    """A stream of its own for each label. Streams and labels are 64-bit integers."""
    bits = stream + (label + 1) * _GOLDEN
    bits = (bits ^ shift_right(bits, 30)) * FIRST_MULTIPLIER
    bits = (bits ^ shift_right(bits, 27)) * SECOND_MULTIPLIER
    return bits ^ shift_right(bits, 31)


def uniform(stream: Operand) -> Operand:
    """The stream's number, strictly between 0 and 1."""
    return from_bits(shift_right(stream, 12) | _BITS_OF_ONE) - (1.0 - 2.0**-53)
