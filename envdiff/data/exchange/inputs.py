"""What Python passes in, as the checker meets it: named scalars and tables."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.base.spelling import quote
from envdiff.base.values import CALENDAR_TYPES, Array, Column, Type, chosen, scalar, zero
from envdiff.data.exchange.unspelling import from_days, unspell


class Typed(str):
    """A value as typed on a command line, to be read as whatever type the script gives its name."""


@dataclass(frozen=True, eq=False, repr=False)
class Guess(Column):
    """A `Typed` value as the type that it looks like, with the spelling that `converted` reads again."""

    spelling: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Patchy(Column):
    """A column with gaps, which `converted` fills with the zero of the declared type."""

    missing: Array | None = None


class InputTable(NamedTuple):
    name: str
    size: int
    columns: dict[str, Column]
    problems: dict[str, str]  # for each column that cannot be used, the message for a script that uses it
    patchy: dict[str, Column]  # those of them whose only fault is a missing value

    def column(self, header: str, name: str, is_optional: bool, span: Span) -> Column:
        """The column that stands in for a field of a `read`, to be `converted` next."""
        headers = {name_key(each): each for each in (*self.columns, *self.problems)}
        found = headers.get(name_key(header), headers.get(name_key(name)))
        if found is None:
            hint = suggest(header, headers.values())
            raise EnvdiffError(f"The input `{self.name}` has no column `{header}`.{hint}", span)
        if is_optional and found in self.patchy:
            return self.patchy[found]
        if found in self.problems:
            raise EnvdiffError(self.problems[found], span)
        return self.columns[found]


def name_key(name: str) -> str:
    return name.strip().lower()


def converted(column: Column, type_: Type, what: str, span: Span) -> Column:
    """An input as the type that the script gives its name."""
    if isinstance(column, Guess):
        if (value := unspell(type_, column.spelling)) is None:
            raise EnvdiffError(f'{what} is "{column.spelling}", but the script needs a {type_}.', span)
        return scalar(type_, value)
    missing = column.missing if isinstance(column, Patchy) else None
    if column.values.size == 0 or (missing is not None and missing.all()):
        return zero(type_).holding(np.zeros(column.values.shape, zero(type_).values.dtype))
    if column.type is Type.DATE and type_ in (Type.WEEK, Type.MONTH):
        column = Column(type_, np.asarray(from_days(type_, column.widened())))
    elif column.type is Type.TEXT and type_ in CALENDAR_TYPES:
        values = np.array([unspell(type_, word) for word in column.words], np.float64)[column.values]
        if (wrong := np.flatnonzero(np.isnan(values) & (True if missing is None else ~missing))).size:
            place = f"has {quote(column, wrong[0])} on line {wrong[0] + 1}" if values.ndim else f"is {quote(column)}"
            example = quote(Column(type_, np.asarray(from_days(type_, 20468.0))))
            raise EnvdiffError(f"{what} {place}, but the script needs a {type_} such as {example}.", span)
        column = Column(type_, np.asarray(values))
    elif column.type is not type_:
        raise EnvdiffError(f"{what} is a {column.type}, but the script needs a {type_}.", span)
    return column if missing is None else chosen(missing, zero(type_), column)
