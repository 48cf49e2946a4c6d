"""Says what is wrong with a script's text in the user's terms, not the grammar's."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Sequence

from lark import Token

from envdiff.base.errors import EnvdiffError, Source, Span, suggest
from envdiff.syntax import ast
from envdiff.syntax.keywords import STATEMENT_WORDS
from envdiff.syntax.lexer import span_of
from envdiff.syntax.unsupported import refuse_if_unsupported

OPERATORS = {"+", "-", "*", "/", "/.", "^", "==", "!=", "<", "<=", ">", ">=", "and", "or", "mod", "into", "~~", "!~"}
_CHARACTER_HINTS = {
    '"': 'This text is never closed. End it with `"` on the same line, and close each `\\{` with `}`.',
    "“”„«»": 'This is a curly quote, as pasting brings. Text goes between straight quotes: `"`.',
    "'‘’`": 'Text goes between straight double quotes: `"`.',
    "−–—": "This is a typographic dash, as pasting brings. Write a plain minus: `-`.",
    "#": "A comment starts with `//`.",
    "/": "This comment is never closed: a `*/` is missing.",
    "{": "This style is never closed: a `}` is missing.",
    "%": "The remainder is written `a mod b`, and a share as a number, such as 0.2.",
    "&": "Write `and`.",
    "|": "Write `or`. A table's row goes between `[|` and `|]`.",
    "!": "Write `not`, or `!=` for a difference.",
}
_EXPECTED = {
    "_THEN": "`then`",
    "_ELSE": "`else`",
    "_WITH": "`with`",
    "_AS": "`as`",
    "_IN": "`in`",
    "EQUAL": "`=`",
    "RPAR": "`)`",
    "RSQB": "`]`",
    "_NEWLINE": "the end of the line",
}
_WHEN_NEEDS_BRACKETS = "The condition after `when` goes in brackets: `when (condition)`."


def bad_character(unreadable: Span) -> EnvdiffError:
    character = unreadable.text[0]
    hint = next((hint for characters, hint in _CHARACTER_HINTS.items() if character in characters), None)
    name = unicodedata.name(character, "a control character").lower()
    message = hint or f"The character U+{ord(character):04X} ({name}) has no meaning outside text and comments."
    return EnvdiffError(message, Span(unreadable.source, unreadable.start, unreadable.start + 1))


def bad_token(
    source: Source, token: Token, line: Sequence[Token], expected: Collection[str], symbols: dict[str, str]
) -> EnvdiffError:
    """`line` holds the tokens of the statement so far, and `symbols` the spelling of each punctuation mark."""
    span = span_of(source, token)
    table_form = line[line.index("=") + 1 :][:1] if line[:1] == ["table"] and "=" in line else []
    for word in [token] if line[1:2] == ["="] else [*line[:2], *table_form, *line[-1:], token]:
        if word.type == "NAME":
            refuse_if_unsupported(word, span_of(source, word))
    for family, dot, name, bracket in zip(line, line[1:], line[2:], line[3:], strict=False):
        if dot == "." and bracket == "(":  # these take named arguments, one to a line
            refuse_if_unsupported(f"{family}.{name}", span_of(source, family).to(span_of(source, name)), is_called=True)
    if set(expected) == {"_INDENT"}:
        last = span_of(source, line[-1] if line else token)
        return EnvdiffError("A block of indented lines must follow this line.", last)
    if token.type == "_INDENT":
        return EnvdiffError("This line is indented, but the line above opens no block.", span)
    if len(line) == 1 and line[0].type == "NAME" and (nearest := suggest(line[0], STATEMENT_WORDS)):
        case = " Keywords are in lower case." if line[0] != line[0].lower() else ""
        return EnvdiffError(f"No statement starts with `{line[0]}`.{nearest}{case}", span_of(source, line[0]))
    if hint := _hint(token, line):
        return EnvdiffError(hint, span)

    wanted = [word for name, word in _EXPECTED.items() if name in expected]
    if "NUMBER" in expected and "NAME" in expected:
        wanted = ["a value"] if line else ["a statement"]
    elif "NAME" in expected and not wanted:
        wanted = ["a name"]
    elif "NUMBER" in expected and not wanted:
        wanted = ["a number"]
    elif "TEXT" in expected and not wanted:
        wanted = ["a text in quotes"]
    wanted = wanted or sorted(f"`{symbols[name]}`" for name in expected if name in symbols) or ["something else"]
    if token.type in ("_NEWLINE", "_DEDENT", "$END"):
        return EnvdiffError(f"The line ends too soon: expected {' or '.join(wanted)}.", span)
    return EnvdiffError(f"Expected {' or '.join(wanted)}, but found `{token}`.", span)


def _hint(token: Token, line: Sequence[Token]) -> str | None:
    before = line[-1] if line else None
    if token == "=" and len(line) == 1 and line[0].type != "NAME" and line[0].isalpha():
        return f"`{before}` is a keyword, so it cannot name a variable."
    if before is not None and before.type == "WHEN":
        return _WHEN_NEEDS_BRACKETS
    if len(line) == 2 and line[0] == "show" and line[1] != "label":
        return "Expected a text in quotes, as the tile's title."
    if token == "desc":
        return "`desc` follows the key of `order by`, `sort` or `scan`."
    if token == "=" and any(word in ("if", "where", "when") for word in line):
        return "To compare two values, write `==`."
    if token == "*" and before == "*":
        return "A power is written `a^b`."
    if token == "=" and before in ("+", "-", "*", "/"):
        return f"There is no `{before}=`. Write `x = x {before} …`."
    if token in ("if", "not") and before in OPERATORS | {"not"}:
        return f"Put brackets around this `{token}`, since it follows an operator that binds tighter."
    if token == "if" and before is not None:
        return "A choice is written `if condition then a else b`."
    if token == "." and (before is None or before.type != "NAME"):
        return "A number needs digits on both sides of its point, as in `0.5` or `2.0`."
    if token.type in ("_MATCH", "_EACH", "_FOR"):
        return f"`{token}` must come right after `=` or `return`."
    return None


def refuse_open_option(before: ast.Expression, operator: ast.Name, after: ast.Expression) -> None:
    """An option takes one value, so in `sum(x) by k at k - 1` it is the sum that loses 1, which is seldom meant."""
    while isinstance(before, ast.Chain | ast.Unary):
        before = before.operand if isinstance(before, ast.Unary) else before.rest[-1][1]
    if not isinstance(before, ast.Call | ast.Lookup) or not before.qualifiers:
        return
    word, value = before.qualifiers[-1].name, before.qualifiers[-1].value
    if isinstance(value, ast.Tuple) or ")" in operator.span.source.text[value.span.end : operator.span.start]:
        return
    if word.text == "when":
        raise EnvdiffError(_WHEN_NEEDS_BRACKETS, word.span)
    number = value.operand if isinstance(value, ast.Unary) else value
    doubtful = {"at": ("+", "-", "mod"), "default": ("/", "^") if isinstance(number, ast.Literal) else ()}
    if word.text != "desc" and operator.text in doubtful.get(word.text, ("mod",)) and isinstance(after, ast.Literal):
        whole, tail = value.span.to(after.span), operator.span.to(after.span).text
        message = f"`{tail}` would apply to the whole result. Write `{word.text} ({whole.text})`"
        raise EnvdiffError(f"{message}, or else put what comes before `{operator.text}` in brackets.", operator.span)
