"""What Python passes in, as the checker meets it: named scalars and tables. The caller's data is never written to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from lark import Token

from envdiff.errors import EnvdiffError, Span, suggest
from envdiff.exchange import frames
from envdiff.exchange.borrowing import owned
from envdiff.exchange.cells import MISSING, Cells, Unfit, value_of
from envdiff.exchange.unspelling import from_days, unspell
from envdiff.spelling import quote
from envdiff.syntax.keywords import mark_keywords
from envdiff.values import CALENDAR_TYPES, Array, Column, Type, chosen, scalar, zero


class Typed(str):
    """A value as typed on a command line, to be read as whatever type the script gives its name."""


@dataclass(frozen=True, eq=False, slots=True)
class _Guess(Column):
    """A `Typed` value as the type that it looks like, with the spelling that `converted` reads again."""

    spelling: str = ""


@dataclass(frozen=True, eq=False, slots=True)
class _Patchy(Column):
    """A column with gaps, which `converted` fills with the zero of the declared type."""

    missing: Array | None = None


@dataclass(frozen=True)
class InputTable:
    name: str
    size: int
    columns: dict[str, Column]
    problems: dict[str, str]  # for each column that cannot be used, the message for a script that uses it
    patchy: dict[str, Column] = field(default_factory=dict)  # those of them whose only fault is a missing value

    def column(self, header: str, name: str, is_optional: bool, span: Span) -> Column:
        """The column that stands in for a field of a `read`, to be `converted` next."""
        headers = {_key(each): each for each in (*self.columns, *self.problems)}
        found = headers.get(_key(header), headers.get(_key(name)))
        if found is None:
            hint = suggest(header, headers.values())
            raise EnvdiffError(f"The input `{self.name}` has no column `{header}`.{hint}", span)
        if is_optional and found in self.patchy:
            return self.patchy[found]
        if found in self.problems:
            raise EnvdiffError(self.problems[found], span)
        return self.columns[found]


def bind(inputs: Mapping[str, Any] | None, copy: bool = False) -> dict[str, Column | InputTable]:
    """Numeric arrays are borrowed unless `copy` is set. Inputs that are already bound pass through."""
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping):
        raise EnvdiffError('`inputs` must be a dict of names, such as `{"Sales": frame, "rate": 0.1}`.')
    for name in inputs:
        if not _is_name(name):
            raise EnvdiffError(
                f"A script cannot spell the input name {name!r}. "
                "Use letters, digits and `_`, with no digit first, and avoid keywords."
            )
    _require_distinct(inputs, "There are two inputs")
    return {name: _bound(name, value, copy) for name, value in inputs.items()}


def converted(column: Column, type_: Type, what: str, span: Span) -> Column:
    """An input as the type that the script gives its name."""
    if isinstance(column, _Guess):
        if (value := unspell(type_, column.spelling)) is None:
            raise EnvdiffError(f'{what} is "{column.spelling}", but the script needs a {type_}.', span)
        return scalar(type_, value)
    missing = column.missing if isinstance(column, _Patchy) else None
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


def _bound(name: str, value: Any, copy: bool) -> Column | InputTable:
    if isinstance(value, Column | InputTable):
        return value
    if isinstance(value, Typed):
        readings = ((type_, unspell(type_, value)) for type_ in (Type.NUMBER, Type.BOOLEAN, Type.DATE, Type.TEXT))
        guess = next(scalar(type_, reading) for type_, reading in readings if reading is not None)
        return _Guess(guess.type, guess.values, guess.words, str(value))
    if (columns := frames.columns_of(name, value)) is not None:
        return _table(name, columns, copy)
    if frames.is_column(value):
        raise EnvdiffError(
            f"The input `{name}` is a bare {type(value).__name__}, but an input is a scalar or a table. "
            f'Name its column: `{{"{name}": {{"Value": values}}}}`.'
        )
    try:
        reading = value_of(value[()] if isinstance(value, np.ndarray) else value)
    except Unfit as unfit:
        raise EnvdiffError(f"The input `{name}` is {unfit.what}. {unfit.cure}") from None
    if reading is MISSING:
        raise EnvdiffError(f"The input `{name}` is {value}. Give it a value, or leave it out.")
    return scalar(*reading)


def _table(name: str, given: list[tuple[Any, Any]], copy: bool) -> InputTable:
    if not given:
        raise EnvdiffError(f"The input `{name}` has no columns.")
    for header, values in given:
        if not isinstance(header, str):
            raise EnvdiffError(f"The input `{name}` has a column named {header!r}. Name each column with a string.")
        if not frames.is_column(values):
            raise EnvdiffError(
                f"The column `{header}` of the input `{name}` must be an array, a list or a series, "
                f"not `{type(values).__name__}`."
            )
        if len(values) != len(given[0][1]):
            raise EnvdiffError(
                f"The columns of the input `{name}` differ in length: "
                f"`{given[0][0]}` has {len(given[0][1]):,} and `{header}` has {len(values):,}."
            )
    _require_distinct((header for header, _ in given), f"The input `{name}` has two columns")

    table = InputTable(name, len(given[0][1]), {}, {})
    for header, values in given:
        try:
            _add(table, header.strip(), frames.cells_of(values), copy)
        except Unfit as unfit:
            table.problems[header.strip()] = _problem(table, header, unfit)
    return table


def _add(table: InputTable, header: str, cells: Cells, copy: bool) -> None:
    column, missing = owned(cells.column) if copy else cells.column, cells.missing
    if missing is not None and missing.any():
        table.patchy[header] = _Patchy(column.type, column.values, column.words, missing.copy())
        cure = "Fill or drop such lines, or declare the column in a `read` with `?` after its type."
        raise Unfit("a missing value (null or NaN)", cure, int(missing.argmax()))
    table.columns[header] = column


def _problem(table: InputTable, header: str, unfit: Unfit) -> str:
    place = "" if unfit.line is None else f" on line {unfit.line + 1}"
    return f"The column `{header}` of the input `{table.name}` has {unfit.what}{place}. {unfit.cure}"


def _is_name(name: object) -> bool:
    if not isinstance(name, str) or not re.fullmatch(r"[^\W\d][\w\u0300-\u036f]*", name):
        return False
    return mark_keywords([Token("NAME", name), Token("EQUAL", "=")])[0].type == "NAME"


def _key(name: str) -> str:
    return name.strip().lower()


def _require_distinct(names: Iterable[str], subject: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if _key(name) in seen:
            raise EnvdiffError(
                f"{subject} named `{seen[_key(name)]}` and `{name}`, which a script cannot tell apart. Rename one."
            )
        seen[_key(name)] = name
