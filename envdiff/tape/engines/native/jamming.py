"""Unroll and jam: a loop whose turns each sweep a matrix takes several turns in one sweep.

That is what makes a product of matrices fast. Each entry is read and written once for all those turns, and one turn's
arithmetic fills the waits of another's.
"""

from __future__ import annotations

import functools
import operator

from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import AddTo, Block, Buffer, Leave, Local, Loop, Tape, known
from envdiff.tape.primitives import select, shift_right

_DOUBLINGS = 2
_TURNS = 2**_DOUBLINGS  # more would run out of registers
_LARGEST_BODY = 300  # it is compiled once for each turn, and once for the turns left over


def turn_together(loop: Loop) -> bool:
    """Whether the loops inside it take the same turns in each of its own."""
    return all(
        type(node) is not Leave and (type(node) is not Loop or node.operands[0].block.depth < loop.body.depth)
        for node in loop.body.walk()
    )


def _sweeps_a_matrix(loop: Loop) -> bool:
    if loop.ordered or known(loop.operands[0]) is not None:
        return False
    inside = list(loop.body.walk())
    has_nest = any(type(node) is Loop and node.body.depth > loop.body.depth + 1 for node in inside)
    return has_nest and len(inside) <= _LARGEST_BODY and turn_together(loop)


def jam(tape: Tape, in_lanes: set[Loop]) -> tuple[Tape, dict[Buffer, Buffer]]:
    """The new tape, and the original of each of its scratch buffers. Loops that run in lanes are left alone."""
    spared = in_lanes | {node for loop in in_lanes for node in loop.body.walk()}
    chosen = {node for node in tape.root.walk() if type(node) is Loop and node not in spared and _sweeps_a_matrix(node)}
    if not chosen:
        return tape, {}
    builder, originals = Builder(), {}

    def copy(block: Block, turns: list[Copies], may_jam: bool) -> None:
        for node in block.nodes:
            if type(node) is AddTo and len({(each.get(node.buffer), each[node.operands[0]]) for each in turns}) == 1:
                total = functools.reduce(operator.add, (copies[node.operands[1]] for copies in turns))
                builder.add_to(turns[0].get(node.buffer, node.buffer), turns[0][node.operands[0]], total)
            elif type(node) is not Loop:
                for copies in turns:
                    builder.copy([node], copies)
                    if type(node) is Local:
                        originals[copies[node.buffer]] = node.buffer
            elif may_jam and node in chosen:
                [copies] = turns
                count = copies[node.operands[0]]
                count = select(count < 0, 0, count)
                with builder.loop(shift_right(count, _DOUBLINGS), node.turns) as group:
                    copy(node.body, [copies | {node: group * _TURNS + turn} for turn in range(_TURNS)], False)
                with builder.loop(count & (_TURNS - 1), node.turns, ordered=True) as turn:
                    copy(node.body, [copies | {node: (count & -_TURNS) + turn}], False)
            else:
                with builder.loop(turns[0][node.operands[0]], node.turns, node.ordered) as turn:
                    for copies in turns:
                        copies[node] = turn
                    copy(node.body, turns, may_jam)

    copy(tape.root, [Copies()], True)
    return builder.finish(), originals
