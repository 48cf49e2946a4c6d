"""Walks a checked script backward from its exports, and keeps the statements, links and columns that they need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from envdiff.base.errors import Span
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.exports import blocks_in, exports_of
from envdiff.check.pruning import nodes_in, tidied, variables_kept, variables_read
from envdiff.check.scope import constant
from envdiff.evaluate.stored.lineage import Lineage, observed_by, sources_of
from envdiff.evaluate.stored.memos import Axis, Kind, Memo, Memos, refusal
from envdiff.tables.schema import SCALAR, Table, Variable


class Plan:
    """The same script always gives the same plan: once beside the fit, and again each time that a model is opened."""

    def __init__(self, script: tree.Block) -> None:
        self.exports, self.lineage = exports_of(script), Lineage(script)
        blocks = list(blocks_in(script))
        self._parameters = {parameter.variable for block in blocks for parameter in block.parameters}
        self.observed = list(dict.fromkeys(table for each in blocks if each.exports for table in observed_by(each)))
        self._memos = Memos(self.lineage, [parameter for block in blocks for parameter in block.parameters])
        self._memos.copies = set(filter(self._is_copy, self.lineage.forms))
        self.tables: set[Table] = set()
        self.makes: dict[Table, tree.Make] = {}
        self.columns: dict[Table, list[Variable]] = {}  # what is needed of each table that may be an input
        self.kept_tables: dict[Table, dict[Variable, Memo]] = {}  # those that the model has the lines of
        # By a statement's span: the tables that it goes over, and the memos that its tape looks up.
        self.whole: dict[Span, set[Table]] = {}
        self.axes: dict[Span, list[Axis]] = {}
        self.on_tape: dict[Span, list[Memo]] = {}
        self._links: set[tuple[Table, Table]] = set()
        self._filters: set[int] = set()
        self._read: set[Variable] = set()  # by the statements seen so far, which come later
        self._is_lengthened = False  # the calendar, by one of those statements
        self._ever_whole = {factor for each in self.exports for factor in each.table.factors}
        self.statements = self._sliced(script, set(self.exports))
        self.memos = {memo.variable: memo for memo in self._memos.by_node.values()}
        self.numbered, self.random_tables = self._memos.numbered, {each.table for each in self._memos.laws}
        self.scalars = [each for each in self._read if each.table is SCALAR and each not in self._parameters]
        sites: dict[object, Memo] = {}
        for memo in self.memos.values():
            if sites.setdefault(memo.site, memo) is not memo:
                raise refusal(memo.node.span, "it stands for several values of the fit. Assign it to a variable first.")

    def _is_copy(self, table: Table) -> bool:
        """Of keys that the observations have, such as the classes of a label. The model keeps those of the fit."""
        form, lineage = self.lineage.forms[table], self.lineage
        return isinstance(form, tree.Rows) and any(
            lineage.is_derived(table, observed) and not lineage.links.reaches(observed, table)
            for observed in self.observed
            if all(lineage.identity(each) and not lineage.links.reaches(each, observed) for each in sources_of(form))
        )

    def _sliced(self, block: tree.Block, needed: set[Variable]) -> tree.Block:
        """`needed` goes from the variables that are needed after the block to those that are needed before."""
        kept: list[tree.Statement] = []
        for statement in reversed(block):
            self._begin(statement)
            kept += reversed(list(self._needed_of(statement, needed)))
        return tuple(reversed(kept))

    def _begin(self, statement: tree.Statement) -> None:
        self._statement, self._setting = statement, self.lineage.settings[id(statement)]
        self._memos.observed = self.observed
        self._memos.start_statement(self._setting.is_in_loop)

    def _needed_of(self, statement: tree.Statement, needed: set[Variable]) -> Iterator[tree.Statement]:
        match statement:
            case tree.Assign():
                if needed.intersection({*statement.targets, *variables_kept(statement)}):
                    needed.difference_update(set(statement.targets) - self._memos.lagged)
                    value = self._memos.rewrite(tidied(statement.value), name=str(statement.targets[0]))
                    yield self._use(statement._replace(value=value), needed)
            case tree.Fit():
                yield from self._block(statement, needed)
            case tree.Filter():
                yield from self._filter(statement, needed)
            case tree.Repeat():
                yield from self._loop(statement, needed)
            case tree.Make():
                yield from self._table(statement, needed) if statement.table in self.tables else ()
            case tree.Link():
                if (statement.child, statement.parent) in self._links:
                    keys = tuple(map(self._memos.rewrite, statement.keys))
                    self.tables.add(statement.parent)
                    yield self._use(statement._replace(keys=keys), needed, statement.child)
            case tree.Cover():
                yield from self._cover(statement, needed)
            case tree.Show() | tree.Write() | tree.SameKeys():
                pass
            case tree.Simulation():
                if needed.intersection(each.variable for each in statement.samples):
                    raise refusal(statement.span, "it draws at random, so no two predictions would agree.")
            case _:
                raise refusal(statement.span, "it is not known to leave the exports alone.")

    def _use(self, rewritten: Any, needed: set[Variable], *tables: Table) -> Any:
        """Notes all that a part of the present statement needs."""
        memos, span = self._memos, self._statement.span
        read = variables_read(rewritten) | memos.constants
        needed |= read
        self._read |= read
        self.whole.setdefault(span, set()).update(memos.whole)
        self.axes[span], self.on_tape[span] = list(dict.fromkeys(memos.axes)), list(dict.fromkeys(memos.on_tape))
        self._ever_whole.update(factor for table in memos.whole for factor in table.factors)
        mentioned = self._connect([*tables, *_tables_in(rewritten)])
        calendar = self.lineage.calendar
        if self._is_lengthened and mentioned & set(calendar) and not isinstance(rewritten, tree.Cover):
            if any(isinstance(each, tree.Lookup) and each.variable.key == "#kept" for each in nodes_in(rewritten)):
                raise refusal(span, "the calendar is lengthened after this. Read all the tables first.")
            self._ever_whole.update(calendar)
        return rewritten

    def _connect(self, mentioned: Iterable[Table]) -> set[Table]:
        """Keeps these tables, the filters in force on them, and the links that lead from one to another."""
        links = self._setting.links
        tables = {part for table in mentioned if table in links.parents for part in _with_sides(table)}
        for each in self._setting.filters:
            hidden = (each.table, *each.periods)
            if any(links.reaches(table, other) for table in (SCALAR, *tables) for other in hidden):
                self._filters.add(id(each))
                tables.update(part for table in hidden if table is not SCALAR for part in _with_sides(table))
        self.tables |= tables
        for start in tables:
            routes = links.routes((start,))
            for table in tables & routes.keys():
                while table is not start and (child := routes[table]):
                    self._links.add((child, table))
                    self.tables.update(_with_sides(child))
                    table = child
        return tables

    def _block(self, block: tree.Fit, needed: set[Variable]) -> list[tree.Statement]:
        memos, statements = self._memos, list[tree.Statement]()
        if exports := [each for each in block.exports if needed.intersection(each.targets)]:
            targets = {target for each in exports for target in each.targets}
            needed -= targets
            memos.observed = self.observed if targets & self._read else observed_by(block)
            exports = [each._replace(value=memos.rewrite(each.value)) for each in exports]
            memos.whole.update(each.table for each in targets)
            statements.append(block._replace(exports=self._use(tuple(exports), needed)))
        # A law may use any plain parameter, and the effects before its own.
        for parameter in sorted(block.parameters, key=lambda each: each.law is not None)[::-1]:
            if (variable := parameter.variable) in needed:
                needed.remove(variable)
                value = memos.by_line(
                    Kind.PARAMETER, str(variable), block.span, parameter, variable.table, variable.type
                )
                value = value._replace(default=memos.rewrite(parameter.law.mean, (SCALAR,)) if parameter.law else None)
                self._setting = self._setting._replace(filters=())  # all its entries are kept, whichever are visible
                statements.insert(0, self._use(tree.Assign(parameter.span, (variable,), value), needed))
        return statements

    def _filter(self, statement: tree.Filter, needed: set[Variable]) -> Iterator[tree.Statement]:
        body, after = statement.body, set(needed)
        if body is not None:
            body = self._sliced(body, needed)
            self._begin(statement)
            needed |= after  # hidden lines keep what they had
        dropped = tuple(each for each in statement.links_to_drop if each in self._links)
        if id(statement) not in self._filters:  # its body stays a block, since a `keep where` ends with it
            always = constant(statement.span, Type.BOOLEAN, True)
            yield from [tree.Filter(statement.span, SCALAR, always, (), body, dropped)] if body else ()
            return
        self._memos.whole.add(statement.table)
        condition = self._use(self._memos.rewrite(statement.condition), needed, statement.table)
        yield statement._replace(condition=condition, body=body, links_to_drop=dropped)

    def _loop(self, loop: tree.Repeat, needed: set[Variable]) -> Iterator[tree.Statement]:
        count = -1
        while count < len(needed):  # a turn feeds the next
            count, before = len(needed), set(needed)
            body = self._sliced(loop.body, before)
            needed |= before
        if body or loop.counter in needed:
            self._begin(loop)
            first, last = self._use(tuple(map(self._memos.rewrite, (loop.first, loop.last))), needed)
            yield loop._replace(first=first, last=last, body=body)

    def _cover(self, cover: tree.Cover, needed: set[Variable]) -> Iterator[tree.Statement]:
        is_linked = any((cover.table, each) in self._links for each in cover.calendar)
        is_wanted = cover.table is SCALAR or is_linked or self._ever_whole.intersection(cover.calendar)
        is_first = cover.calendar[0] not in self._setting.links.parents
        if self.tables.intersection(cover.calendar) and (is_wanted or (is_first and not self._is_lengthened)):
            self.tables.update(cover.calendar)
            self._is_lengthened = True
            yield self._use(cover._replace(moments=tuple(map(self._memos.rewrite, cover.moments))), needed, cover.table)

    def _table(self, make: tree.Make, needed: set[Variable]) -> Iterator[tree.Statement]:
        table, form, memos = make.table, make.form, self._memos
        if table in memos.copies:
            assert isinstance(form, tree.Rows)
            columns = [each for each in form.columns if each in needed or each in table.key]
            self._keep_lines(make, columns or [form.columns[0]])
            yield make._replace(form=tree.Given(0, {}))
            return
        if isinstance(form, tree.Rows) and any(self.lineage.is_derived(table, each) for each in self.observed):
            raise refusal(make.span, "its lines are copied from those of many observations.")
        if columns := _columns_of(form):
            self.columns[table] = [each for each in columns if each in needed or each in table.key]
            is_looked_up = table in memos.fitted_tables and table not in self._ever_whole
            if is_looked_up and self.columns[table] == list(table.key) and not isinstance(form, tree.Rows):
                self._keep_lines(make, self.columns.pop(table))  # only its keys are needed, so its file is not
                yield make._replace(form=tree.Given(0, {}))
                return
        match form:
            case tree.Grouping():
                links = tuple(each for each in form.links if (table, each[0]) in self._links)
                self.tables.update(parent for parent, _ in links)
                form = form._replace(keys=tuple(map(memos.rewrite, form.keys)), links=links)
            case tree.Rows():
                form = form._replace(rows=tuple((source, tuple(map(memos.rewrite, row))) for source, row in form.rows))
            case tree.Range():
                form = form._replace(length=memos.rewrite(form.length))
            case tree.Subset():
                form = form._replace(condition=memos.rewrite(form.condition))
            case tree.File() | tree.Given() | tree.Cross():
                form = form._replace(path=memos.rewrite(form.path)) if isinstance(form, tree.File) else form
            case _:
                raise refusal(make.span, "it is not known to give the same lines on new data.")
        memos.whole.update(sources_of(form))
        self.makes[table] = make._replace(form=self._use(form, needed, *sources_of(form), *table.sides), largest=None)
        yield self.makes[table]

    def _keep_lines(self, make: tree.Make, columns: list[Variable]) -> None:
        self.kept_tables[make.table] = {
            each: self._memos.memo(Kind.LINES, str(each), make.span, make, [], each.type) for each in columns
        }


def _with_sides(table: Table) -> list[Table]:
    return [table, *(part for side in table.sides for part in _with_sides(side))]


def _columns_of(form: tree.Form) -> list[Variable]:
    """Of a table that an input may stand for."""
    match form:
        case tree.File():
            return [*form.fields, *form.marks.values()]
        case tree.Given() | tree.Rows() if not sources_of(form):
            return list(form.columns)
    return []


def _tables_in(node: object) -> Iterator[Table]:
    for each in nodes_in(node):
        yield from getattr(each, "tables", ())
        match each:
            case tree.Read() | tree.Lookup():
                yield each.variable.table
            case tree.Aggregate():
                yield from (each.source, each.target)
            case tree.Each():
                yield from (each.table, each.target, each.order_table, *(kept.table for kept in each.keeps))
            case tree.Assign():
                yield each.targets[0].table
