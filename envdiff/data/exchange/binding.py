"""Turns what Python passes in into inputs. The caller's data is never written to."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from lark import Token

from envdiff.base.errors import EnvdiffError
from envdiff.base.spelling import NAME
from envdiff.base.values import Column
from envdiff.data.cells.objects import is_missing
from envdiff.data.exchange import frames
from envdiff.data.exchange.inputs import InputTable, Typed, guess, one_value
from envdiff.syntax.keywords import mark_keywords


def bind(inputs: Mapping[str, Any], copy: bool = False) -> dict[str, Column | InputTable]:
    """Numeric arrays are borrowed unless `copy` is set. Inputs that are already bound pass through."""
    if not isinstance(inputs, Mapping):
        raise EnvdiffError('`inputs` must be a dict of names, such as `{"Sales": frame, "rate": 0.1}`.')
    seen: dict[str, str] = {}
    for name in inputs:
        if not is_name(name):
            raise EnvdiffError(
                f"A script cannot spell the input name {name!r}. "
                "Use letters, digits and `_`, with no digit first, and avoid keywords."
            )
        if (twin := seen.setdefault(name.lower(), name)) != name:
            raise EnvdiffError(f"There are two inputs named `{twin}` and `{name}`, which a script cannot tell apart.")
    return {name: _bound(name, value, copy) for name, value in inputs.items()}


def _bound(name: str, value: Any, copy: bool) -> Column | InputTable:
    if isinstance(value, Column | InputTable):
        return value
    if isinstance(value, Typed):
        return guess(str(value), f"The input `{name}`")
    if (columns := frames.columns_of(name, value)) is not None:
        return _table(name, columns, frames.row_labels(value), copy)
    if frames.is_column(value):
        raise EnvdiffError(
            f"The input `{name}` is a bare {type(value).__name__}, but an input is a scalar or a table. "
            f'Name its column: `{{"{name}": {{"Value": values}}}}`.'
        )
    value = value[()] if isinstance(value, np.ndarray) else value
    if is_missing(value):
        raise EnvdiffError(f"The input `{name}` is {value}. Give it a value, or leave it out.")
    is_numpy = isinstance(value, np.generic) and value.dtype.kind in "biuf"
    return one_value(value.item() if is_numpy else value, None, f"The input `{name}`", None)


def _table(name: str, given: list[tuple[Any, Any]], labels: list[Any], copy: bool) -> InputTable:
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
    cells = [frames.cells_of(values, copy) for values in (*(values for _, values in given), *labels)]
    return InputTable(name, len(given[0][1]), [header for header, _ in given], cells)


def is_name(name: object) -> bool:
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        return False
    return mark_keywords([Token("NAME", name), Token("EQUAL", "=")])[0].type == "NAME"
