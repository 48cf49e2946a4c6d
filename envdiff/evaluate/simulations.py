"""Runs a `montecarlo` block: one loop over the runs, cut into stretches by the work alone, and gathered in order."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array, Column, Type, listed
from envdiff.check import tree
from envdiff.evaluate.tapes import Job
from envdiff.library.ranvars.tallies import Tally
from envdiff.record.faults import as_number
from envdiff.record.frames import Frame, Stream
from envdiff.record.places import at
from envdiff.record.recorder import Recorder
from envdiff.tables.reductions import ADD, Reduction
from envdiff.tables.schema import SCALAR
from envdiff.tape.engines.workers import Workers
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import AddTo, Buffer, Node, RaiseTo, Turns
from envdiff.tape.primitives import is_finite, select

if TYPE_CHECKING:
    from envdiff.evaluate.columns import Columns

MOST_RUNS = 1_000_000_000
_MOST_SECONDS = 24 * 3600  # of estimated work on one core
_SECONDS_PER_STRETCH = 0.004
_RUNS_IN_LANES = 16  # a stretch is a multiple of this, so that no run is left over from the vectors
_DRAWS_PER_STRETCH = 1 << 20  # kept for a ranvar until they are counted
_RUNS_WORTH_TABLES = 100
_TYPICAL_RUNS = 1000  # what the tape says of its loop, so that its estimates do not depend on the number of runs


class _Gatherer:
    """What one `sample` has seen so far."""

    def __init__(self, sample: tree.Sample, recorder: Recorder) -> None:
        self.sample, self.table, rule = sample, sample.variable.table, sample.aggregator.rule
        self.lines = recorder.store.sizes[self.table]
        self.reduction = rule._replace(sums=None) if isinstance(rule, Reduction) else None
        self.total, self.tally = self.fresh(1), Tally(self.lines)
        self.buffer: Buffer = recorder.builder.arrays.state("sample", self.fresh(_RUNS_IN_LANES * 4))

    def fresh(self, runs: int) -> Array:
        """Where a stretch of runs writes: each line's total, or else each draw."""
        if self.reduction:
            return np.full(max(self.lines, 1), self.reduction.fold.identity)
        return np.zeros(max(runs * self.lines, 1))

    def record(self, recorder: Recorder, turn: Node, witness: Buffer) -> None:
        builder, drawn = recorder.builder, recorder.value(self.sample.drawn)
        with recorder.loops.over([self.table]) as place:
            line, value = place.line(self.table), select(place.live, as_number(at(drawn, place)), 0.0)
            builder.add_to(witness, 0, value * 0.0)
            if self.reduction:
                form = AddTo if self.reduction.fold is ADD else RaiseTo
                builder.store(self.buffer, line, self.reduction.term(value), form)
            else:
                builder.store(self.buffer, turn * recorder.sources.size(self.table) + line, value)

    def add(self, written: Array) -> None:
        if self.reduction:
            self.total = self.reduction.fold.ufunc(self.total, written)
        elif self.lines:
            self.tally.add(written.reshape(-1, self.lines))

    def result(self, runs: int) -> Column:
        type_ = self.sample.variable.type
        if self.reduction:
            column = Column(type_, self.reduction.result([self.total], runs)[: self.lines].astype(type_.traits.dtype))
        else:
            column = listed(Type.RANVAR, self.tally.laws())
        return column.take(0) if self.table is SCALAR else column


def simulate(evaluator: Columns, block: tree.Simulation) -> None:
    store, context, runs = evaluator.store, evaluator.context, evaluator.scalar(block.runs)
    if not (1 <= runs <= MOST_RUNS and runs == int(runs)):
        message = f"The number of runs must be a whole number from 1 to {MOST_RUNS:,}, not {runs:g}."
        raise EnvdiffError(message, block.runs.span)
    runs, recorder = int(runs), Recorder(store, context.next_stream(store), {})
    recorder.draws_often = runs >= _RUNS_WORTH_TABLES
    gatherers = [_Gatherer(sample, recorder) for sample in block.samples]
    job = Job(recorder.builder, context, *_record(recorder, block, gatherers), share=_TYPICAL_RUNS / runs)
    if job.seconds > _MOST_SECONDS:
        message = f"These runs would take about {job.seconds / 3600:,.0f} hours, and the limit is a day."
        raise EnvdiffError(f"{message} Make fewer runs, or work with ranvars.", block.runs.span)

    draws = sum(each.lines for each in gatherers if not each.reduction)
    stretch = min(_SECONDS_PER_STRETCH * runs / job.seconds, _DRAWS_PER_STRETCH / max(draws, 1))
    stretch = max(int(stretch) // _RUNS_IN_LANES, 1) * _RUNS_IN_LANES
    try:
        with Workers(job.engine, context.threads) as workers:
            limits.require_memory(8 * stretch * draws * workers.count, "This simulation", block.span)
            wave = stretch * workers.count * (1 if draws else 4)
            for start in range(0, runs, wave):
                firsts = range(start, min(start + wave, runs), stretch)
                _run(job, workers, [(first, min(stretch, runs - first)) for first in firsts], gatherers, block)
        results = [each.result(runs) for each in gatherers]
    except EnvdiffError as refusal:
        raise EnvdiffError(refusal.message, refusal.span or block.span) from None
    for sample, column in zip(block.samples, results, strict=True):
        if not np.isfinite(column.held[store.kept(sample.variable.table) if column.held.ndim else ()]).all():
            raise EnvdiffError("The total over the runs is too large for a number.", sample.drawn.span)
        store.assign(sample.variable, column)


def _record(recorder: Recorder, block: tree.Simulation, gatherers: list[_Gatherer]) -> tuple[Node, Node]:
    """Gives the witness and the number of the run at hand."""
    builder = recorder.builder
    first, count = builder.input("first"), builder.input("runs")
    with builder.loop(count, Turns(MOST_RUNS, _TYPICAL_RUNS)) as turn:
        run = first + turn
        stream = Stream.of(lambda: branch(recorder.frame.stream.node(), run))
        inner = recorder.within(Frame(recorder.place.pin(block.table, run), stream, current=(block.table,)))
        inner.run(block.body)
        faults = builder.cell("witness", 0.0)
        for gatherer in gatherers:
            gatherer.record(inner, turn, faults)
        witness = builder.load(faults)
        builder.check(is_finite(witness), run)
    return witness, run


def _run(
    job: Job, workers: Workers, stretches: list[tuple[int, int]], gatherers: list[_Gatherer], block: tree.Simulation
) -> None:
    written = [{each.buffer: each.fresh(count) for each in gatherers} for _, count in stretches]
    tasks = [job.task(workers, *stretch, own=own) for stretch, own in zip(stretches, written, strict=True)]
    for (first, count), failed, own in zip(stretches, workers.run(tasks, job.seconds), written, strict=True):
        if failed >= 0:  # of a vector of runs, a check names only the first
            job.arrays |= own
            raise job.fault((failed, first + count - failed), lambda run: f"in run {run + 1:,}", block.span)
        for gatherer in gatherers:
            gatherer.add(own[gatherer.buffer])
