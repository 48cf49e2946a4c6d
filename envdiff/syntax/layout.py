"""Finds where statements and blocks end, from line breaks and indentation.

Any text has a layout. A mistake is noted on its line, so that the lines after it can still be read.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

from lark import Token

from envdiff.base.errors import EnvdiffError, Source
from envdiff.syntax.keywords import QUALIFIERS, STATEMENT_WORDS, mark_keywords, starts_value
from envdiff.syntax.lexer import UNREADABLE, span_of
from envdiff.syntax.mistakes import OPERATORS, bad_character

_CLOSERS = {"(": ")", "[": "]", "[|": "|]"}
_AWAIT_MORE = OPERATORS | {",", "=", "->", "not", "if", "then"}
_STATEMENT_STARTS = {f"_{word.upper()}" for word in STATEMENT_WORDS}
_INDENTATION = re.compile(r"[^\S\n]*")
# What no expression holds, so that it starts a statement even if the line above is unfinished.
_ASSIGNMENT = re.compile(r"[^\W\d][\w.]*[^\S\n]*=(?!=)")
_OTHER_STATEMENT = re.compile(
    r"(table|autodiff|params|return|def|const|show|keep|loop)\b(?!\s*:)|(read|import)[^\S\n]*\"|montecarlo[^\S\n]+\d"
    r"|write[^\S\n]+\w+[^\S\n]+as\b|(export|expect|sample|span)[^\S\n]+[\w.]+[^\S\n]*=(?!=)|export[^\S\n]+(def|const)\b"
)


@dataclass(eq=False, repr=False)
class Line:
    """A statement's first line, with those that continue it."""

    indent: str
    tokens: list[Token] = field(default_factory=list)
    mistake: EnvdiffError | None = None
    depth: int = 0  # the number of blocks around it

    def fail(self, mistake: EnvdiffError) -> None:
        self.mistake = self.mistake or mistake


@dataclass(eq=False, repr=False)
class _OpenBlock:
    indent: str
    holds: Callable[[list[Token]], bool] | None = (
        None  # for a block without indentation: whether a line is still its own
    )
    has_returned: bool = False
    branches_return: bool = False  # whether all the branches so far of its latest `if` do
    is_in_last_branch: bool = False
    strays: set[str] = field(default_factory=set)  # wrong indentations just reported, which pass for its own

    def note(self, line: list[Token]) -> None:
        self.has_returned = line[0].type == "_RETURN"
        self.branches_return = line[0].type == "_IF" or (line[0].type == "_ELSE" and self.branches_return)
        self.is_in_last_branch = line[0].type == "_ELSE" and len(line) == 1

    def note_end_of(self, inner: _OpenBlock) -> None:
        self.branches_return &= inner.has_returned
        self.has_returned |= self.branches_return and self.is_in_last_branch


def _logical_lines(source: Source, tokens: Iterable[Token]) -> Iterator[Line]:
    line = Line("")
    brackets: list[Token] = []
    open_thens = 0
    for token, following in pairwise(chain(tokens, [None])):
        assert token is not None
        if not line.tokens:
            line.indent = _indentation(source, token)
        elif token.line != line.tokens[-1].end_line:
            indent = _indentation(source, token)
            goes_on = brackets or _continues(line.tokens, token, following, len(indent) > len(line.indent), open_thens)
            if not goes_on or _starts_statement(source, token, line.tokens, bool(brackets)):
                yield _ended(source, line, brackets)
                line, brackets, open_thens = Line(indent), [], 0
        word = token.value
        if word in ("then", "else") and line.tokens[-1:] != ["."]:
            open_thens += 1 if word == "then" else -1
        line.tokens.append(token)
        if token.type == UNREADABLE:
            line.fail(bad_character(span_of(source, token)))
        elif word in _CLOSERS:
            brackets.append(token)
        elif word in _CLOSERS.values():
            if not brackets:
                line.fail(EnvdiffError(f"This `{word}` has no opening bracket.", span_of(source, token)))
            elif _CLOSERS[opener := brackets.pop()] != word:
                line.fail(_never_closed(source, opener))
    if line.tokens:
        yield _ended(source, line, brackets)


def _ended(source: Source, line: Line, open_brackets: list[Token]) -> Line:
    if open_brackets:
        line.fail(_never_closed(source, open_brackets[-1]))
    line.tokens = mark_keywords(line.tokens)
    return line


def _never_closed(source: Source, opener: Token) -> EnvdiffError:
    return EnvdiffError(f"This bracket is never closed: a `{_CLOSERS[opener]}` is missing.", span_of(source, opener))


def _starts_statement(source: Source, token: Token, line: list[Token], is_in_brackets: bool) -> bool:
    last, start = line[-1], token.start_pos or 0
    if last == ".":
        return False
    takes_a_name = last == "over" or (last == "," and not is_in_brackets and line[0] != "show")
    return bool(
        _OTHER_STATEMENT.match(source.text, start) or not takes_a_name and _ASSIGNMENT.match(source.text, start)
    )


def _indentation(source: Source, token: Token) -> str:
    blanks = _INDENTATION.match(source.text, source.text.rfind("\n", 0, token.start_pos) + 1)
    assert blanks
    return re.sub(r"[^\t]", " ", blanks.group())


def _continues(line: list[Token], token: Token, following: Token | None, is_deeper: bool, open_thens: int) -> bool:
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


def lines_of(source: Source, tokens: Iterable[Token]) -> Iterator[Line]:
    blocks: list[_OpenBlock] = []
    header: list[Token] = []
    for line in _logical_lines(source, tokens):
        indent = blocks[-1].indent if blocks and line.indent in blocks[-1].strays else line.indent
        if not blocks or (indent != blocks[-1].indent and indent.startswith(blocks[-1].indent)):
            blocks.append(_OpenBlock(indent))
        elif indent == blocks[-1].indent and (holds := _flush_left_rule(header)) and holds(line.tokens):
            blocks.append(_OpenBlock(indent, holds))
        elif any(indent == block.indent for block in blocks):
            while len(blocks) > 1 and _ends(blocks[-1], indent, line.tokens):
                ended = blocks.pop()
                blocks[-1].note_end_of(ended)
        else:
            cause = "mixes tabs and spaces" if {*indent, *blocks[-1].indent} > {"\t"} else "matches no line above"
            line.fail(EnvdiffError(f"The indentation of this line {cause}.", span_of(source, line.tokens[0])))
            if blocks[0].indent.startswith(indent):  # it is the script's first line that strays
                blocks = [_OpenBlock(indent)]
            else:
                blocks[-1].strays.add(indent)
        if line.indent == blocks[-1].indent:
            blocks[-1].strays.clear()
        blocks[-1].note(line.tokens)
        line.depth, header = len(blocks) - 1, line.tokens
        yield line


def by_statement(lines: Iterable[Line]) -> Iterator[tuple[list[Line], Line | None]]:
    """The lines of each statement, with those of its blocks, and the line that shows it has ended."""
    own: list[Line] = []
    for line in lines:
        if own and line.depth == own[0].depth and not (line.tokens[0].type == "_ELSE" and own[1:]):
            yield own, line
            own = []
        own.append(line)
    if own:
        yield own, None


def with_markers(lines: Sequence[Line]) -> Iterator[Token]:
    """The tokens, with `_NEWLINE`, `_INDENT` and `_DEDENT` among them, up to the first mistake."""
    for line, following in zip(lines, [*lines[1:], *lines[:1]], strict=True):
        if line.mistake:
            raise line.mistake
        yield from line.tokens
        yield _marker("_NEWLINE", line.tokens[-1])
        if following.depth > line.depth:
            yield _marker("_INDENT", following.tokens[0])
        for _ in range(line.depth - following.depth):
            yield _marker("_DEDENT", line.tokens[-1])


def _marker(kind: str, place: Token) -> Token:
    return Token.new_borrow_pos(kind, "", place)


def _ends(block: _OpenBlock, indent: str, line: list[Token]) -> bool:
    if indent != block.indent:
        return block.indent.startswith(indent)
    return block.holds is not None and (block.has_returned or not block.holds(line))


def _flush_left_rule(header: list[Token]) -> Callable[[list[Token]], bool] | None:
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
