"""Places in a script, and the one exception that users see."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

MOST_MISTAKES = 100  # that are reported at once; the search ends there
_LIKENESS = 0.66  # of a name that is worth suggesting: one wrong letter in three passes, and no more


@dataclass(eq=False)
class Source:
    """A script, or some whole lines of one."""

    text: str = field(repr=False)
    name: str = "<script>"
    first_line: int = 1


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
        return self.source.text.count("\n", 0, self.start) + self.source.first_line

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
    """A fault in a script or its data. `line` and `column` count from 1. `others` are the script's later mistakes."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message, span)
        self.message = message
        self.span = span
        self.others: list[EnvdiffError] = []

    @property
    def file(self) -> str | None:
        return self.span.source.name if self.span else None

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.column if self.span else None

    def __str__(self) -> str:
        return "\n".join(each._with_excerpt() for each in (self, *self.others))

    def _with_excerpt(self) -> str:
        if self.span is None:
            return self.message
        excerpt = self.span.line_text
        before = excerpt[: self.span.column - 1]
        carets = "^" * max(1, len(self.span.text.partition("\n")[0]))
        indent = "".join(character if character == "\t" else " " for character in before)
        return f"{self.file}:{self.line}:{self.column}: {self.message}\n  {excerpt}\n  {indent}{carets}"


def together(mistakes: Sequence[EnvdiffError]) -> EnvdiffError:
    """The first, listing the others."""
    first = EnvdiffError(mistakes[0].message, mistakes[0].span)
    first.others = list(mistakes[1:MOST_MISTAKES])
    return first


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a leading space, or nothing."""
    import difflib

    spellings = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=_LIKENESS)
    return f" Did you mean `{spellings[nearest[0]]}`?" if nearest else ""
