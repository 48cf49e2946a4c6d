"""The Pygments lexer for Envision. It colours any text, also a script that is wrong or half typed."""

from __future__ import annotations

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, Whitespace

from envdiff.base.spelling import NAME, NAME_PART
from envdiff.base.values import Type
from envdiff.syntax.keywords import RESERVED

_OPERATORS = ("and", "or", "not", "mod")
_CONSTANTS = ("true", "false")
KEYWORDS = tuple(sorted([*RESERVED, "fail", "group", "order", "pure"]))  # the lexer takes these four for names

_END = rf"(?!{NAME_PART})"


class EnvisionLexer(RegexLexer):  # type: ignore[misc]
    name = "Envision"
    aliases = ["envision"]
    filenames = ["*.nvn"]

    tokens = {
        "root": [
            (r"\s+", Whitespace),
            (r"///.*", Comment.Special),
            (r"//.*", Comment.Single),
            (r"/\*[\s\S]*?(\*/|\Z)", Comment.Multiline),
            (r'"""[\s\S]*?("""|\Z)', String),
            (r'"', String, "text"),
            (rf"[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?([kmb]{_END})?", Number),
            (r"(show)([ \t]+)([a-zA-Z]+)", bygroups(Keyword, Whitespace, Name.Builtin)),
            (rf"(:)([ \t]*)({'|'.join(map(str, Type))}){_END}(?!\()", bygroups(Punctuation, Whitespace, Keyword.Type)),
            (rf"{NAME}(?=:)", Name.Attribute),
            (r"(max|single|whichever)(?=\()", Name.Function),  # the keywords that are also functions
            (words(_OPERATORS, suffix=_END), Operator.Word),
            (words(_CONSTANTS, suffix=_END), Keyword.Constant),
            (words(KEYWORDS, suffix=_END), Keyword),
            (rf"{NAME}(\.{NAME})?(?=\()", Name.Function),
            (rf"({NAME})(\.)({NAME}|\*)", bygroups(Name.Class, Punctuation, Name)),
            (NAME, Name),
            (r"\.\.|->|[=!<>]=|/\.|!~|[-+*/^<>=?~]", Operator),
            (r"[()\[\]{}|,;:.]", Punctuation),
            (r".", Text),
        ],
        "text": [
            (r'\\\{("(\\.|[^"\\\n])*"|[^}"\n])*\}', String.Interpol),
            (r"\\.?", String.Escape),
            (r'[^"\\\n]+', String),
            (r'"|\n', String, "#pop"),
        ],
    }
