"""Splits a step into terms. A sum over an inner table becomes a term of its own, so that its lines do not interact."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.objective.linear import Linearity, Runs, Summand, as_sum
from envdiff.fitting.step import Step
from envdiff.tape.arrays import Arrays
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.engines import Kernel
from envdiff.tape.nodes import Block, Buffer, Load, Loop, Node, Role, Tape, Touch, Turns
from envdiff.tape.primitives import equal, select
from envdiff.tape.prune import needed_by


class Term(NamedTuple):
    tape: Tape  # from an element to its share of the loss
    arrays: Arrays
    parameters: list[Buffer]
    size: int  # how many elements it has
    lines: Array | slice  # each element's line of the block's table


def split(step: Step, lines: Array | slice, engine: str) -> tuple[list[Term], float]:
    """The terms of the loss on these lines, and the constant that they leave over."""
    count = lines.stop if isinstance(lines, slice) else len(lines)
    step = _with_totals_of_data(step, lines, count, engine)
    root, loss = step.tape.root, step.tape.outputs[0]
    linearity = Linearity(root)
    runs = Runs(linearity, step.arrays, count, {step.line: lines})
    if loss in linearity.data:
        return [], float(np.sum(np.broadcast_to(runs.values(loss), count)))
    summands, offset = as_sum(loss, root, runs, _leading_to_sums(root, linearity))
    by_runs = defaultdict(list)
    for summand in summands:
        by_runs[id(summand.runs)].append(summand)
    terms = [_term(step, each) for each in by_runs.values() if each[0].runs.count]
    return terms, float(np.sum(np.broadcast_to(offset, count)))


def _leading_to_sums(root: Block, linearity: Linearity) -> set[Node]:
    """The linear nodes with a total beneath them whose turns can each be computed alone."""
    found: set[Node] = set()
    for node in root.walk():
        if node not in linearity.linear:
            continue
        if type(node) is Load:
            writes = linearity.sums[node.buffer]
            if all(_stands_alone(root, write.operands[1], linearity.loops[write], linearity) for write in writes):
                found.add(node)
        elif not found.isdisjoint(node.operands):
            found.add(node)
    return found


def _stands_alone(root: Block, value: Node, loops: tuple[Loop, ...], linearity: Linearity) -> bool:
    """Whether the value needs no loop but those around it, and those inside the last of them."""
    others = (node for node in needed_by(root, [value]) if type(node) is Loop and node not in loops)
    return all(linearity.loops[other][: len(loops)] == loops for other in others)


def _term(step: Step, summands: list[Summand]) -> Term:
    runs, builder = summands[0].runs, Builder(step.arrays)
    element = builder.input("element")

    def column(name: str, values: Any) -> Node:
        if isinstance(values, slice):
            return element
        if np.ndim(values) and (values != values[0]).any():
            return builder.load(builder.arrays.data(name, values), element)
        return builder.setting(name, values[0]) if np.ndim(values) else builder.constant(values)

    copies: Copies = {node: column("given", values) for node, values in runs.given.items()}
    copies[step.epoch] = builder.constant(0)
    needed = needed_by(step.tape.root, [summand.node for summand in summands])
    copies |= {node: None for node in step.tape.root.walk() if node not in needed and node not in copies}

    def copy(nodes: list[Node]) -> None:
        for node in nodes:
            if type(node) is Loop and node in runs.given:
                copy(node.body.nodes)
            else:
                builder.copy([node], copies)

    copy(step.tape.root.nodes)
    builder.origin = None
    loss = sum(_weighted(column("weight", each.coefficient), copies[each.node], each.coefficient) for each in summands)
    tape = builder.finish([builder.node(loss)])
    return Term(tape, builder.arrays.of(tape), step.parameters, runs.count, runs.given[step.line])


def _weighted(weight: Node, value: Node, weights: Any) -> Node:
    """A weight of 0 stands for a line that does not count, whatever its value."""
    return weight * value if np.all(weights) else select(equal(weight, 0.0), 0.0, weight * value)


def _with_totals_of_data(step: Step, lines: Array | slice, count: int, engine: str) -> Step:
    """Computes once what the step aggregates from data alone, such as the count in an `avg`."""
    root = step.tape.root
    dependent = Linearity(root).dependent
    totals = [node for node in root.nodes if type(node) is Load and node.buffer.role is Role.SCRATCH]
    totals = [node for node in totals if node not in dependent]
    if not totals:
        return step
    builder, size = Builder(step.arrays), count if isinstance(lines, slice) else int(lines.max()) + 1
    columns = {node: builder.arrays.state("total", np.zeros(size, node.kind.cast)) for node in totals}
    with builder.loop(builder.setting("count", count), Turns(count, count)) as index:
        line = index if isinstance(lines, slice) else builder.load(builder.arrays.data("lines", lines), index)
        copies: Copies = {node: None for node in root.walk() if type(node) is Touch}
        copies |= {step.line: line, step.epoch: builder.constant(0)}
        builder.copy(root.nodes, copies)
        for node, buffer in columns.items():
            builder.store(buffer, line, copies[node])
    Kernel(builder.finish(), engine).runner(builder.arrays)()

    found, builder, copies = builder.arrays, Builder(step.arrays), Copies()

    def read(node: Node, _: object) -> Any:
        if node not in columns:
            return None if type(node) is Touch else NotImplemented
        return builder.load(builder.arrays.data("total", found[columns[node]]), copies[step.line])

    return step.on(builder.rewritten(step.tape, copies, read), builder.arrays)
