"""Which words are keywords. Most are so only where a name would make no sense, so `order` or `limit` can be one."""

from __future__ import annotations

from lark import Token

_KEPT = (
    "and",
    "or",
    "not",
    "mod",
    "by",
    "at",
    "when",
    "default",
    "sort",
    "scan",
    "desc",
    "over",
    "single",
    "whichever",
)
_DROPPED = (
    "if then else into with in as where each for match table autodiff params return def const show read write keep "
    "loop expect span abstract auto small max limit enum penalize export import montecarlo sample process"
)
_TERMINALS = {word: word.upper() for word in _KEPT} | {word: f"_{word.upper()}" for word in _DROPPED.split()}
_TERMINALS |= {"true": "BOOLEAN", "false": "BOOLEAN"}
RESERVED = tuple(_TERMINALS)

_AFTER_A_VALUE = {"at", "when", "default", "sort", "scan", "desc", "abstract", "auto", "small", "max", "over"}
_BEFORE_A_VALUE = {"span", "read", "write", "expect", "limit"}
_OPENING = {"penalize", "export", "import", "montecarlo", "sample"}
_OPERATOR_WORDS = ("mod", "as", "and", "or", "into", "then", "else", "where")
_VALUE_ENDS = {"NAME", "NUMBER", "TEXT", "BOOLEAN", "RPAR", "RSQB", "STYLE", "_ABSTRACT", "_AUTO", "_SMALL"}
_VALUE_ENDS |= {"DESC", "REVERSED"}
_VALUE_STARTS = {"NAME", "NUMBER", "TEXT", "LPAR", "LSQB", "TILDE"}
STATEMENT_WORDS = (
    "table", "autodiff", "params", "return", "def", "const", "show", "read", "write", "keep", "loop", "expect", "span",
    "where", "penalize", "export", "import", "montecarlo", "sample",
)  # fmt: skip
QUALIFIERS = {"by", "at", "when", "default", "sort", "scan", "over"}


def starts_value(token: Token | None) -> bool:
    return token is not None and token.type in _VALUE_STARTS


def mark_keywords(line: list[Token]) -> list[Token]:
    """The tokens of one logical line, with the keywords told from the names."""
    if line[0] == "export" and _opens_statement(line):
        line[0].type = "_EXPORT"
        return [line[0], *mark_keywords(line[1:])]
    marked: list[Token] = []
    levels: list[set[str]] = [set()]  # the kinds of token seen so far on the line, then in each open bracket
    for token, following in zip(line, [*line[1:], None], strict=True):
        if token.type == "NAME" and token in _TERMINALS and _is_keyword(token, following, marked, line):
            token.type = _TERMINALS[token]
            token.type = _role(token.type, marked, levels)
        if _ends_clause_word(token, marked):
            marked[-1].type = f"_{marked[-1].upper()}_{token.upper()}"
            token = marked.pop()
        marked.append(token)
        if token.type in ("LPAR", "LSQB"):
            levels.append(set())
        elif token.type in ("RPAR", "RSQB") and len(levels) > 1:
            closed = levels.pop()
            levels[-1] |= closed & {"SORT", "SCAN"} if token.type == "RPAR" else set()
        elif token.type == "COMMA":
            levels[-1] -= {"SORT", "SCAN"}
        levels[-1].add(token.type)
    return marked


def _role(kind: str, earlier: list[Token], levels: list[set[str]]) -> str:
    """`scan`, `when` and `desc` belong either to an aggregator or to the statement around it."""
    seen = levels[-1]
    heads_walk = bool(seen & {"_EACH", "_FOR"})
    if kind == "SCAN" and heads_walk:
        return "_SCAN"
    if kind == "WHEN" and heads_walk and ("_SCAN" in seen or earlier[-1].type not in ("RPAR", "RSQB")):
        return "_WHEN"
    if kind == "DESC" and seen & {"SORT", "SCAN"} and not seen & {"_ORDER_BY", "_SCAN"}:
        return "REVERSED"
    return kind


def _ends_clause_word(token: Token, earlier: list[Token]) -> bool:
    """Whether this is the second word of `group by`, `order by` or `group into`."""
    if not earlier or earlier[-2:-1] == ["."]:
        return False
    if token.type == "_INTO" and earlier[-1] == "group":
        return len(earlier) == 1 or earlier[-2].type in _VALUE_ENDS
    return token.type == "BY" and earlier[-1] in ("group", "order")


def _opens_statement(line: list[Token]) -> bool:
    word, following, third = [*line, Token("", ""), Token("", "")][:3]
    if word == "penalize" and following == "-":  # as a sign, not a subtraction
        return word.end_pos != following.start_pos and following.end_pos == third.start_pos
    starts = starts_value(following) if word in ("penalize", "montecarlo") else following.type in ("NAME", "TEXT")
    return starts and following not in _OPERATOR_WORDS


def _is_keyword(word: Token, following: Token | None, earlier: list[Token], line: list[Token]) -> bool:
    before = earlier[-1] if earlier else None
    is_before_name = following is not None and following.type == "NAME"
    if before == "." or following == ":":
        return False
    if word == "process":
        return earlier == ["def"] and is_before_name
    if before is not None and before.type == "_AS" or earlier[:1] == ["def"] and "(" not in earlier:
        return False
    follows_value = before is not None and before.type in _VALUE_ENDS and earlier[-2:-1] != ["show"]
    if word in _AFTER_A_VALUE:
        return follows_value
    if word in _OPENING:
        return before is None and _opens_statement(line)
    if word in ("single", "whichever"):
        return before == "=" and following == "by" and line[0] == "table"
    if word == "enum":
        return following == "<<" or (before == "table" and is_before_name)
    if word in _BEFORE_A_VALUE:
        is_placed = before is None or before == "keep" or follows_value
        return is_placed and starts_value(following) and following not in _OPERATOR_WORDS
    return before != "show"
