"""What a `read` asks for: its columns and its options."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.base.values import Type
from envdiff.data.files import paths


@dataclass(frozen=True)
class Field:
    """One declared column."""

    header: str
    type: Type
    is_optional: bool
    span: Span


@dataclass(frozen=True)
class Option:
    name: str
    value: str | float | bool
    span: Span


@dataclass(frozen=True)
class Settings:
    """The options of a `read`. What is None is worked out from the file."""

    dates: str | None = None
    decimal: str | None = None
    separator: str | None = None
    quotes: bool = True
    encoding: str | None = None
    skip: int = 0
    footer: int | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Request:
    """One file to read. `name` is its path as the script would write it."""

    name: str
    path: Path
    fields: Sequence[Field]
    settings: Settings
    span: Span

    @property
    def only_text(self) -> bool:
        """If so, a row of `""` is a line of empty texts, since it has no other way to be written."""
        return all(field.type is Type.TEXT for field in self.fields)

    def require_memory(self, size: float) -> None:
        limits.require_memory(size, f"Reading `{self.name}`", self.span)

    def error(self, problem: str, place: str = "", field: Field | None = None) -> EnvdiffError:
        parts = [f"`{self.name}`", place, f"column `{field.header}`" if field else ""]
        return EnvdiffError(f"{', '.join(filter(None, parts))}: {problem}", field.span if field else self.span)


def shown(text: str) -> str:
    """A file's text for a message: short, on one line, and with nothing invisible."""
    visible = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:60])
    return f"`{visible}{'…' * (len(text) > 60)}`"


def _is_count(value: Any) -> bool:
    return not isinstance(value, str | bool) and 0 <= value < 2**31 and value == int(value)


def _is_separator(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and value not in '"\r\n\0' and not value.isalnum()


def _is_encoding(value: Any) -> bool:
    try:
        return bool("a".encode(value))
    except (LookupError, TypeError, ValueError):
        return False


_TEXT, _ROWS, _ALL = paths.TEXT_FORMATS, (*paths.TEXT_FORMATS, ".xlsx"), (*paths.TEXT_FORMATS, ".xlsx", ".parquet")
# Each option's test, what it takes in words, and the formats that have it.
_OPTIONS: dict[str, tuple[Callable[[Any], bool], str, Sequence[str]]] = {
    "dates": (lambda value: value in ("dmy", "mdy", "ymd"), '`"dmy"`, `"mdy"` or `"ymd"`', _ALL),
    "decimal": (lambda value: value in (".", ","), '`"."` or `","`', _ALL),
    "separator": (_is_separator, 'one sign, such as `";"`, or `"tab"`', _TEXT),
    "quotes": (lambda value: isinstance(value, bool), "`true` or `false`", _TEXT),
    "encoding": (_is_encoding, 'the name of an encoding, such as `"utf-8"` or `"windows-1250"`', _TEXT),
    "skip": (_is_count, "a whole number of lines, 0 or more", _ROWS),
    "footer": (_is_count, "a whole number of rows, 0 or more", _ROWS),
    "sheet": (lambda value: isinstance(value, str), "the name of a sheet, in quotes", (".xlsx",)),
}


def settings_for(path: str, options: Sequence[Option]) -> Settings:
    values: dict[str, Any] = {}
    for option in options:
        name = option.name.lower()
        if name not in _OPTIONS:
            hint = suggest(name, _OPTIONS) or f" Its options are {', '.join(map(shown, _OPTIONS))}."
            raise EnvdiffError(f"`read` has no option `{option.name}`.{hint}", option.span)
        accepts, wanted, formats = _OPTIONS[name]
        value = "\t" if (name, option.value) == ("separator", "tab") else option.value
        if name in values:
            raise EnvdiffError(f"The option `{name}` is given twice.", option.span)
        if not accepts(value):
            raise EnvdiffError(f"The option `{name}` takes {wanted}.", option.span)
        if paths.format_of(path) not in formats:
            raise EnvdiffError(f"The option `{name}` does not apply to a `{paths.format_of(path)}` file.", option.span)
        values[name] = int(value) if accepts is _is_count else value
    return Settings(**values)


def check_read(path: str, options: Sequence[Option], span: Span) -> None:
    """Refuses what is wrong whatever the disk holds."""
    paths.relative(path, span)
    settings_for(path, options)
