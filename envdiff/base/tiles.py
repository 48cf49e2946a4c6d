"""What a `show` produces, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from envdiff.base.values import Array, Column


class Area(NamedTuple):
    """A tile's place on the page. `a1d3` is columns 1 to 4 and rows 1 to 3."""

    first_column: int
    first_row: int
    last_column: int
    last_row: int


@dataclass(frozen=True)
class TileItem:
    label: str
    column: Column  # always a vector; scalars make one line
    style: Mapping[str, str] = field(default_factory=dict)  # names in lower case


@dataclass(frozen=True, repr=False)
class Tile:
    """What one `show` produced. Items have the same length; a chart's first item is its x axis."""

    kind: str
    title: str
    items: tuple[TileItem, ...]
    area: Area | None = None
    style: Mapping[str, str] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, Array]:
        """Each item's values by label. The labels of a tile are distinct."""
        return {item.label: item.column.to_numpy() for item in self.items}

    @property
    def lines(self) -> int:
        return len(self.items[0].column) if self.items else 0

    def __repr__(self) -> str:
        return f"<Tile {self.kind} {self.title!r}: {[item.label for item in self.items]}; lines: {self.lines:,}>"
