"""What a name means at one point of a script."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Source, Span, suggest
from envdiff.base.values import Column, Type, scalar
from envdiff.check import tree
from envdiff.data.exchange.inputs import InputTable
from envdiff.syntax import ast
from envdiff.syntax.unsupported import refuse_if_unsupported
from envdiff.tables.schema import LINE_NUMBER, SCALAR, Links, Table, Variable, variable

Variables = MutableMapping[tuple[Table, str], Variable]
PARAMETERS = Table("the parameters")  # among the tables that a value reads, if it depends on one


@dataclass(eq=False, repr=False)
class Schema:
    """Everything that a script has defined so far, by name in lower case. A session keeps it between runs."""

    tables: dict[str, Table] = field(default_factory=lambda: {"scalar": SCALAR})
    variables: dict[tuple[Table, str], Variable] = field(default_factory=dict)
    dimensions: dict[str, Table] = field(default_factory=dict)
    functions: dict[str, tree.UserFunction] = field(default_factory=dict)
    constants: dict[tuple[Table, str], Variable] = field(default_factory=dict)
    unusable: dict[tuple[Table, str], str] = field(default_factory=dict)  # columns of inputs, and what is wrong
    fitted: set[Variable] = field(default_factory=set)  # the parameters of blocks, until they are assigned afresh
    modules: dict[str, Module] = field(default_factory=dict)  # by the name after `as`
    listings: dict[Table, tuple[Variable, ...]] = field(default_factory=dict)  # the tables that `columns` made
    links: Links = field(default_factory=Links)
    calendar: tuple[Table, ...] = ()

    def copy(self) -> Schema:
        return Schema(**{name: part if name == "links" else copy(part) for name, part in vars(self).items()})

    def columns_of(self, table: Table) -> list[Variable]:
        """Those that users can name, so not the marks of missing cells."""
        return [each for (owner, key), each in self.variables.items() if owner is table and key[0] != "#"]

    def listed_columns(self, table: Table) -> dict[str, Variable]:
        """What the whole table shows, by header: its keys, then its other columns."""
        listed = {} if table.subset_of is None else self.listed_columns(table.subset_of)
        dimensions = {owner.key[0]: name for name, owner in self.dimensions.items() if len(owner.key) == 1}
        for key in table.key:
            if name := dimensions.get(key) if key.key == LINE_NUMBER else key.name:
                listed[name] = key
            elif key.table is not table and table.sides:
                listed[key.table.name] = key
        own = {column.name: column for column in self.columns_of(table)}
        taken = {name.lower() for name in own}
        return {name: key for name, key in listed.items() if name.lower() not in taken or key in own.values()} | own


class Module(NamedTuple):
    path: str  # from the script's folder
    schema: Schema
    exports: dict[str, str]  # each name in lower case, and as it is written

    def lacks(self, name: str, kind: str, span: Span) -> EnvdiffError:
        schema, key = self.schema, name.lower()
        if key in self.exports:
            return EnvdiffError(f"`{name}` of `{self.path}` is not a {kind}.", span)
        is_private = key in schema.functions or key in schema.tables or (SCALAR, key) in schema.constants
        hint = " Put `export` before its definition." if is_private else suggest(name, self.exports.values())
        return EnvdiffError(f"`{self.path}` does not export `{name}`.{hint}", span)


FindModule = Callable[[str, Span], Source]


@dataclass(eq=False, repr=False)
class Run:
    """What the checker notes in the course of one script."""

    inputs: dict[str, Column | InputTable]  # those that have yet to stand in for a definition
    is_interactive: bool
    find_module: FindModule
    modules: dict[str, Module] = field(default_factory=dict)  # by path; each is checked once
    defined: set[object] = field(default_factory=set)  # here, as opposed to in an earlier entry of a session
    vanished: dict[str, Span] = field(default_factory=dict)  # the names local to blocks that have ended
    reads: set[Table] = field(default_factory=set)
    reads_of: dict[Variable, frozenset[Table]] = field(default_factory=dict)  # for the locals of open blocks
    computed_for: dict[Variable, tuple[Table, ...]] = field(
        default_factory=dict
    )  # likewise: `Scope.current` when assigned
    ended_links: dict[tuple[Table, Table], Span] = field(default_factory=dict)  # with the block that made them
    depth: int = 0
    deepest: int = 0
    operations: float = 0


class Enclosure(Enum):
    """What a statement stands in."""

    SCRIPT = "the script"
    BLOCK = "an `autodiff` block"
    EACH = "an `each` or `for`"
    FUNCTION = "a function"
    SIMULATION = "a `montecarlo` block"


# Each kind of syntax registers its check here, so that the modules which hold them need not import one another.
EXPRESSION_CHECKS: dict[type, Callable[[Any, Scope], tree.Expression]] = {}
STATEMENT_CHECKS: dict[type, Callable[[Any, Scope], list[tree.Statement]]] = {}


def checks(kind: type) -> Callable[[Any], Any]:
    def register(check: Any) -> Any:
        (EXPRESSION_CHECKS if issubclass(kind, ast.Expression) else STATEMENT_CHECKS)[kind] = check
        return check

    return register


class Scope(NamedTuple):
    schema: Schema
    run: Run
    variables: Variables
    enclosure: Enclosure = Enclosure.SCRIPT
    current: tuple[Table, ...] = ()  # the tables of which one line is at hand, outermost first
    target: Table = SCALAR  # where aggregators go
    says_into: bool = False  # whether the target was named by `into`
    kept_by_line: frozenset[Variable] = frozenset()  # the kept columns of which a turn has one line
    sees_whole: frozenset[Table] = frozenset()  # the tables of the `for` loops around, which aggregators may see whole
    statement: ast.Statement | None = None  # the script's own, around this point
    needs: frozenset[str] = frozenset()  # the modifiers that a function must have to be called here
    within: frozenset[str] = frozenset()  # the script's own blocks around: "loop", "where"
    importing: tuple[str, ...] = ()  # the paths of the modules around, outermost first

    @contextmanager
    def inner(self, **changes: Any) -> Iterator[Scope]:
        """A scope whose assignments vanish when it ends."""
        run, outer = self.run, (self.run.reads_of, self.run.computed_for)
        run.reads_of, run.computed_for = dict(run.reads_of), dict(run.computed_for)
        yield self.layered({})._replace(target=SCALAR, says_into=False, **changes)
        run.reads_of, run.computed_for = outer

    @contextmanager
    def autodiff(self, table: Table, parameters: Sequence[Variable]) -> Iterator[Scope]:
        """The scope of a block's body."""
        self.schema.fitted.update(parameters)
        with self.inner(
            enclosure=Enclosure.BLOCK, current=(table,), needs=frozenset({"autodiff"}), within=frozenset()
        ) as inner:
            self.run.reads_of |= dict.fromkeys(parameters, frozenset({PARAMETERS}))
            yield inner

    @property
    def in_script(self) -> bool:
        return self.enclosure is Enclosure.SCRIPT

    def layered(self, local: Variables) -> Scope:
        return self._replace(variables=ChainMap(local, self.variables))

    def into(self, target: Table, is_said: bool = False) -> Scope:
        return self._replace(target=target, says_into=is_said)

    @contextmanager
    def nested(self, span: Span, depth: int = 1) -> Iterator[None]:
        run = self.run
        run.depth += depth
        run.deepest = max(run.deepest, run.depth)
        run.operations += 1
        if run.depth > limits.NESTING_DEPTH:
            message = f"This is nested more than {limits.NESTING_DEPTH} levels deep. Give its inner parts names."
            raise EnvdiffError(message, span)
        yield
        run.depth -= depth

    @contextmanager
    def watching(self) -> Iterator[set[Table]]:
        """Collects the tables whose columns are read."""
        outer, self.run.reads = self.run.reads, set()
        yield self.run.reads
        self.run.reads = outer

    def block(self, statements: ast.Block) -> list[tree.Statement]:
        checked = []
        for statement in statements:
            with self.nested(statement.span):
                scope = self._replace(statement=statement) if self.in_script else self
                checked += STATEMENT_CHECKS[type(statement)](statement, scope)
        return checked

    def several(self, expression: ast.Expression) -> tree.Expression:
        """Checks an expression that may be a tuple."""
        with self.nested(expression.span):
            return EXPRESSION_CHECKS[type(expression)](expression, self)

    def value(self, expression: ast.Expression, type_: Type | None = None, role: str = "This") -> tree.Expression:
        checked = self.several(expression)
        if isinstance(checked, tree.Several) or len(tree.types_of(checked)) > 1:
            raise EnvdiffError("This is a tuple. Unpack it first, as in `a, b = …`.", expression.span)
        if type_ and checked.type is not type_:
            raise EnvdiffError(f"{role} must be a {type_}, not a {checked.type}.", expression.span)
        return checked

    def scalar(self, expression: ast.Expression, type_: Type | None, role: str) -> tree.Expression:
        checked = self.into(SCALAR).value(expression, type_, role)
        if checked.tables:
            message = f"{role} must be one value, but this is a vector over `{checked.tables[0].name}`."
            raise EnvdiffError(f"{message} Aggregate it, with `sum(…)` or `avg(…)` for example.", expression.span)
        return checked

    def keys(self, expression: ast.Expression) -> tuple[tree.Expression, ...]:
        """One key, a list of them, or a dimension that has several."""
        if isinstance(expression, ast.Reference | ast.Tuple):
            checked = self.several(expression)
        else:
            checked = self.value(expression)
        keys = checked.items if isinstance(checked, tree.Several) else (checked,)
        for key in keys:
            require_key(key.type, key.span)
        return keys

    def table(self, name: ast.Name | None) -> Table:
        if name is None:
            return SCALAR
        if self.enclosure is Enclosure.FUNCTION:
            raise EnvdiffError("A function sees no tables. Pass the value as an argument.", name.span)
        if "const" in self.needs and name.key != "scalar":
            raise EnvdiffError("A `const` can only use other constants, not a table.", name.span)
        if name.key not in self.schema.tables:
            alias, dot, rest = name.text.partition(".")
            if dot and alias.lower() in self.schema.modules:
                raise self.schema.modules[alias.lower()].lacks(rest, "table", name.span)
            refuse_if_unsupported(name.text, name.span)
            hint = suggest(name.text, (table.name for table in self.schema.tables.values()))
            raise EnvdiffError(f"There is no table `{name.text}`.{hint}", name.span)
        return self.schema.tables[name.key]

    def define(self, table: Table, name: str, type_: Type) -> Variable:
        earlier = self.variables.get((table, name.lower()))
        defined = variable(table, earlier.name if earlier else name, type_)
        if self.importing and self.in_script and table is SCALAR:  # it is stored beside the script's own scalars
            defined = replace(defined, key=f"#{self.importing[-1]} {defined.key}")
        self.variables[table, name.lower()] = defined
        return defined

    def is_constant(self, variable: Variable | None) -> bool:
        """By identity, since a function's parameter may have the name and type of a `const`."""
        return variable is not None and self.schema.constants.get((SCALAR, variable.name.lower())) is variable

    def require_script(self, what: str, span: Span, *not_within: str) -> None:
        if self.enclosure is not Enclosure.SCRIPT:
            raise EnvdiffError(f"{what} cannot be inside {self.enclosure.value}. Is a `return` missing above?", span)
        for block in self.within.intersection(not_within):
            raise EnvdiffError(f"{what} cannot be inside a `{block}` block.", span)


def constant(span: Span, type_: Type, value: object) -> tree.Constant:
    return tree.Constant(span, type_, (), scalar(type_, value))


def require_key(type_: Type, span: Span) -> None:
    if not type_.traits.is_comparable:
        raise EnvdiffError(f"A {type_} cannot be a key. Take a number from it, such as its `mean` or `valueAt`.", span)
