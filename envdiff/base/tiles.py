"""What a `show` produces, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from envdiff.base.values import Array, Column

SERIES_CHARTS = ("linechart", "plot", "scatter", "barchart")
CHARTS = (*SERIES_CHARTS, "histogram")

# Besides plain values: the two ends of a band, and the keys that tell a line's slice and its series.
Role = Literal["value", "low", "high", "slice", "series"]
BAND_ENDS = {"low": " (low)", "high": " (high)"}  # these follow the band's label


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
    role: Role = "value"
    gaps: Array | None = None  # true on the lines that fail the item's `where`

    def take(self, lines: Any) -> TileItem:
        return replace(self, column=self.column.take(lines), gaps=None if self.gaps is None else self.gaps[lines])

    def to_numpy(self) -> Array:
        """A gap is NaN among numbers, NaT among dates, and else None."""
        values = self.column.to_numpy()
        if self.gaps is None:
            return values
        values = values if values.dtype.kind in "fM" else values.astype(np.object_)
        values[self.gaps] = None
        return values


@dataclass(frozen=True, repr=False)
class Tile:
    """What one `show` produced. Items have the same length; a chart's first value is its x axis."""

    kind: str
    title: str
    items: tuple[TileItem, ...]
    area: Area | None = None
    style: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def having(self, *roles: Role) -> list[TileItem]:
        return [item for item in self.items if item.role in roles]

    @property
    def columns(self) -> dict[str, Array]:
        """Each item's values by label. The labels of a tile are distinct."""
        return {item.label: item.to_numpy() for item in self.items}

    @property
    def gaps(self) -> dict[str, Array]:
        """For each item that has a `where`, the lines that fail it."""
        return {item.label: item.gaps for item in self.items if item.gaps is not None}

    @property
    def lines(self) -> int:
        return len(self.items[0].column) if self.items else 0

    def __repr__(self) -> str:
        return f"<Tile {self.kind} {self.title!r}: {[item.label for item in self.items]}; lines: {self.lines:,}>"
