"""Where a name is defined, and a script's outline."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from envdiff.base.errors import Source, Span
from envdiff.check.dependencies import (
    Definition,
    Symbol,
    bindings,
    calendar_made,
    definitions,
    lasting_definitions,
    meanings,
    shares_its_scope,
)
from envdiff.interfaces.lsp.analysis import Analysis, Cursor
from envdiff.interfaces.lsp.mentions import Mention, mention_at
from envdiff.syntax import ast
from envdiff.syntax.bodies import children_of
from envdiff.syntax.parser import parse_past_mistakes
from envdiff.tables.schema import Table


def definition_of(analysis: Analysis, cursor: Cursor) -> Span | None:
    """For a variable that is assigned several times, the latest assignment before the cursor."""
    for statement in cursor.path:
        if isinstance(statement, ast.Import) and statement.path.span.start <= cursor.offset < statement.path.span.end:
            module = analysis.modules.get(statement.path.span.text)
            return Span(module, 0, 0) if module else None
    if not (mention := mention_at(cursor)):
        return None
    if mention.definition:
        return mention.definition.span
    visible = {each.symbol: each.span for each in _visible(analysis, cursor)}
    symbols = analysis.ask(cursor, lambda scope: _symbols(mention, scope.schema.tables), is_after=False)
    return next((visible[symbol] for symbol in symbols if symbol in visible), None)


def _symbols(mention: Mention, tables: dict[str, Table]) -> list[Symbol]:
    key, reference = mention.text.lower(), mention.reference
    if mention.next_mark in ("(", "."):
        return [("function" if mention.next_mark == "(" else "table", key)]
    maker: list[Symbol] = [("table", reference.table.key)] if reference.table else []  # of a column such as `N`
    return [*meanings(reference, tables), ("function", key), *maker]


def _visible(analysis: Analysis, cursor: Cursor) -> Iterator[Definition]:
    """In order, so that a later one hides an earlier one."""
    for statement in analysis.script[: cursor.number + 1]:
        if isinstance(statement, ast.Import):
            yield from definitions(statement)
            if module := analysis.modules.get(statement.path.span.text):
                yield from _imported(statement, module)
        elif not cursor.path or statement is not cursor.path[0]:
            yield from calendar_made(statement)
            yield from lasting_definitions(statement)
    for holder, inner in zip(cursor.path, cursor.path[1:], strict=False):
        yield from definitions(holder) if shares_its_scope(holder) else bindings(holder)
        for child in children_of(holder):
            if child.span.start < inner.span.start or isinstance(child, ast.Params):
                yield from lasting_definitions(child)


def _imported(statement: ast.Import, module: Source) -> Iterator[Definition]:
    names = {name.key for name in statement.names}
    if statement.alias:
        yield Definition("table", statement.alias.key, Span(module, 0, 0))
    for public in (each for each in parse_past_mistakes(module) if isinstance(each, ast.Public)):
        for definition in definitions(public):
            if definition.kind == "dimension" or definition.key.partition(".")[0] in names:
                yield definition
            elif statement.alias:
                yield definition._replace(key=f"{statement.alias.key}.{definition.key}")


class Heading(NamedTuple):
    name: str
    kind: str
    span: Span
    name_span: Span
    children: list[Heading]


def outline(block: ast.Block, seen: set[Symbol]) -> Iterator[Heading]:
    """Tables, functions, blocks, tiles and files, and each variable where it is first assigned."""
    for statement in block:
        span = statement.span
        statement = statement.definition if isinstance(statement, ast.Public) else statement
        inner, own = tuple(children_of(statement)), list(definitions(statement))
        match statement:
            case ast.TableDefinition() | ast.Read():
                seen.update(each.symbol for each in own)
                columns = [_heading(each, "column", each.span) for each in own if each.kind == "value"]
                yield _heading(own[0], "table", span)._replace(children=columns)
            case ast.Function() | ast.Process():
                yield _heading(own[0], "function", span)
            case ast.Autodiff(table=table):
                lasting = tuple(each for each in inner if isinstance(each, ast.Params | ast.Export))
                yield Heading(f"autodiff {table.text}", "block", span, table.span, list(outline(lasting, set())))
            case ast.Show(title=title) | ast.Write(path=title) | ast.Import(path=title):
                first_line = Span(span.source, statement.span.start, title.span.end).text.partition("\n")[0]
                kind = "module" if isinstance(statement, ast.Import) else "output"
                yield Heading(first_line, kind, span, title.span, [])
            case ast.Assignment() | ast.Params() | ast.Export() | ast.Sample():
                is_const = isinstance(statement, ast.Assignment) and statement.is_const
                for each in (each for each in own if each.symbol not in seen):
                    seen.add(each.symbol)
                    yield _heading(each, "constant" if is_const else "column" if "." in each.key else "variable", span)
            case ast.MonteCarlo():
                yield from outline(tuple(each for each in inner if isinstance(each, ast.Sample)), seen)
            case _ if shares_its_scope(statement):
                yield from outline(inner, seen)


def _heading(definition: Definition, kind: str, span: Span) -> Heading:
    return Heading(definition.span.text, kind, span, definition.span, [])
