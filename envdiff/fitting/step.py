"""The tape of one line's loss. Every loop that a fit runs is built around a copy of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array
from envdiff.fitting.problem import Problem
from envdiff.record.places import at
from envdiff.record.recorder import Recorder
from envdiff.record.replay import Replay
from envdiff.tables.schema import SCALAR
from envdiff.tape.builder import Builder
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import Buffer, Kind, Node, Role
from envdiff.tape.reverse import differentiate


@dataclass(eq=False, repr=False)
class Step:
    builder: Builder
    line: Node  # the tape's inputs
    epoch: Node
    outputs: list[Node]  # the loss, then the metrics
    parameters: list[Buffer]  # in the order of the block's
    shadows: dict[Buffer, Buffer] = field(default_factory=dict)  # for each parameter, where its gradient is added

    def copied(self, builder: Builder, copies: dict[Any, Any], line: Node | None = None) -> Step:
        """The same step, after a pass has copied its tape."""
        line = copies[self.line] if line is None else line
        outputs = [copies[output] for output in self.outputs]
        return replace(self, builder=builder, line=line, epoch=copies[self.epoch], outputs=outputs)


def record_step(
    problem: Problem, values: Sequence[Array], recorder_class: type[Recorder] = Recorder
) -> tuple[Step, Any]:
    """The step at these values of the parameters, and the recorder that made it."""
    block = problem.block
    buffers = {
        parameter.variable: Buffer(
            parameter.variable.key, Role.PARAMETER, Kind.NUMBER, each if len(each) else np.zeros(1)
        )
        for parameter, each in zip(problem.parameters, values, strict=True)
    }
    recorder = recorder_class(problem.store, problem.stream, buffers)
    line, epoch = recorder.builder.input("line"), recorder.builder.input("epoch")
    stream = recorder.stream
    recorder.stream = lambda: branch(branch(stream(), epoch), line)
    recorder.place, recorder.known = recorder.place.pin(block.table, line), (block.table,)
    recorder.run(block.body)
    outputs = [at(recorder.value(output), recorder.place) for output in (block.loss, *block.metrics.values())]
    return Step(recorder.builder, line, epoch, outputs, list(buffers.values())), recorder


def moment(problem: Problem, epoch: int) -> str:
    return "at the start" if problem.method == "lbfgs" else f"in epoch {epoch + 1:,}"


def diagnose(problem: Problem, values: Sequence[Array], lines: Sequence[int], epoch: int) -> EnvdiffError | None:
    """Replays these lines until one fails, and says which operation is to blame."""
    step, block = record_step(problem, values)[0], problem.block
    shadows = differentiate(step.builder, step.outputs[0]).shadows.values()
    tape = step.builder.finish()
    for line in lines:
        replay = Replay(tape)
        replay.interpreter(line, epoch)
        in_gradient = (
            culprit for place, culprit in replay.culprits.items() if isinstance(place, tuple) and place[0] in shadows
        )
        if culprit := replay.culprits.get(step.outputs[0]) or next(in_gradient, None):
            where = "" if block.table is SCALAR else f", on line {line + 1:,} of `{block.table.name}`"
            return culprit.error(moment(problem, epoch) + where, block.loss.span)
    return None
