"""Where an entry ends, typed or piped. Its text may be unfinished or wrong, so nothing here raises."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lark import Token

from envdiff.base.errors import Source, Span
from envdiff.syntax.highlight import EnvisionLexer
from envdiff.syntax.layout import lines_of
from envdiff.syntax.lexer import UNREADABLE, lex

INDENT = "  "
_AWAIT_MORE = re.compile(r"[-+*/^<>,=]|/\.|[=!<>]=|->|and|or|not|mod|into|if|then|else")
_STATEMENT = re.compile(r"\s*([\w.]+\s*=(?!=)|(table|autodiff|def|const|show|read|write|loop|montecarlo|import)\s)")


class _Line(NamedTuple):
    """A statement's first line, with those that continue it."""

    depth: int
    tokens: list[Token]

    @property
    def opens_block(self) -> bool:
        kinds = [token.type for token in self.tokens]
        if kinds[0] in ("_IF", "_ELSE"):
            return "_THEN" not in kinds
        return kinds[-1] == "_WITH" or kinds[0] in ("_WHERE", "_LOOP", "_SPAN") or bool({"_EACH", "_FOR"} & {*kinds})

    @property
    def awaits_more(self) -> bool:
        kinds = [token.type for token in self.tokens]
        if kinds[-1] != "NAME" and kinds != ["_ELSE"] and _AWAIT_MORE.fullmatch(self.tokens[-1]):
            return True
        return kinds.count("_IF") > kinds.count("_ELSE") and not self.opens_block

    @property
    def returns(self) -> bool:
        return self.tokens[0].type == "_RETURN" and not self.opens_block


class _Outline:
    def __init__(self, text: str) -> None:
        source = Source(text)
        self.tokens = list(lex(Span(source, 0, len(text))))
        # Whether the last line stops half way.
        self.is_open = any(token.type == UNREADABLE and token.startswith("{") for token in self.tokens)
        self.lines = [_Line(line.depth, line.tokens) for line in lines_of(source, self._closed(self.tokens))]
        self.is_open |= bool(self.lines) and self.lines[-1].awaits_more

    def _closed(self, tokens: list[Token]) -> list[Token]:
        """The tokens up to a bracket that is still open."""
        openers: list[int] = []
        for position, token in enumerate(tokens):
            if token in ("(", "[", "[|"):
                openers.append(position)
            elif token in (")", "]", "|]") and openers:
                openers.pop()
        self.is_open |= bool(openers)
        return tokens[: openers[0]] if openers else tokens

    @property
    def is_finished(self) -> bool:
        if self.is_open or not self.lines:
            return not self.is_open
        last = self.lines[-1]
        if last.depth == 0:
            return not last.opens_block
        header = next(line for line in reversed(self.lines) if line.depth == 0)
        return last.returns and last.depth == 1 and header.tokens[0].type not in ("_IF", "_ELSE")


def is_command(text: str) -> bool:
    return re.match(r"\s*:", text) is not None


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _is_inside_long_token(text: str) -> bool:
    """Whether a `/*` comment or a text in triple quotes is still open."""
    if "/*" not in text and '"""' not in text:
        return False
    *_, (_, _, last) = EnvisionLexer().get_tokens_unprocessed(text + "\n")
    return last.startswith(("/*", '"""'))


def is_complete(text: str) -> bool:
    """Whether Enter at the end of this text runs it. An empty line does, so that no mistake can trap the user."""
    last = text.rpartition("\n")[2]
    if is_command(last) and last == text:
        return True
    return not _is_inside_long_token(text) and (not last.strip() or is_command(last) or _Outline(text).is_finished)


def next_indentation(text: str) -> str:
    """What the line after this text starts with."""
    if _is_inside_long_token(text):
        return ""
    outline = _Outline(text)
    if not outline.lines:
        return indentation(text.rpartition("\n")[2])
    last = outline.lines[-1]
    own = indentation(text.split("\n")[(last.tokens[0].line or 1) - 1])
    if outline.is_open or last.opens_block:
        return own + INDENT
    return own.removesuffix(INDENT) if last.returns else own


def _starts_anew(entry: list[str], line: str) -> bool:
    """Whether this line starts a statement of its own, after those of an entry."""
    code = next((each for each in entry if each.strip() and not each.lstrip().startswith("//")), line)
    if not line.strip() or line.lstrip().startswith(("[|", "//")) or len(indentation(line)) > len(indentation(code)):
        return False  # decided without reading the entry again, which may be a table of thousands of rows
    text = "".join(entry)
    if _is_inside_long_token(text):
        return False
    before, after = _Outline(text), _Outline(text + line)
    if before.is_open:
        return _STATEMENT.match(line) is not None
    if not before.lines:
        return bool(before.tokens)  # comments stay with what follows them
    last = after.lines[-1] if after.lines else before.lines[-1]
    if (last.tokens[0].start_pos or 0) < len(text):
        return (last.tokens[-1].start_pos or 0) < len(text) and not line.lstrip().startswith("/*")
    return last.depth == 0 and last.tokens[0].type != "_ELSE"


def split(lines: Iterable[str], by_statement: bool) -> Iterator[tuple[int, str]]:
    """Commands and the code between them, each with the number of its first line."""
    entry: list[str] = []
    start = 1
    for number, line in enumerate(lines, 1):
        commands = is_command(line) and not _is_inside_long_token("".join(entry))
        if entry and (commands or (by_statement and _starts_anew(entry, line))):
            yield start, "".join(entry)
            entry = []
        if not entry and not line.strip():
            continue
        start = start if entry else number
        entry.append(line)
        if commands:
            yield start, entry.pop()
    if entry:
        yield start, "".join(entry)
