"""A fresh order for each epoch, written as a tape so that both engines get the same one.

A keyed, invertible scramble of k bits visits each number below 2^k once. Leaving out those that are too large gives
a permutation, in one pass that writes in sequence: several times faster than swapping lines at random.
"""

from __future__ import annotations

import sys

from envdiff.base.values import Array
from envdiff.fitting.steps.segments import Segments
from envdiff.tape.arrays import Arrays
from envdiff.tape.builder import Builder
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import Buffer, Node, Tape, Turns
from envdiff.tape.primitives import equal, select, shift_right, to_bits, to_number

_FEWEST_BITS = 5  # fewer give too few different scrambles
_CHUNK = 256
_LOW_BITS = 0xFFFFFFFF  # tells the compiler that 32-bit products will do, which vectors have
_ROUNDS = 4


def _scrambled(number: Node, bits: Node, stream: Node) -> Node:
    mask = (number.builder.constant(1) << bits) - 1 & _LOW_BITS
    for turn in range(_ROUNDS):
        key = branch(stream, number.builder.constant(turn))
        number = ((number ^ shift_right(key, 32)) & mask) * (key & _LOW_BITS | 1) & mask
        number = number ^ shift_right(number, shift_right(bits + 1, 1))
    return number


def _bits_for(count: Node) -> Node:
    """How many bits number that many lines, which is read off the exponent of a float."""
    last = select(count < 2**_FEWEST_BITS, 2**_FEWEST_BITS, count) - 1
    return shift_right(to_bits(to_number(last)) - to_bits(0.5), sys.float_info.mant_dig - 1)


def shuffle_tape(order: Buffer, edges: Array, stream: int) -> tuple[Tape, Arrays, Buffer]:
    """Fills each segment of `order` with its own positions, shuffled. The buffer is that of the edges."""
    builder = Builder()
    segments = Segments(builder, edges)
    with segments.each() as segment:
        bits = _bits_for(segment.length)
        own_stream = branch(branch(builder.setting("stream", stream), segment.epoch), segment.first)
        candidates, filled = builder.constant(1) << bits, builder.cell("filled", 0)
        length = select(candidates < _CHUNK, candidates, _CHUNK)
        with builder.loop(candidates // length, Turns(1, 2 * segment.turns.largest / _CHUNK), ordered=True) as chunk:
            scrambled = builder.scratch("scrambled", length, _CHUNK, filled.kind)
            with builder.loop(length, Turns(_CHUNK, _CHUNK)) as index:
                builder.store(scrambled, index, _scrambled(chunk * length + index, bits, own_stream))
            with builder.loop(length, Turns(_CHUNK, _CHUNK), ordered=True) as index:
                count, candidate = builder.load(filled), builder.load(scrambled, index)
                builder.leave_if(equal(count, segment.length))
                builder.store(order, segment.offset + segment.first + count, segment.first + candidate)
                builder.store(filled, 0, count + select(candidate < segment.length, builder.constant(1), 0))
    return builder.finish(), builder.arrays, segments.edges
