"""Tables and variables as the checker knows them, and which table is upstream of which."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from envdiff.base.values import Type


@dataclass(eq=False, repr=False)
class Table:
    name: str
    sides: tuple[Table, ...] = ()  # of a cross
    key: tuple[Variable, ...] = ()  # the primary dimension; several variables for `by [a, b]` and for a cross
    subset_of: Table | None = None
    has_fixed_size: bool = False  # the script says how many lines it has, whatever the data

    def __reduce_ex__(self, protocol: Any) -> Any:
        """`SCALAR` is known by its identity, so a pickled result refers to it by name."""
        return "SCALAR" if self is SCALAR else super().__reduce_ex__(protocol)

    @property
    def factors(self) -> list[Table]:
        """The tables, none of them a cross, whose combinations are this one's lines."""
        return [factor for side in self.sides for factor in side.factors] or [self]


SCALAR = Table("Scalar", has_fixed_size=True)
LINE_NUMBER = "#line"  # the key of a table that has no other


@dataclass(frozen=True, repr=False)
class Variable:
    table: Table
    key: str  # the name in lower case; one that users cannot write starts with `#`
    type: Type
    name: str = field(compare=False)

    def __str__(self) -> str:
        return self.name if self.table is SCALAR else f"{self.table.name}.{self.name}"


def variable(table: Table, name: str, type_: Type) -> Variable:
    return Variable(table, name.lower(), type_, name)


# For each table whose line is known: the table that links to it. A start is its own; a cross that is known
# because both its sides are has None.
Routes = dict[Table, Table | None]


class Links:
    """The tables, each with those directly upstream of it. A change makes a new object."""

    def __init__(self, parents: dict[Table, tuple[Table, ...]] | None = None) -> None:
        self.parents = parents or {}
        self.crosses = [table for table in self.parents if table.sides]
        self._routes: dict[tuple[Table, ...], Routes] = {}

    def with_table(self, table: Table) -> Links:
        return Links(self.parents | {table: table.sides})

    def with_link(self, child: Table, parent: Table) -> Links:
        return Links(self.parents | {child: (*self.parents[child], parent)})

    def without_link(self, child: Table, parent: Table) -> Links:
        return Links(self.parents | {child: tuple(each for each in self.parents[child] if each is not parent)})

    def without_table(self, table: Table) -> Links:
        rest = {child: parents for child, parents in self.parents.items() if child is not table}
        return Links({child: tuple(each for each in parents if each is not table) for child, parents in rest.items()})

    def reaches(self, child: Table, ancestor: Table) -> bool:
        """Whether `ancestor` is `child` itself or upstream of it."""
        return ancestor in self.routes((child,))

    def routes(self, starts: tuple[Table, ...]) -> Routes:
        """Every table whose line follows from one line of each start. Earlier starts decide first."""
        if not starts:
            return {SCALAR: SCALAR}
        if starts not in self._routes:
            routes = dict(self.routes(starts[:-1]))
            if starts[-1] not in routes:
                routes[starts[-1]] = starts[-1]
                self._spread(routes, starts[-1])
            self._routes[starts] = routes
        return self._routes[starts]

    def _spread(self, routes: Routes, start: Table) -> None:
        pending = deque([start])
        ambiguous: set[Table] = set()
        while pending:
            table = pending.popleft()
            if table.sides and routes[table]:  # what both sides lead to has two lines for each pair
                first, second = (self.routes((side,)).keys() for side in table.sides)
                ambiguous |= first & second
            for parent in self.parents.get(table, ()):
                if parent not in routes and (parent not in ambiguous or parent in table.sides):
                    routes[parent] = table
                    pending.append(parent)
            for cross in () if pending else self.crosses:
                if cross not in routes and all(side in routes for side in cross.sides):
                    routes[cross] = None
                    pending.append(cross)
