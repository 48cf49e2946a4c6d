"""The name under the cursor. It is read from the text, so that it is found in a half-typed statement too."""

from __future__ import annotations

import re
from typing import NamedTuple

from envdiff.base.errors import Span
from envdiff.base.spelling import NAME, NAME_PART
from envdiff.check.dependencies import Definition, bindings, definitions
from envdiff.interfaces.completion import is_in_prose, last_word
from envdiff.interfaces.lsp.analysis import Cursor
from envdiff.syntax import ast


class Mention(NamedTuple):
    span: Span  # with what qualifies it: `T.X` for a cursor on `X`, and `T` for one on `T`
    text: str
    next_mark: str  # the character after it and any blanks, such as the `(` of a call
    definition: Definition | None  # if this is where the name is defined

    @property
    def reference(self) -> ast.Reference:
        table, _, name = self.text.rpartition(".")
        return ast.Reference(self.span, ast.Name(self.span, table) if table else None, ast.Name(self.span, name))


def mention_at(cursor: Cursor) -> Mention | None:
    rest = re.match(rf"({NAME_PART}*)[^\S\n]*(.?)", cursor.after)
    assert rest
    span = Span(cursor.source, cursor.offset - len(last_word(cursor.before)), cursor.offset + len(rest[1]))
    if not re.fullmatch(rf"{NAME}(\.{NAME})*", span.text) or is_in_prose(cursor.before):
        return None
    statements = [each for each in cursor.path[-1:] if not isinstance(each, ast.Broken | ast.Calendar | ast.Import)]
    defined = [each for statement in statements for each in (*definitions(statement), *bindings(statement))]
    definition = next((each for each in defined if each.span.end == span.end), None)
    is_column = definition and "." in definition.key and "." not in span.text  # in the body of a `read` or a table
    text = definition.key if definition and is_column else span.text
    return Mention(span, text, rest[2], definition)
