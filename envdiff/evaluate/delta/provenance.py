"""Remembers how each variable came from fitted parameters, so that `stderr` can see through it.

Nothing is differentiated until `stderr` asks. A note keeps the statement, and the data as that statement found it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from envdiff.base.fits import Fit
from envdiff.base.values import Array
from envdiff.check import tree
from envdiff.tables.schema import Variable
from envdiff.tables.store import Store

# A loop that reassigns a variable would keep all its old values alive, so a history that is long and large is dropped.
_LONG_HISTORY, _LARGE_HISTORY = 50, 30_000_000  # assignments, and numbers
_NUMBERS_PER_NOTE = 3000


@dataclass(frozen=True, eq=False)
class Fitted:
    """The entries of one block's parameters, one parameter after another."""

    fit: Fit
    entries: dict[Variable, range]


@dataclass(frozen=True, eq=False)
class Assigned:
    statement: tree.Assign
    store: Store


@dataclass(frozen=True, eq=False)
class Untraceable:
    reason: str


@dataclass(frozen=True, eq=False)
class Note:
    variable: Variable
    origin: Fitted | Assigned | Untraceable | None  # None: data
    kept: Array | None = None  # the lines that it holds for. On the others, the earlier note does
    earlier: Note | None = None
    depth: int = 0  # this and the next: of the longest history behind it
    numbers: int = 0

    def needs(self) -> list[Note]:
        inputs = self.origin.store.provenance.values() if isinstance(self.origin, Assigned) else ()
        return [*inputs, *([self.earlier] if self.earlier else [])]


class Provenance(dict[Variable, Note]):
    """Has the variables that depend on a fit. It is replaced, never changed, so stores can share it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()  # a pickled result runs no more statements


def variables_in(node: object) -> set[Variable]:
    """A function's body sees only its arguments, so it is left out."""
    found, pending = set(), [node.value if isinstance(node, tree.Assign) else node]
    while pending:
        if isinstance(each := pending.pop(), Variable):
            found.add(each)
        elif isinstance(each, tuple) and not isinstance(each, tree.UserFunction):
            pending += each
    return found


@contextmanager
def traced(store: Store, statement: tree.Statement, outputs: Sequence[object]) -> Iterator[None]:
    """Takes notes on the columns that the statement changes."""
    if isinstance(statement, tree.Filter | tree.Repeat) or not (store.provenance or isinstance(statement, tree.Fit)):
        yield
        return
    before = store.copy()
    yield
    changed = [each for each, column in store.columns.items() if column is not before.columns.get(each)]
    store.provenance = Provenance({each: note for each, note in store.provenance.items() if each in store.columns})
    if not isinstance(statement, tree.Fit):
        _note(store, changed, _origin(statement, before) if changed else None, statement.span.line)
        return
    parameters = [each.variable for each in statement.parameters]
    ends = itertools.accumulate((before.sizes[each.table] for each in parameters), initial=0)
    entries = dict(zip(parameters, itertools.starmap(range, itertools.pairwise(ends)), strict=True))
    fit = next(each for each in reversed(outputs) if isinstance(each, Fit))
    _note(store, parameters, Fitted(fit, entries), statement.span.line)
    before.columns |= {each: store.columns[each] for each in parameters}  # as the exports found them
    before.provenance = store.provenance
    for export in statement.exports:
        _note(store, export.targets, _origin(export, before), statement.span.line)


def _note(
    store: Store, variables: Sequence[Variable], origin: Fitted | Assigned | Untraceable | None, line: int
) -> None:
    notes = Provenance(store.provenance)
    for variable in variables:
        kept, earlier = store.kept(variable.table), notes.pop(variable, None)
        note = Note(variable, origin, kept, None if kept is None else earlier)
        if origin or note.earlier:
            notes[variable] = _measured(note, store.sizes[variable.table], line)
    store.provenance = notes


def _origin(statement: tree.Statement, before: Store) -> Assigned | Untraceable | None:
    read = variables_in(statement)
    inputs = Provenance({each: note for each, note in before.provenance.items() if each in read})
    if not inputs:
        return None
    if not isinstance(statement, tree.Assign):
        line = statement.span.line
        return Untraceable(f"line {line} makes it from fitted values, and only an assignment passes derivatives on")
    needed = read.union(*(table.key for table in before.sizes))
    columns = {each: column for each, column in before.columns.items() if each in needed or column.is_scalar}
    return Assigned(statement, replace(before, columns=columns, provenance=inputs))


def _measured(note: Note, size: int, line: int) -> Note:
    depth = 1 + max((each.depth for each in note.needs()), default=0)
    numbers = size + _NUMBERS_PER_NOTE + max((each.numbers for each in note.needs()), default=0)
    if depth > _LONG_HISTORY and numbers > _LARGE_HISTORY:
        return Note(note.variable, Untraceable(f"by line {line}, it has gone through too many assignments to follow"))
    return replace(note, depth=depth, numbers=numbers)
