"""The client's evaluator. It runs what is about small tables itself, and sends the rest to the pieces."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Column, Type
from envdiff.check import tree
from envdiff.cluster import reading, summaries
from envdiff.cluster.gathering import assign_gathered
from envdiff.cluster.outputs import Folder, require_new, shown_lines
from envdiff.cluster.pieces import PieceScript
from envdiff.cluster.placement import Way, has_draws, home_of, mentioned, way_of
from envdiff.cluster.tables import LargeTables
from envdiff.evaluate.delta.provenance import traced
from envdiff.evaluate.exports import export
from envdiff.evaluate.script import Script
from envdiff.tables.keys import find_lines
from envdiff.tables.schema import LINE_NUMBER, SCALAR, Table, Variable


def read(variable: Variable, span: Span) -> tree.Read:
    return tree.Read(span, variable.type, () if variable.table is SCALAR else (variable.table,), variable)


class ClusterScript(Script):
    """Its store has the small tables alone."""

    large: LargeTables

    @contextmanager
    def writing(self) -> Iterator[list[Path]]:
        """The files appear, and are listed, only if all that is inside succeeds."""
        self._folders, files = list[Folder](), list[Path]()
        try:
            yield files
            files += self.writes.commit() if self.writes else []
            files += [folder.commit() for folder in self._folders]
        finally:
            for folder in self._folders:
                folder.discard()

    def run_on(self, large: LargeTables, block: tree.Block) -> None:
        self.large, self._passing_tables = large, list[Table]()
        self._faults: dict[Span, EnvdiffError] = {}
        with large.naming_files(), np.errstate(all="ignore"):
            self.run(block)

    def _is_large(self, node: object) -> bool:
        return any(table in self.large for table in mentioned(node, Table))

    def execute(self, statement: tree.Statement) -> None:
        if self.in_function:
            return super().execute(statement)
        if isinstance(statement, tree.Filter):
            return self._filtered(statement)
        with self._passing():
            if isinstance(statement, tree.Fit) and self._is_large(statement):
                return self._block(statement)
            if self._is_large(statement):
                statement = self.localised(statement)
            if isinstance(statement, tree.Repeat) or not self._sent(statement):
                super().execute(statement)
        return None

    @contextmanager
    def _passing(self) -> Iterator[None]:
        """Removes the tables and columns that are made for one statement."""
        tables, columns = len(self._passing_tables), len(self.large.passing)
        try:
            yield
        except EnvdiffError as error:
            raise self._cause_of(error) from None
        for table in reversed(self._passing_tables[tables:]):
            self._drop(table)
            del self.store.sizes[table]
        for variable in self.large.passing[columns:]:
            self.store.columns.pop(variable, None)
        del self._passing_tables[tables:], self.large.passing[columns:]
        self._faults.clear()

    def _cause_of(self, error: EnvdiffError) -> EnvdiffError:
        """An aggregate that is not finite gets the blame that belongs to a line of its source."""
        return next((fault for span, fault in self._faults.items() if _is_at(error, span)), error)

    def _drop(self, table: Table) -> None:
        for root, family in self.large.families.items():
            if table in family.parents or any(table in parents for parents in family.parents.values()):
                self.large.change(root, lambda script: script.store.drop(table), ())
        self.store.drop(table)

    def passing_table(self, name: str, columns: Sequence[Column], span: Span) -> tuple[Table, list[tree.Read]]:
        """A small table for this statement."""
        table = Table(name)
        table.key = (Variable(table, LINE_NUMBER, Type.NUMBER, ""),)
        self._passing_tables.append(table)
        self.store.add_table(table, len(columns[0]))
        variables = [self.large.new_column(table, column.type) for column in columns]
        self.store.columns.update(zip(variables, columns, strict=True))
        return table, [read(each, span) for each in variables]

    def column_of(self, value: tree.Expression, table: Table) -> tree.Read:
        """Computes it now, for this statement."""
        variable = self.large.new_column(table, value.type)
        self._assign(tree.Assign(value.span, (variable,), value))
        return read(variable, value.span)

    def localised(self, node: Any) -> Any:
        """The same, with no aggregate that needs the lines of several pieces. What has none stays the same object."""
        if isinstance(node, dict):
            return {key: self.localised(value) for key, value in node.items()}
        if not isinstance(node, tuple) or isinstance(node, tree.Each | tree.UserFunction):
            return node
        if isinstance(node, tree.Repeat):
            return node._replace(first=self.localised(node.first), last=self.localised(node.last))
        fields, new = [self.localised(field) for field in node], node
        if any(one is not other for one, other in zip(fields, node, strict=True)):
            new = type(node)(*fields) if hasattr(node, "_fields") else tuple(fields)
        if isinstance(new, tree.Aggregate) and (way := way_of(new, self.large)) is not Way.IN_PLACE:
            new = self._summarised(new) if way is Way.SUMMARISED else self._gathered(new)
        self.note(node, new)
        return new

    def note(self, node: object, localised: Any) -> None:
        """Hears of each node of a statement that involves the pieces."""

    def _summarised(self, call: tree.Aggregate) -> tree.Aggregate:
        call = call._replace(by=self._settled(call.by, call.source))
        own = call._replace(at=(), default=None)
        summary = self.large.merged(self.large.family(call.source), *summaries.stages(own), own)
        self.store.draws = summary.draws
        if summary.fault:
            self._faults[call.span] = summary.fault
        aggregator, keys, arguments = summaries.finished(call, summary)
        table, reads = self.passing_table(call.source.name, [*arguments, *keys], call.span)
        if not call.by and call.target is not SCALAR:
            self.store.link(table, call.target, keys[0].values)
        return call._replace(
            aggregator=aggregator,
            source=table,
            value=reads[0],
            further=tuple(reads[1 : len(arguments)]),
            by=tuple(reads[len(arguments) :]) if call.by else (),
            at=call.at or call.by,
            when=None,
            order=(),
            descends=(),
            reads=frozenset({table}),
        )

    def _gathered(self, call: tree.Aggregate) -> tree.Read:
        """Its operands are computed first, while every line of the small tables is still in view."""
        source, home = call.source, home_of(call)
        when = call.when and self.column_of(call.when, source)

        def operand(value: tree.Expression, table: Table = source, only: tree.Read | None = None) -> tree.Expression:
            is_ready = isinstance(value, tree.Read | tree.Constant)
            return value if is_ready else self.column_of(summaries.only_where(only, value, table), table)

        call = call._replace(
            when=when,
            value=operand(call.value, only=when),
            further=tuple(operand(each, only=when) for each in call.further),
            by=tuple(map(operand, call.by)),
            order=tuple(map(operand, call.order)),
            share=call.share and operand(call.share, home),
            default=call.default and operand(call.default, home),
        )
        key = self.groups_of(call.by, source) if call.by else call.target
        result = self.large.new_column(home, call.type)
        assign_gathered(self.large, key, tree.Assign(call.span, (result,), call))
        return read(result, call.span)

    def _settled(self, keys: Sequence[tree.Expression], source: Table) -> tuple[tree.Expression, ...]:
        """Keys that can be computed twice."""
        return tuple(self.column_of(key, source) if has_draws(key) else key for key in keys)

    def _distinct(self, keys: Sequence[tree.Expression], source: Table) -> tuple[Table, list[tree.Read]]:
        work = functools.partial(summaries.distinct_keys, keys, source)
        found = self.large.merged(self.large.family(source), work, summaries.distinct, keys)
        table, reads = self.passing_table(source.name, found.keys, keys[0].span)
        return table, [each._replace(span=key.span) for each, key in zip(reads, keys, strict=True)]

    def groups_of(self, keys: Sequence[tree.Expression], source: Table) -> Table:
        """A table upstream, for this statement, with a line for each distinct key."""
        table, reads = self._distinct(keys, source)
        self._link(source, table, keys, [each.variable for each in reads])
        return table

    def _link(self, source: Table, table: Table, keys: Sequence[tree.Expression], known: Sequence[Variable]) -> None:
        def link(script: PieceScript) -> None:
            store = script.store
            lines = find_lines([store.columns[each] for each in known], [script.vector(key, source) for key in keys])
            store.link(source, table, lines.clip(0))  # a line that a filter hides may have any key

        self.large.change(source, link, (keys, known))

    def _on_pieces(self, table: Table, statement: tree.Statement) -> None:
        self.large.change(table, lambda script: script.execute(statement), statement)

    def _below(self, tables: tree.Tables, statement: tree.Statement) -> None:
        """Runs a statement that changes the lines or links of small tables on the pieces that it bears on."""
        links = self.large.links
        for root, family in self.large.families.items():
            if any(links.reaches(each, table) for each in family.parents for table in tables):
                self._on_pieces(root, statement)

    def _sent(self, statement: tree.Statement) -> bool:
        """Does the pieces' share of a statement. Whether nothing is left for the ordinary evaluator."""
        large = self.large
        match statement:
            case tree.Assign() if self._is_large(statement):
                self._assign(statement)
            case tree.Make() if statement.table in large:
                self._make(statement)
            case tree.Make(form=tree.Grouping() as form) if form.source in large:
                form = form._replace(keys=self._settled(form.keys, form.source))
                table, keys = self._distinct(form.keys, form.source)
                super().execute(statement._replace(form=form._replace(source=table, keys=tuple(keys))))
                self._link(form.source, statement.table, form.keys, form.columns)
            case tree.Link(child=table) | tree.SameKeys(table=table) if table in large:
                self._on_pieces(table, statement)
            case tree.Link():
                self._below((statement.child,), statement)
                return False
            case tree.Cover():
                if statement.table in large:
                    table, moments = self._distinct(statement.moments, statement.table)
                    statement = statement._replace(table=table, moments=tuple(moments))
                self._below(statement.calendar, statement)
                super().execute(statement)
            case tree.Drop():
                self._drop(statement.table)
            case tree.Show() if statement.table in large:
                super().execute(self._fetched(statement))
            case tree.Write() if statement.table in large:
                require_new(folder := Folder(large, statement, self.scalar(statement.path)), self._folders)
                self._folders.append(folder)
                folder.fill(large)
            case _:
                return False
        return True

    def _assign(self, statement: tree.Assign) -> None:
        value, table = statement.value, statement.targets[0].table
        if not self._is_large(statement):
            super().execute(statement)
        elif isinstance(value, tree.Each) and value.table not in self.large and self._is_large(value):
            draws = self.store.draws
            with traced(self.store, statement, self.outputs):
                assign_gathered(self.large, value.table, statement)
            self.store.draws = draws + 1  # an `each` takes a stream, as it does on one machine
        else:
            self._on_pieces(table, statement)

    def _make(self, statement: tree.Make) -> None:
        table, most = statement.table, statement.largest
        if isinstance(statement.form, tree.File):
            reading.read(self.large, table, statement.form, self.scalar(statement.form.path))
        else:
            self._on_pieces(table, statement._replace(largest=None))
        if most is not None and (size := self.large.size(table)) > most:
            raise EnvdiffError(
                f"`{table.name}` has {size:,} lines, more than its `max` of {most:,.0f}.", statement.span
            )

    def _fetched(self, show: tree.Show) -> tree.Show:
        """The same tile, of a small table with the lines that it needs."""
        limit = max(int(self.scalar(show.limit)), 0) if show.limit else None
        order, states, _, self.store.draws = shown_lines(self.large, show, limit)
        table, reads = self.passing_table(show.table.name, [*states, *order], show.span)
        items = tuple(
            item._replace(value=value._replace(span=item.value.span), where=item.where and shown)
            for item, value, shown in zip(show.items, reads[::2], reads[1::2], strict=False)
        )
        keys = zip(reads[len(states) :], (descends for _, descends in show.order), strict=True)
        return show._replace(table=table, items=items, order=tuple(keys))

    def _filtered(self, statement: tree.Filter) -> None:
        large, store = self.large, self.store
        masks, filters = large.masks, len(store.filters)
        with self._passing():
            condition = self.localised(statement.condition)
            if statement.table in large:
                large.masks += (self.column_of(condition, statement.table).variable,)
            else:
                super().execute(statement._replace(condition=condition, body=None))
        if statement.body is None:
            return
        self.run(statement.body)
        large.masks, store.filters = masks, store.filters[:filters]
        for child, parent in statement.links_to_drop:
            if child in large:
                large.change(child, lambda script, ends=(child, parent): script.store.unlink(*ends), ())  # type: ignore[misc]
            else:
                store.unlink(child, parent)

    def _block(self, block: tree.Fit) -> None:
        outside = {name: self.localised(getattr(block, name)) for name in ("options", "parameters", "train", "cluster")}
        outside["cluster"] = self._settled(outside["cluster"], block.table)
        if not self._is_large(block.exports):
            return super().execute(block._replace(**outside))
        super().execute(block._replace(exports=(), **outside))
        if block.table in self.large:
            return self.large.change(block.table, lambda script: export(script, block.exports), block.exports)
        # All are computed before any is assigned, since the body reads the columns as the fit found them.
        computed = []
        for each in block.exports:
            results = tuple(self.large.new_column(target.table, target.type) for target in each.targets)
            self._assign(each._replace(targets=results))
            values = tuple(read(result, each.span) for result in results)
            computed.append(each._replace(value=tree.Several(each.span, values[0].type, values[0].tables, values)))
        for each in computed:
            self._assign(each)
        return None

    def _fit(self, block: tree.Fit) -> None:
        if not self._is_large((block.table, block.body, block.loss, block.metrics)):
            return super()._fit(block)
        from envdiff.cluster.fitting.blocks import fit

        record, columns = fit(self, block)
        for variable, column in columns.items():
            self.store.assign(variable, column)
        self.outputs.append(record)
        return export(self, block.exports)


def _is_at(error: EnvdiffError, span: Span) -> bool:
    """An error from a worker has its own copy of the source, so spans are told by where they are."""
    return (
        error.span is not None
        and (error.span.start, error.span.end) == (span.start, span.end)
        and "not finite" in error.message
    )
