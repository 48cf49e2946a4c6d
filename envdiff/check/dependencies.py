"""Which names a statement needs and which it defines, from its syntax alone, even if that is broken."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from envdiff.base.errors import Span
from envdiff.base.spelling import NAME
from envdiff.syntax import ast
from envdiff.syntax.bodies import children_of, header_of
from envdiff.tables.schema import Table

Kind = Literal["value", "table", "dimension", "function"]
Symbol = tuple[Kind, str]  # with the name in lower case, as `t.x` for a column
KINDS: tuple[Kind, ...] = ("value", "table", "dimension", "function")

_PERIODS = {"date": "day", "week": "week", "month": "month"}  # each dimension of the calendar, and its table
_TEXT_OR_COMMENT = re.compile(r'"[^"\n]*"|//.*')
_DEFINES_NOTHING = re.compile(r"\s*(show|write|autodiff|where|keep\s+where|return|if|else|penalize|\[\|)\W")


class Definition(NamedTuple):
    kind: Kind
    key: str
    span: Span  # of the name

    @property
    def symbol(self) -> Symbol:
        return self.kind, self.key


def key_of(reference: ast.Reference) -> str:
    table, name = reference.table, reference.name.key
    return f"{table.key}.{name}" if table and table.key != "scalar" else name


def _value(reference: ast.Reference) -> Definition:
    return Definition("value", key_of(reference), reference.span)


def _named(kind: Kind, name: ast.Name | None) -> list[Definition]:
    return [Definition(kind, name.key, name.span)] if name else []


def _calendar(span: Span) -> Iterator[Definition]:
    for dimension, table in _PERIODS.items():
        yield from (Definition("dimension", dimension, span), Definition("table", table, span))


def definitions(statement: ast.Statement) -> Iterator[Definition]:
    """What the statement itself defines for those after it. Its blocks may define more."""
    match statement:
        case ast.Public(definition=inner) | ast.Export(assignment=inner):
            yield from definitions(inner)
        case ast.Assignment():
            yield from map(_value, statement.targets)
        case ast.Params() | ast.Sample() | ast.State():
            yield _value(statement.target)
        case ast.Function() | ast.Process():
            yield from _named("function", statement.name)
        case ast.Loop(counter=name) | ast.ListLoop(name=name):
            yield from _named("value", name)
        case ast.TableDefinition(head=head) | ast.Read(head=head):
            yield from _named("table", head.name) + _named("dimension", head.dimension)
            for name in _column_names(statement):
                yield Definition("value", f"{head.name.key}.{name.key}", name.span)
        case ast.Calendar():
            yield from _calendar(statement.dimension.span)
        case ast.Import():
            yield from _named("table", statement.alias)
            yield from (each for name in statement.names for kind in KINDS for each in _named(kind, name))
        case ast.Broken():
            yield from _guessed(statement.span)


def _column_names(statement: ast.TableDefinition | ast.Read) -> list[ast.Name]:
    if isinstance(statement, ast.Read):
        return [field.name for field in statement.fields]
    cells = statement.form.rows[0] if isinstance(statement.form, ast.Rows) else ()
    return [cell.name for cell in cells if cell.name]


def lasting_definitions(statement: ast.Statement) -> Iterator[Definition]:
    """With those of its blocks that outlive it."""
    yield from definitions(statement)
    for child in children_of(statement):
        if shares_its_scope(statement) or _outlives_its_block(child):
            yield from lasting_definitions(child)


def _outlives_its_block(statement: ast.Statement) -> bool:
    if isinstance(statement, ast.Broken):
        return re.match(r"(params|export|sample)\b", statement.span.text) is not None
    return (
        isinstance(statement, ast.Export | ast.Sample) or isinstance(statement, ast.Params) and not statement.alias_of
    )


def shares_its_scope(statement: ast.Statement) -> bool:
    """Whether what its blocks assign is still there after it."""
    return isinstance(statement, ast.Filter | ast.Calendar | ast.Loop | ast.ListLoop | ast.Branch)


def bindings(statement: ast.Statement) -> Iterator[Definition]:
    """What the statement defines for its own blocks only."""
    for node in ast.nodes_of(header_of(statement)) if children_of(statement) else ():
        if isinstance(node, ast.Field):
            yield from _named("value", node.name)
        elif isinstance(node, ast.Each):
            names = [name for name, _ in ([node.counter] if node.counter else node.bindings)]
            yield from (each for name in names for each in _named("value", name))


def calendar_made(statement: ast.Statement) -> Iterator[Definition]:
    """By an `expect` of dates, unless the script has a calendar already."""
    expected = (statement.dimension,) if isinstance(statement, ast.Expect) else getattr(statement, "expected", ())
    for dimension in (each for each in expected if each.name.key in _PERIODS):
        yield from _calendar(dimension.span)


def linked(statement: ast.Statement) -> Iterator[Definition]:
    """The tables that the statement gives a link."""
    yield from _named("table", statement.dimension.table) if isinstance(statement, ast.Expect) else ()
    yield from calendar_made(statement)


def _guessed(span: Span) -> Iterator[Definition]:
    """Any word before an `=` or a `(` may be a name that broken text was meant to define."""
    for line in _TEXT_OR_COMMENT.sub("", span.text).lower().splitlines():
        head = "" if _DEFINES_NOTHING.match(line + " ") else re.split("[=(]", line)[0]
        words = re.findall(rf"{NAME}(?:\.{NAME})?", head)
        if words[:1] == ["expect"]:
            words = re.findall(NAME, head)
        yield from (Definition(kind, word, span) for word in words for kind in KINDS)
        if {"span", "expect"} & {*words} and _PERIODS.keys() & words:
            yield from _calendar(span)


def needs(node: ast.Statement | ast.Expression, tables: Mapping[str, Table]) -> Iterator[Symbol]:
    """The symbols that the node may stand for or be made of, not counting its blocks."""
    header = header_of(node)  # type: ignore[arg-type]
    targets = {each.span for each in definitions(header)}
    for part in ast.nodes_of(header):
        table = getattr(part, "table", None) or getattr(part, "group_into", None)
        if isinstance(table, ast.Name):
            yield from (("table", key) for key in (table.key, table.key.partition(".")[0]))
        if isinstance(part, ast.Call):
            yield from (("function", part.function.key), ("table", part.function.key.partition(".")[0]))
        elif isinstance(part, ast.Lookup):
            yield from (("dimension", key.name.key) for key in part.keys if isinstance(key, ast.Option))
        elif not isinstance(part, ast.Reference):
            continue
        elif part.span not in targets or (isinstance(header, ast.Params) and header.auto is None):
            yield from meanings(part, tables)


def meanings(reference: ast.Reference, tables: Mapping[str, Table]) -> Iterator[Symbol]:
    """What the reference may name, likeliest first."""
    name = reference.name.key
    yield "value", key_of(reference)
    table = tables.get(reference.table.key) if reference.table else None
    while table and (table := table.subset_of):
        yield "value", f"{table.name.lower()}.{name}"
    yield from (("dimension", name), ("table", key_of(reference)))
