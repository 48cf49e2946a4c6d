"""Loads and writes in LLVM: one entry, a run of them, or one anywhere for each lane."""

from __future__ import annotations

from collections.abc import Sequence

from envdiff.tape.engines.native.writer import TYPES, Value, Writer, counting
from envdiff.tape.nodes import AddTo, Buffer, Kind, Store, Write

_LARGEST_ON_STACK = 64


def _stored_type(buffer: Buffer) -> str:
    dtype = buffer.dtype
    return {4: "float", 8: "double"}[dtype.itemsize] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


def _widening(buffer: Buffer) -> str:
    code = buffer.dtype.kind
    if buffer.kind is Kind.NUMBER:
        return {"f": "fpext", "u": "uitofp", "i": "sitofp"}[code]
    return {"b": "trunc", "u": "zext", "i": "sext"}[code]


class Memory:
    def __init__(self, writer: Writer, buffers: Sequence[Buffer]) -> None:
        self.writer = writer
        self.pointers = {buffer: f"%buffer{number}" for number, buffer in enumerate(buffers)}
        self.private: set[Buffer] = set()  # scratch with a copy for each lane, the copies interleaved
        self.heap_lanes: dict[Buffer, int] = {}  # scratch that the caller provides, and for how many lanes

    def declare(self, buffer: Buffer, length: int | None) -> None:
        lanes = self.writer.lanes
        (self.private.add if lanes > 1 else self.private.discard)(buffer)
        if length is not None and length <= _LARGEST_ON_STACK:  # where LLVM can turn it into registers
            self.pointers[buffer] = self.writer.variable(f"[{max(length, 1) * lanes} x {_stored_type(buffer)}]")
        else:
            self.heap_lanes[buffer] = max(lanes, self.heap_lanes.get(buffer, 1))

    def load(self, buffer: Buffer, index: Value) -> Value:
        writer, stored, type_ = self.writer, _stored_type(buffer), TYPES[buffer.kind]
        addresses, is_run = self._addresses(buffer, index)
        if is_run:
            mask, spare = self._mask(buffer), "poison"
            if mask and writer.turns:
                last = writer.let(f"getelementptr {stored}, ptr {addresses[0]}, i64 {writer.turns[-1]}")
                spare = writer.spread(stored, self._read(stored, last))
            stored, type_ = writer.wide(stored), writer.wide(type_)
            loaded = [self._read(stored, addresses[0], mask, spare)]
        else:
            loaded = [self._read(stored, address) for address in addresses]
        if stored != type_:
            loaded = [writer.let(f"{_widening(buffer)} {stored} {each} to {type_}") for each in loaded]
        if is_run:
            return Value(buffer.kind, vector=loaded[0])
        if len(loaded) == 1:
            return Value(buffer.kind, loaded[0])
        if buffer.kind is Kind.INDEX:
            return Value(buffer.kind, offsets=tuple(loaded))
        return Value(buffer.kind, vector=writer.assemble(type_, loaded))

    def write(self, form: type[Write], buffer: Buffer, index: Value, value: Value) -> None:
        writer, stored, type_ = self.writer, _stored_type(buffer), TYPES[buffer.kind]
        addresses, is_run = self._addresses(buffer, index)
        if is_run:
            stored, type_, parts = writer.wide(stored), writer.wide(type_), [writer.vector(value)]
        elif writer.lanes > 1 and len(addresses) == 1 and form is not Store:
            parts = [self.across_lanes(form, writer.vector(value))]
        else:  # lane after lane, so that two lanes may add to one entry
            parts = writer.scalars(value)
        for address, part in zip(addresses, parts, strict=False):
            if stored != type_:
                part = writer.let(f"{'zext' if buffer.kind is Kind.BOOLEAN else 'trunc'} {type_} {part} to {stored}")
            self.combine(form, stored, address, part, self._mask(buffer) if is_run else None)

    def combine(self, form: type[Write], type_: str, address: str, value: str, mask: str | None = None) -> None:
        writer = self.writer
        if form is not Store:
            old = self._read(type_, address, mask)
            if form is AddTo:
                value = writer.let(f"fadd contract nsz {type_} {old}, {value}")
            else:
                value = writer.let(f"call {type_} @llvm.maximum({type_} {old}, {type_} {value})")
        if mask:
            writer.do(f"call void @llvm.masked.store({type_} {value}, ptr {address}, i32 1, {mask})")
        else:
            writer.do(f"store {type_} {value}, ptr {address}, align 1")

    def _read(self, type_: str, address: str, mask: str | None = None, spare: str = "poison") -> str:
        if mask:
            return self.writer.let(f"call {type_} @llvm.masked.load(ptr {address}, i32 1, {mask}, {type_} {spare})")
        return self.writer.let(f"load {type_}, ptr {address}, align 1")

    def _mask(self, buffer: Buffer) -> str | None:
        """For a run of entries. Each lane has its own copy of a private buffer, which it is free to use."""
        mask = self.writer.mask
        return f"{self.writer.wide('i1')} {mask}" if mask and buffer not in self.private else None

    def across_lanes(self, form: type[Write], vector: str) -> str:
        typed = f"{self.writer.wide('double')} {vector}"
        if form is AddTo:
            return self.writer.let(f"call reassoc double @llvm.vector.reduce.fadd(double -0.0, {typed})")
        return self.writer.let(f"call double @llvm.vector.reduce.fmaximum({typed})")

    def prefetch(self, buffer: Buffer, index: Value) -> None:
        will_write = int(not buffer.is_constant)
        for address in self._addresses(buffer, index)[0]:
            self.writer.do(f"call void @llvm.prefetch(ptr {address}, i32 {will_write}, i32 3, i32 1)")

    def _addresses(self, buffer: Buffer, index: Value) -> tuple[list[str], bool]:
        """One address, or one for each lane; and whether the one starts a run with an entry for each lane."""
        writer = self.writer
        records, offset = buffer.field_of or (buffer, 0)
        stride = records.dtype.itemsize * (writer.lanes if buffer in self.private else 1)

        def step(pointer: str, size: int, count: object) -> str:
            return writer.let(f"getelementptr [{size} x i8], ptr {pointer}, i64 {count}") if count != "0" else pointer

        base = step(self.pointers[records], 1, str(offset))
        if index.is_uniform:
            return [step(base, stride, index.scalar)], buffer in self.private
        if index.offsets == writer.turns and stride == buffer.dtype.itemsize:
            return [step(base, stride, index.scalar)], True
        bases = [base] * writer.lanes
        if buffer in self.private:
            bases = [step(base, buffer.dtype.itemsize, lane) for lane in counting(writer.lanes)]
        # The lanes' own offsets come first: they rarely change in an inner loop, so LLVM computes them before it.
        offsets = index.offsets or writer.scalars(index)
        starts = [step(each, stride, own) for each, own in zip(bases, offsets, strict=True)]
        return [step(start, stride, index.scalar) for start in starts], False
