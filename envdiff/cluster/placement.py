"""Decides which tables are large, and refuses what a cluster cannot do, before any work starts."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from enum import Enum, auto
from typing import Any, TypeVar

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import COMPARABLE_TYPES
from envdiff.check import tree
from envdiff.check.options import STEP_OPTIONS
from envdiff.tables.schema import SCALAR, Links, Table, Variable

Kind = TypeVar("Kind")

FOLDED = ("sum", "count", "min", "max", "product", "logSumExp", "any", "all")
AVERAGED, DEVIATIONS = ("avg", "ratio"), ("stdev", "stdevp")
PICKED, TOLD_APART = ("first", "last", "whichever", "argmax", "argmin"), ("same", "areSame", "distinct")


class Way(Enum):
    """How an aggregate of a large table is computed."""

    IN_PLACE = auto()  # each group lies within a piece
    SUMMARISED = auto()  # each piece sums up its lines, and the summaries merge
    GATHERED = auto()  # the lines of each group are brought together


def way_of(call: tree.Aggregate, large: Container[Table]) -> Way:
    if call.source not in large or (call.target in large and not call.by):
        return Way.IN_PLACE
    is_plain = not (call.runs or call.window or call.process) and call.value.type in COMPARABLE_TYPES
    merges = call.aggregator.name in (*FOLDED, *AVERAGED, *DEVIATIONS, *PICKED, *TOLD_APART)
    return Way.SUMMARISED if is_plain and merges else Way.GATHERED


def home_of(call: tree.Aggregate) -> Table:
    """The table that has a line for each of its results, if it has no `at`."""
    return call.source if call.by or call.runs else call.target


def mentioned(node: Any, kind: type[Kind]) -> Iterator[Kind]:
    """All of that class in a tree, in its order. A variable mentions its table."""
    pending = [node]
    while pending:
        if isinstance(node := pending.pop(), kind):
            yield node
        if isinstance(node, Variable):
            pending.append(node.table)
        elif isinstance(node, tuple | list | frozenset | dict):
            pending += reversed(list(node.items() if isinstance(node, dict) else node))


def has_draws(node: object) -> bool:
    """If so, computing it twice gives two values."""
    return any(call.function.is_random for call in mentioned(node, tree.Apply))


def refusal(what: str, table: Table, span: Span, cure: str = "") -> EnvdiffError:
    return EnvdiffError(f"{what} does not work on a cluster, where `{table.name}` is in parts. {cure}".strip(), span)


class Placement:
    def __init__(self, script: tree.Block, is_large: Callable[[Table, tree.File], bool]) -> None:
        self.roots: dict[Table, Table] = {}  # for each large table, the one that was read
        self._is_large, self._links = is_large, Links()
        self._fitted, self._beyond_reach = set[Variable](), dict[Variable, Table]()
        self._block(script)

    def large_in(self, node: object) -> Table | None:
        return next((table for table in mentioned(node, Table) if table in self.roots), None)

    def _block(self, block: tree.Block) -> None:
        for statement in block:
            if isinstance(statement, tree.Filter):
                self._statement(statement._replace(body=None, links_to_drop=()))
                self._block(statement.body or ())
                for ends in statement.links_to_drop:
                    self._links = self._links.without_link(*ends)
            elif isinstance(statement, tree.Repeat):
                self._statement(statement._replace(body=()))
                known = None
                while known != (known := (len(self._fitted), len(self._beyond_reach))):  # a turn feeds the next
                    self._block(statement.body)
            else:
                self._statement(statement)

    def _statement(self, statement: tree.Statement) -> None:
        if isinstance(statement, tree.Make):
            self._make(statement)
        elif isinstance(statement, tree.Link):
            self._links = self._links.with_link(statement.child, statement.parent)
        elif isinstance(statement, tree.Cover) and statement.calendar[0] not in self._links.parents:
            day, *coarser = statement.calendar
            self._links = Links(self._links.parents | {day: tuple(coarser)} | dict.fromkeys(coarser, ()))
        self._follow_fits(statement)
        if not (table := self.large_in(statement)):
            return
        match statement:
            case tree.Assign(value=tree.Each() as each):
                self._each(each, table)
            case tree.Fit():
                self._fit(statement, table)
            case tree.Write() if statement.table in self.roots:
                self._write(statement)
            case tree.Assign() | tree.Filter() | tree.Repeat() | tree.Show() | tree.Write():
                self._expressions(statement)
            case tree.Make() | tree.Drop() | tree.Link() | tree.SameKeys() | tree.Cover():
                self._expressions(statement)
            case _:
                raise refusal(
                    "`montecarlo`" if isinstance(statement, tree.Simulation) else "This", table, statement.span
                )

    def _make(self, statement: tree.Make) -> None:
        table, span, source = statement.table, statement.span, SCALAR
        links = self._links.with_table(table)
        match form := statement.form:
            case tree.File() if self._is_large(table, form):
                self.roots[table] = table
            case tree.Range(parent=source) | tree.Subset(source=source) if source is not SCALAR:
                links = links.with_link(table, source)
            case tree.Grouping():
                links = links.with_link(form.source, table) if form.source is not SCALAR else links
                for parent, _ in form.links:
                    links = links.with_link(table, parent)
            case tree.Cross():
                source, second = table.sides
                if second in self.roots:
                    cure = "" if source in self.roots else "Put it first."
                    raise refusal("A `cross` with a large table as its second", second, span, cure)
            case tree.Rows() if large := self.large_in([each for each, _ in form.rows]):
                raise refusal("A table of rows that come from a large table", large, span)
        self._links = links
        if source in self.roots:
            self.roots[table] = self.roots[source]

    def _follow_fits(self, statement: tree.Statement) -> None:
        """The client works out standard errors, and cannot follow a fitted value through the workers."""

        def read(node: object) -> set[Variable]:
            return {each.variable for each in mentioned(node, tree.Read)} | {
                each.variable for each in mentioned(node, tree.Lookup)
            }

        def obstacle(node: object) -> Table | None:
            inner = (each for kind in (tree.Aggregate, tree.Each) for each in mentioned(node, kind))
            crossed = (self.large_in(each) for each in inner if read(each) & self._fitted)
            earlier = (self._beyond_reach.get(each) for each in read(node))
            return next(filter(None, (*crossed, *earlier)), None)

        for error in mentioned(statement, tree.StandardError):
            if table := obstacle(error) or self.large_in(error.tables):
                cure = "Ask for that of a parameter, or of a formula on small tables."
                raise refusal("`stderr` of what is computed on a large table's lines", table, error.span, cure)
        if isinstance(statement, tree.Fit):
            self._fitted.update(each.variable for each in statement.parameters)
            for export in statement.exports:
                self._follow_fits(export)
                if table := self.large_in(statement.body) or self.large_in((statement.table, statement.loss)):
                    self._beyond_reach |= dict.fromkeys(export.targets, table)
        elif not read(statement).isdisjoint(self._fitted):
            kept = (variable for each in mentioned(statement, tree.Each) for variable in each.keeps)
            targets = [*statement.targets, *kept] if isinstance(statement, tree.Assign) else []
            targets += mentioned(statement.form, Variable) if isinstance(statement, tree.Make) else []
            if table := obstacle(statement) or self.large_in(targets):
                self._beyond_reach |= dict.fromkeys(targets, table)
            self._fitted.update(targets)

    def _expressions(self, node: object) -> None:
        for each in mentioned(node, tree.Each):
            if table := self.large_in(each):
                raise refusal("An `each` or `for` inside an expression", table, each.span, "Assign it first.")
        self._lookups(node, None)
        for call in mentioned(node, tree.Aggregate):
            if way_of(call, self.roots) is not Way.GATHERED:
                continue
            name = f"`{call.aggregator.name}`"
            if call.window or call.at:
                raise refusal(f"{name} with `{'over' if call.window else 'at'}`", call.source, call.span)
            if call.tables != (() if home_of(call) is SCALAR else (home_of(call),)):
                raise refusal(f"{name} with a default or a share from another table", call.source, call.span)
            if (call.by or call.runs) and self.roots[call.source] is not call.source:
                cure = f"Aggregate `{self.roots[call.source].name}` with `when`, or under `where`."
                raise refusal(
                    f"{name} with `by` or `scan` on a table made from a large one", call.source, call.span, cure
                )
            if not (call.by or call.target is SCALAR or self._links.reaches(self.roots[call.source], call.target)):
                raise refusal(f"{name} into `{call.target.name}`", call.source, call.span)

    def _lookups(self, node: object, unit: Table | None) -> None:
        for lookup in mentioned(node, tree.Lookup):
            for keyed, _ in lookup.keys:
                if keyed in self.roots:
                    raise refusal("A lookup of another line", keyed, lookup.span)
                if unit and self._links.reaches(keyed, unit):
                    table = self.large_in(node) or unit
                    cure = "Look it up before."
                    raise refusal(f"Here, a lookup of another line of `{unit.name}`", table, lookup.span, cure)

    def _body(self, unit: Table, body: object, span: Span, word: str) -> None:
        """Each line of the unit must need only lines that can lie in one piece with it."""
        reaches = self._links.reaches
        for whole in mentioned(body, tree.Whole):
            raise refusal("An aggregate over a loop's own table", self.large_in((unit, body)) or unit, whole.span)
        self._lookups(body, None)
        for table in dict.fromkeys(each for each in mentioned(body, Table) if each in self.roots):
            if unit in self.roots:
                at_hand = all(reaches(unit, factor) for factor in table.factors if factor in self.roots)
                is_local = at_hand or reaches(table, unit)
            else:
                is_local = unit is not SCALAR and reaches(self.roots[table], unit)
            if not is_local:
                cure = f"Write `{word} {table.name}`, or name a table that it is linked to, or aggregate it before."
                raise refusal(f"`{word} {unit.name}` with a body that needs all of a large table", table, span, cure)

    def _each(self, each: tree.Each, table: Table) -> None:
        if each.keeps or each.turns:
            cure = f"Put it inside an `each` over a table that `{table.name}` is linked to."
            raise refusal("An `each` or `for` that keeps values from line to line", table, each.span, cure)
        if order := self.large_in(each.order) if each.table not in self.roots else None:
            raise refusal("An order that aggregates a large table", order, each.span, "Assign it first.")
        for draw in (call for call in mentioned(each, tree.Apply) if call.function.is_random):
            raise refusal("A draw inside `each` or for an `export`", table, draw.span, "Draw a column before.")
        self._body(each.table, each, each.span, "each")
        self._lookups(each, None if each.table in self.roots else each.table)

    def _fit(self, block: tree.Fit, table: Table) -> None:
        body = (block.body, block.loss, block.metrics)
        self._expressions((block.options, block.parameters, block.train, block.cluster))
        for parameter in block.parameters:
            if large := self.large_in((parameter.variable, parameter.law)):
                raise refusal("A parameter with a value for each line, or whose law reads them,", large, parameter.span)
        for penalty in block.penalties:
            if large := self.large_in(penalty):
                raise refusal("A `penalize` that reads a large table", large, penalty.span, "Aggregate it before.")
        for export in block.exports:
            self._statement(export)
        if not self.large_in((block.table, body)):
            return
        self._body(block.table, body, block.span, "autodiff")
        for parameter in (each for each in block.parameters if each.law):
            raise refusal("A random effect", table, parameter.span, "Use `penalize`.")
        if block.cluster and self.roots.get(block.table) is not block.table:
            raise refusal(f"`cluster:` in `autodiff {block.table.name}`", table, block.cluster[0].span)
        asks_steps = block.options.keys() & set(STEP_OPTIONS) or "optimizer" in block.options
        for call in () if asks_steps else mentioned(body, tree.Apply):
            if call.function.is_random:
                raise needs_steps(call.function.name, table, call.span)

    def _write(self, write: tree.Write) -> None:
        self._expressions(write)
        if write.order:
            raise refusal("`write` with `order by`", write.table, write.order[0][0].span)
        if isinstance(write.path, tree.Constant):
            require_parquet(write.path.value.to_numpy().item(), write)


def needs_steps(function: str, table: Table, span: Span) -> EnvdiffError:
    return refusal(f"A block with `{function}` that chooses its own steps", table, span, "Give it `epochs`.")


def require_parquet(path: str, write: tree.Write) -> None:
    if not path.lower().endswith(".parquet"):
        raise refusal("`write` to a format other than Parquet", write.table, write.span, "End the name in `.parquet`.")
