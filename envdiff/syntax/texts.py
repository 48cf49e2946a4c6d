"""What is inside quotes and braces: escapes, interpolations and styles."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable

from envdiff.base.errors import EnvdiffError, Span
from envdiff.syntax import ast

_QUOTED = r'"(?:\\.|[^"\\\n])*"'
_ESCAPE = re.compile(rf'\\\{{((?:{_QUOTED}|\[[^\]\n]*\]|[^}}":\n])*+)(?::([^}}\n]*))?\}}|\\([\s\S])')
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_STYLE_RULE = re.compile(rf"(\w+)\s*:\s*({_QUOTED}|[^;\n}}]*)")


def text_literal(span: Span, parse: Callable[[Span], ast.Block]) -> ast.Literal | ast.Interpolation:
    """In triple quotes a backslash is itself, unless it opens an interpolation."""
    is_long = span.text.startswith('"""')
    quotes = 3 if is_long else 1
    text, position, end = span.source.text, span.start + quotes, span.end - quotes
    pieces, holes = [""], []
    for escape in _ESCAPE.finditer(text, position, end):
        pieces[-1] += text[position : escape.start()]
        position, whole = escape.end(), Span(span.source, *escape.span())
        if escape[3] is None:
            match parse(Span(span.source, *escape.span(1))):
                case [ast.Bare(value=value)]:
                    holes.append((value, escape[2]))
                    pieces.append("")
                case _:
                    raise EnvdiffError("`\\{…}` must hold one expression.", whole)
        elif is_long or escape[3] in _ESCAPED:
            pieces[-1] += escape[0] if is_long else _ESCAPED[escape[3]]
        else:
            raise EnvdiffError(f"`{escape[0]}` is not an escape. Write `\\\\` for a backslash.", whole)
    pieces[-1] += text[position:end]
    if is_long and "\0" not in span.text:
        pieces = textwrap.dedent("\0".join(pieces)).strip("\n").split("\0")
    if not holes:
        return ast.Literal(span, pieces[0])
    parts: list[tuple[ast.Expression, str | None]] = [(ast.Literal(span, pieces[0]), None)]
    for hole, piece in zip(holes, pieces[1:], strict=True):
        parts += [hole, (ast.Literal(span, piece), None)]
    return ast.Interpolation(span, tuple(parts))


def style_rules(style: str | None) -> dict[str, str]:
    return {name.lower(): value.strip().strip('"') for name, value in _STYLE_RULE.findall(style or "")}
