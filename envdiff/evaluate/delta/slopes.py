"""Derivatives of an expression on whole columns, from its tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.check import tree
from envdiff.fitting.context import Context
from envdiff.record.faults import as_number
from envdiff.record.places import at
from envdiff.record.recorder import Recorder
from envdiff.tables.schema import Table, Variable
from envdiff.tables.store import Store
from envdiff.tape import engines
from envdiff.tape.arrays import Arrays
from envdiff.tape.cost import native_seconds, operations
from envdiff.tape.engines.workers import Workers
from envdiff.tape.forward import direction_for, with_tangents
from envdiff.tape.nodes import Tape
from envdiff.tape.precompute import precompute
from envdiff.tape.reverse import differentiate

_USUAL_PASSES = 100  # of forward mode, for the choice of engine


def _recorder(store: Store, inputs: Sequence[Variable]) -> Recorder:
    recorder = Recorder(store, 0, {})
    for variable in inputs:
        values = np.atleast_1d(store.column(variable).widened())
        recorder.parameters[variable] = recorder.builder.arrays.parameter(variable.key, values)
    return recorder


def _runner(tape: Tape, arrays: Arrays, context: Context, runs: int) -> Callable[[], object]:
    engine = context.engine_for(tape.root, runs * operations(tape.root))
    tape, arrays = precompute(tape, arrays) if engine == "native" else (tape, arrays)
    engine = engine if engines.can_compile(tape.root) else "python"
    kernel = engines.Kernel(tape, engine)

    def run() -> None:
        with Workers(engine, 1) as workers:
            workers.run([kernel.runner(arrays, workers.stop)], native_seconds(tape.root))

    return run


def gradient_of_total(
    store: Store, context: Context, expression: tree.Expression, table: Table, inputs: Sequence[Variable]
) -> list[Array]:
    """Of the sum over the table. Where each line of an input reaches one result only, these are its slopes."""
    recorder = _recorder(store, inputs)
    builder, value = recorder.builder, recorder.value(expression)
    total = builder.cell("total", 0.0)
    with recorder.loops.over([table]) as place:
        builder.add_to(total, 0, at(value, place))
    gradient = differentiate(builder.finish([builder.load(total)]))
    slopes = {buffer: np.zeros_like(builder.arrays[buffer]) for buffer in recorder.parameters.values()}
    shadows = {shadow: slopes[buffer] for buffer, shadow in gradient.shadows.items()}
    _runner(gradient.tape, Arrays(builder.arrays | shadows), context, 1)()
    return [slopes[recorder.parameters[each]][: store.sizes[each.table]] for each in inputs]


class Directional(NamedTuple):
    along: Callable[[Sequence[Array]], Array]  # how a result changes on each line, as the inputs change together
    seconds: float  # of one call


def directional(
    store: Store, context: Context, node: tree.Expression, result: int, table: Table, inputs: Sequence[Variable]
) -> Directional:
    """`result` counts among the parts of a tuple, then the kept variables."""
    recorder = _recorder(store, inputs)
    builder, values = recorder.builder, recorder.several(node)
    values += [recorder.locals[kept] for kept in getattr(node, "keeps", ())]
    output = builder.arrays.state("result", np.zeros(store.sizes[table]))
    with recorder.loops.over([table]) as place:
        builder.store(output, place.line(table), as_number(at(values[result], place)))
    direction = direction_for(*recorder.parameters.values(), output)
    tape = with_tangents(builder.finish(), [direction])
    tangents = {tangent: np.zeros_like(builder.arrays[buffer]) for buffer, tangent in direction.items()}
    run = _runner(tape, Arrays(builder.arrays | tangents), context, _USUAL_PASSES)

    def along(changes: Sequence[Array]) -> Array:
        for tangent, change in zip(tangents.values(), changes, strict=False):
            tangent[: len(change)] = change
        run()
        return tangents[direction[output]][: store.sizes[table]].copy()

    return Directional(along, native_seconds(tape.root))
