"""An error in the terminal: its cause, its place, and the line of the script with carets under the fault."""

from __future__ import annotations

import re

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from envdiff.base.errors import MOST_MISTAKES, EnvdiffError, Span
from envdiff.display.printing import literal, printable, put_line

_GUTTER, _FAULT = "bold blue", "bold red"
_CUT = "..."
_NARROWEST_WINDOW = 30


def draw_error(error: EnvdiffError, console: Console) -> None:
    for mistake in (error, *error.others):
        _draw_mistake(mistake, console)
        if error.others:
            put_line(console, Text())
    if error.others:
        count = 1 + len(error.others)
        put_line(console, Text(f"{count} mistakes{', and the search stopped there' * (count >= MOST_MISTAKES)}."))


def _draw_mistake(error: EnvdiffError, console: Console) -> None:
    message = literal(error.message, console)
    message.highlight_regex(re.compile("`[^`\n]+`"), "bold")
    put_line(console, Text.assemble(("error", _FAULT), ": ", message))
    if error.span is None:
        return
    margin = " " * len(str(error.line))
    room = max(console.width - len(margin) - len(" | "), _NARROWEST_WINDOW)
    before, fault, after = _window(error.span, room, console.encoding)
    place = printable(f"{error.file}:{error.line}:{error.column}", console.encoding)
    carets = " " * cell_len(before) + "^" * max(cell_len(fault), 1)
    put_line(console, Text.assemble((f"{margin}--> ", _GUTTER), place))
    put_line(console, Text(f"{margin} |", _GUTTER))
    put_line(console, Text.assemble((f"{error.line} | ", _GUTTER), _highlighted(before + fault + after, console)))
    put_line(console, Text.assemble((f"{margin} | ", _GUTTER), (carets, _FAULT)))


def _window(span: Span, room: int, encoding: str) -> tuple[str, str, str]:
    """What precedes the fault, the fault and what follows it, as they will be printed, on `room` cells."""
    line, start = span.line_text.removesuffix("\r"), span.column - 1
    end = start + span.end - span.start
    parts = line[:start][-2 * room :], line[start:end][: 2 * room], line[end:][: 2 * room]
    before, fault, after = (printable(part.replace("\t", "    "), encoding) for part in parts)
    if cell_len(before + fault + after) <= room:
        return before, fault, after
    before = _clipped(before[::-1], max(room // 3, room - cell_len(fault + after)))[::-1]
    left = room - cell_len(before)
    if cell_len(fault) > left - len(_CUT):
        return before, _clipped(fault + after, left), ""
    return before, fault, _clipped(after, left - cell_len(fault))


def _clipped(text: str, room: int) -> str:
    if cell_len(text) <= room:
        return text
    while cell_len(text) > room - len(_CUT):
        text = text[:-1]
    return text + _CUT


def _highlighted(code: str, console: Console) -> Text:
    if console.color_system is None:
        return Text(code)
    from rich.syntax import Syntax

    from envdiff.syntax.highlight import EnvisionLexer

    theme = Syntax.get_theme("ansi_dark")
    tokens = EnvisionLexer().get_tokens_unprocessed(code)
    return Text.assemble(*((text, theme.get_style_for_token(token)) for _, token, text in tokens))
