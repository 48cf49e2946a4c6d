"""Runs an `each` or `for` that stands outside any block, by recording it on a tape."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Column, Type
from envdiff.check import tree
from envdiff.record.faults import as_number
from envdiff.record.places import Value, at
from envdiff.record.recorder import Recorder
from envdiff.record.replay import Replay
from envdiff.record.scans import Scan
from envdiff.tables.schema import SCALAR, Table
from envdiff.tape import engines
from envdiff.tape.cost import native_seconds, operations
from envdiff.tape.engines.workers import Workers
from envdiff.tape.nodes import Buffer, Kind, Node
from envdiff.tape.precompute import precompute
from envdiff.tape.primitives import is_finite, select

if TYPE_CHECKING:
    from envdiff.evaluate.columns import Columns


def run_each(evaluator: Columns, each: tree.Each) -> list[Column]:
    store, context = evaluator.store, evaluator.context
    recorder = Recorder(store, context.next_stream(store), {})
    builder, skip = recorder.builder, recorder.builder.input("skip")

    def lasting(name: str, _: object, capacity: int, kind: Kind) -> Buffer:
        return builder.arrays.state(name, np.zeros(max(capacity, 1), kind.cast))

    def column_of(table: Table) -> Buffer:
        return lasting("result", None, store.sizes[table], Kind.NUMBER)

    outputs = [column_of(each.target) for _ in each.results]
    scan = Scan(recorder, each, lasting, skip)
    with scan.turn() as (inner, turn):
        results = scan.store(inner, outputs, lambda place: place.line(each.target))
        watched = [(each.target, result) for result in results]
        witness = _witness(inner, watched + [(kept.table, inner.locals[kept]) for kept in each.keeps])
        builder.check(is_finite(witness), turn)
        line = inner.place.line(each.table)
    finals = {kept: column_of(kept.table) for kept in each.keeps}
    for kept, buffer in finals.items():
        with recorder.loops.over([kept.table]) as place:
            builder.store(buffer, place.line(kept.table), as_number(at(recorder.locals[kept], place)))
    tape, arrays = builder.finish([line, witness]), builder.arrays

    engine = context.engine_for(tape.root, operations(tape.root))
    fast, fast_arrays = precompute(tape, arrays) if engine == "native" else (tape, arrays)
    engine = engine if engines.can_compile(fast.root) else "python"
    with Workers(engine, 1) as workers:
        runner = engines.Kernel(fast, engine).runner(fast_arrays, workers.stop)
        [failed] = workers.run([functools.partial(runner, 0)], 10 * native_seconds(fast.root))
    if failed >= 0:
        replay = Replay(tape, arrays)
        replay.interpreter(failed)
        where = f"on line {replay.interpreter.values[line] + 1:,} of `{each.table.name}`"
        if culprit := replay.culprits.get(witness):
            raise culprit.error(where, each.span)
        raise EnvdiffError(f"A value is too large for a number near the one {where}.", each.span)

    def column(table: Table, type_: Type, buffer: Buffer) -> Column:
        values = arrays[buffer][: store.sizes[table]] if table is not SCALAR else arrays[buffer][0]
        return recorder.sources.glossary.column(type_, values)

    for kept, buffer in finals.items():
        store.assign(kept, column(kept.table, kept.type, buffer))
    return [column(each.target, result.type, buffer) for result, buffer in zip(each.results, outputs, strict=True)]


def _witness(recorder: Recorder, values: list[tuple[Table, Value]]) -> Node:
    """A number that is finite only if all these values are."""
    builder = recorder.builder
    witness = builder.cell("witness", 0.0)
    for table, value in values:
        with recorder.loops.over([table]) as place:
            builder.add_to(witness, 0, select(place.live, as_number(at(value, place)) * 0.0, 0.0))
    return builder.load(witness)
