"""The chain rule on whole columns: from an expression to its Jacobian in the fitted entries.

Which line a lookup, a branch or an aggregate takes is found by evaluating it again on line numbers. So the rules of
tables stay with the evaluator, and those of calculus with the tape.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Array, Column, Type, zero
from envdiff.check import tree
from envdiff.check.scope import constant
from envdiff.evaluate.columns import Columns
from envdiff.evaluate.delta.jacobians import Jacobian, Term, added, picking
from envdiff.evaluate.delta.provenance import Assigned, Fitted, Note, Untraceable, variables_in
from envdiff.evaluate.delta.recurrences import by_forward_mode
from envdiff.evaluate.delta.slopes import Directional, directional, gradient_of_total
from envdiff.evaluate.demand import Demand
from envdiff.fitting.context import Context
from envdiff.library.blame import excerpt
from envdiff.syntax.ast import nodes_of
from envdiff.tables.aggregators import AGGREGATORS
from envdiff.tables.keys import Groups
from envdiff.tables.schema import LINE_NUMBER, SCALAR, Table, Variable
from envdiff.tables.store import Store
from envdiff.tape.primitives import chain

_PICKERS = {"first": "first", "last": "last", "same": "first", "single": "first", "whichever": "whichever"}
_SECONDS_PER_LINE_OF_A_WINDOW = 2e-7
_DEVIATIONS = ("stdev", "stdevp")


def jacobian_of(expression: tree.Expression, table: Table, store: Store, context: Context, span: Span) -> Jacobian:
    """`span` is that of the `stderr` that asks."""
    known: dict[Note, Jacobian | EnvdiffError] = {}
    notes = [note for variable, note in store.provenance.items() if variable in variables_in(expression)]
    for note in _histories(notes):
        try:
            known[note] = _of_note(note, known, store.sizes[note.variable.table], context, span)
        except EnvdiffError as error:  # it counts only if a derivative is needed, so not in a condition or a key
            known[note] = error
    return ChainRule(store, context, known, span).jacobian(expression, table)


def _histories(notes: list[Note]) -> list[Note]:
    """These notes and all that they need, the earliest first."""
    found = dict.fromkeys(notes)
    while notes:
        new = [each for each in notes.pop().needs() if each not in found]
        found |= dict.fromkeys(new)
        notes += new
    return sorted(found, key=lambda note: note.depth)


def _recalled(note: Note, known: dict[Note, Jacobian | EnvdiffError]) -> Jacobian:
    if isinstance(jacobian := known[note], EnvdiffError):
        raise jacobian
    return jacobian


def _of_note(
    note: Note, known: dict[Note, Jacobian | EnvdiffError], size: int, context: Context, span: Span
) -> Jacobian:
    variable, origin, jacobian = note.variable, note.origin, Jacobian()
    match origin:
        case Untraceable():
            raise EnvdiffError(f"`stderr` cannot see through `{variable}`: {origin.reason}.", span)
        case Fitted():
            entries, width = origin.entries[variable], sum(map(len, origin.entries.values()))
            jacobian = {origin: picking(np.arange(entries.start, entries.stop), np.ones(size), width)}
        case Assigned(statement=statement):
            results = (*statement.targets, *getattr(statement.value, "keeps", ()))
            rule = ChainRule(origin.store, context, known, span)
            jacobian = rule.jacobian(statement.value, variable.table, results.index(variable))
    if note.kept is None:
        return jacobian
    earlier = _recalled(note.earlier, known) if note.earlier else {}
    return added([Term(jacobian, np.arange(size), 1.0 * note.kept), Term(earlier, np.arange(size), 1.0 * ~note.kept)])


def _line_numbers(table: Table) -> Variable:
    return Variable(table, LINE_NUMBER, Type.NUMBER, LINE_NUMBER)


def _stand_in(store: Store, table: Table, column: Column, span: Span) -> tree.Read:
    """Puts the column in the store, under a new name."""
    variable = Variable(table, f"#operand{len(store.columns)}", column.type, "operand")
    store.columns[variable] = column
    return tree.Read(span, column.type, () if table is SCALAR else (table,), variable)


class ChainRule:
    """Differentiates the expressions of one statement, on the data as it found them."""

    def __init__(self, store: Store, context: Context, known: dict[Note, Jacobian | EnvdiffError], span: Span) -> None:
        self.store, self.context, self.known, self.span = store, context, known, span

    def jacobian(self, expression: tree.Expression, table: Table, result: int = 0) -> Jacobian:
        for node in nodes_of(expression):
            if isinstance(node, tree.Apply) and node.function.is_random:
                raise self._refusal(node, "it is a random draw. Assign the draw to a variable first")
        return added(self._terms(expression, table, np.ones(self.store.sizes[table]), result))

    def _refusal(self, node: tree.Expression, reason: str) -> EnvdiffError:
        message = f"`stderr` cannot differentiate `{excerpt(node.span)}`, on line {node.span.line}: {reason}."
        return EnvdiffError(message, self.span)

    def _varies(self, node: tree.Expression) -> bool:
        """A boolean stays as it is when the parameters move a little."""
        is_boolean = tree.types_of(node) == (Type.BOOLEAN,) and not isinstance(node, tree.Each)
        return not is_boolean and not variables_in(node).isdisjoint(self.store.provenance)

    def _column(self, expression: tree.Expression, table: Table) -> Column:
        """The statement has run already, so a fault can only be on a line that did not matter."""
        evaluator = Columns(self.store.copy(), self.context)
        with evaluator.within(table, Demand(table, np.array(False))):
            return evaluator.value(expression)

    def _vector(self, expression: tree.Expression, table: Table) -> Array:
        return self.store.full(self._column(expression, table), table).values

    def _of_variable(self, variable: Variable) -> Jacobian:
        note = self.store.provenance.get(variable)
        return _recalled(note, self.known) if note else {}

    def _lines(self, table: Table, upstream: Table) -> Array:
        return np.arange(self.store.sizes[table]) if table is upstream else self.store.lines(table, upstream)

    def _terms(self, node: tree.Expression | None, table: Table, weights: Array, result: int = 0) -> Iterator[Term]:
        """The node's Jacobian on the lines of a table, each times its weight."""
        if node is None or not self._varies(node):
            return
        if node.type is not Type.NUMBER and not isinstance(node, tree.Several | tree.Call | tree.Each):
            raise self._refusal(node, f"it is a {node.type} that depends on the fit")
        match node:
            case tree.Read():
                yield Term(self._of_variable(node.variable), self._lines(table, node.variable.table), weights)
            case tree.Spread():
                yield from self._terms(node.value, table, weights)
            case tree.Several():
                yield from self._terms(node.items[result], table, weights)
            case tree.Apply() | tree.Chain() | tree.Call():
                yield from self._of_formula(node, table, weights, result)
            case tree.Cases():
                yield from self._of_cases(node, table, weights)
            case tree.Lookup():
                numbered = node._replace(variable=_line_numbers(node.variable.table))
                lines = self._vector(numbered._replace(default=constant(node.span, Type.NUMBER, 0)), table) - 1
                yield Term(self._of_variable(node.variable), lines, np.where(lines < 0, 0, weights))
                yield from self._terms(node.default, table, np.where(lines < 0, weights, 0))
            case tree.Aggregate():
                yield from self._of_aggregate(node, table, weights)
            case tree.Each():
                own = (*[node.target] * len(node.results), *(kept.table for kept in node.keeps))[result]
                yield Term(self._of_each(node, own, result), self._lines(table, own), weights)
            case _:
                raise self._refusal(node, "it has no derivative")

    def _require_true_slopes(self, node: object) -> None:
        for each in nodes_of(node):
            if isinstance(each, tree.Apply) and each.function.alters_gradient:
                raise self._refusal(each, f"`{each.function.name}` has no true derivative. Leave it out")

    def _of_formula(self, formula: tree.Expression, table: Table, weights: Array, result: int) -> Iterator[Term]:
        """A formula works line by line. Its operands are computed as columns, and its tape gives their slopes."""
        store, lines = self.store.copy(), Table("lines")
        store.add_table(lines, store.sizes[table])
        store.filters = ()
        operands: dict[Variable, tree.Expression] = {}

        def on_operands(node: tree.Expression, is_whole: bool = False) -> tree.Expression:
            varies = is_whole or self._varies(node)
            if varies and node.type not in (Type.NUMBER, Type.BOOLEAN):
                raise self._refusal(node, f"it is a {node.type} that depends on the fit")
            match node:
                case tree.Constant() | tree.Previous():
                    return node
                case tree.Apply() | tree.Call() if varies:
                    self._require_true_slopes(node._replace(arguments=()))
                    return node._replace(tables=(lines,), arguments=tuple(map(on_operands, node.arguments)))
                case tree.Chain() if varies:
                    steps = tuple(on_operands(step, is_whole=True) for step in node.steps)
                    return node._replace(tables=(lines,), first=on_operands(node.first), steps=steps)  # type: ignore[arg-type]
            column = self._column(node, table)
            own = SCALAR if column.is_scalar and not varies else lines
            read = _stand_in(store, own, column if own is SCALAR else store.full(column, lines), node.span)
            operands.update({read.variable: node} if varies else {})
            return read

        rewritten = on_operands(formula, is_whole=True)
        if isinstance(rewritten, tree.Call):
            results = rewritten.function.results[result : result + 1]
            rewritten = rewritten._replace(function=rewritten.function._replace(results=results))
        slopes = gradient_of_total(store, self.context, rewritten, lines, list(operands))
        for operand, slope in zip(operands.values(), slopes, strict=True):
            yield from self._terms(operand, table, chain(weights, slope))

    def _of_cases(self, cases: tree.Cases, table: Table, weights: Array) -> Iterator[Term]:
        values = [*(value for _, value in cases.cases), cases.otherwise]
        numbers = [constant(cases.span, Type.NUMBER, number) for number in range(len(values))]
        numbered = tuple((condition, number) for (condition, _), number in zip(cases.cases, numbers, strict=False))
        taken = self._vector(cases._replace(cases=numbered, otherwise=numbers[-1]), table)
        for number, value in enumerate(values):
            yield from self._terms(value, table, np.where(taken == number, weights, 0))

    def _of_aggregate(self, node: tree.Aggregate, table: Table, weights: Array) -> Iterator[Term]:
        name, source = node.aggregator.name, node.source
        is_smooth = node.aggregator.in_blocks or name in _PICKERS or (name in _DEVIATIONS and not node.runs)
        if node.process or node.further or not is_smooth:
            raise self._refusal(node, f"`{name}` has no derivative")
        picker = AGGREGATORS[_PICKERS.get(name, "min")]._replace(fewest_lines=node.aggregator.fewest_lines)
        numbers = tree.Read(node.span, Type.NUMBER, () if source is SCALAR else (source,), _line_numbers(source))
        numbered = node._replace(aggregator=picker, value=numbers, default=constant(node.span, Type.NUMBER, 0))
        members = self._vector(numbered, table).astype(np.intp) - 1  # a line of each result's group
        yield from self._terms(node.default, table, np.where(members < 0, weights, 0))
        weights = np.where(members < 0, 0, weights)
        if not weights.any():
            return
        if node.window:
            yield Term(self._of_window(node, table), np.arange(len(weights)), weights)
            return
        jacobian = self.jacobian(node.value, source)
        if name in _PICKERS:
            yield Term(jacobian, members, weights)
        elif node.runs:
            yield Term(self._of_running(node, jacobian), self._lines(table, source), weights)
        else:
            groups, slopes = self._slopes_in_groups(node)
            summing = picking(groups, slopes, groups.max() + 1).T.tocsr()
            yield Term({each: summing @ matrix for each, matrix in jacobian.items()}, groups[members], weights)

    def _slopes_in_groups(self, node: tree.Aggregate) -> tuple[Array, Array]:
        """For each line of the source: its group, and the slope of that group's result in its value."""
        source, kept = node.source, self.store.kept(node.source)
        keys = [self._vector(key, source) for key in node.by]
        groups = (Groups(keys).codes if keys else self._lines(source, node.target)).astype(np.intp)
        counts = np.ones(len(groups), bool) if kept is None else kept
        counts = counts & self._vector(node.when, source) if node.when else counts
        values, members = self._vector(node.value, source)[counts].astype(np.float64), groups[counts]

        slopes = np.zeros(len(groups))
        if node.aggregator.name in _DEVIATIONS:
            sizes = np.bincount(members)[members]
            gaps = values - np.bincount(members, values)[members] / sizes
            degrees = sizes - (node.aggregator.fewest_lines - 1)
            slopes[counts] = gaps / np.sqrt(degrees * np.bincount(members, gaps * gaps)[members])
            return groups, slopes
        store, lines, totals = Store(), Table("lines"), Table("groups")
        store.add_table(totals, groups.max() + 1)
        store.add_table(lines, len(values))
        store.link(lines, totals, members)
        read, default = (
            _stand_in(store, lines, Column(Type.NUMBER, values), node.span),
            constant(node.span, node.type, 0),
        )
        plain = tree.Aggregate(node.span, node.type, (totals,), node.aggregator, read, lines, totals, default)
        [slopes[counts]] = gradient_of_total(store, self.context, plain, totals, [read.variable])
        return groups, slopes

    def _of_running(self, node: tree.Aggregate, jacobian: Jacobian) -> Jacobian:
        store, source = self.store.copy(), node.source

        def computed(expression: tree.Expression) -> tree.Read:
            column = store.full(self._column(expression, source), source)
            return _stand_in(store, source, column, expression.span)

        value, by, order = computed(node.value), tuple(map(computed, node.by)), tuple(map(computed, node.order))
        default, when = constant(node.span, node.type, 0), node.when and computed(node.when)
        plain = node._replace(tables=(source,), value=value, by=by, order=order, when=when, default=default)
        changes = directional(store, self.context, plain, 0, source, [value.variable])
        return by_forward_mode(store, changes, source, {value.variable: jacobian}, self.span)

    def _of_each(self, each: tree.Each, table: Table, result: int) -> Jacobian:
        read = [variable for variable in self.store.provenance if variable in variables_in(each)]
        for variable in (variable for variable in read if not variable.type.traits.is_comparable):
            raise self._refusal(each, f"`{variable}` is a {variable.type} that depends on the fit")
        self._require_true_slopes(each)
        inputs = {variable: self._of_variable(variable) for variable in read if variable.type is Type.NUMBER}
        changes = directional(self.store, self.context, each, result, table, list(inputs))
        return by_forward_mode(self.store, changes, table, inputs, self.span)

    def _of_window(self, node: tree.Aggregate, table: Table) -> Jacobian:
        """A sum and a mean are linear, so each is its own derivative."""
        if node.aggregator.name not in ("sum", "avg"):
            raise self._refusal(node, "of the windows, it knows only `sum` and `avg`")
        rule = ChainRule(self.store.copy(), self.context, self.known, self.span)
        read = _stand_in(rule.store, node.source, zero(Type.NUMBER), node.span)
        linear = node._replace(value=read, default=constant(node.span, Type.NUMBER, 0))

        def along(changes: Sequence[Array]) -> Array:
            rule.store.columns[read.variable] = Column(Type.NUMBER, changes[0])
            return rule._vector(linear, table)

        changes = Directional(along, _SECONDS_PER_LINE_OF_A_WINDOW * self.store.sizes[node.source])
        inputs = {read.variable: self.jacobian(node.value, node.source)}
        return by_forward_mode(self.store, changes, table, inputs, self.span)
