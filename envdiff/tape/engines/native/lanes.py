"""Which loops run several turns at once in vector lanes, and the tape in the operations that LLVM has."""

from __future__ import annotations

from collections.abc import Sequence

from envdiff.tape.builder import Builder, Copies
from envdiff.tape.engines.native.approximations import IN_LANES
from envdiff.tape.engines.native.jamming import jam, turn_together
from envdiff.tape.nodes import Block, Buffer, Loop, Node, Operand, Primitive, Role, Tape, Write, declared_by, known

# Lanes compile a body twice, the second time for the turns left over.
_LARGEST_BODY = 1500
# A recurrence waits on its own last result, so it takes several vectors to keep the processor busy.
_VECTORS_IN_A_RECURRENCE = 2
_LONGEST_SHORT_LOOP = 8


def plan_lanes(block: Block, width: int) -> dict[Loop, int]:
    """The number of lanes for each loop that has some. No such loop is inside another."""
    plan = {}
    for loop in (node for node in block.nodes if type(node) is Loop):
        own = _own_width(known(loop.operands[0]), width)
        if vectors := _vectors(loop, own):
            plan[loop] = vectors * own
        else:
            plan |= plan_lanes(loop.body, width)
    return plan


def _own_width(count: int | None, width: int) -> int:
    """Half of a very wide vector, if that leaves fewer turns over."""
    half = width // 2
    return half if half >= 4 and count is not None and count < 4 * width and count % width >= half else width


def _vectors(loop: Loop, width: int) -> int:
    body, count = loop.body, known(loop.operands[0])
    inside = list(body.walk())
    if loop.ordered or (count is not None and count < width) or len(inside) > _LARGEST_BODY:
        return 0
    inner = [node for node in inside if type(node) is Loop]
    if not inner:
        return 1
    # An outer loop takes the lanes when the inner ones gain little from them, provided that all lanes turn together.
    if not turn_together(loop):
        return 0
    if any(node.ordered and any(isinstance(each, Write) for each in node.body.nodes) for node in inner):
        return _VECTORS_IN_A_RECURRENCE
    return int(count is None and all(map(_is_short, inner)))


def _is_short(loop: Loop) -> bool:
    """Whether adding up its lanes would take longer than its turns. Rows of parameters are best written whole."""
    writes_rows = any(isinstance(node, Write) and node.buffer.role is Role.STATE for node in loop.body.nodes)
    return not writes_rows and (count := known(loop.operands[0])) is not None and count <= _LONGEST_SHORT_LOOP


class _Expander(Builder):
    in_lanes = False

    def apply(self, primitive: Primitive, operands: Sequence[Operand]) -> Node:
        expansion = IN_LANES.get(primitive, primitive.lowering) if self.in_lanes else primitive.lowering
        if callable(expansion):
            return self.node(expansion(*self.as_nodes(primitive, operands)))
        return super().apply(primitive, operands)


def expand(tape: Tape, width: int) -> tuple[Tape, dict[Loop, int], dict[Buffer, Buffer]]:
    """The tape with single instructions only and no library call in a vector; its lanes; each scratch's original."""
    tape, originals = jam(tape, set(plan_lanes(tape.root, width)))
    plan = plan_lanes(tape.root, width)
    in_lanes = {node for loop in plan for node in loop.body.walk()}
    builder = _Expander()

    def note_lanes(node: Node, _: object) -> object:
        builder.in_lanes = node in in_lanes
        return NotImplemented

    copies = Copies()
    expanded = builder.rewritten(tape, copies, note_lanes)
    scratch = {copies[each]: originals.get(each, each) for each in declared_by(tape.root.walk())}
    return expanded, {copies[loop]: lanes for loop, lanes in plan.items()}, scratch
