"""Writing one LLVM function as text, with values that may differ from lane to lane."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from envdiff.tape.nodes import Kind

TYPES = {Kind.NUMBER: "double", Kind.INDEX: "i64", Kind.BOOLEAN: "i1"}


@dataclass(frozen=True)
class Value:
    """The same in all lanes (`scalar`), or not (`vector`).

    An index may instead be `scalar` plus one offset per lane, the form that addresses need.
    """

    kind: Kind
    scalar: str = "0"
    vector: str | None = None
    offsets: tuple[str, ...] | None = None

    @property
    def is_uniform(self) -> bool:
        return self.vector is None and self.offsets is None


def counting(lanes: int) -> tuple[str, ...]:
    return tuple(map(str, range(lanes)))


def literal(value: Any, kind: Kind) -> str:
    if kind is Kind.NUMBER:
        return f"0x{np.float64(value).view(np.uint64):016X}"
    return str(value).lower()


class Writer:
    def __init__(self) -> None:
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.lanes = 1
        self.turns: tuple[str, ...] | None = None  # each lane's turn, less the first lane's
        self.mask: str | None = None  # which lanes have a turn of their own, if some may not
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"%{name} = {instruction}")
        return f"%{name}"

    def variable(self, type_: str) -> str:
        name = self.name()
        self.entry.append(f"%{name} = alloca {type_}, align 64")
        return f"%{name}"

    def use_lanes(self, lanes: int, turns_left: str | None = None) -> None:
        """Lanes beyond the turns left repeat the last turn, so all that they read is valid. They must add nothing."""
        self.lanes, self.turns, self.mask = lanes, counting(lanes) if lanes > 1 else None, None
        if turns_left:
            last = self.let(f"sub i64 {turns_left}, 1")
            self.turns = tuple(self.let(f"call i64 @llvm.smin(i64 {lane}, i64 {last})") for lane in range(lanes))
            numbers = ", ".join(f"i64 {lane}" for lane in range(lanes))
            self.mask = self.let(f"icmp sge {self.wide('i64')} {self.vector(Value(Kind.INDEX, last))}, <{numbers}>")

    def addend(self, value: Value) -> Value:
        """The value, with zeros in the lanes that only repeat a turn."""
        if not self.mask:
            return value
        type_ = self.wide(TYPES[value.kind])
        chosen = f"select {self.wide('i1')} {self.mask}, {type_} {self.vector(value)}, {type_} zeroinitializer"
        return Value(value.kind, vector=self.let(chosen))

    def spread(self, type_: str, scalar: str) -> str:
        if not scalar.startswith("%"):
            return f"splat ({type_} {scalar})"
        first = self.let(f"insertelement {self.wide(type_)} poison, {type_} {scalar}, i32 0")
        mask = f"{self.wide('i32')} zeroinitializer"
        return self.let(f"shufflevector {self.wide(type_)} {first}, {self.wide(type_)} poison, {mask}")

    def wide(self, type_: str) -> str:
        return f"<{self.lanes} x {type_}>"

    def vector(self, value: Value) -> str:
        type_ = TYPES[value.kind]
        if value.vector:
            return value.vector
        spread = self.spread(type_, value.scalar)
        if value.offsets is None:
            return spread
        return self.let(f"add {self.wide(type_)} {spread}, {self.assemble(type_, value.offsets)}")

    def assemble(self, type_: str, scalars: Sequence[str]) -> str:
        vector = "poison"
        for lane, scalar in enumerate(scalars):
            vector = self.let(f"insertelement {self.wide(type_)} {vector}, {type_} {scalar}, i32 {lane}")
        return vector

    def scalars(self, value: Value) -> list[str]:
        """The value in each lane."""
        if value.vector:
            type_ = self.wide(TYPES[value.kind])
            return [self.let(f"extractelement {type_} {value.vector}, i32 {lane}") for lane in range(self.lanes)]
        if value.offsets:
            return [self.let(f"add i64 {value.scalar}, {offset}") for offset in value.offsets]
        return [value.scalar] * self.lanes

    def start_block(self, label: str) -> None:
        self.do(f"br label %{label}\n{label}:")

    def leave_if(self, condition: str, target: str) -> None:
        onward = self.name()
        self.do(f"br i1 {condition}, label %{target}, label %{onward}\n{onward}:")

    def return_unless(self, condition: str, result: str) -> None:
        onward, out = self.name(), self.name()
        likely = self.let(f"call i1 @llvm.expect.i1(i1 {condition}, i1 true)")
        self.do(f"br i1 {likely}, label %{onward}, label %{out}\n{out}:\nret i64 {result}\n{onward}:")

    @contextmanager
    def loop(self, start: str, end: str, step: int) -> Iterator[tuple[str, str]]:
        """Yields the counter, and the label after the loop."""
        before, body, latch, after, counter, following = (self.name() for _ in range(6))
        self.start_block(before)
        self.do(f"br i1 {self.let(f'icmp slt i64 {start}, {end}')}, label %{body}, label %{after}\n{body}:")
        self.do(f"%{counter} = phi i64 [{start}, %{before}], [%{following}, %{latch}]")
        yield f"%{counter}", after
        self.do(f"br label %{latch}\n{latch}:\n%{following} = add nsw i64 %{counter}, {step}")
        self.do(f"br i1 {self.let(f'icmp slt i64 %{following}, {end}')}, label %{body}, label %{after}\n{after}:")
