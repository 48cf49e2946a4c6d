"""Runs a tape that the script's own statements record: an `each`, a process or a simulation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Array
from envdiff.fitting.context import Context
from envdiff.record.faults import as_number
from envdiff.record.places import Value, at
from envdiff.record.recorder import Recorder
from envdiff.record.replay import Replay
from envdiff.tables.schema import Table
from envdiff.tape import engines
from envdiff.tape.arrays import Arrays
from envdiff.tape.builder import Builder
from envdiff.tape.cost import native_seconds, operations
from envdiff.tape.engines.workers import Workers
from envdiff.tape.nodes import Buffer, Node
from envdiff.tape.precompute import precompute
from envdiff.tape.primitives import select


class Job:
    """The tape checks that `witness` is finite, and `place` tells a message where it was not."""

    def __init__(self, builder: Builder, context: Context, witness: Node, place: Node, share: float = 1.0) -> None:
        """`share` is the part of all the work that the tape's estimated turns make."""
        self.tape, self.arrays = builder.finish([place, witness]), builder.arrays
        self.witness, self.place = witness, place
        engine = context.engine_for(self.tape.root, operations(self.tape.root) / share)
        fast, self._fast_arrays = precompute(self.tape, self.arrays) if engine == "native" else (self.tape, self.arrays)
        self.engine = engine if engines.can_compile(fast.root) else "python"
        self.kernel, self.seconds = engines.Kernel(fast, self.engine), native_seconds(fast.root) / share

    def task(self, workers: Workers, *inputs: int, own: Mapping[Buffer, Array] | None = None) -> Callable[[], int]:
        """It gives the position of a failed check, or -1. `own` are arrays that no other task shares."""
        arrays = Arrays({**self._fast_arrays, **(own or {})})
        return functools.partial(self.kernel.runner(arrays, workers.stop), *inputs)

    def fault(self, inputs: Sequence[int], where: Callable[[Any], str], span: Span) -> EnvdiffError:
        """Runs these inputs again, slowly, to find the guilty operation."""
        replay = Replay(self.tape, self.arrays)
        replay.interpreter(*inputs)
        place = where(replay.interpreter.values[self.place])
        if culprit := replay.culprits.get(self.witness):
            return culprit.error(place, span)
        return EnvdiffError(f"A value is too large for a number near the one {place}.", span)


def witness_of(recorder: Recorder, values: Sequence[tuple[Table, Value]]) -> Node:
    """A number that is finite only if all these values are."""
    builder = recorder.builder
    witness = builder.cell("witness", 0.0)
    for table, value in values:
        with recorder.loops.over([table]) as place:
            builder.add_to(witness, 0, select(place.live, as_number(at(value, place)) * 0.0, 0.0))
    return builder.load(witness)
