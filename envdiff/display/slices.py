"""A tile with `slices:`, as one plain tile for each key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from envdiff.base.spelling import spell_all
from envdiff.base.tiles import Tile, TileItem
from envdiff.base.values import Array
from envdiff.display.printing import left_out

FIRST_FEW = 3  # where there is no selector


class Slices(NamedTuple):
    dimension: str
    names: list[str]
    tiles: list[Tile]
    total: int

    @property
    def note(self) -> str:
        return left_out(self.total, len(self.tiles), "slice")


def is_sliced(tile: Tile) -> bool:
    return bool(tile.having("slice"))


def slices_of(tile: Tile, most: int) -> Slices:
    """The first slices. The lines of each are together."""
    keys = tile.having("slice")
    is_first = np.arange(tile.lines) == 0
    for key in keys:
        is_first[1:] |= key.column.values[1:] != key.column.values[:-1]
    starts = np.flatnonzero(is_first)
    items = [item for item in tile.items if item.role != "slice"]
    tiles = [
        replace(tile, items=tuple(item.take(slice(start, end)) for item in items), warnings=())
        for start, end in pairwise(np.append(starts, tile.lines)[: most + 1].tolist())
    ]
    return Slices(", ".join(key.label for key in keys), key_names(keys, starts[:most]), tiles, len(starts))


def first_few(tile: Tile) -> tuple[list[Tile], str]:
    """The first slices, each with its key in its title, and a note on the others."""
    slices = slices_of(tile, FIRST_FEW)
    if not slices.total:
        return [Tile("label", tile.title, ())], "0 slices"
    titles = (f"{tile.title} ({slices.dimension}: {name})".lstrip() for name in slices.names)
    return [replace(each, title=title) for each, title in zip(slices.tiles, titles, strict=True)], slices.note


def key_names(keys: Sequence[TileItem], lines: Array) -> list[str]:
    return [", ".join(parts) for parts in zip(*(spell_all(key.column.take(lines)) for key in keys), strict=True)]
