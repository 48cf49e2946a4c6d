"""Reads one entry from a terminal: editing, colours, indentation and history."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, has_focus, has_selection, is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.search import accept_search
from prompt_toolkit.styles import Style

from envdiff.check.scope import Schema
from envdiff.interfaces.repl.completion import Names
from envdiff.interfaces.repl.entries import INDENT, indentation, is_complete, next_indentation
from envdiff.syntax.highlight import EnvisionLexer

_PROMPT = "envdiff> "
# The terminal's own palette, which suits its background whatever that is.
_COLORS = {
    "prompt": "ansigreen bold",
    "margin": "ansibrightblack",
    "pygments.keyword": "ansiblue bold",
    "pygments.operator.word": "ansiblue bold",
    "pygments.name.builtin": "ansicyan",
    "pygments.name.function": "ansicyan",
    "pygments.name.attribute": "ansicyan",
    "pygments.name.class": "ansigreen",
    "pygments.literal.number": "ansimagenta",
    "pygments.literal.string": "ansiyellow",
    "pygments.comment": "ansibrightblack italic",
}


class _History(FileHistory):
    """A file that fails costs the history, not the session."""

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return []

    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):
            super().store_string(string)


def _history() -> History:
    with suppress(OSError, RuntimeError):
        file = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "envdiff" / "history"
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(file, os.O_CREAT | os.O_RDONLY, 0o600))
        return _History(file)
    return InMemoryHistory()


class Prompt:
    def __init__(self, schema: Callable[[], Schema]) -> None:
        self._just_indented: str | None = None  # the text as it was after the last automatic indentation
        self._session: PromptSession[str] = PromptSession(
            [("class:prompt", _PROMPT)],
            multiline=True,
            prompt_continuation=lambda width, line, wraps: [("class:margin", _margin(width, line, wraps))],
            lexer=PygmentsLexer(EnvisionLexer),
            style=Style.from_dict(_COLORS),
            include_default_pygments_style=False,
            completer=Names(schema),
            complete_while_typing=False,
            history=_history(),
            key_bindings=self._bindings(),
            enable_suspend=True,
        )

    def read(self) -> str:
        """Raises EOFError at Ctrl-D. Ctrl-C drops what was typed."""
        try:
            return self._session.prompt()
        except KeyboardInterrupt:
            return ""

    def _bindings(self) -> KeyBindings:
        keys, editing = KeyBindings(), has_focus("DEFAULT_BUFFER") & ~has_selection

        @Condition
        def in_margin() -> bool:
            document = self._session.default_buffer.document
            return document.cursor_position_row > 0 and not document.current_line_before_cursor.strip()

        @keys.add("enter", filter=editing)
        def _(event: KeyPressEvent) -> None:
            waiting = (press.data for press in event.key_processor.input_queue if len(press.data) == 1)
            self._enter(event.current_buffer, next(waiting, ""))

        @keys.add("enter", filter=is_searching)
        def _(event: KeyPressEvent) -> None:
            """Goes to the end of the entry that was found, where the next Enter runs it."""
            accept_search()
            buffer = self._session.default_buffer
            buffer.cursor_position = len(buffer.text)

        @keys.add("tab", filter=editing & in_margin)
        def _(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text(INDENT)

        @keys.add("backspace", filter=editing & in_margin)
        def _(event: KeyPressEvent) -> None:
            buffer = event.current_buffer
            buffer.delete_before_cursor(len(INDENT) if buffer.document.text_before_cursor.endswith(INDENT) else 1)

        @keys.add(" ", filter=editing & in_margin)
        def _(event: KeyPressEvent) -> None:
            """Whoever types their own indentation gets that one, and not both."""
            buffer = event.current_buffer
            if buffer.text == self._just_indented:
                buffer.delete_before_cursor(buffer.document.cursor_position_col)
            self._just_indented = None
            buffer.insert_text(" ")

        return keys

    def _enter(self, buffer: Buffer, next_key: str) -> None:
        """A key already waiting is part of a paste that the terminal did not mark. It brings its own indentation."""
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
            return
        document = buffer.document
        line, row = document.current_line, document.cursor_position_row
        is_at_end = not document.text_after_cursor.strip() or document.line_count == 1
        if is_at_end and next_key != " " and is_complete(document.text):
            buffer.text = document.text.rstrip()
            buffer.validate_and_handle()
            return
        if document.line_count == 1:
            buffer.cursor_position = len(line)
        if next_key:
            buffer.insert_text("\n")
            return
        is_else = line.split()[:1] == ["else"] and " then " not in f" {document.lines[row - 1]} "
        if is_else and row and indentation(line) == indentation(document.lines[row - 1]) and line.startswith(INDENT):
            buffer.transform_current_line(lambda line: line.removeprefix(INDENT))
        buffer.insert_text("\n" + next_indentation(buffer.document.text_before_cursor))
        self._just_indented = buffer.text


def _margin(width: int, line: int, wraps: int) -> str:
    """Numbers the lines of an entry, as its errors do."""
    return ("" if wraps else f"{line + 1}| ").rjust(width)
