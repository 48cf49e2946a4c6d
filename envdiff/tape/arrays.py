"""The arrays that a tape's buffers stand for in one run."""

from __future__ import annotations

import numpy as np

from envdiff.base.values import Array
from envdiff.tape.nodes import Buffer, Kind, Role, Tape


class Arrays(dict[Buffer, Array]):
    def data(self, name: str, array: Array, kind: Kind | None = None, is_order: bool = False) -> Buffer:
        """A new buffer of constants."""
        return self.bind(Buffer(name, Role.DATA, kind or Kind.of(array.dtype), array.dtype, is_order=is_order), array)

    def parameter(self, name: str, array: Array) -> Buffer:
        return self.bind(Buffer(name, Role.PARAMETER, Kind.NUMBER, array.dtype), array)

    def state(self, name: str, array: Array) -> Buffer:
        return self.bind(Buffer(name, Role.STATE, Kind.of(array.dtype), array.dtype), array)

    def bind(self, buffer: Buffer, array: Array) -> Buffer:
        """Entry 0 always exists, because a lookup that finds nothing reads it."""
        self[buffer] = np.ascontiguousarray(array) if array.size else np.zeros(1, array.dtype)
        return buffer

    def of(self, tape: Tape) -> Arrays:
        """Those that the tape uses, so that the others can be freed."""
        buffers = tape.buffers()
        records = [buffer.field_of.records for buffer in buffers if buffer.field_of]
        return Arrays({buffer: self[buffer] for buffer in (*buffers, *records) if buffer in self})
