"""Runs Lark on a script."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

from lark import Lark, Token
from lark.exceptions import UnexpectedCharacters, UnexpectedToken

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Source, Span
from envdiff.syntax import ast
from envdiff.syntax.layout import with_layout
from envdiff.syntax.mistakes import bad_character, bad_token
from envdiff.syntax.transformer import ToSyntaxTree

_HERE = Path(__file__).parent


def grammar_text() -> str:
    installed, in_checkout = _HERE / "envision.lark", _HERE.parents[1] / "grammar" / "envision.lark"
    return (installed if installed.exists() else in_checkout).read_text("utf-8")


@functools.cache
def _lark() -> Lark:
    build = functools.partial(Lark, grammar_text(), parser="lalr", lexer="basic", propagate_positions=True)
    # Lark's own cache is a pickle in the shared temporary folder, where another user could plant one.
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "envdiff"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return build(cache=str(folder / "grammar.pickle"))
    return build()


def source_of(text: str, name: str) -> Source:
    return Source(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), name)


def parse(source: Source) -> ast.Block:
    if len(source.text) > limits.SCRIPT_CHARACTERS:
        message = (
            f"The script is longer than {limits.SCRIPT_CHARACTERS:,} characters. Put its data in a file to `read`."
        )
        raise EnvdiffError(message, Span(source, 0, 0))
    return _parse(Span(source, 0, len(source.text)))


def tokens_of(span: Span) -> list[Token]:
    lexer: Any = _lark().parse_interactive(span.text).lexer_thread
    try:
        tokens = list(lexer.lex(None))
    except UnexpectedCharacters as error:
        raise bad_character(span.source, span.start + (error.pos_in_stream or 0)) from None
    for token in tokens if span.start else ():
        token.start_pos += span.start
        token.end_pos += span.start
    return tokens


def _parse(span: Span) -> ast.Block:
    """Parses a whole script, or the expression inside a text's `\\{…}`."""
    source = span.source
    parser: Any = _lark().parse_interactive("")
    line: list[Token] = []
    token = Token("$END", "", span.start, end_pos=span.start)
    try:
        for token in with_layout(source, tokens_of(span)):
            parser.feed_token(token)
            if token:
                line = line if line and line[-1] else []
            line.append(token)
        tree = parser.feed_eof(token)
    except UnexpectedToken as error:
        symbols = {each.name: each.pattern.value for each in _lark().terminals if each.pattern.type == "str"}
        expected = parser.accepts()
        starts_a_line = error.token and line and not line[-1] and expected != {"_INDENT"}
        statement = [] if starts_a_line else [each for each in line if each]
        raise bad_token(source, error.token, statement, expected, symbols) from None
    return ToSyntaxTree(source, _parse).transform(tree)
