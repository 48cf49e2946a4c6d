"""The TextMate grammar that colours Envision in VS Code, made from the language's own words.

`python -m envdiff.interfaces.lsp.textmate` writes it again.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from envdiff.base.values import Type
from envdiff.syntax.highlight import KEYWORDS

_NAME = r"[^\W\d]\w*"


def _any_of(words: Iterable[str]) -> str:
    return rf"\b({'|'.join(words)})\b"


def _rule(scope: str, pattern: str) -> dict[str, Any]:
    return {"name": f"{scope}.envision", "match": pattern}


def _between(scope: str, begin: str, end: str, *inside: dict[str, Any]) -> dict[str, Any]:
    return {"name": f"{scope}.envision", "begin": begin, "end": end, "patterns": inside}


def _parts(pattern: str, *scopes: str) -> dict[str, Any]:
    return {"match": pattern, "captures": {str(n): {"name": f"{scope}.envision"} for n, scope in enumerate(scopes, 1)}}


def grammar() -> dict[str, Any]:
    interpolation = _rule("variable.interpolation", r'\\\{("(\\.|[^"\\])*"|[^}"])*\}')
    patterns = [
        _rule("comment.line.double-slash", "//.*"),
        _between("comment.block", r"/\*", r"\*/"),
        _between("string.quoted.triple", '"""', '"""', interpolation),
        _between("string.quoted.double", '"', '"|$', interpolation, _rule("constant.character.escape", r"\\.")),
        _rule("constant.numeric", r"\b[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?[kmb]?\b"),
        _parts(r"\b(show)[ \t]+([a-zA-Z]+)", "keyword.control", "support.type"),
        _parts(rf":[ \t]*{_any_of(map(str, Type))}(?!\()", "storage.type"),
        _rule("variable.parameter", rf"\b{_NAME}(?=:)"),
        _rule("entity.name.function", r"\b(max|single|whichever)(?=\()"),
        _rule("constant.language", _any_of(("true", "false"))),
        _rule("keyword.control", _any_of(KEYWORDS)),
        _rule("entity.name.function", rf"\b{_NAME}(\.{_NAME})?(?=\()"),
        _parts(rf"\b({_NAME})\.({_NAME}|\*)", "entity.name.type", "variable.other"),
        _rule("keyword.operator", r"\.\.|->|[=!<>]=|/\.|!~|[-+*/^<>=?~]"),
    ]
    return {"name": "Envision", "scopeName": "source.envision", "patterns": patterns}


def text() -> str:
    return json.dumps(grammar(), indent=2) + "\n"


if __name__ == "__main__":
    Path(__file__).parents[3].joinpath("editors", "vscode", "envision.tmLanguage.json").write_text(text(), "utf-8")
