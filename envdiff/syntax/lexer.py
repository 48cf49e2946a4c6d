"""Loads the grammar, and splits text into its tokens."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lark import Lark, Token
from lark.exceptions import UnexpectedCharacters
from lark.lexer import LexerState, LineCounter
from lark.utils import TextSlice

from envdiff.base.errors import Source, Span

UNREADABLE = "UNREADABLE"  # the type of a token that the grammar does not have
# A comment or a text that is not closed takes with it what it was meant to hold.
_UNREADABLE = re.compile(r"""/\*[\s\S]*|(?<="")"[\s\S]*|["“„«'‘`#{].*|.""")
_HERE = Path(__file__).parent


def grammar_text() -> str:
    installed, in_checkout = _HERE / "envision.lark", _HERE.parents[1] / "grammar" / "envision.lark"
    return (installed if installed.exists() else in_checkout).read_text("utf-8")


@functools.cache
def lark() -> Lark:
    build = functools.partial(Lark, grammar_text(), parser="lalr", lexer="basic", propagate_positions=True)
    # Lark's own cache is a pickle in the shared temporary folder, where another user could plant one.
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "envdiff"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return build(cache=str(folder / "grammar.pickle"))
    return build()


def span_of(source: Source, token: Token) -> Span:
    return Span(source, token.start_pos or 0, token.end_pos or 0)


def lex(span: Span) -> Iterator[Token]:
    """The tokens' positions are those in the whole source, and their lines count from the span's first."""
    text, place = span.source.text, LineCounter("\n")  # type: ignore[no-untyped-call]
    place.char_pos = span.start
    state = LexerState(TextSlice(text, span.start, span.end), place)
    frontend: Any = lark().parser
    while True:
        try:
            yield from frontend.lexer.lex(state, None)
            return
        except UnexpectedCharacters:
            start, line = place.char_pos, place.line
        unreadable = _UNREADABLE.match(text, start, span.end)
        assert unreadable
        place.feed(unreadable[0])
        yield Token(UNREADABLE, unreadable[0], start, line, place.column, place.line, place.column, place.char_pos)
