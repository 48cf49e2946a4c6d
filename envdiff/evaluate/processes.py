"""Runs a `def process` over groups of lines: side by side across the groups, and in order within each."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.ragged import bounds_of, chunks, starts_of
from envdiff.base.values import Array, Column
from envdiff.check import tree
from envdiff.evaluate.tapes import Job
from envdiff.record.faults import as_number
from envdiff.record.frames import Frame, Stream
from envdiff.record.places import at
from envdiff.record.recorder import Recorder
from envdiff.record.sources import kind_of
from envdiff.tables.folds import Running, Totals
from envdiff.tape.engines.workers import Workers
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import Kind, Node, Turns
from envdiff.tape.primitives import is_finite

if TYPE_CHECKING:
    from envdiff.evaluate.columns import Columns

_CHUNKS_PER_TASK = 4


def run_process(
    evaluator: Columns, call: tree.Aggregate, lines: Array | slice, totals: Totals, *arguments: Column
) -> Column:
    """A result for each line if the totals are running ones, and else for each group. `lines` are the source's."""
    step, store, context = call.process, evaluator.store, evaluator.context
    assert step and step.process
    order, ranges = totals.as_ranges()
    bounds = np.append(starts_of(totals.groups[order]), totals.lines)
    columns = [each.take(order) for each in arguments]
    for setting, column in zip(step.process.start.parameters, columns[step.process.values :], strict=False):
        if not np.array_equal(column.values, np.repeat(column.values[bounds[:-1]], np.diff(bounds))):
            raise EnvdiffError(f"`{setting.name}` comes after the `;`, so it must be the same on all lines of a group.")

    recorder = Recorder(store, context.next_stream(store), {})
    results = np.zeros(totals.lines)
    witness, position = _record(recorder, step, columns, bounds, results)
    job = Job(recorder.builder, context, witness, position)
    shares = list(chunks(-(-np.diff(bounds) // _CHUNKS_PER_TASK)))
    with Workers(job.engine, context.threads) as workers:
        failures = workers.run([job.task(workers, each.start, each.stop - each.start) for each in shares], job.seconds)
    for share, group in zip(shares, failures, strict=True):
        if group >= 0:  # of a vector of groups, a check names only the first
            numbers = np.arange(store.sizes[call.source])[lines][order] + 1
            where = f"on line {{:,}} of `{call.source.name}`"
            raise job.fault((group, share.stop - group), lambda at: where.format(numbers[at]), call.span)  # noqa: B023
    column = recorder.sources.glossary.column(call.type, results)
    return column if isinstance(totals, Running) else column.take(np.maximum(ranges.ends - 1, 0))


def _record(
    recorder: Recorder, step: tree.UserFunction, columns: list[Column], bounds: Array, results: Array
) -> tuple[Node, Node]:
    """Gives the witness and the position of the line at hand."""
    assert step.process
    builder, sources, counts = recorder.builder, recorder.sources, np.diff(bounds)
    first, groups = builder.input("first"), builder.input("groups")
    buffers = [sources.buffer("argument", sources.glossary.numbers(each), kind_of(each.type)) for each in columns]
    starts, output = sources.buffer("starts", bounds_of(counts), Kind.INDEX), builder.arrays.state("result", results)
    settings = buffers[step.process.values :][: len(step.process.start.parameters)]

    def called(function: tree.UserFunction, arguments: list[Node], position: Node, site: int) -> list[Node]:
        stream = Stream.of(lambda: branch(branch(recorder.frame.stream.node(), site), position))
        inner = recorder.within(Frame(recorder.place, stream))
        return [as_number(at(result, inner.place)) for result in inner.call(function, arguments)]

    with builder.loop(groups, Turns(len(counts), len(counts))) as turn:
        start = builder.load(starts, first + turn)
        # Only groups of one length can share vector lanes.
        is_even = counts.min() == counts.max()
        count = builder.setting("lines", counts[0]) if is_even else builder.load(starts, first + turn + 1) - start
        given = [builder.load(each, start) for each in settings]
        state = [builder.cell("state", each) for each in called(step.process.start, given, start, 0)]
        builder.suspects.update(state)
        with builder.loop(count, Turns(int(counts.max()), float(counts.mean())), ordered=True) as line:
            position = start + line
            values = [builder.load(each, position) for each in buffers[: step.process.values]]
            result, *after = called(step, [*values, *given, *map(builder.load, state)], position, 1)
            builder.store(output, position, result)
            for cell, value in zip(state, after, strict=True):
                builder.store(cell, 0, value)
            witness = sum((each * 0.0 for each in after), result * 0.0)
            builder.check(is_finite(witness), first + turn)
    return witness, position
