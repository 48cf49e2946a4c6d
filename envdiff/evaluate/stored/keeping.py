"""Runs a script that has exports, and on the way keeps the values that its model will need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from envdiff.base.errors import EnvdiffError, Source
from envdiff.base.fits import Fit
from envdiff.base.models import Contents, Kept, Site
from envdiff.base.values import Array, Column, Type, concatenated, scalar, zero
from envdiff.check import tree
from envdiff.data.exchange.inputs import Guess, InputTable
from envdiff.evaluate.demand import Demand
from envdiff.evaluate.script import Script
from envdiff.evaluate.stored.memos import Kind, Memo, has_own_default
from envdiff.evaluate.stored.panels import require_full_panel
from envdiff.evaluate.stored.plan import Plan
from envdiff.fitting.context import Context
from envdiff.syntax import ast
from envdiff.tables.keys import Groups
from envdiff.tables.schema import SCALAR, Table, Variable
from envdiff.tables.store import Store


class Keeping(Script):
    """What stands in the way of a model never stops the run: it is in `refusals`, for whoever asks for one."""

    def __init__(self, store: Store, context: Context, script: tree.Block) -> None:
        super().__init__(store, context)
        self.kept: dict[Site, Kept] = {}
        self.refusals: list[EnvdiffError] = []
        try:
            self.plan = Plan(script)
        except EnvdiffError as refusal:
            self.plan = Plan(())
            self.refusals.append(EnvdiffError(refusal.message, refusal.span))
        self._memos = {id(memo.node): memo for memo in self.plan.memos.values() if memo.kind is not Kind.ON_TAPE}
        self._turns_of = Counter[Memo]()
        self._fitted: dict[Variable, tuple[Column, Array]] = {}  # each parameter, and its entries that have a value

    def contents(
        self, source: Source, script: ast.Block, modules: dict[str, str], inputs: Mapping[str, Column | InputTable]
    ) -> Contents | EnvdiffError:
        """Of the model, after the run; or why there is none."""
        if self.refusals:
            return self.refusals[0]
        declared = {each.head.name.key for each in script if isinstance(each, ast.Read)}
        scalars = {name: self._as_typed(name, each) for name, each in inputs.items() if isinstance(each, Column)}
        tables = {
            name: {header: column.type for header, column in each.columns.items()}
            for name, each in inputs.items()
            if isinstance(each, InputTable) and name.lower() not in declared
        }
        return Contents(Path(source.name).name, source.text, modules, scalars, tables, self.kept)

    def _as_typed(self, name: str, given: Column) -> Column:
        """`--set code=007` looks like a number, but the script may have taken it as text."""
        if isinstance(given, Guess) and Variable(SCALAR, name.lower(), Type.TEXT, name) in self.store.columns:
            return scalar(Type.TEXT, given.spelling)
        return given.moved(np.copy)

    def _compute(self, expression: tree.Expression) -> Column:
        column = super()._compute(expression)
        if (memo := self._memos.get(id(expression))) and not self._blaming:
            self._keep(memo, lambda aside: of_expression(aside, memo, column))
        return column

    def _execute(self, statement: tree.Statement) -> None:
        before = dict(self.store.columns) if isinstance(statement, tree.Fit) else {}
        super()._execute(statement)
        if isinstance(statement, tree.Fit):
            self._keep_parameters(statement, before)
        if isinstance(statement, tree.Make):
            for variable, memo in self.plan.kept_tables.get(statement.table, {}).items():
                self.kept[memo.site] = Kept((), self.store.column(variable).moved(np.copy))
        for memo in self.plan.on_tape.get(statement.span, ()):
            self._keep(memo, lambda aside, memo=memo: self._of_column(memo, memo.node.variable))  # type: ignore[misc]
        try:
            for axis in self.plan.axes.get(statement.span, ()):
                require_full_panel(self.store, self.plan.lineage, axis)
        except EnvdiffError as refusal:
            self.refusals.append(EnvdiffError(refusal.message, refusal.span))

    def _keep(self, memo: Memo, compute: Callable[[Keeping], Kept]) -> None:
        """It computes aside, so that the run's own draws and memos are left as they are."""
        site, draws, aside = memo.site._replace(turn=self._turns_of[memo]), self.store.draws, self.fork()
        self._turns_of[memo] += memo.is_in_loop
        aside._memos = {}
        try:
            if site not in self.kept:
                self.kept[site] = compute(aside)
        except EnvdiffError as refusal:
            self.refusals.append(EnvdiffError(refusal.message, refusal.span))
        self.store.draws = draws

    def _keep_parameters(self, block: tree.Fit, before: dict[Variable, Column]) -> None:
        """An entry has no value if a filter hid it, or if it is still the draw of `auto`, since no line touched it."""
        record = self.outputs[-1]
        assert isinstance(record, Fit)
        for parameter in block.parameters:
            variable, size = parameter.variable, self.store.sizes[parameter.variable.table]
            column, had_value = self._fitted.get(variable, (None, np.ones(size, bool)))
            had_value = had_value if column is before.get(variable) else np.ones(size, bool)
            had_value = had_value & (variable in before)
            is_fitted = ~record.untouched_entries.get(str(variable), np.zeros(size, bool))
            has_value = is_fitted | (parameter.law is not None) | (had_value & (parameter.auto is None))
            if (visible := self.store.kept(variable.table)) is not None:
                has_value = np.where(visible, has_value, had_value)
            self._fitted[variable] = self.store.columns[variable], has_value
            if memo := self._memos.get(id(parameter)):
                self._keep(memo, lambda _, memo=memo: self._of_column(memo, memo.node.variable))  # type: ignore[misc]

    def _of_column(self, memo: Memo, variable: Variable) -> Kept:
        column, lines = self.store.column(variable), None
        if variable in self._fitted and self._fitted[variable][0] is column:
            lines = self._fitted[variable][1]
        visible = None if memo.kind is Kind.PARAMETER else self.store.kept(memo.table)
        if visible is not None and not memo.node.lags:
            lines = visible if lines is None else lines & visible
        return _on_lines(self.store, memo.table, identity_columns(self.store, memo), column, lines)


def identity_columns(store: Store, memo: Memo) -> list[Column]:
    return [store.spread(store.column(each), each.table, memo.table) for each in memo.identity]


def of_expression(evaluator: Keeping, memo: Memo, column: Column) -> Kept:
    store, node, table = evaluator.store, memo.node, evaluator.table
    if memo.kind is Kind.BY_LINE:
        return _on_lines(store, table, identity_columns(store, memo), column, store.kept(table))
    if isinstance(node, tree.Aggregate) and not node.at:
        return _distinct([_on_lines(store, table, list(map(evaluator.key, node.by)), column, store.kept(table))])
    parts = [
        of_groups(evaluator, node) if isinstance(node, tree.Aggregate) else evaluator._of_column(memo, node.variable)
    ]
    if node.default and not has_own_default(node):  # the keys that the fit sought in vain keep what they got
        sought = _on_lines(store, table, _sought(evaluator, memo), column, store.kept(table))
        parts.insert(0, sought)
    return _distinct(parts)


def _sought(evaluator: Keeping, memo: Memo) -> list[Column]:
    node, store = memo.node, evaluator.store
    if isinstance(node, tree.Aggregate):
        return list(map(evaluator.key, node.at))
    given, own = dict(node.keys), list[Column]()
    for part in [memo.table] if memo.table in given else memo.table.factors:
        if part in given:
            own += map(evaluator.key, given[part])
        else:
            identity = evaluator.plan.lineage.identity(part) or part.key
            own += [store.spread(store.column(each), each.table, evaluator.table) for each in identity]
    return own


def of_groups(evaluator: Keeping, node: tree.Aggregate) -> Kept:
    """All those of an aggregate with `at`, whichever were sought."""
    store, source = evaluator.store, node.source
    is_scalar = node.default and not node.default.tables
    default = node.default if is_scalar else tree.Constant(node.span, node.type, (), zero(node.type))
    with evaluator.within(source, Demand(source)):
        values, lines = evaluator.value(node._replace(at=(), tables=(source,), default=default)), store.kept(source)
        if node.when:
            counts = store.full(evaluator.value(node.when), source).values
            lines = counts if lines is None else lines & counts
        return _on_lines(store, source, list(map(evaluator.key, node.by)), values, lines)


def _on_lines(store: Store, table: Table, keys: Sequence[Column], values: Column, lines: Array | None) -> Kept:
    """Copies, since the run may have borrowed its columns."""
    chosen = np.arange(store.sizes[table]) if lines is None or table is SCALAR else np.flatnonzero(lines)
    *keys, values = (store.full(each, table).take(chosen) for each in (*keys, values))
    return Kept(tuple(keys), values)


def _distinct(parts: Sequence[Kept]) -> Kept:
    """The first line that has each key."""
    keys = [concatenated(columns) for columns in zip(*(part.keys for part in parts), strict=True)]
    lines = Groups([key.values for key in keys]).first_lines()
    return Kept(tuple(key.take(lines) for key in keys), concatenated([part.values for part in parts]).take(lines))
