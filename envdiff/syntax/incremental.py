"""Parses one version of a script after another, and reads again only the statements that changed."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from envdiff.base.errors import MOST_MISTAKES, Source, Span
from envdiff.syntax import ast
from envdiff.syntax.layout import Line, by_statement, lines_of
from envdiff.syntax.lexer import lex
from envdiff.syntax.parser import Recovery, mistakes_in, require_readable_length

_END = "\n\0"  # of the script: a piece that saw it cannot be reused where something follows


class _Piece(NamedTuple):
    """Whole lines that hold whole statements. They are a source of their own, so moving them changes no span."""

    source: Source
    statements: ast.Block
    seen: str  # its text, then the line that showed where it ends
    mistakes: int


class IncrementalParser:
    def __init__(self) -> None:
        self._by_first_line: dict[str, deque[_Piece]] = {}

    def parse(self, source: Source) -> ast.Block:
        """As `parse_past_mistakes`. The spans of earlier results are no longer right."""
        require_readable_length(source)
        text, kept = source.text + _END, defaultdict[str, deque[_Piece]](deque)
        statements: list[ast.Statement] = []
        fresh: Iterator[_Piece] | None = None
        position, line, mistakes = 0, 1, 0
        while position < len(source.text) and mistakes < MOST_MISTAKES:
            first_line = text[position : text.index("\n", position)]
            earlier = self._by_first_line.get(first_line, deque())
            if piece := next((each for each in earlier if text.startswith(each.seen, position)), None):
                earlier.remove(piece)
                fresh = None
            else:
                fresh = fresh or _pieces(source, position)
                if not (piece := next(fresh, None)):
                    break
            if not piece.mistakes:
                kept[first_line].append(piece)
            piece.source.first_line = line
            statements += piece.statements
            position, line = position + len(piece.source.text), line + piece.source.text.count("\n")
            mistakes += piece.mistakes
        self._by_first_line = kept
        return tuple(statements)


def _pieces(source: Source, start: int) -> Iterator[_Piece]:
    text = source.text
    lines: list[Line] = []
    for own, following in by_statement(lines_of(source, lex(Span(source, start, len(text))))):
        lines += own
        end, seen = len(text), text[start:] + _END if following is None else ""
        if following:
            first, last = following.tokens[0].start_pos or 0, following.tokens[-1].end_pos or 0
            end = text.rfind("\n", 0, first) + 1
            if text[end:first].strip() or following.indent != lines[0].indent:
                continue  # the next statement cannot be read from the start of its line alone
            line_end = text.find("\n", last)
            seen = text[start : line_end + 1] if line_end >= 0 else text[start:] + _END
        excerpt = Source(text[start:end], source.name)
        _move(lines, excerpt, start)
        statements = Recovery(excerpt).block(lines)
        yield _Piece(excerpt, statements, seen, len(mistakes_in(statements)))
        start, lines = end, []


def _move(lines: list[Line], excerpt: Source, start: int) -> None:
    for line in lines:
        for token in line.tokens:
            token.start_pos, token.end_pos = (token.start_pos or 0) - start, (token.end_pos or 0) - start
        if line.mistake and (span := line.mistake.span):
            line.mistake.span = Span(excerpt, span.start - start, span.end - start)
