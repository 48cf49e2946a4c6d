"""Decides, for each part of an expression, whether a model computes it again, keeps it from the fit, or is refused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.models import Site
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.pruning import nodes_in, rewritten
from envdiff.evaluate.stored.lineage import Lineage
from envdiff.library.blame import excerpt
from envdiff.syntax.ast import nodes_of
from envdiff.tables.schema import LINE_NUMBER, SCALAR, Table, Variable

_PLAIN = (
    tree.Constant, tree.Chain, tree.Previous, tree.Cases, tree.Spread, tree.Several, tree.Unpivot, tree.Assign,
    tree.Repeat, tree.Branch,
)  # fmt: skip
_AS_A_COLUMN = "Give it as a column of the data, or make the whole group the observation."


class Kind(Enum):
    PARAMETER = auto()
    BY_LINE = auto()  # a value for each line of a table: an aggregate into it, or a draw
    BY_KEY = auto()  # an aggregate with `by`, or a lookup
    ON_TAPE = auto()  # a lookup inside a block or an `each`
    LINES = auto()  # a column of a table that is kept whole


@dataclass(frozen=True, eq=False)
class Memo:
    """Something that the fit keeps. Where the script has it, the model has a lookup of `variable`."""

    kind: Kind
    site: Site
    node: Any  # as the script has it
    variable: Variable  # of a table that has the kept keys as its own
    is_in_loop: bool
    table: Table = SCALAR  # whose lines the keys tell, unless they are given with `by` or in a lookup
    identity: tuple[Variable, ...] = ()


class Axis(NamedTuple):
    """A table that the data makes, and that each observation goes over whole."""

    table: Table
    observed: Table
    span: Span


def refusal(span: Span, reason: str) -> EnvdiffError:
    return EnvdiffError(f"A stored model cannot compute `{excerpt(span)}`: {reason}", span)


def has_own_default(node: tree.Aggregate | tree.Lookup) -> bool:
    """Whether the script says what an unknown key gets. Past the calendar's end, it meant the fit's calendar."""
    unwritten = (node.span, node.value.span) if isinstance(node, tree.Aggregate) else (node.span,)
    is_lag = isinstance(node, tree.Lookup) and node.lags
    return node.default is not None and node.default.span not in unwritten and not is_lag


class Memos:
    """Rewrites expressions. The plan says which statement they are in, and collects what they turn out to use."""

    def __init__(self, lineage: Lineage, parameters: Sequence[tree.Parameter]) -> None:
        self.lineage = lineage
        self.fitted_tables = {factor for each in parameters for factor in each.variable.table.factors}
        self.laws = {each.variable: each.law for each in parameters if each.law}
        self.by_node: dict[tuple[int, str], Memo] = {}
        self.numbered: set[Table] = set()  # those whose lines are kept by their number
        self.copies: set[Table] = set()  # those that are kept whole, though the script makes them from data
        self.lagged: set[Variable] = set()  # a lag reaches lines that a filter hides
        self.observed: list[Table] = []
        self.start_statement(False)

    def start_statement(self, is_in_loop: bool) -> None:
        self.is_in_loop = is_in_loop
        self.constants: set[Variable] = set()  # that the functions use
        self.whole: set[Table] = set()  # the tables that something goes over
        self.axes: list[Axis] = []
        self.on_tape: list[Memo] = []
        self._orders: set[int] = set()  # the parts of keys, where a line's number does no harm

    def memo(
        self, kind: Kind, name: str, span: Span, node: Any, keys: Sequence[Type], type_: Type, **more: Any
    ) -> Memo:
        if not type_.traits.fits_file:
            cure = "Take a number from it where it is made, as in `quantile(ranvar(T.X), 0.9)`."
            raise refusal(span, f"it would have to keep a {type_} from the fit, and no file holds one. {cure}")
        if (id(node), name) not in self.by_node:
            table = Table(node.variable.table.name if isinstance(node, tree.Lookup) else name)
            table.key = tuple(Variable(table, f"#key{number}", each, "") for number, each in enumerate(keys))
            site, variable = Site(name.lower(), span.line, span.column), Variable(table, "#kept", type_, name)
            self.by_node[id(node), name] = Memo(kind, site, node, variable, self.is_in_loop, **more)
        return self.by_node[id(node), name]

    def by_line(self, kind: Kind, name: str, span: Span, node: Any, table: Table, type_: Type) -> tree.Lookup:
        keys = self._identity(table, node.span)
        identity = tuple(key.variable for key in keys)
        memo = self.memo(kind, name, span, node, [key.type for key in keys], type_, table=table, identity=identity)
        return _lookup(memo, node.span, () if table is SCALAR else (table,), keys, None)

    def _identity(self, table: Table, span: Span) -> list[tree.Read]:
        identity = list(table.key) if table in self.copies else self.lineage.identity(table)
        if table.sides:
            return [key for side in table.sides for key in self._identity(side, span)]
        if identity is None:
            cure = f"Name its key column, as in `{table.name}[id]`."
            raise refusal(span, f"`{table.name}` has no key to tell its lines by in new data. {cure}")
        self.numbered.update(each.table for each in identity if each.key == LINE_NUMBER)
        return [tree.Read(span, each.type, (each.table,), each) for each in identity]

    def rewrite(self, node: Any, current: tree.Tables = (), local: Any = frozenset(), name: str = "") -> Any:
        """`current` has the tables with one line at hand, on a tape. `name` is what the node is assigned to."""
        match node:
            case tree.Read():
                self._check_read(node)
            case tree.Apply() if node.function.is_random:
                return self._draw(node, current, name)
            case tree.Apply() if not current and self._is_figure_of_kept_law(node):
                table = node.tables[0] if node.tables else SCALAR
                return self.by_line(Kind.BY_LINE, name or node.function.name, node.span, node, table, node.type)
            case tree.Call():
                self._check_function(node.function)
            case tree.Aggregate():
                if kept := self._aggregate(node, current, name):
                    return kept
            case tree.Lookup():
                node = self._lookup(node, current, local)
            case tree.Each():
                self._check_each(node, current)
                assigned = (each.targets for each in nodes_in(node) if isinstance(each, tree.Assign))
                current, local = (*current, node.table), local.union(*assigned)
            case _ if not isinstance(node, (tree.Apply, *_PLAIN)):
                raise refusal(node.span, "it is not known to give each line a value of its own, apart from the fit.")
        return rewritten(node, lambda part: self.rewrite(part, current, local))

    def _is_figure_of_kept_law(self, call: tree.Apply) -> bool:
        """As `quantile(ranvar(T.X), 0.9)` is. No file holds the law, so the figure is kept in its place."""
        law, *others = call.arguments or (None,)
        return (
            isinstance(law, tree.Aggregate)
            and not (law.type.traits.fits_file or law.by or law.runs or law.window)
            and all(isinstance(each, tree.Constant) for each in others)
            and law.tables == (() if law.target is SCALAR else (law.target,))
            and any(self._mixes(law, observed, ()) for observed in self.observed)
        )

    def _check_read(self, read: tree.Read) -> None:
        table = read.variable.table
        is_position = read.variable.key == LINE_NUMBER and id(read) not in self._orders
        if is_position and not self.lineage.is_fixed(table) and self._is_tied(table):
            raise refusal(read.span, f"it is the number of a line of `{table.name}`, which other lines change.")

    def _is_tied(self, table: Table) -> bool:
        return any(self.lineage.is_tied(table, observed) for observed in self.observed)

    def _check_function(self, function: tree.UserFunction) -> None:
        for node in nodes_of(function):
            if isinstance(node, tree.Read) and node.is_const:
                self.constants.add(node.variable)
            elif isinstance(node, tree.Apply) and node.function.is_random:
                self._draw(node, (SCALAR,), "")

    def _draw(self, draw: tree.Apply, current: tree.Tables, name: str) -> tree.Lookup:
        table = draw.tables[0] if draw.tables else SCALAR
        if current or len(draw.tables) > 1 or any(self.lineage.links.reaches(table, each) for each in self.observed):
            raise refusal(draw.span, "it is a draw for each observation, so no two predictions would agree.")
        return self.by_line(Kind.BY_LINE, name or draw.function.name, draw.span, draw, table, draw.type)

    def _go_over(self, table: Table, current: tree.Tables, span: Span) -> None:
        lineage, at_hand = self.lineage, self.lineage.links.routes(current)
        self.whole.add(table)
        for observed in self.observed:
            shared = (each for each in table.factors if each not in at_hand and each not in self.copies)
            others = (each for each in shared if not lineage.links.reaches(each, observed))
            others = (each for each in others if not lineage.links.reaches(observed, each))
            self.axes += [Axis(each, observed, span) for each in others if lineage.is_derived(each, observed)]

    def _aggregate(self, node: tree.Aggregate, current: tree.Tables, name: str) -> tree.Lookup | None:
        if node.source is SCALAR or not any(self._mixes(node, observed, current) for observed in self.observed):
            self._orders |= {id(each) for each in nodes_in((node.by, node.order))}
            self._go_over(node.source, current, node.span)
            if node.process:
                self._check_function(node.process)
            return None
        if current:
            raise refusal(node.span, "it would mix the new lines. Assign it before, and it keeps its value.")
        if node.runs or node.window:
            raise refusal(node.span, f"each line's value depends on the lines of other observations. {_AS_A_COLUMN}")
        name, table = name or node.aggregator.name, node.source if node.by else node.target
        varies = node.share and node.share.tables or (node.default and node.default.tables and not node.at)
        if (node.by and varies) or (not node.at and node.tables != (() if table is SCALAR else (table,))):
            raise refusal(node.span, "it mixes observations, and its default or share differs from line to line.")
        if not node.by:
            return self.by_line(Kind.BY_LINE, name, node.span, node, table, node.type)
        memo = self.memo(Kind.BY_KEY, name, node.span, node, [key.type for key in node.by], node.type)
        default = self.rewrite(node.default) if node.at and has_own_default(node) else None
        return _lookup(memo, node.span, node.tables, [self.rewrite(key) for key in node.at or node.by], default)

    def _mixes(self, node: tree.Aggregate, observed: Table, current: tree.Tables) -> bool:
        lineage, at_hand = self.lineage, self.lineage.links.routes(current)
        if node.source in self.copies:
            return False
        if observed not in at_hand:
            return lineage.mixes(node, observed)
        read = (factor for table in node.reads if table is not SCALAR for factor in table.factors)
        is_own = any(each in at_hand or lineage.links.reaches(each, observed) for each in read)
        return not (is_own or lineage.is_fixed(node.source))

    def _check_each(self, each: tree.Each, current: tree.Tables) -> None:
        links = self.lineage.links
        self._orders |= {id(part) for part in nodes_in(each.order)}
        for observed in (table for table in self.observed if table not in links.routes(current)):
            is_group = links.reaches(observed, each.table) and not links.reaches(each.table, observed)
            for kept in each.keeps:
                if is_group or (links.reaches(each.table, observed) and not links.reaches(kept.table, observed)):
                    raise refusal(each.span, f"`{kept}` passes from one observation to the next. {_AS_A_COLUMN}")
        if each.keeps:
            self._go_over(each.table, current, each.span)
        self.whole.add(each.table)

    def _lookup(self, node: tree.Lookup, current: tree.Tables, local: frozenset[Variable]) -> tree.Lookup:
        lineage, table, sought = self.lineage, node.variable.table, dict(node.keys)
        keyed = [factor for each in sought for factor in each.factors]
        free = [factor for factor in table.factors if factor not in keyed]
        is_kept = False
        for observed in self.observed:
            if any(lineage.links.reaches(factor, observed) for factor in free):
                for factor in keyed:
                    self._go_over(factor, (), node.span)
            elif lineage.links.reaches(table, observed):
                raise refusal(node.span, f"it takes a value from another observation. {_AS_A_COLUMN}")
            else:
                is_kept |= any(lineage.is_derived(factor, observed) for factor in keyed if factor not in self.copies)
        if node.lags:
            self.lagged.add(node.variable)
        default = node.default
        if not has_own_default(node) and (is_kept or (not node.lags and self.fitted_tables.intersection(keyed))):
            law = self.laws.get(node.variable)
            default = law.mean if law and not law.mean.tables else None
        if not is_kept:
            return node._replace(default=default)
        if node.variable in local or (current and node.lags):
            raise refusal(node.span, f"the lines of `{table.name}` come from the data. Look it up before the block.")
        keys, identity = list[tree.Expression](), list[Variable]()
        for part in [table] if table in sought else table.factors:
            own = self._identity(part, node.span)
            if part in sought and [each.variable for each in own] != list(part.key):
                raise refusal(node.span, f"the lines of `{part.name}` have other numbers in new data.")
            keys += sought.get(part, own)
            identity += [each.variable for each in own]
        kind, types = Kind.ON_TAPE if current else Kind.BY_KEY, [key.type for key in keys]
        memo = self.memo(
            kind, str(node.variable), node.span, node, types, node.type, table=table, identity=(*identity,)
        )
        self.on_tape += [memo] if current else []
        return _lookup(memo, node.span, node.tables, keys, default)


def _lookup(
    memo: Memo, span: Span, tables: tree.Tables, keys: Sequence[tree.Expression], default: tree.Expression | None
) -> tree.Lookup:
    variable = memo.variable
    return tree.Lookup(span, variable.type, tables, variable, ((variable.table, tuple(keys)),), default, (), ())
