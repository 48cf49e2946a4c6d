"""Turns what Python passes in into columns. The caller's arrays are shared where possible, and never written to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from envdiff.errors import EnvdiffError, Span, suggest
from envdiff.unspelling import unspell
from envdiff.values import Column, Type, coded_text, scalar


class Typed(str):
    """A value as typed on a command line, to be read as whatever type the script gives its name."""


@dataclass(frozen=True, eq=False, slots=True)
class _Guess(Column):
    """A `Typed` value as the type that it looks like, with the spelling that `converted` reads again."""

    spelling: str = ""


@dataclass(frozen=True)
class InputTable:
    name: str
    size: int
    columns: dict[str, Column]
    problems: dict[str, str]  # for each column that cannot be used, the message for a script that uses it

    def column(self, header: str, name: str, is_optional: bool, span: Span) -> Column:
        """The column that stands in for a field of a `read`."""
        columns = {key.strip().lower(): column for key, column in self.columns.items()}
        for key in (header.strip().lower(), name.lower()):
            if key in columns:
                return columns[key]
        raise EnvdiffError(f"The input `{self.name}` has no column `{header}`.{suggest(header, self.columns)}", span)


def bind(inputs: Mapping[str, Any]) -> dict[str, Column | InputTable]:
    return {
        name: _table(name, value) if isinstance(value, Mapping) else _column(value) for name, value in inputs.items()
    }


def _table(name: str, columns: Mapping[str, Any]) -> InputTable:
    made = {header: _column(values) for header, values in columns.items()}
    return InputTable(name, len(next(iter(made.values()))), made, {})


def _column(values: Any) -> Column:
    if isinstance(values, Typed):
        readings = (_read(values, type_) for type_ in (Type.NUMBER, Type.BOOLEAN, Type.DATE, Type.TEXT))
        first = next(column for column in readings if column is not None)
        return _Guess(first.type, first.values, first.words, str(values))
    array = np.asarray(values)
    if array.dtype.kind in "UO":
        return coded_text(np.arange(array.size).reshape(array.shape), array.ravel().tolist())
    return Column(Type.BOOLEAN if array.dtype.kind == "b" else Type.NUMBER, array)


def converted(column: Column, type_: Type, what: str, span: Span) -> Column:
    """An input as the type that the script gives its name."""
    if isinstance(column, _Guess):
        if (reading := _read(column.spelling, type_)) is None:
            raise EnvdiffError(f'{what} is "{column.spelling}", but the script needs a {type_}.', span)
        return reading
    if column.type is not type_:
        raise EnvdiffError(f"{what} is a {column.type}, but the script needs a {type_}.", span)
    return column


def _read(text: str, type_: Type) -> Column | None:
    value = unspell(type_, text)
    return None if value is None else scalar(type_, value)
