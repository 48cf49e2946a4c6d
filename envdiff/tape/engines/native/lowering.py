"""A tape as LLVM text.

A loop with lanes is written twice: on vectors, then for the turns left over, on scalars or on one masked vector.
Products may fuse with sums, and the sums of a loop in lanes are reordered. Nothing assumes that values are finite.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from envdiff.tape.engines.native.memory import Memory
from envdiff.tape.engines.native.writer import TYPES, Value, Writer, literal
from envdiff.tape.nodes import (
    AddTo,
    Apply,
    Block,
    Buffer,
    Check,
    Constant,
    Kind,
    Leave,
    Load,
    Local,
    Loop,
    Node,
    Prefetch,
    Primitive,
    RaiseTo,
    Search,
    Tape,
    Write,
    declared_by,
    known,
)
from envdiff.tape.primitives import add, multiply

_MOST_TURNS_UNROLLED = 8
_MOST_NODES_UNROLLED = 600
_LONGEST_BLOCK = 1000  # LLVM's time grows with the square of a stretch without a branch

_SEARCH = """
define internal i64 @search.{kind}(ptr %sorted, i64 %length, {type} %value) {{
start:
  br label %halve
halve:
  %low = phi i64 [0, %start], [%next, %halve]
  %count = phi i64 [%length, %start], [%rest, %halve]
  %half = lshr i64 %count, 1
  %middle = add i64 %low, %half
  %address = getelementptr {type}, ptr %sorted, i64 %middle
  %entry = load {type}, ptr %address
  %is_smaller = {less} {type} %entry, %value
  %next = select i1 %is_smaller, i64 %middle, i64 %low
  %rest = sub i64 %count, %half
  %goes_on = icmp ugt i64 %count, 1
  br i1 %goes_on, label %halve, label %done
done:
  %past = zext i1 %is_smaller to i64
  %result = add i64 %low, %past
  ret i64 %result
}}
"""


def passed_buffers(tape: Tape) -> list[Buffer]:
    """The buffers whose addresses the caller passes. The fields of a record share one."""
    return list(dict.fromkeys(buffer.field_of.records if buffer.field_of else buffer for buffer in tape.buffers()))


class Lowering:
    """`text` defines `run(table, stop, inputs...)`. The table holds each buffer's address and length."""

    def __init__(self, tape: Tape, lanes: dict[Loop, int], buffers: Sequence[Buffer], has_masks: bool) -> None:
        self.writer = Writer()
        self.memory = Memory(self.writer, buffers)
        self.buffers = list(buffers)
        self.lanes, self.has_masks = lanes, has_masks
        self.values = {node: Value(Kind.INDEX, f"%input{number}") for number, node in enumerate(tape.inputs)}
        self.sums: dict[tuple[type[Write], Buffer, Node], str] = {}
        self.exits: list[str] = []
        self.searches: set[Kind] = set()
        self._block(tape.root)
        self.text = self._module(len(tape.inputs))

    def _module(self, input_count: int) -> str:
        inputs = [f"i64 %input{number}" for number in range(input_count)]
        numbers = range(len(self.buffers))
        # Only arguments can promise that they do not overlap, hence the second function.
        arguments = ", ".join(["ptr %table", "ptr %stop", *inputs, *(f"ptr noalias %buffer{n}" for n in numbers)])
        lines = [f"define internal i64 @body({arguments}) noinline nounwind {{"]
        lines += [*self.writer.entry, *self.writer.lines, "ret i64 -1\n}"]
        lines.append(f"define i64 @run({', '.join(['ptr %table', 'ptr %stop', *inputs])}) nounwind {{")
        for n in numbers:
            lines.append(f"%at{n} = getelementptr ptr, ptr %table, i64 {2 * n}\n%buffer{n} = load ptr, ptr %at{n}")
        lines.append(f"%result = call i64 @body({arguments})\nret i64 %result\n}}")
        for kind in self.searches:
            less = "fcmp olt" if kind is Kind.NUMBER else "icmp slt"
            lines.append(_SEARCH.format(kind=kind.name, type=TYPES[kind], less=less))
        return "\n".join(lines)

    def _block(self, block: Block) -> None:
        for number, node in enumerate(block.nodes, 1):
            if number % _LONGEST_BLOCK == 0:
                self._heed_stop()
            operands = [self.values[operand] for operand in node.operands]
            match node:
                case Apply():
                    self.values[node] = self._primitive(node.primitive, node.kind, operands)
                case Constant():
                    self.values[node] = Value(node.kind, literal(node.value, node.kind))
                case Load():
                    self.values[node] = self.memory.load(node.buffer, *operands)
                case Search():
                    self.values[node] = self._search(node.buffer, *operands)
                case Write():
                    self._write(node, *operands)
                case Local():
                    self.memory.declare(node.buffer, known(node.operands[0]))
                case Loop():
                    self._loop(node, operands[0].scalar)
                case Leave():
                    self.writer.leave_if(operands[0].scalar, self.exits[-1])
                case Check():
                    self._check(*operands)
                case Prefetch():
                    self.memory.prefetch(node.buffer, *operands)

    def _primitive(self, op: Primitive, kind: Kind, operands: list[Value]) -> Value:
        writer = self.writer
        if all(operand.is_uniform for operand in operands):
            return Value(kind, self._instruction(op, kind, operands, [each.scalar for each in operands], False))
        if kind is Kind.INDEX and op in (add, multiply) and not any(operand.vector for operand in operands):
            return self._address_arithmetic(op, *operands)
        return Value(kind, vector=self._instruction(op, kind, operands, [writer.vector(v) for v in operands], True))

    def _instruction(self, op: Primitive, kind: Kind, operands: list[Value], names: list[str], wide: bool) -> str:
        assert isinstance(op.lowering, str)
        last, typed = operands[-1].kind, self.writer.wide if wide else str
        is_number = last is Kind.NUMBER
        instruction = op.lowering.format(
            *names,
            t=typed(TYPES[last]),
            r=typed(TYPES[kind]),
            condition=typed("i1"),
            f="f" if is_number else "",
            contract="contract" if is_number else "",
            compare="fcmp o" if is_number else "icmp s",
            equal="fcmp oeq" if is_number else "icmp eq",
            to_number="uitofp" if last is Kind.BOOLEAN else "sitofp",
        )
        return self.writer.let(instruction)

    def _address_arithmetic(self, op: Primitive, a: Value, b: Value) -> Value:
        """Keeps indices out of vector registers, and a run of entries recognisable as one."""
        writer = self.writer
        if op is add and (a.is_uniform or b.is_uniform):
            return Value(Kind.INDEX, writer.let(f"add i64 {a.scalar}, {b.scalar}"), offsets=a.offsets or b.offsets)
        pairs = zip(writer.scalars(a), writer.scalars(b), strict=True)
        name = "add" if op is add else "mul"
        return Value(Kind.INDEX, offsets=tuple(writer.let(f"{name} i64 {x}, {y}") for x, y in pairs))

    def _search(self, buffer: Buffer, value: Value) -> Value:
        writer = self.writer
        self.searches.add(value.kind)
        address = writer.let(f"getelementptr i64, ptr %table, i64 {2 * self.buffers.index(buffer) + 1}")
        length = writer.let(f"load i64, ptr {address}")
        call = f"call i64 @search.{value.kind.name}(ptr {self.memory.pointers[buffer]}, i64 {length}"
        keys = [value.scalar] if value.is_uniform else writer.scalars(value)
        found = tuple(writer.let(f"{call}, {TYPES[value.kind]} {key})") for key in keys)
        return Value(Kind.INDEX, found[0]) if value.is_uniform else Value(Kind.INDEX, offsets=found)

    def _write(self, node: Write, index: Value, value: Value) -> None:
        form = type(node)
        if form is AddTo and node.buffer not in self.memory.private:
            value = self.writer.addend(value)
        if total := self.sums.get((form, node.buffer, node.operands[0])):
            self.memory.combine(form, self.writer.wide("double"), total, self.writer.vector(value))
        else:
            self.memory.write(form, node.buffer, index, value)

    def _check(self, condition: Value, position: Value) -> None:
        writer, holds = self.writer, condition.scalar
        if not condition.is_uniform:
            holds = writer.let(f"call i1 @llvm.vector.reduce.and({writer.wide('i1')} {condition.vector})")
        writer.return_unless(holds, writer.scalars(position)[0])

    def _heed_stop(self) -> None:
        flag = self.writer.let("load volatile i8, ptr %stop")
        self.writer.return_unless(self.writer.let(f"icmp eq i8 {flag}, 0"), "-1")

    def _loop(self, loop: Loop, count: str) -> None:
        lanes, writer, fixed = self.lanes.get(loop), self.writer, known(loop.operands[0])
        if not lanes:
            self._turns(loop, "0", count, 1)
            return
        in_vectors = writer.let(f"and i64 {count}, {-lanes}") if fixed is None else str(fixed & -lanes)
        is_masked = self.has_masks and fixed is None
        writer.use_lanes(lanes)
        self._open_sums(loop.body)
        self._turns(loop, "0", in_vectors, lanes)
        if is_masked:
            done = writer.name()
            writer.leave_if(writer.let(f"icmp sle i64 {count}, {in_vectors}"), done)
            writer.use_lanes(lanes, writer.let(f"sub i64 {count}, {in_vectors}"))
            self.values[loop] = Value(Kind.INDEX, in_vectors, offsets=writer.turns)
            self._block(loop.body)
            writer.start_block(done)
        totals = {
            key: self.memory.across_lanes(key[0], writer.let(f"load {writer.wide('double')}, ptr {total}"))
            for key, total in self.sums.items()
        }
        writer.use_lanes(1)
        self.sums = {}
        for (form, buffer, index), total in totals.items():
            self.memory.write(form, buffer, self.values[index], Value(Kind.NUMBER, total))
        if not is_masked:
            self._turns(loop, in_vectors, count, 1)

    def _open_sums(self, body: Block) -> None:
        """Each lane gets its own total for an entry that all turns add to."""
        writer = self.writer
        private = declared_by(body.walk())
        for node in body.walk():
            if not isinstance(node, AddTo | RaiseTo):
                continue
            key = (type(node), node.buffer, node.operands[0])
            if node.buffer not in private and node.operands[0].block.depth < body.depth and key not in self.sums:
                self.sums[key] = writer.variable(writer.wide("double"))
                start = Value(Kind.NUMBER, literal(0.0 if type(node) is AddTo else -math.inf, Kind.NUMBER))
                writer.do(f"store {writer.wide('double')} {writer.vector(start)}, ptr {self.sums[key]}")

    def _turns(self, loop: Loop, start: str, end: str, step: int) -> None:
        writer, body = self.writer, loop.body
        offsets = writer.turns if step > 1 else None
        inner = [node for node in body.nodes if isinstance(node, Loop | Leave)]
        if known(loop.operands[0]) is not None and not inner:
            turns = range(int(start), int(end), step)
            if len(turns) <= min(_MOST_TURNS_UNROLLED, _MOST_NODES_UNROLLED / len(body.nodes)):
                for turn in turns:
                    self.values[loop] = Value(Kind.INDEX, str(turn), offsets=offsets)
                    self._block(body)
                return
        with writer.loop(start, end, step) as (counter, after):
            if body.depth == 1 or any(type(node) is Loop and known(node.operands[0]) is None for node in inner):
                self._heed_stop()
            self.values[loop] = Value(Kind.INDEX, counter, offsets=offsets)
            self.exits.append(after)
            self._block(body)
            self.exits.pop()
