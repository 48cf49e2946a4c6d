"""Turns what Python passes in into inputs. The caller's data is never written to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from lark import Token

from envdiff.base.errors import EnvdiffError
from envdiff.base.spelling import NAME
from envdiff.base.values import Column, Type, scalar
from envdiff.data.exchange import frames
from envdiff.data.exchange.borrowing import owned
from envdiff.data.exchange.cells import MISSING, Cells, Unfit, value_of
from envdiff.data.exchange.inputs import Guess, InputTable, Patchy, Typed, name_key
from envdiff.data.exchange.unspelling import unspell
from envdiff.syntax.keywords import mark_keywords


def bind(inputs: Mapping[str, Any], copy: bool = False) -> dict[str, Column | InputTable]:
    """Numeric arrays are borrowed unless `copy` is set. Inputs that are already bound pass through."""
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


def _bound(name: str, value: Any, copy: bool) -> Column | InputTable:
    if isinstance(value, Column | InputTable):
        return value
    if isinstance(value, Typed):
        readings = ((type_, unspell(type_, value)) for type_ in (Type.NUMBER, Type.BOOLEAN, Type.DATE, Type.TEXT))
        guess = next(scalar(type_, reading) for type_, reading in readings if reading is not None)
        return Guess(guess.type, guess.held, guess.dictionary, str(value))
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

    table = InputTable(name, len(given[0][1]), {}, {}, {})
    for header, values in given:
        try:
            _add(table, header.strip(), frames.cells_of(values), copy)
        except Unfit as unfit:
            table.problems[header.strip()] = _problem(table, header, unfit)
    return table


def _add(table: InputTable, header: str, cells: Cells, copy: bool) -> None:
    column, missing = owned(cells.column) if copy else cells.column, cells.missing
    if missing is not None and missing.any():
        table.patchy[header] = Patchy(column.type, column.held, column.dictionary, missing.copy())
        cure = "Fill or drop such lines, or declare the column in a `read` with `?` after its type."
        raise Unfit("a missing value (null or NaN)", cure, int(missing.argmax()))
    table.columns[header] = column


def _problem(table: InputTable, header: str, unfit: Unfit) -> str:
    place = "" if unfit.line is None else f" on line {unfit.line + 1}"
    return f"The column `{header}` of the input `{table.name}` has {unfit.what}{place}. {unfit.cure}"


def _is_name(name: object) -> bool:
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        return False
    return mark_keywords([Token("NAME", name), Token("EQUAL", "=")])[0].type == "NAME"


def _require_distinct(names: Iterable[str], subject: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if name_key(name) in seen:
            raise EnvdiffError(
                f"{subject} named `{seen[name_key(name)]}` and `{name}`, which a script cannot tell apart. Rename one."
            )
        seen[name_key(name)] = name
