"""Places in a script, and the one exception that users see."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

_LIKENESS = 0.66  # of a name that is worth suggesting: one wrong letter in three passes, and no more


@dataclass(frozen=True, eq=False)
class Source:
    text: str = field(repr=False)
    name: str = "<script>"


@dataclass(frozen=True, slots=True)
class Span:
    """The characters `start` to `end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def line_text(self) -> str:
        """The whole line on which the span starts."""
        return self.source.text[self.start - self.column + 1 :].partition("\n")[0]

    def to(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)


class EnvdiffError(Exception):
    """A fault in a script or its data. `line` and `column` count from 1."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message, span)
        self.message = message
        self.span = span
        self.file = span.source.name if span else None
        self.line = span.line if span else None
        self.column = span.column if span else None

    def __str__(self) -> str:
        if self.span is None:
            return self.message
        excerpt = self.span.line_text
        before = excerpt[: self.span.column - 1]
        carets = "^" * max(1, len(self.span.text.partition("\n")[0]))
        indent = "".join(character if character == "\t" else " " for character in before)
        return f"{self.file}:{self.line}:{self.column}: {self.message}\n  {excerpt}\n  {indent}{carets}"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a leading space, or nothing."""
    import difflib

    spellings = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=_LIKENESS)
    return f" Did you mean `{spellings[nearest[0]]}`?" if nearest else ""
