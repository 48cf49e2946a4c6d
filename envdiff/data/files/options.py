"""The options of `read` and `write`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.data.cells.request import Settings, shown
from envdiff.data.files import paths


class Option(NamedTuple):
    name: str
    value: str | float | bool
    span: Span


class _Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    wanted: str
    formats: Sequence[str]


def _is_count(value: Any) -> bool:
    return not isinstance(value, str | bool) and 0 <= value < 2**31 and value == int(value)


def _is_separator(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and value not in '"\r\n\0' and not value.isalnum()


def _is_encoding(value: Any) -> bool:
    try:
        return bool("a".encode(value))
    except (LookupError, TypeError, ValueError):
        return False


def _is_sheet_name(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"(?!')[^][:*?/\\\x00-\x1f]{1,31}(?<!')", value))


_TEXT, _ROWS, _ALL = paths.TEXT_FORMATS, (*paths.TEXT_FORMATS, ".xlsx"), (*paths.TEXT_FORMATS, ".xlsx", ".parquet")
_OF_READ = {
    "dates": _Rule(lambda value: value in ("dmy", "mdy", "ymd"), '`"dmy"`, `"mdy"` or `"ymd"`', _ALL),
    "decimal": _Rule(lambda value: value in (".", ","), '`"."` or `","`', _ALL),
    "totals": _Rule(lambda value: value == "keep", '`"keep"`', _ALL),
    "separator": _Rule(_is_separator, 'one sign, such as `";"`, or `"tab"`', _TEXT),
    "quotes": _Rule(lambda value: isinstance(value, bool), "`true` or `false`", _TEXT),
    "encoding": _Rule(_is_encoding, 'the name of an encoding, such as `"utf-8"` or `"windows-1250"`', _TEXT),
    "skip": _Rule(_is_count, "a whole number of lines, 0 or more", _ROWS),
    "footer": _Rule(_is_count, "a whole number of rows, 0 or more", _ROWS),
    "sheet": _Rule(lambda value: isinstance(value, str), "the name of a sheet, in quotes", (".xlsx",)),
}
_OF_WRITE = {"sheet": _Rule(_is_sheet_name, "a name of 1 to 31 characters, with none of `[]:*?/\\`", (".xlsx",))}


def _checked(verb: str, rules: Mapping[str, _Rule], path: str | None, options: Sequence[Option]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for option in options:
        name = option.name.lower()
        if name not in rules:
            hint = suggest(name, rules) or f" It has {', '.join(map(shown, rules))}."
            raise EnvdiffError(f"`{verb}` has no option `{option.name}`.{hint}", option.span)
        value = "\t" if (name, option.value) == ("separator", "tab") else option.value
        if name in values:
            raise EnvdiffError(f"The option `{name}` is given twice.", option.span)
        if not rules[name].accepts(value):
            raise EnvdiffError(f"The option `{name}` takes {rules[name].wanted}.", option.span)
        if path is not None and paths.format_of(path) not in rules[name].formats:
            raise EnvdiffError(f"The option `{name}` does not apply to a `{paths.format_of(path)}` file.", option.span)
        values[name] = int(value) if rules[name].accepts is _is_count else value
    return values


def check_read(path: str | None, options: Sequence[Option], span: Span) -> Settings:
    """Refuses what is wrong whatever the disk holds. The path is None if it is not known yet."""
    if path is not None:
        paths.relative(path, span, may_be_folder=True)
    return Settings(**_checked("read", _OF_READ, path, options))


def check_write(path: str | None, span: Span, options: Sequence[Option] = ()) -> str | None:
    """Likewise. Gives the sheet's name, if there is one."""
    if path is not None and "*" in paths.relative(path, span):
        raise EnvdiffError(f"`write` makes one file, so `{path}` cannot hold a `*`.", span)
    return _checked("write", _OF_WRITE, path, options).get("sheet")
