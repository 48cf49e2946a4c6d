"""The client's view of the large tables: where their pieces are, and how work is sent to them."""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from distributed import Future

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array, Type
from envdiff.cluster.parcels import Parcel
from envdiff.cluster.pieces import PASSING, Piece, PieceScript, Setting, renamed_lines
from envdiff.cluster.placement import mentioned
from envdiff.cluster.tasks import Tasks
from envdiff.fitting.context import Context
from envdiff.tables.schema import Links, Table, Variable
from envdiff.tables.store import Store

Work = Callable[[PieceScript], Any]


class Family(NamedTuple):
    """A table that was read in pieces, the *root*, with those that were made from it line by line."""

    pieces: list[Future[Parcel]]
    parents: dict[Table, tuple[Table, ...]]
    edges: dict[Table, Array]  # how many lines come before each piece, and then in all

    def firsts(self) -> list[dict[Table, int]]:
        return [{table: int(own[n]) for table, own in self.edges.items()} for n in range(len(self.pieces))]


class LargeTables:
    def __init__(self, tasks: Tasks, store: Store, context: Context, roots: dict[Table, Table]) -> None:
        self.tasks, self.store, self.roots = tasks, store, roots
        # The choice that "auto" makes depends on what a process has loaded, and would differ among workers.
        engine = "python" if context.engine == "python" else "native"
        self.context = context._replace(engine=engine, threads=1, callback=None, progress=None)
        self.families: dict[Table, Family] = {}
        self.files: dict[Table, list[tuple[int, str]]] = {}  # of each root: the first line of each, and its name
        self.masks: tuple[Variable, ...] = ()
        self.passing: list[Variable] = []
        self._made = 0

    def __contains__(self, table: object) -> bool:
        return table in self.roots

    @property
    def links(self) -> Links:
        large = {table: each for family in self.families.values() for table, each in family.parents.items()}
        return Links(self.store.links.parents | large)

    def family(self, table: Table) -> Family:
        return self.families[self.roots[table]]

    def size(self, table: Table) -> int:
        return int(self.family(table).edges[table][-1])

    def new_column(self, table: Table, type_: Type) -> Variable:
        """A name for a column that goes when the statement ends."""
        self._made += 1
        self.passing.append(Variable(table, f"{PASSING}{self._made}", type_, ""))
        return self.passing[-1]

    def bound(self, work: Work, needs: object) -> Callable[..., Any]:
        """A function of a piece and its firsts. It carries the small columns that `needs` mentions, and the keys."""
        store = self.store
        wanted = {*mentioned(needs, Variable), *(key for table in store.links.parents for key in table.key)}
        columns = {variable: column for variable, column in store.columns.items() if variable in wanted}
        small = replace(store, columns=columns, headers_read={}, provenance={})
        passing = frozenset((*self.passing, *self.masks))
        return functools.partial(Setting(small, self.context, frozenset(self.roots), self.masks, passing).run, work)

    def each(self, family: Family, work: Work, needs: object) -> list[Future[Parcel]]:
        return self.tasks.each(self.bound(work, needs), family.pieces, family.firsts())

    def listed(self, family: Family, work: Work, needs: object) -> list[Any]:
        return self.tasks.listed(self.bound(work, needs), family.pieces, family.firsts())

    def merged(self, family: Family, work: Work, merge: Callable[..., Any], needs: object) -> Any:
        return self.tasks.merged(self.each(family, work, needs), merge, lambda: None)

    def change(self, table: Table, work: Work, needs: object) -> None:
        """Replaces each piece of the table's family by what the work makes of it."""

        def changed(script: PieceScript) -> Piece:
            work(script)
            return script.piece()

        self.adopt(self.roots[table], self.each(self.family(table), changed, needs))

    def adopt(self, root: Table, pieces: Sequence[Future[Parcel]]) -> None:
        """Waits for them, so that an error belongs to the statement at hand."""
        shapes = self.tasks.listed(lambda piece: Piece(piece.parents, piece.sizes, draws=piece.draws), pieces)
        edges = {table: np.cumsum([0, *(each.sizes[table] for each in shapes)]) for table in shapes[0].parents}
        self.families[root] = Family(list(pieces), shapes[0].parents, edges)
        self.store.draws = max(self.store.draws, *(each.draws for each in shapes))

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Tells in which file a message's line is."""
        try:
            yield
        except EnvdiffError as error:
            message = error.message
            for root in self.files:
                message = renamed_lines(message, root, functools.partial(self._with_file, root))
            raise EnvdiffError(message, error.span) from None

    def _with_file(self, root: Table, line: int) -> str:
        files = self.files[root]
        first, name = files[bisect_right(files, line, key=lambda each: each[0]) - 1]
        return f"line {line + 1:,} of `{root.name}` (`{name}`, row {line - first + 1:,})"
