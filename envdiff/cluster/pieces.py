"""A piece holds some lines of a large table, and their lines in the tables that were made from it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array, Column, Type, concatenated, index_dtype
from envdiff.cluster.placement import mentioned
from envdiff.evaluate.script import Script
from envdiff.fitting.context import Context
from envdiff.tables.keys import ordering
from envdiff.tables.schema import LINE_NUMBER, Links, Table, Variable
from envdiff.tables.store import Store

PASSING = "#passing "  # starts the key of a column that serves one statement or filter
_BYTES_OF_A_WORD = 32  # roughly


@dataclass(eq=False)
class Piece:
    parents: dict[Table, tuple[Table, ...]] = field(default_factory=dict)
    sizes: dict[Table, int] = field(default_factory=dict)
    columns: dict[Variable, Column] = field(default_factory=dict)
    pointers: dict[tuple[Table, Table], Array] = field(default_factory=dict)
    origins: dict[Table, Array] = field(default_factory=dict)  # after a shuffle: each line's place in its whole table
    draws: int = 0

    def __sizeof__(self) -> int:
        """Twice the truth, which leaves a worker room for the copies that reading and spilling make."""
        arrays = [*(each.held for each in self.columns.values()), *self.pointers.values(), *self.origins.values()]
        words = sum(len(each.dictionary) for each in self.columns.values() if each.dictionary is not None)
        return 2 * (sum(each.nbytes for each in arrays) + _BYTES_OF_A_WORD * words)


def joined(*pieces: Piece) -> Piece:
    """Their lines end to end."""
    whole = Piece({table: parents for piece in pieces for table, parents in piece.parents.items()})
    for table in whole.parents:
        having = [piece for piece in pieces if table in piece.sizes]
        whole.sizes[table], first = sum(piece.sizes[table] for piece in having), having[0]
        for variable in (each for each in first.columns if each.table is table):
            whole.columns[variable] = concatenated([piece.columns[variable] for piece in having])
        if table in first.origins:
            whole.origins[table] = np.concatenate([piece.origins[table] for piece in having])
        for ends in (ends for ends in first.pointers if ends[0] is table):
            shifts = np.cumsum([0, *(piece.sizes.get(ends[1], 0) for piece in having)])
            lines = [piece.pointers[ends] + shift for piece, shift in zip(having, shifts, strict=False)]
            whole.pointers[ends] = np.concatenate(lines).astype(index_dtype(1 + max(map(_largest, lines))))
    return whole


def _largest(lines: Array) -> int:
    return int(lines.max(initial=0))


def trimmed(column: Column) -> Column:
    """Without the texts that its lines do not use, which would travel for nothing."""
    return column.compacted() if column.dictionary is not None and column.held.size else column


@dataclass(eq=False, repr=False)
class PieceStore(Store):
    firsts: Mapping[Table, int] = field(default_factory=dict)  # how many lines the earlier pieces have
    origins: Mapping[Table, Array] = field(default_factory=dict)

    def places(self, table: Table, lines: slice = slice(None)) -> Array:
        """Of these lines in their whole table, from 0."""
        if table in self.origins:
            return self.origins[table][lines]
        return np.arange(*lines.indices(self.sizes[table])) + self.firsts.get(table, 0)

    def column(self, variable: Variable) -> Column:
        is_number = variable.key == LINE_NUMBER
        return Column(Type.NUMBER, self.places(variable.table) + 1) if is_number else super().column(variable)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """A message counts lines within the piece, and the user counts them within the table."""
        try:
            yield
        except EnvdiffError as error:
            message = error.message
            for table in {*self.firsts, *self.origins}:
                message = renamed_lines(message, table, lambda line, table=table: self._named(table, line))  # type: ignore[misc]
            raise EnvdiffError(message, error.span) from None

    def _named(self, table: Table, line: int) -> str:
        return f"line {self.places(table, slice(line, line + 1))[0] + 1:,} of `{table.name}`"


def renamed_lines(message: str, table: Table, name: Callable[[int], str]) -> str:
    """`name` gets each line of the table that the message mentions, from 0."""
    pattern = rf"line (\d[\d,]*) of `{re.escape(table.name)}`"
    return re.sub(pattern, lambda found: name(int(found[1].replace(",", "")) - 1), message)


class Setting(NamedTuple):
    """What every piece is set beside."""

    small: Store
    context: Context
    large: frozenset[Table]
    masks: tuple[Variable, ...]  # the filters in force on large tables
    passing: frozenset[Variable]  # those that still serve

    def run(self, work: Callable[[PieceScript], Any], piece: Piece, firsts: Mapping[Table, int]) -> Any:
        script = PieceScript(self, piece, firsts)
        with script.store.locating():
            return work(script)


class PieceScript(Script):
    store: PieceStore

    def __init__(self, setting: Setting, piece: Piece, firsts: Mapping[Table, int]) -> None:
        small, self.large = setting.small, setting.large
        columns = {
            variable: column
            for variable, column in piece.columns.items()
            if variable in setting.passing or not variable.key.startswith(PASSING)
        }
        store = PieceStore(
            Links(small.links.parents | piece.parents),
            small.sizes | piece.sizes,
            small.columns | columns,
            small.pointers | piece.pointers,
            (*small.filters, *((mask.table, columns[mask].held) for mask in setting.masks if mask in columns)),
            small.draws,
            firsts=firsts,
            origins=piece.origins,
        )
        super().__init__(store, setting.context)

    def line_numbers(self, count: int) -> Callable[[slice], Array]:
        return lambda block: self.store.places(self.table, block)

    def keep_only(self, needs: object) -> None:
        """Lets go of the large columns that are not mentioned there."""
        wanted, columns = set(mentioned(needs, Variable)), self.store.columns.items()
        self.store.columns = {each: own for each, own in columns if each in wanted or each.table not in self.large}

    def piece(self) -> Piece:
        """The large tables as they are now."""
        store = self.store
        parents = {table: each for table, each in store.links.parents.items() if table in self.large}
        return Piece(
            parents,
            {table: store.sizes[table] for table in parents},
            {variable: column for variable, column in store.columns.items() if variable.table in parents},
            {ends: lines for ends, lines in store.pointers.items() if ends[0] in parents},
            dict(store.origins),
            store.draws,
        )

    def dealt(self, root: Table, hands: Array, wanted: Collection[Variable], count: int) -> dict[int, Piece]:
        """Splits the wanted columns by the number, below `count`, that each line of the root has in `hands`."""
        whole, store = self.piece(), self.store
        orders, edges, ranks = {}, {}, {}
        for table in whole.parents:
            own = hands.astype(np.int32) if table is root else hands.astype(np.int32)[store.lines(table, root)]
            orders[table], edges[table] = ordering([own]), np.cumsum([0, *np.bincount(own, minlength=count)])
            if any(parent is table for _, parent in whole.pointers):
                ranks[table] = np.empty(len(own), np.int32)
                ranks[table][orders[table]] = np.arange(len(own)) - edges[table][own[orders[table]]]
        columns = {variable: column for variable, column in whole.columns.items() if variable in wanted}
        pointers = {ends: ranks[ends[1]][at] if ends[1] in ranks else at for ends, at in whole.pointers.items()}
        origins = {table: store.places(table) for table in whole.parents}

        def hand(number: int) -> Piece:
            lines = {table: order[slice(*edges[table][number : number + 2])] for table, order in orders.items()}
            return replace(
                whole,
                sizes={table: len(own) for table, own in lines.items()},
                columns={variable: trimmed(each.take(lines[variable.table])) for variable, each in columns.items()},
                pointers={ends: each[lines[ends[0]]] for ends, each in pointers.items()},
                origins={table: each[lines[table]] for table, each in origins.items()},
            )

        # The first piece also sends its empty hands, so that every destination learns of the tables.
        is_first = not any(store.firsts.values())
        return {number: hand(number) for number in (range(count) if is_first else np.unique(hands).tolist())}
