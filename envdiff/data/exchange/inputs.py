"""What Python passes in, as the checker meets it: named scalars and tables."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.spelling import NUMBER
from envdiff.base.values import Column, Type, scalar
from envdiff.data.cells import headers, objects, stored
from envdiff.data.cells.loading import Loaded, load
from envdiff.data.cells.request import BadCell, Field, Masked, Part, Request, Settings


class Typed(str):
    """A value as typed on a command line, to be read as whatever type the script gives its name."""


@dataclass(frozen=True, eq=False, repr=False)
class Guess(Column):
    """A `Typed` value as the type that it looks like, with the spelling that `converted` reads again."""

    spelling: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class InputTable:
    name: str
    size: int
    headers: Sequence[str]
    cells: Sequence[Any]  # for each header, as a `Part` has them; then what else labels the rows

    def header_for(self, header: str, name: str) -> str:
        """A frame may have a column under the name that the script gives it, instead of its header in the file."""
        return name if headers.key(header) not in self._keys and headers.key(name) in self._keys else header

    @cached_property
    def _keys(self) -> set[str]:
        return set(map(headers.key, self.headers))

    def read(self, fields: Sequence[Field], settings: Settings, span: Span | None) -> list[Loaded]:
        """As a `read` takes a file with the same cells."""
        request = Request(f"The input `{self.name}`", fields, settings, span)
        return self._load(request, headers.positions(request, self.headers))

    def _load(self, request: Request, positions: Sequence[int]) -> list[Loaded]:
        columns, declared = [self.cells[at] for at in positions], set(positions)
        undeclared = (cells for at, cells in enumerate(self.cells) if at not in declared)
        return load(request, [Part(request, self.size, columns, _place, (), undeclared, is_borrowed=True)])

    @cached_property
    def _undeclared(self) -> dict[str, Column | str]:
        """Each column as the type of its cells, or else the message for a script that uses it."""
        found: dict[str, Column | str] = {}
        names = [header.strip().lower() for header in self.headers]
        counts = Counter(names)
        for position, (header, cells) in enumerate(zip(self.headers, self.cells, strict=False)):
            field = Field(header.strip(), Type.NUMBER, False, None)
            request = Request(f"The input `{self.name}`", [field], Settings(totals="keep"), None)
            try:
                if counts[names[position]] > 1:
                    twins = [each for each, name in zip(self.headers, names, strict=True) if name == names[position]]
                    raise BadCell(None, headers.repeated(twins))
                typed = request._replace(fields=[field._replace(type=_natural_type(cells))])
                found[field.header] = self._load(typed, [position])[0].column
            except BadCell as bad:
                found[field.header] = request.error(bad.problem, _place(bad.line), field).message
            except EnvdiffError as error:
                found[field.header] = error.message
        return found

    @property
    def columns(self) -> dict[str, Column]:
        return {header: each for header, each in self._undeclared.items() if isinstance(each, Column)}

    @property
    def problems(self) -> dict[str, str]:
        return {header: each for header, each in self._undeclared.items() if isinstance(each, str)}


def _place(line: int | None) -> str:
    return "" if line is None else f"line {line + 1}"


def _natural_type(cells: Any) -> Type:
    if isinstance(cells, BadCell):
        raise cells
    if isinstance(cells, list):
        return objects.natural_type(cells)
    if isinstance(cells, Masked):
        return stored.TYPE_OF_KIND[cells.values.dtype.kind]
    from envdiff.data.cells.unpacking import natural_type

    return natural_type(cells.type)


def one_value(value: Any, type_: Type | None, what: str, span: Span | None) -> Column:
    """As the only cell of a column would be read. By default it keeps its type."""
    if isinstance(value, str) and type_ in (None, Type.TEXT):
        return scalar(Type.TEXT, str.__str__(value))
    try:
        type_ = type_ or objects.natural_type([value])
    except BadCell as bad:
        raise EnvdiffError(f"{what}: {bad.problem}", span) from None
    request = Request(what, [Field("", type_, False, span)], Settings(), span)
    [loaded] = load(request, [Part(request, 1, [[value]], lambda _: "")])
    return scalar(type_, loaded.column.held[0])


def guess(text: str, what: str) -> Guess:
    """A number, a boolean or an ISO date if it is spelled as one, and else text."""
    value, word = scalar(Type.TEXT, text), text.strip().lower()
    if re.fullmatch(NUMBER, word) and math.isfinite(float(word)):
        value = scalar(Type.NUMBER, float(word))
    elif word in ("true", "false"):
        value = scalar(Type.BOOLEAN, word == "true")
    elif re.fullmatch("[0-9]{4}-[0-9]{2}-[0-9]{2}", word):
        with suppress(ValueError):
            value = one_value(date.fromisoformat(word), None, what, None)
    return Guess(value.type, value.held, value.dictionary, text)


def converted(column: Column, type_: Type, what: str, span: Span) -> Column:
    """A scalar input as the type that the script gives its name."""
    if column.type is type_:
        return Column(type_, column.held, column.dictionary)
    is_calendar = bool(type_.traits.first_days)
    if isinstance(column, Guess) and (is_calendar or type_ is Type.TEXT):
        return one_value(column.spelling, type_, what, span)
    if is_calendar and column.type in (Type.DATE, Type.TEXT):
        return one_value(column.to_numpy().item(), type_, what, span)
    given = f'"{column.spelling}"' if isinstance(column, Guess) else f"a {column.type}"
    raise EnvdiffError(f"{what} is {given}, but the script needs a {type_}.", span)
