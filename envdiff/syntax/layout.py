"""Finds where statements and blocks end, from line breaks and indentation."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lark import Token

from envdiff.base.errors import EnvdiffError, Source, Span
from envdiff.syntax.keywords import QUALIFIERS, STATEMENT_WORDS, mark_keywords, starts_value
from envdiff.syntax.unsupported import refuse_tile

_CLOSERS = {"(": ")", "[": "]", "[|": "|]"}
OPERATORS = {"+", "-", "*", "/", "/.", "^", "==", "!=", "<", "<=", ">", ">=", "and", "or", "mod", "into", "~~", "!~"}
_AWAIT_MORE = OPERATORS | {",", "=", "->", "not", "if", "then"}
_STATEMENT_STARTS = {f"_{word.upper()}" for word in STATEMENT_WORDS}
_INDENTATION = re.compile(r"[^\S\n]*")

Line = list[Token]


@dataclass(eq=False, repr=False)
class _OpenBlock:
    indent: str
    holds: Callable[[Line], bool] | None = None  # for a block without indentation: whether a line is still its own
    has_returned: bool = False
    branches_return: bool = False  # whether all the branches so far of its latest `if` do
    is_in_last_branch: bool = False

    def note(self, line: Line) -> None:
        self.has_returned = line[0].type == "_RETURN"
        self.branches_return = line[0].type == "_IF" or (line[0].type == "_ELSE" and self.branches_return)
        self.is_in_last_branch = line[0].type == "_ELSE" and len(line) == 1

    def note_end_of(self, inner: _OpenBlock) -> None:
        self.branches_return &= inner.has_returned
        self.has_returned |= self.branches_return and self.is_in_last_branch


def span_of(source: Source, token: Token) -> Span:
    return Span(source, token.start_pos or 0, token.end_pos or 0)


def logical_lines(source: Source, tokens: Sequence[Token]) -> Iterator[tuple[str, Line]]:
    """Each statement's first line with those that continue it, and its indentation."""
    line: Line = []
    indent = ""
    brackets: list[Token] = []
    open_thens = 0
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        if not line or (not brackets and token.line != line[-1].end_line):
            own = _indentation(source, token)
            if line and not _continues(line, token, following, len(own) > len(indent), open_thens):
                yield indent, mark_keywords(line)
                line, open_thens = [], 0
            indent = indent if line else own
        if token in ("then", "else") and line[-1:] != ["."]:
            open_thens += 1 if token == "then" else -1
        line.append(token)
        if token in _CLOSERS:
            brackets.append(token)
        elif token in _CLOSERS.values():
            if not brackets:
                raise EnvdiffError(f"This `{token}` has no opening bracket.", span_of(source, token))
            if _CLOSERS[brackets[-1]] != token:
                break
            brackets.pop()
    if brackets:
        opener = brackets[-1]
        raise EnvdiffError(f"This bracket is never closed: a `{_CLOSERS[opener]}` is missing.", span_of(source, opener))
    if line:
        yield indent, mark_keywords(line)


def _indentation(source: Source, token: Token) -> str:
    blanks = _INDENTATION.match(source.text, source.text.rfind("\n", 0, token.start_pos) + 1)
    assert blanks
    return re.sub(r"[^\t]", " ", blanks.group())


def _continues(line: Line, token: Token, following: Token | None, is_deeper: bool, open_thens: int) -> bool:
    last = "name" if line[-2:-1] == ["."] else line[-1]
    if last in _AWAIT_MORE or token == "then" or (last == "else" and open_thens >= 0):
        return True
    if token == "else":
        return open_thens > 0
    if not is_deeper or last == "with":
        return False
    if line[0] in ("autodiff", "write") and (token == "with" or following == ":"):
        return True
    if line[0] == "show" and (token == "limit" or following in ("by", "into", ":")):
        return True
    return token in OPERATORS or (token in QUALIFIERS and (starts_value(following) or following == "-"))


def with_layout(source: Source, tokens: Sequence[Token]) -> Iterator[Token]:
    """The tokens, with `_NEWLINE`, `_INDENT` and `_DEDENT` among them."""
    blocks: list[_OpenBlock] = []
    header: Line = []
    for indent, line in logical_lines(source, tokens):
        if line[0].type == "_SHOW" and line[1:]:  # before the parser stumbles on what such a tile holds
            refuse_tile(line[1], span_of(source, line[1]))
        if not blocks:
            blocks.append(_OpenBlock(indent))
        elif indent != blocks[-1].indent and indent.startswith(blocks[-1].indent):
            blocks.append(_OpenBlock(indent))
            yield _marker("_INDENT", line[0])
        elif indent == blocks[-1].indent and (holds := _flush_left_rule(header)) and holds(line):
            blocks.append(_OpenBlock(indent, holds))
            yield _marker("_INDENT", line[0])
        else:
            while len(blocks) > 1 and _ends(blocks[-1], indent, line):
                ended = blocks.pop()
                blocks[-1].note_end_of(ended)
                yield _marker("_DEDENT", header[-1])
            if indent != blocks[-1].indent:
                cause = "mixes tabs and spaces" if {*indent, *blocks[-1].indent} > {"\t"} else "matches no line above"
                raise EnvdiffError(f"The indentation of this line {cause}.", span_of(source, line[0]))
        blocks[-1].note(line)
        yield from line
        yield _marker("_NEWLINE", line[-1])
        header = line
    for _ in blocks[1:]:
        yield _marker("_DEDENT", header[-1])


def _marker(kind: str, place: Token) -> Token:
    return Token.new_borrow_pos(kind, "", place)


def _ends(block: _OpenBlock, indent: str, line: Line) -> bool:
    if indent != block.indent:
        return block.indent.startswith(indent)
    return block.holds is not None and (block.has_returned or not block.holds(line))


def _flush_left_rule(header: Line) -> Callable[[Line], bool] | None:
    """For a header whose body may have lost its indentation, what the body's lines look like."""
    header = header[1:] if header[0].type == "_EXPORT" else header
    kinds = {token.type for token in header[1:]}
    if kinds & {"_EACH", "_FOR"}:  # as a value: a statement has no `return` to end it
        return lambda line: True
    if header[-1].type != "_WITH":
        return None
    if "_MATCH" in kinds:
        return lambda line: "->" in line
    return {
        "_AUTODIFF": lambda line: True,
        "_DEF": lambda line: True,
        "_TABLE": lambda line: line[0] == "[|",
        "_READ": lambda line: ":" in line and line[0].type not in _STATEMENT_STARTS,
        "_SHOW": lambda line: "=" not in line and line[0].type not in _STATEMENT_STARTS,
    }.get(header[0].type)
