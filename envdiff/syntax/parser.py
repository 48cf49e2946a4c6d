"""Runs Lark on a script, one statement at a time, so that a mistake costs only its own statement."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from lark import Token
from lark.exceptions import UnexpectedToken

from envdiff.base import limits
from envdiff.base.errors import MOST_MISTAKES, EnvdiffError, Source, Span, together
from envdiff.syntax import ast
from envdiff.syntax.bodies import statements_of, with_bodies
from envdiff.syntax.layout import Line, by_statement, lines_of, with_markers
from envdiff.syntax.lexer import lark, lex, span_of
from envdiff.syntax.mistakes import bad_token
from envdiff.syntax.transformer import ToSyntaxTree
from envdiff.syntax.unsupported import refuse_tile

_HOLD_STATEMENTS = {"_AUTODIFF", "_DEF", "_WHERE", "_LOOP", "_SPAN", "_IF", "_ELSE", "_MONTECARLO"}


def source_of(text: str, name: str) -> Source:
    return Source(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), name)


def parse(source: Source) -> ast.Block:
    script = parse_past_mistakes(source)
    require_whole(script)
    return script


def parse_past_mistakes(source: Source) -> ast.Block:
    """What cannot be parsed becomes a `Broken` statement."""
    require_readable_length(source)
    return Recovery(source).block(lines_of(source, lex(Span(source, 0, len(source.text)))))


def require_readable_length(source: Source) -> None:
    if len(source.text) > limits.SCRIPT_CHARACTERS:
        message = f"The script is longer than {limits.SCRIPT_CHARACTERS:,} characters."
        raise EnvdiffError(f"{message} Put its data in a file to `read`.", Span(source, 0, 0))


def require_whole(script: ast.Block) -> None:
    if mistakes := mistakes_in(script):
        raise together(mistakes)


def mistakes_in(block: ast.Block) -> list[EnvdiffError]:
    return [mistake for each in statements_of(block) if isinstance(each, ast.Broken) for mistake in each.mistakes]


class Recovery:
    """Parses a statement whole if it can, and otherwise its header and each line of its body apart."""

    def __init__(self, source: Source) -> None:
        self._source, self._count = source, 0

    def block(self, lines: Iterator[Line] | Sequence[Line]) -> ast.Block:
        statements: list[ast.Statement] = []
        for own, _ in by_statement(lines):
            if self._count >= MOST_MISTAKES:
                break
            if refusal := self._if_too_deep(own):
                statements.append(self._broken(own, [refusal]))
                continue
            try:
                statements += _parse_lines(self._source, own)
            except EnvdiffError as mistake:
                statements.append(self._salvaged(own, mistake))
        return tuple(statements)

    def _if_too_deep(self, lines: list[Line]) -> EnvdiffError | None:
        """The checker would refuse it too, but this lets all that reads a tree recurse on its blocks."""
        levels: list[int] = []  # of each open block: each `else if` is inside the `if` before it
        for line in lines:
            depth = line.depth - lines[0].depth
            is_else = line.tokens[0].type == "_ELSE" and depth < len(levels)
            levels[depth:] = [levels[depth] + bool(line.tokens[1:]) if is_else else 1]
            if sum(levels) > limits.NESTING_DEPTH:
                message = f"This is nested more than {limits.NESTING_DEPTH} levels deep. Move part of it to a function."
                return EnvdiffError(message, span_of(self._source, line.tokens[0]))
        return None

    def _salvaged(self, lines: list[Line], mistake: EnvdiffError) -> ast.Statement:
        kinds = [token.type for token in lines[0].tokens if token.type != "_EXPORT"]
        if lines[1:]:
            if kinds[0] in _HOLD_STATEMENTS or {"_EACH", "_FOR"} & {*kinds}:
                return self._by_body(lines)
            if kinds[-1] == "_WITH":
                return self._broken(lines, self._by_row(lines) or [mistake])
        return self._broken(lines, [mistake])

    def _by_body(self, lines: list[Line]) -> ast.Statement:
        """The headers are parsed with a number for a body. An `if` has several."""
        shell: list[Line] = []
        bodies: list[ast.Block] = []
        starts = [number for number, line in enumerate(lines) if line.depth == lines[0].depth]
        for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
            shell.append(lines[start])
            if body := lines[start + 1 : end]:
                span = self._span(body)
                shell.append(Line("", [Token("NUMBER", "0", span.start, end_pos=span.end)], depth=body[0].depth))
                bodies.append(self.block(body))
        try:
            [statement] = _parse_lines(self._source, shell)
        except EnvdiffError as mistake:
            return self._broken(lines, [mistake, *(each for body in bodies for each in mistakes_in(body))])
        remaining = iter(bodies)

        def filled(body: ast.Block) -> ast.Block:
            return next(remaining) if isinstance(body[0], ast.Bare) else (with_bodies(body[0], filled),)

        return with_bodies(statement, filled)

    def _by_row(self, lines: list[Line]) -> list[EnvdiffError]:
        """The mistakes of a table's rows, a file's columns, a tile's items or the cases of a `match`."""
        mistakes: list[EnvdiffError] = []
        for row, _ in by_statement(lines[1:]):
            try:
                _parse_lines(self._source, [lines[0], *row])
            except EnvdiffError as mistake:
                is_in_header = mistake is lines[0].mistake or _start(mistake) < self._span(row).start
                if is_in_header or len(mistakes) >= MOST_MISTAKES:
                    break  # a row may need the others, so only the whole statement can judge its header
                mistakes.append(mistake)
        return mistakes

    def _broken(self, lines: list[Line], mistakes: list[EnvdiffError]) -> ast.Broken:
        self._count += 1
        return ast.Broken(self._span(lines), tuple(sorted(mistakes, key=lambda each: (each.line, each.column))))

    def _span(self, lines: list[Line]) -> Span:
        return span_of(self._source, lines[0].tokens[0]).to(span_of(self._source, lines[-1].tokens[-1]))


def _start(mistake: EnvdiffError) -> int:
    return mistake.span.start if mistake.span else 0


def _parse_interpolation(span: Span) -> ast.Block:
    return _parse_lines(span.source, list(lines_of(span.source, lex(span))))


def _parse_lines(source: Source, lines: Sequence[Line]) -> ast.Block:
    for tokens in (each.tokens for each in lines):
        if tokens[0].type == "_SHOW" and tokens[1:]:  # before the parser stumbles on what such a tile holds
            refuse_tile(tokens[1], span_of(source, tokens[1]))
    parser: Any = lark().parse_interactive("")
    line: list[Token] = []
    token = None
    try:
        for token in with_markers(lines):
            parser.feed_token(token)
            if token:
                line = line if line and line[-1] else []
            line.append(token)
        tree = parser.feed_eof(token)
    except UnexpectedToken as error:
        symbols = {each.name: each.pattern.value for each in lark().terminals if each.pattern.type == "str"}
        expected = parser.accepts()
        starts_a_line = error.token and line and not line[-1] and expected != {"_INDENT"}
        statement = [] if starts_a_line else [each for each in line if each]
        raise bad_token(source, error.token, statement, expected, symbols) from None
    return ToSyntaxTree(source, _parse_interpolation).transform(tree)
