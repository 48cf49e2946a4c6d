"""The mean loss and metrics of some lines, at given values of the parameters."""

from __future__ import annotations

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.step import Step
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.engines import Kernel
from envdiff.tape.nodes import Touch, Turns


class Means:
    def __init__(self, step: Step, lines: Array | slice, engine: str) -> None:
        self.count, builder = lines.stop if isinstance(lines, slice) else len(lines), Builder(step.arrays)
        self.parameters = [np.zeros(len(step.arrays.get(buffer, [0]))) for buffer in step.parameters]
        builder.arrays |= zip(step.parameters, self.parameters, strict=True)
        self.totals = np.zeros(len(step.tape.outputs))
        totals = builder.arrays.state("totals", self.totals)
        with builder.loop(builder.setting("count", self.count), Turns(self.count, self.count)) as index:
            line = index if isinstance(lines, slice) else builder.load(builder.arrays.data("lines", lines), index)
            copies: Copies = {node: None for node in step.tape.root.walk() if type(node) is Touch}
            copies |= {step.line: line, step.epoch: builder.constant(0)}
            builder.copy(step.tape.root.nodes, copies)
            for number, output in enumerate(step.tape.outputs):
                builder.add_to(totals, number, copies[output])
        self._run = Kernel(builder.finish(), engine).runner(builder.arrays)

    def at(self, values: list[Array]) -> Array:
        for array, each in zip(self.parameters, values, strict=True):
            array[: len(each)] = each[: len(array)]
        self.totals[:] = 0
        self._run()
        return self.totals / self.count
