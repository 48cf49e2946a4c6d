"""The entries that succeeded, as a script.

A prompt allows two things that a script does not. A bare expression becomes a `show`. A definition that was entered
again is left out, or takes a new name if something still depends on it, so that the script ends on the same values.
"""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import count, pairwise
from typing import NamedTuple

from envdiff.base.errors import Source, Span
from envdiff.check.scope import Schema
from envdiff.interfaces.repl.mentions import Mention, Space, mentions
from envdiff.interfaces.result import Result
from envdiff.syntax import ast
from envdiff.syntax.parser import parse
from envdiff.tables.schema import SCALAR

Edit = tuple[int, str]  # a position in the source, and what to insert there


class _Symbol(NamedTuple):
    space: Space
    key: str
    version: int  # how many definitions of the name come before


class _Piece(NamedTuple):
    """One outermost statement, with the comments above it."""

    span: Span
    statement: ast.Statement
    symbols: list[tuple[Mention, _Symbol]]


def with_shows(source: Source, schema: Schema, result: Result) -> str:
    """The text of an entry that has just run, with a `show` for each bare expression."""
    kind = "scalar" if all(tile.kind == "scalar" for tile in result.tiles if not tile.title) else "table"
    edits = []
    for bare in (node for node in ast.nodes_of(parse(source)) if isinstance(node, ast.Bare)):
        value, start = bare.value, bare.span.start
        title = re.sub(r'["\\]', r"\\\g<0>", " ".join(value.span.text.split()))
        edits.append((start, f'show {kind} "{title}" with '))
        name = value.name.key if isinstance(value, ast.Reference) and not value.table else ""
        if name in schema.tables and (SCALAR, name) not in schema.variables:
            edits.append((value.span.end, ".*"))
    return _edited(Span(source, 0, len(source.text)), edits)


def as_script(entries: list[str]) -> str:
    versions: Counter[tuple[Space, str]] = Counter()
    pieces = list(_pieces(entries, versions))
    symbols = {symbol for piece in pieces for _, symbol in piece.symbols}
    replaced = {each for each in symbols if each.version < versions[each.space, each.key] - 1}
    taken = set(re.findall(r"\w+", "\n".join(entries).lower()))
    suffixes = {}
    for symbol in sorted(replaced):
        suffixes[symbol] = next(f"_{number}" for number in count(1) if f"{symbol.key}_{number}" not in taken)
        taken.add(symbol.key + suffixes[symbol])
    texts = [_edited(piece.span, list(_renamings(piece, suffixes, pieces))) for piece in _needed(pieces, replaced)]
    return "".join(textwrap.dedent(text).strip("\n") + "\n" for text in texts)


def _pieces(entries: list[str], versions: Counter[tuple[Space, str]]) -> Iterator[_Piece]:
    """Functions see a constant's latest value, so when one of theirs is replaced they all come again after it."""
    functions: list[_Piece] = []
    for span, statement in (each for entry in entries for each in _statements(Source(entry))):
        yield (piece := _piece(span, statement, versions))
        if isinstance(statement, ast.Function):
            functions.append(piece)
        elif isinstance(statement, ast.Assignment) and statement.is_const:
            name: tuple[Space, str] = "value", statement.targets[0].name.key
            if versions[name] > 1 and any(symbol[:2] == name for each in functions for _, symbol in each.symbols):
                yield from (_piece(each.span, each.statement, versions) for each in functions)


def _statements(source: Source) -> Iterator[tuple[Span, ast.Statement]]:
    statements, text = parse(source), source.text
    comments_above = re.compile(r"(?:^[ \t]*(?://.*)?\n)*.*\Z", re.MULTILINE)
    starts = [0] * bool(statements)
    for before, statement in pairwise(statements):
        above = comments_above.search(text, before.span.start, statement.span.start)
        starts.append(above.start() if above else statement.span.start)
    for statement, (start, end) in zip(statements, pairwise([*starts, len(text)]), strict=True):
        yield Span(source, start, end), statement


def _piece(span: Span, statement: ast.Statement, versions: Counter[tuple[Space, str]]) -> _Piece:
    symbols = []
    for mention in mentions(statement):
        name = mention.space, mention.name.key
        versions[name] += mention.use == "defines"
        symbols.append((mention, _Symbol(*name, max(versions[name] - 1, 0))))
    return _Piece(span, statement, symbols)


def _needed(pieces: list[_Piece], replaced: set[_Symbol]) -> list[_Piece]:
    """Without the statements that work on a replaced definition and leave nothing that is read later."""
    needed, unread = [], set(replaced)
    later: set[str] = set()
    redone: set[str] = set()  # the statements that come again after a definition is replaced
    for piece in reversed(pieces):
        symbols = {symbol for _, symbol in piece.symbols}
        written = {symbol for mention, symbol in piece.symbols if mention.use != "reads"}
        text = piece.statement.span.text
        is_stale = (bool(symbols & replaced) or text in redone) and written <= unread
        later.add(text)
        if any(mention.use == "defines" and symbol.version for mention, symbol in piece.symbols):
            redone |= later
        if is_stale:
            continue
        needed.append(piece)
        overwritten = {symbol for mention, symbol in piece.symbols if mention.use == "sets"}
        read = {symbol for mention, symbol in piece.symbols if mention.use in ("reads", "changes")}
        if isinstance(piece.statement, ast.Autodiff):
            read -= overwritten  # its body reads the new parameters
        unread = (unread | overwritten) - read
    return needed[::-1]


def _renamings(piece: _Piece, suffixes: dict[_Symbol, str], pieces: list[_Piece]) -> Iterator[Edit]:
    renamed = {mention.name: suffixes[symbol] for mention, symbol in piece.symbols if symbol in suffixes}
    # A column that holds a dimension has its name, so the two are renamed together.
    tables = {mention.name: symbol for mention, symbol in piece.symbols if mention.space == "table"}
    for table, dimension in _dimensions(pieces) if renamed else ():
        is_definition = any(each.use == "defines" and symbol == table for each, symbol in piece.symbols)
        for node in ast.nodes_of(piece.statement) if dimension in suffixes else ():
            is_column = isinstance(node, ast.Reference) and node.table and tables.get(node.table) == table
            is_heading = is_definition and isinstance(node, ast.Cell | ast.Field)
            if (is_column or is_heading) and node.name and node.name.key == dimension.key:
                renamed[node.name] = suffixes[dimension]
                if isinstance(node, ast.Field) and not node.header:
                    yield node.span.start, f'"{node.name.text}" as '
    yield from ((name.span.end, suffix) for name, suffix in renamed.items())


def _dimensions(pieces: list[_Piece]) -> Iterator[tuple[_Symbol, _Symbol]]:
    """Each table that names or expects a dimension, with that dimension."""
    for piece in pieces:
        defined = (symbol for mention, symbol in piece.symbols if mention.use == "defines")
        yield from (pair for pair in pairwise(defined) if (pair[0].space, pair[1].space) == ("table", "value"))
        if isinstance(read := piece.statement, ast.Read):
            symbols = {mention.name: symbol for mention, symbol in piece.symbols}
            yield from ((symbols[read.head.name], symbols[key.name]) for key in read.expected if not key.table)


def _edited(span: Span, edits: list[Edit]) -> str:
    text = span.text
    for position, new in sorted(edits, reverse=True):
        text = text[: position - span.start] + new + text[position - span.start :]
    return text
