"""What a `read` asks for, and the cells that a file or a frame answers with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Array, Type


class Field(NamedTuple):
    """One declared column."""

    header: str
    type: Type
    is_optional: bool
    span: Span | None


class Settings(NamedTuple):
    """The options of a `read`. What is None is worked out from the cells."""

    dates: str | None = None
    decimal: str | None = None
    totals: str | None = None
    separator: str | None = None
    quotes: bool = True
    encoding: str | None = None
    skip: int = 0
    footer: int | None = None
    sheet: str | None = None


class Request(NamedTuple):
    """One file or frame to read."""

    name: str  # as a message starts with it
    fields: Sequence[Field]
    settings: Settings
    span: Span | None

    @property
    def only_text(self) -> bool:
        """If so, a row of `""` is a line of empty texts, since it has no other way to be written."""
        return all(field.type is Type.TEXT for field in self.fields)

    @property
    def seeks_totals(self) -> bool:
        is_kept = self.settings.totals == "keep" or self.settings.footer == 0
        return not is_kept and any(field.type is Type.NUMBER for field in self.fields)

    def require_memory(self, size: float) -> None:
        limits.require_memory(size, f"Reading {self.name}", self.span)

    def error(self, problem: str, place: str = "", field: Field | None = None) -> EnvdiffError:
        parts = [self.name, place, f"column `{field.header}`" if field and field.header else ""]
        return EnvdiffError(f"{', '.join(filter(None, parts))}: {problem}", field.span if field else self.span)


class Masked(NamedTuple):
    """Numbers, booleans or times in NumPy. NaN and NaT are missing too."""

    values: Array
    missing: Array | None = None


class Part(NamedTuple):
    """Consecutive lines of one file or frame."""

    request: Request
    size: int
    columns: Sequence[Any]  # for each field: `Masked`, an Arrow array, a list of objects, or the `BadCell` that it is
    place: Callable[[int], str]  # of one of these lines, in the source's own terms
    headers: Sequence[str] = ()  # all that the source has
    undeclared: Iterable[Any] = ()  # its other columns, of which one may label a total
    separator: str | None = None  # of a text file
    sheet: str | None = None  # of a workbook that has several
    elsewhere: Sequence[str] = ()  # what its other sheets hold
    has_footer: bool = False  # whether the option applies
    is_borrowed: bool = False  # numbers stay where they are, instead of being narrowed


@dataclass(eq=False)
class BadCell(Exception):
    line: int | None  # from 0; None if the whole column is at fault
    problem: str


def unsupported(name: str, is_duration: bool, line: int | None = None) -> BadCell:
    if is_duration:
        return BadCell(line, "it holds a duration, which has no unit as a number. Convert it to days or seconds.")
    return BadCell(line, f"it has the unsupported type `{name}`. Convert it to numbers, booleans, text or dates.")


def refuse_first(is_wrong: Array, problem: Callable[[int], str]) -> None:
    if is_wrong.any():
        line = int(is_wrong.argmax())
        raise BadCell(line, problem(line))


def shown(text: str) -> str:
    """A cell's text for a message: short, on one line, and with nothing invisible."""
    visible = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:60])
    return f"`{visible}{'…' * (len(text) > 60)}`"
