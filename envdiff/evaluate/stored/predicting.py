"""Runs a model's plan on new data.

A line whose key the fit never saw is hidden, as by a filter. It is an error only once a prediction would need it, so a
list of stores may hold one that has yet to sell.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from envdiff.base.blockwise import gather
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.models import Kept, Site
from envdiff.base.spelling import quote
from envdiff.base.values import Array, Column, Type, chosen, concatenated, zero
from envdiff.check import tree
from envdiff.evaluate.exports import export
from envdiff.evaluate.script import Script
from envdiff.evaluate.stored.memos import Kind, Memo
from envdiff.evaluate.stored.panels import require_full_panel
from envdiff.evaluate.stored.plan import Plan
from envdiff.evaluate.tables import make_table
from envdiff.fitting.context import Context
from envdiff.library.blame import excerpt
from envdiff.tables.keys import Groups, find, find_lines
from envdiff.tables.schema import SCALAR, Table, Variable
from envdiff.tables.store import Store


class Index:
    """Finds kept values by key. It lasts as long as the model, so that one line is scored quickly."""

    def __init__(self, kept: Kept) -> None:
        self.keys, self.values = kept
        self._groups = Groups([key.values for key in self.keys]) if self.keys else None
        self._lines = np.append(self._groups.first_lines(), -1) if self._groups is not None else np.array(0)

    def lines(self, sought: Sequence[Column]) -> Array:
        return np.asarray(self._lines[find(self.keys, sought, self._groups)] if self.keys else self._lines)

    def at(self, lines: Array) -> Column:
        return self.values.moved(lambda held: gather(held, lines)) if len(self.values) else zero(self.values.type)


class _Unknown(NamedTuple):
    memo: Memo
    keys: list[Column]
    hiding: tuple[Table, Array]  # the filter that keeps the other lines


class Predicting(Script):
    def __init__(
        self, context: Context, plan: Plan, kept: Mapping[Site, Index], forms: Mapping[Table, tree.Form]
    ) -> None:
        """`forms` say where the new data comes from."""
        super().__init__(Store(), context)
        self.plan, self.kept, self.forms = plan, kept, forms
        self.warnings: list[str] = []
        self._turns_of = Counter[Memo]()
        self._unknown: list[_Unknown] = []
        self._unscored: dict[Variable, tuple[Array, Span]] = {}  # the lines that filters hid from all its blocks

    def predict(self) -> None:
        with np.errstate(all="ignore"):
            self.run(self.plan.statements)
        self._require_known({each.table for each in self.plan.exports})
        self.store = self._without_hiding()
        for variable, (lines, span) in self._unscored.items():
            if variable.table in self.plan.columns and lines.any():
                self._report_unscored(variable, lines, span)

    def _report_unscored(self, variable: Variable, lines: Array, span: Span) -> None:
        cure = "To fit on some lines and score all, use the block's option `train:` instead."
        if lines.all():
            raise EnvdiffError(f"A filter around this block hides every line of `{variable.table.name}`. {cure}", span)
        hidden = f"{lines.sum():,} of {len(lines):,} lines"
        self.warnings.append(f"`{variable}` is not computed on {hidden}, which the script's filters hide. {cure}")

    def execute(self, statement: tree.Statement) -> None:
        store, span = self.store, statement.span
        for unknown in self._unknown:  # the end of a `where` has taken it off
            store.filters += () if any(each is unknown.hiding for each in store.filters) else (unknown.hiding,)
        for memo in self.plan.on_tape.get(span, ()):
            index, table = self._index(memo), memo.variable.table
            store.add_table(table, len(index.values))
            store.columns |= dict(zip((*table.key, memo.variable), (*index.keys, index.values), strict=True))
        for axis in self.plan.axes.get(span, ()):
            require_full_panel(store, self.plan.lineage, axis)
        result = statement.targets[0].table if isinstance(statement, tree.Assign) else SCALAR
        self._require_known(self.plan.whole.get(span, ()), result)
        try:
            self._execute(statement)
        except MemoryError:
            raise EnvdiffError("There is not enough memory for this.", span) from None
        if not isinstance(statement, tree.Repeat) and not getattr(statement, "body", None):
            self._require_known(self.plan.whole.get(span, ()), result)

    def _execute(self, statement: tree.Statement) -> None:
        if self.in_function:
            return super()._execute(statement)
        match statement:
            case tree.Make() if memos := self.plan.kept_tables.get(statement.table):
                columns = {variable: self._index(memo).values for variable, memo in memos.items()}
                self.store.add_table(statement.table, len(next(iter(columns.values()))))
                self.store.columns |= columns
            case tree.Make() if statement.table in self.forms:
                make_table(self, statement._replace(form=self.forms[statement.table]))
            case tree.Link() if statement.parent in self.plan.random_tables:
                self._admit_new_keys(statement)
                super()._execute(statement)
            case tree.Assign(value=tree.Lookup() as lookup) if self._is_parameter(lookup):
                self._restore(statement.targets[0], lookup)
            case _:
                super()._execute(statement)
        return None

    def _fit(self, block: tree.Fit) -> None:
        for variable in (target for each in block.exports for target in each.targets):
            visible = self._without_hiding().kept(variable.table)
            hidden = np.array(False) if visible is None else ~visible
            self._unscored[variable] = hidden & self._unscored.get(variable, (True,))[0], block.span
        export(self, block.exports)

    def _admit_new_keys(self, link: tree.Link) -> None:
        """Into a table of random effects that is no more than the fit's list of keys, since a new key gets the mean."""
        store, table = self.store, link.parent
        is_crossed = any(table in each.sides for each in store.links.crosses)
        if table not in self.plan.kept_tables or is_crossed or sum(each.table is table for each in store.columns) > 1:
            return
        [key], [sought] = store.key_columns(table), [self.vector(each, link.child) for each in link.keys]
        new = sought.take(find_lines([key], [sought]) < 0)
        store.columns[table.key[0]] = concatenated([key, new.take(Groups([new.values]).first_lines())])
        store.sizes[table] = len(store.columns[table.key[0]])

    def _is_parameter(self, lookup: tree.Lookup) -> bool:
        return lookup.variable in self.plan.memos and self.plan.memos[lookup.variable].kind is Kind.PARAMETER

    def _restore(self, variable: Variable, lookup: tree.Lookup) -> None:
        """On all lines, whatever the filters."""
        store, filters = self.store, self.store.filters
        store.filters = tuple(unknown.hiding for unknown in self._unknown)
        store.columns[variable] = store.full(self.finite(lookup, variable.table)[0], variable.table)
        if variable.table is SCALAR:
            store.columns[variable] = store.columns[variable].take(0)
        store.filters = filters

    def _index(self, memo: Memo) -> Index:
        self._turns_of[memo] += memo.is_in_loop and not self._blaming
        site = memo.site._replace(turn=max(self._turns_of[memo] - 1, 0))
        if site not in self.kept:
            raise EnvdiffError("The model has no value for this, since the fit made fewer turns.", memo.node.span)
        return self.kept[site]

    def _compute(self, expression: tree.Expression) -> Column:
        if not isinstance(expression, tree.Lookup) or not (memo := self.plan.memos.get(expression.variable)):
            return super()._compute(expression)
        index, keys = self._index(memo), [self.key(key) for key in expression.keys[0][1]]
        lines = index.lines(keys)
        values, is_unknown = index.at(lines), lines < 0
        if not is_unknown.any():
            return values
        if expression.default:
            with self.only_if(Column(Type.BOOLEAN, is_unknown), True):
                return chosen(is_unknown, self.value(expression.default), values)
        if memo.kind is Kind.BY_KEY:
            self.fail_on(is_unknown, expression.span, lambda line, where: _unknown_key(memo, keys, line, where))
            return values
        visible = self.store.kept(memo.table)
        hiding = memo.table, ~is_unknown if visible is None else ~(is_unknown & visible)
        self._unknown.append(_Unknown(memo, keys, hiding))
        self.store.filters += (hiding,)
        return values

    def _without_hiding(self) -> Store:
        if not self._unknown:
            return self.store
        own = [id(unknown.hiding) for unknown in self._unknown]
        return replace(self.store, filters=tuple(each for each in self.store.filters if id(each) not in own))

    def _require_known(self, whole: Collection[Table], result: Table = SCALAR) -> None:
        """The lines of those tables are about to be used, for a result that is itself hidden where its key is."""
        for memo, keys, (table, is_known) in self._unknown if whole else ():
            used = None if self.store.links.reaches(result, table) else _used(self._without_hiding(), table, whole)
            if used is not None and (faulty := used & ~is_known).any():
                where = f" of `{table.name}`"
                raise EnvdiffError(_unknown_key(memo, keys, int(faulty.argmax()), where), memo.node.span)


def _unknown_key(memo: Memo, keys: Sequence[Column], line: int, where: str) -> str:
    named = ", ".join(quote(key, line) for key in keys)
    if memo.kind is Kind.PARAMETER:
        cure = "Fit the model again with it, or make the parameter a random effect, whose new keys get the mean."
        return (
            f"The key {named}{where} is unknown: no line of the fit gave `{memo.variable.name}` a value there. {cure}"
        )
    kept = f"`{excerpt(memo.node.span)}` keeps its values from the fit, which had none there"
    return f"The key {named}{where} is unknown: {kept}. Fit the model again, or give the values as data."


def _used(store: Store, table: Table, whole: Collection[Table]) -> Array | None:
    """Which lines of the table go with the visible lines of those. None if they have nothing to do with it."""
    if children := [each for each in whole if store.links.reaches(each, table)]:
        visible = [(each, store.kept(each)) for each in children]
        marks = [store.any_of(np.ones(store.sizes[c], bool) if v is None else v, c, table) for c, v in visible]
        return np.logical_or.reduce(marks)
    sides = [(side, used) for side in table.sides if (used := _used(store, side, whole)) is not None]
    return np.logical_and.reduce([store.broadcast(used, side, table) for side, used in sides]) if sides else None
