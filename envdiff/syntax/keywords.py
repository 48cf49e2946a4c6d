"""Which words are keywords. Most are so only where a name would make no sense, so `order` or `limit` can be one."""

from __future__ import annotations

from lark import Token

_KEPT = ("and", "or", "not", "mod", "by", "at", "when", "default", "sort", "scan", "desc")
_DROPPED = (
    "if then else into with in as where each for match table autodiff params return def const show read write keep "
    "loop expect span abstract auto small max limit enum"
)
_TERMINALS = {word: word.upper() for word in _KEPT} | {word: f"_{word.upper()}" for word in _DROPPED.split()}
_TERMINALS |= {"true": "BOOLEAN", "false": "BOOLEAN"}

_AFTER_A_VALUE = {"at", "when", "default", "sort", "scan", "desc", "abstract", "auto", "small", "max"}
_BEFORE_A_VALUE = {"span", "read", "write", "expect", "limit", "enum"}
_VALUE_ENDS = {"NAME", "NUMBER", "TEXT", "BOOLEAN", "RPAR", "RSQB", "STYLE", "_ABSTRACT", "_AUTO", "_SMALL"}
_VALUE_ENDS |= {"DESC", "REVERSED"}
_VALUE_STARTS = {"NAME", "NUMBER", "TEXT", "LPAR", "LSQB"}
STATEMENT_WORDS = (
    "table", "autodiff", "params", "return", "def", "const", "show", "read", "write", "keep", "loop", "expect", "span",
    "where",
)  # fmt: skip
QUALIFIERS = {"by", "at", "when", "default", "sort", "scan"}


def starts_value(token: Token | None) -> bool:
    return token is not None and token.type in _VALUE_STARTS


def mark_keywords(line: list[Token]) -> list[Token]:
    """The tokens of one logical line, with the keywords told from the names."""
    marked: list[Token] = []
    depth, kinds = 0, set[str]()
    for token, following in zip(line, [*line[1:], None], strict=True):
        before = marked[-1] if marked else None
        depth += (token.type == "LPAR") - (token.type == "RPAR")
        if token.type == "NAME" and token in _TERMINALS and _is_keyword(token, before, following, marked):
            token.type = _TERMINALS[token]
        if token.type == "SCAN" and depth == 0 and kinds & {"_EACH", "_FOR"}:
            token.type = "_OVER"
        if token.type == "DESC" and kinds & {"SORT", "SCAN"} and (depth or not kinds & {"_ORDER_BY", "_OVER"}):
            token.type = "REVERSED"  # an aggregator's option, not the end of an `order by` or `each`
        if token.type == "BY" and before in ("group", "order") and (len(marked) < 2 or marked[-2] != "."):
            marked[-1].type = f"_{before.upper()}_BY"
        else:
            marked.append(token)
        kinds.add(marked[-1].type)
    return marked


def _is_keyword(word: Token, before: Token | None, following: Token | None, earlier: list[Token]) -> bool:
    if before == "." or following == ":":
        return False
    if before is not None and before.type == "_AS" or earlier[:1] == ["def"] and "(" not in earlier:
        return False
    follows_value = before is not None and before.type in _VALUE_ENDS
    if word in _AFTER_A_VALUE:
        return follows_value
    if word == "enum":
        return before == "table" and following is not None and following.type == "NAME"
    if word in _BEFORE_A_VALUE:
        is_operator = following in ("mod", "as", "and", "or", "into", "then", "else")
        return (before is None or before == "keep" or follows_value) and starts_value(following) and not is_operator
    return before != "show"
