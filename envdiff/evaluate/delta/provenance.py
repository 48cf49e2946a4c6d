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
from envdiff.syntax.ast import nodes_of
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
    reads = {each.variable for each in nodes_of(node) if isinstance(each, tree.Read | tree.Lookup)}
    return reads.union(*(each.keeps for each in nodes_of(node) if isinstance(each, tree.Each)))


@contextmanager
def traced(store: Store, statement: tree.Statement, outputs: Sequence[object]) -> Iterator[None]:
    """Takes notes on the columns that the statement changes."""
    if isinstance(statement, tree.Filter | tree.Repeat) or not (store.provenance or isinstance(statement, tree.Fit)):
        yield
        return
    before = store.copy()
    yield
    changed = [each for each, column in store.columns.items() if column is not before.columns.get(each)]
    origins = _origins(statement, changed, before, outputs) if changed else {}
    notes = Provenance({each: note for each, note in before.provenance.items() if each in store.columns})
    for variable in changed:
        origin, kept, earlier = origins.get(variable), store.kept(variable.table), notes.pop(variable, None)
        note = Note(variable, origin, kept, None if kept is None else earlier)
        if origin or note.earlier:
            notes[variable] = _measured(note, store.sizes[variable.table], statement.span.line)
    store.provenance = notes


def _origins(
    statement: tree.Statement, changed: list[Variable], before: Store, outputs: Sequence[object]
) -> dict[Variable, Fitted | Assigned | Untraceable]:
    line = statement.span.line
    if isinstance(statement, tree.Fit):
        parameters = [each.variable for each in statement.parameters]
        ends = itertools.accumulate((before.sizes[each.table] for each in parameters), initial=0)
        entries = dict(zip(parameters, itertools.starmap(range, itertools.pairwise(ends)), strict=True))
        fitted = Fitted(next(each for each in reversed(outputs) if isinstance(each, Fit)), entries)
        exported = Untraceable(f"it is exported by the block on line {line}. Compute it again after that block")
        return {each: fitted if each in entries else exported for each in changed}
    read = variables_in(statement)
    inputs = Provenance({each: before.provenance[each] for each in read if each in before.provenance})
    if not inputs:
        return {}
    if not isinstance(statement, tree.Assign):
        reason = f"line {line} makes it from fitted values, and only an assignment passes derivatives on"
        return dict.fromkeys(changed, Untraceable(reason))
    needed = read.union(*(table.key for table in before.sizes))
    columns = {each: column for each, column in before.columns.items() if each in needed or column.is_scalar}
    return dict.fromkeys(changed, Assigned(statement, replace(before, columns=columns, provenance=inputs)))


def _measured(note: Note, size: int, line: int) -> Note:
    depth = 1 + max((each.depth for each in note.needs()), default=0)
    numbers = size + _NUMBERS_PER_NOTE + max((each.numbers for each in note.needs()), default=0)
    if depth > _LONG_HISTORY and numbers > _LARGE_HISTORY:
        return Note(note.variable, Untraceable(f"by line {line}, it has gone through too many assignments to follow"))
    return replace(note, depth=depth, numbers=numbers)
