"""Runs an `each` or `for` that stands outside any block, by recording it on a tape."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from envdiff.base.values import Column, Type
from envdiff.check import tree
from envdiff.evaluate.tapes import Job, witness_of
from envdiff.record.faults import as_number
from envdiff.record.places import at
from envdiff.record.recorder import Recorder
from envdiff.record.scans import Scan
from envdiff.tables.schema import SCALAR, Table
from envdiff.tape.engines.workers import Workers
from envdiff.tape.nodes import Buffer, Kind
from envdiff.tape.primitives import is_finite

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
        witness = witness_of(inner, watched + [(kept.table, inner.locals[kept]) for kept in each.keeps])
        builder.check(is_finite(witness), turn)
        line = inner.place.line(each.table)
    finals = {kept: column_of(kept.table) for kept in each.keeps}
    for kept, buffer in finals.items():
        with recorder.loops.over([kept.table]) as place:
            builder.store(buffer, place.line(kept.table), as_number(at(recorder.locals[kept], place)))
    job, arrays = Job(builder, context, witness, line), builder.arrays
    with Workers(job.engine, 1) as workers:
        [failed] = workers.run([job.task(workers, 0)], 10 * job.seconds)
    if failed >= 0:
        raise job.fault([failed], lambda line: f"on line {line + 1:,} of `{each.table.name}`", each.span)

    def column(table: Table, type_: Type, buffer: Buffer) -> Column:
        values = arrays[buffer][: store.sizes[table]] if table is not SCALAR else arrays[buffer][0]
        return recorder.sources.glossary.column(type_, values)

    for kept, buffer in finals.items():
        store.assign(kept, column(kept.table, kept.type, buffer))
    return [column(each.target, result.type, buffer) for result, buffer in zip(each.results, outputs, strict=True)]
