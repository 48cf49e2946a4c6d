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

    @property
    def is_contiguous(self) -> bool:
        return self.offsets is not None and self.offsets == counting(len(self.offsets))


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
        self.entry.append(f"%{name} = alloca {type_}, align 32")
        return f"%{name}"

    def wide(self, type_: str) -> str:
        return f"<{self.lanes} x {type_}>"

    def vector(self, value: Value) -> str:
        type_ = TYPES[value.kind]
        if value.vector:
            return value.vector
        if value.scalar.startswith("%"):
            first = self.let(f"insertelement {self.wide(type_)} poison, {type_} {value.scalar}, i32 0")
            mask = f"{self.wide('i32')} zeroinitializer"
            spread = self.let(f"shufflevector {self.wide(type_)} {first}, {self.wide(type_)} poison, {mask}")
        else:
            spread = f"splat ({type_} {value.scalar})"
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
        self.do(f"br label %{before}\n{before}:")
        self.do(f"br i1 {self.let(f'icmp slt i64 {start}, {end}')}, label %{body}, label %{after}\n{body}:")
        self.do(f"%{counter} = phi i64 [{start}, %{before}], [%{following}, %{latch}]")
        yield f"%{counter}", after
        self.do(f"br label %{latch}\n{latch}:\n%{following} = add nsw i64 %{counter}, {step}")
        self.do(f"br i1 {self.let(f'icmp slt i64 %{following}, {end}')}, label %{body}, label %{after}\n{after}:")
