"""The tape of one line's loss. Every loop that a fit runs is built around a copy of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Array
from envdiff.fitting.problem import Problem
from envdiff.library.registry import Function, function_with
from envdiff.record.recorder import Recorder
from envdiff.record.replay import Replay
from envdiff.tables.schema import SCALAR
from envdiff.tape.activity import find_active
from envdiff.tape.arrays import Arrays
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import (
    Buffer,
    Node,
    Tape,
)
from envdiff.tape.prune import needed_by
from envdiff.tape.reverse import differentiate


class Step(NamedTuple):
    tape: Tape  # from a line and an epoch to the loss, then the metrics
    arrays: Arrays
    parameters: list[Buffer]  # in the order of the block's
    shadows: Mapping[Buffer, Buffer] = {}  # for each parameter, where its gradient is added

    @property
    def line(self) -> Node:
        return self.tape.inputs[0]

    @property
    def epoch(self) -> Node:
        return self.tape.inputs[1]

    def on(self, tape: Tape, arrays: Arrays) -> Step:
        """The same step, after a pass."""
        return self._replace(tape=tape, arrays=arrays.of(tape))

    def with_gradient(self) -> Step:
        gradient = differentiate(self.tape)
        return self._replace(tape=gradient.tape, shadows=gradient.shadows)

    def zero_shadows(self, shadows: Mapping[Buffer, Buffer]) -> Arrays:
        return Arrays({shadow: np.zeros(len(self.arrays[parameter])) for parameter, shadow in shadows.items()})


def record_step(
    problem: Problem, values: Sequence[Array], recorder_class: type[Recorder] = Recorder
) -> tuple[Step, Any]:
    """The step at these values of the parameters, and the recorder that made it."""
    block = problem.block
    arrays = Arrays()
    buffers = {
        parameter.variable: arrays.parameter(parameter.variable.key, each)
        for parameter, each in zip(problem.parameters, values, strict=True)
    }
    recorder = recorder_class(problem.store, problem.stream, buffers)
    line, epoch = recorder.builder.input("line"), recorder.builder.input("epoch")
    outputs = recorder.record_line(block.table, line, epoch, block.body, (block.loss, *block.metrics.values()))
    tape = recorder.builder.finish([*outputs, *recorder.witnesses()])
    return Step(tape, Arrays(recorder.builder.arrays | arrays), list(buffers.values())), recorder


def record_penalty(problem: Problem) -> Step | None:
    """The sum of the block's penalties, as the step of a table with one line."""
    block = problem.block
    if not block.penalties:
        return None
    first, *others = block.penalties
    alone = block._replace(table=SCALAR, body=(), loss=first, metrics={str(n): each for n, each in enumerate(others)})
    step = record_step(problem._replace(block=alone), [parameter.start for parameter in problem.parameters])[0]
    builder, copies = Builder(step.arrays), Copies()
    builder.copy(step.tape.root.nodes, copies)
    total = reduce(add, (copies[output] for output in step.tape.outputs))
    return step.on(builder.finish([total]), builder.arrays)


def diagnose(problem: Problem, values: Sequence[Array], lines: Sequence[int], epoch: int | None) -> EnvdiffError | None:
    """Replays these lines until one fails, and says which operation is to blame. No epoch means the start."""
    step, block = record_step(problem, values)[0].with_gradient(), problem.block
    arrays, shadows = Arrays(step.arrays | step.zero_shadows(step.shadows)), step.shadows.values()
    for line in lines:
        replay = Replay(step.tape, arrays)
        replay.interpreter(line, epoch or 0)
        in_gradient = (
            culprit for place, culprit in replay.culprits.items() if isinstance(place, tuple) and place[0] in shadows
        )
        if culprit := replay.culprits.get(step.tape.outputs[0]) or next(in_gradient, None):
            where = "" if block.table is SCALAR else f", on line {line + 1:,} of `{block.table.name}`"
            return culprit.error(moment(epoch) + where, block.loss.span)
    return None


def moment(epoch: int | None) -> str:
    return "at the start" if epoch is None else f"in epoch {epoch + 1:,}"


def find_inexact(step: Step, counts_draws: bool = True) -> tuple[Function, Span] | None:
    """A call that makes the loss random, or its gradient other than the true one."""
    root = step.tape.root
    needed, active = needed_by(root, step.tape.outputs[:1]), find_active(root)
    for origin in dict.fromkeys(node.origin for node in root.walk() if node in needed):
        if not origin or not (function := function_with(origin.signature)):
            continue
        is_altered = function.alters_gradient and not active.isdisjoint(origin.operands)
        if is_altered or (counts_draws and function.is_random):
            return function, origin.span
    return None
