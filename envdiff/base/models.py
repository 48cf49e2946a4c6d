"""A stored model as plain data. It names things as the script does, so that any release can use it."""

from __future__ import annotations

from typing import NamedTuple

from envdiff.base.values import Column, Type


class Site(NamedTuple):
    """Which value of the script."""

    name: str  # in lower case: a variable, or else the function that is called
    line: int
    column: int
    turn: int = 0  # in a `loop`, how many times it was computed before


class Kept(NamedTuple):
    """Values from the fit, with a line for each combination of keys. A scalar has one line and no key."""

    keys: tuple[Column, ...]
    values: Column


class Contents(NamedTuple):
    name: str  # of the script, for messages
    script: str
    modules: dict[str, str]  # each one's text, by its path
    scalars: dict[str, Column]  # that the run was given
    tables: dict[str, dict[str, Type]]  # the columns of those that the run was given, and that no `read` declares
    kept: dict[Site, Kept]
