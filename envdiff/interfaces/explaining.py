"""`explain`: records one step as usual, while noting which node each expression of the script became."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.explanations import ExplainedNode
from envdiff.base.spelling import spell_all
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.evaluate.script import Script
from envdiff.fitting.context import Context
from envdiff.fitting.problem import Problem
from envdiff.fitting.step import record_step
from envdiff.interfaces.outputs import Explanation
from envdiff.record.places import Place, Value, Vector
from envdiff.record.recorder import Recorder
from envdiff.tables.schema import Variable
from envdiff.tables.store import Store
from envdiff.tape.activity import find_active
from envdiff.tape.engines.python import Interpreter
from envdiff.tape.nodes import (
    Buffer,
    Node,
    Touch,
)
from envdiff.tape.reverse import differentiate


@dataclass(eq=False)
class _Mention:
    expression: tree.Expression
    inputs: list[_Mention]
    value: Value
    name: str | None = None
    nodes: list[Node] = field(default_factory=list)  # a vector's, one for each loop that computes it


class _Narrator(Recorder):
    """What happens inside a function or an `each` is summarised by the mentions from outside that it uses."""

    def __init__(self, store: Store, stream: int, parameters: dict[Variable, Buffer]) -> None:
        super().__init__(store, stream, parameters)
        self.mentions: dict[object, _Mention] = {}
        self.results: list[_Mention] = []  # of the operands so far of the expression being recorded
        self._named: dict[Variable, _Mention] = {}
        self._hidden = 0

    def witnesses(self) -> list[Node]:
        return [node for mention in self.mentions.values() for node in mention.nodes]

    def value(self, expression: tree.Expression) -> Value:
        if isinstance(expression, tree.Chain | tree.Apply | tree.Spread | tree.Call | tree.Each):
            return super().value(expression)
        if isinstance(expression, tree.Read) and expression.variable in self.locals:
            self.results += [self._named[expression.variable]] if expression.variable in self._named else []
            return super().value(expression)
        return self._mention(expression, len(self.results), super().value(expression))

    def apply(self, call: tree.Apply, arguments: list[Value]) -> Value:
        first = len(self.results) if self._hidden else len(self.results) - len(arguments)
        return self._mention(call, first, super().apply(call, arguments))

    def several(self, expression: tree.Expression) -> list[Value]:
        if not isinstance(expression, tree.Call | tree.Each):
            return super().several(expression)
        first, is_each = len(self.results), isinstance(expression, tree.Each)
        self._hidden += is_each
        values = super().several(expression)
        self._hidden -= is_each
        self._mention(expression, first, values[0])
        if isinstance(expression, tree.Each) and not self._hidden:
            self._named |= dict.fromkeys(expression.keeps, self.results[-1])
        return values

    def call(self, function: tree.UserFunction, arguments: Sequence[Value]) -> list[Value]:
        outer, self.results = self.results, []
        self._hidden += 1
        values = super().call(function, arguments)
        self._hidden -= 1
        self.results = outer
        return values

    def assign(self, statement: tree.Assign) -> None:
        first = len(self.results)
        super().assign(statement)
        if not self._hidden:
            parts = self.results[first:]
            for variable, mention in zip(statement.targets, parts + parts[-1:] * len(statement.targets), strict=False):
                self._named[variable], mention.name = mention, mention.name or str(variable)
            del self.results[first:]

    def choose(self, condition: Value, then: Value, otherwise: Value, variable: Variable) -> Value:
        value = super().choose(condition, then, otherwise, variable)
        if not self._hidden and variable in self._named:
            sides = [
                each for each in self.mentions.values() if any(each.value is v for v in (condition, then, otherwise))
            ]
            span = sides[0].expression.span
            merged = tree.Cases(span, variable.type, self.varying(variable.table), (), None)
            self._named[variable] = self.mentions[value] = _Mention(merged, sides, value, str(variable))
        return value

    def _mention(self, expression: tree.Expression, first: int, value: Value) -> Value:
        if self._hidden and not isinstance(expression, tree.Read):
            return value
        # An input with the expression's own span is a default that the checker supplied.
        inputs = [each for each in dict.fromkeys(self.results[first:]) if each.expression.span != expression.span]
        key: object = (value, expression.span if isinstance(expression, tree.Constant) else expression.span.text)
        key = expression.variable if isinstance(expression, tree.Read) else key
        mention = self.mentions.setdefault(key, _Mention(expression, inputs, value))
        if isinstance(value, Vector):
            value.compute = _noting(value.compute, mention.nodes)
        else:
            mention.nodes.append(value)
        self.results[first:] = [mention]
        return value


def _noting(compute: Callable[[Place], Node], nodes: list[Node]) -> Callable[[Place], Node]:
    def noted(place: Place) -> Node:
        nodes.append(compute(place))
        return nodes[-1]

    return noted


class _Reached(Exception):
    """Carries the block to explain out of the script's run."""


def explain_block(script: tree.Block, store: Store, context: Context, block: int | None, line: int) -> Explanation:
    """Runs the script up to that block, counted from 1 as they run, or up to its last one. It writes no file."""
    problems: list[Problem] = []
    wanted = block or _count_blocks(script)

    def before_fit(problem: Problem) -> None:
        problems.append(problem)
        if len(problems) == wanted:
            raise _Reached

    try:
        Script(store, context, before_fit).run_to_end(script, writes=False)
    except _Reached:
        with np.errstate(all="ignore"):
            return _explain(problems[-1], line)
    raise EnvdiffError(f"There is no block {wanted} to explain: the script runs {len(problems)} `autodiff` block(s).")


def _count_blocks(block: tree.Block) -> int:
    nested = (each.body or () for each in block if isinstance(each, tree.Filter | tree.Repeat))
    return sum(isinstance(each, tree.Fit) for each in block) + sum(map(_count_blocks, nested))


def _explain(problem: Problem, line: int) -> Explanation:
    block, size = problem.block, problem.store.sizes[problem.block.table]
    kept = problem.store.kept(block.table)
    if not 1 <= line <= size or (kept is not None and not kept[line - 1]):
        why = (
            f"is filtered out; the first one kept is {kept.argmax() + 1}"
            if kept is not None and 1 <= line <= size
            else f"does not exist; it has {size:,}"
        )
        raise EnvdiffError(f"Line {line} of `{block.table.name}` {why}.", block.span)
    without_metrics = problem._replace(block=block._replace(metrics={}))
    step, narrator = record_step(without_metrics, [each.start for each in problem.parameters], _Narrator)
    gradient, active = differentiate(step.tape, keeps_adjoints=True), find_active(step.tape.root)
    copies, arrays = gradient.copies, step.arrays | step.zero_shadows(gradient.shadows)

    seen: defaultdict[Node, list[Any]] = defaultdict(list)
    touched: defaultdict[Buffer, set[int]] = defaultdict(set)
    watched = {copies[node] for node in narrator.witnesses()}

    def observe(node: Node) -> None:
        if node in watched:
            seen[node].append(interpreter.values[node])
        elif type(node) is Touch and interpreter.values[node.operands[1]]:
            touched[node.buffer].add(int(interpreter.values[node.operands[0]]))

    interpreter = Interpreter(gradient.tape, arrays, observe=observe)
    interpreter(line - 1, 0)

    def describe(mention: _Mention, inputs: tuple[int, ...]) -> ExplainedNode:
        expression, node = mention.expression, mention.value
        buffer = (
            narrator.parameters.get(expression.variable) if isinstance(expression, tree.Read | tree.Lookup) else None
        )
        role: Any = (
            "parameter" if buffer else {tree.Read: "data", tree.Constant: "constant"}.get(type(expression), "operation")
        )
        known = (_text(expression), mention.name, expression.span, role, inputs)
        if isinstance(node, Node) and node.block.depth == 0:
            value = narrator.sources.glossary.column(expression.type, interpreter.values[copies[node]])
            is_plain = expression.type in (Type.NUMBER, Type.BOOLEAN)
            adjoint = float(interpreter.values[gradient.adjoints[node]]) + 0.0 if node in gradient.adjoints else 0.0
            return ExplainedNode(
                *known, value.values.item() if is_plain else spell_all(value)[0], adjoint if node in active else None
            )
        values = max((seen[copies[each]] for each in mention.nodes), key=len, default=[])
        shadow = gradient.shadows.get(buffer) if buffer else None
        gradients: Any = arrays[shadow][sorted(touched[buffer])] if shadow and buffer else []
        tables = expression.tables or ((expression.variable.table,) if isinstance(expression, tree.Read) else ())
        lines = f"{len(values):,} lines of {' × '.join(table.name for table in tables)}"
        return ExplainedNode(
            *known, None, None, lines, _range(values if expression.type is Type.NUMBER else []), _range(gradients)
        )

    positions = {mention: number for number, mention in enumerate(_leading_to(narrator.results[-1], narrator))}
    nodes = tuple(describe(mention, tuple(positions[each] for each in mention.inputs)) for mention in positions)
    return Explanation(block.table.name, line, block.span.line, nodes)


def _leading_to(loss: _Mention, narrator: _Narrator) -> list[_Mention]:
    needed = {loss}
    for mention in reversed(narrator.mentions.values()):
        needed.update(mention.inputs if mention in needed else ())
    return [mention for mention in narrator.mentions.values() if mention in needed]


def _text(expression: tree.Expression) -> str:
    if isinstance(expression, tree.Each):
        return f"each {expression.table.name}"
    is_match = isinstance(expression, tree.Cases) and expression.subject is not None  # its span is its subject's
    return "match " * is_match + " ".join(expression.span.text.split())


def _range(values: Any) -> tuple[float, float] | None:
    return (float(np.min(values)), float(np.max(values))) if len(values) else None
