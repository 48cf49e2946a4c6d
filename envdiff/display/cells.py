"""A tile's values as people read them: rounded, and cut to a number of lines."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from envdiff.base.spelling import spell_all
from envdiff.base.styles import Style, style_of
from envdiff.base.tiles import Tile, TileItem
from envdiff.base.values import PIECEWISE_TYPES, Column, Type
from envdiff.display.pictures import Pictured, caption, in_characters
from envdiff.display.printing import counted

SIGNIFICANT_DIGITS = 6
_WIDEST_ALIGNED = 12


class ShownItem(NamedTuple):
    """The lines of an item that are shown."""

    label: str
    type: Type
    texts: list[str]
    color: str | None
    pictured: list[Pictured | None] | None = None  # the ranvars or zedfuncs that the texts sum up; None in a gap

    def with_pictures(self, is_ascii: bool) -> list[str]:
        return self.texts if self.pictured is None else in_characters(self.pictured, self.texts, is_ascii)


class Excerpt(NamedTuple):
    """The first and last lines of a tile."""

    columns: list[ShownItem]
    lines: int
    gap: int | None  # the position before which lines are left out

    @property
    def note(self) -> str:
        if not self.columns:
            return "no columns"
        shown = len(self.columns[0].texts)
        return counted(self.lines, "line") + (f", {self.lines - shown:,} not shown" if self.gap else "")


def excerpt(tile: Tile, most: int = 1) -> Excerpt:
    lines = tile.lines
    last = most // 4
    shown = np.arange(lines) if lines <= most else np.r_[: most - last, lines - last : lines]
    columns = []
    for item in tile.items:
        style, part = style_of(tile, item), item.take(shown)
        gap, pictured = "" if tile.kind == "table" else "n/a", None
        if item.column.type in PIECEWISE_TYPES:
            pictured = part.to_numpy().tolist()
            cells = [gap if value is None else caption(value) for value in pictured]
        else:
            cells = item_texts(part, style, gap)
        columns.append(ShownItem(item.label, item.column.type, cells, style.color, pictured))
    return Excerpt(columns, lines, None if lines <= most else most - last)


def item_texts(item: TileItem, style: Style, gap: str) -> list[str]:
    if item.gaps is None:
        return texts(item.column, style)
    present = iter(texts(item.column.take(~item.gaps), style))
    return [gap if is_gap else next(present) for is_gap in item.gaps]


def texts(column: Column, style: Style) -> list[str]:
    if column.type is not Type.NUMBER:
        return spell_all(column)
    values = column.widened().tolist()
    numbers = _aligned(values) if style.precision is None else [f"{value:z.{style.precision}f}" for value in values]
    return [f"{text} {style.unit}" for text in numbers] if style.unit else numbers


def number(value: float) -> str:
    """Six significant digits, or more: a large number keeps its whole part and two decimals."""
    if math.isfinite(value) and 1e4 <= abs(value) < 1e16:
        return f"{value:.2f}".rstrip("0").removesuffix(".")
    return f"{value:z.{SIGNIFICANT_DIGITS}g}"


def _aligned(values: list[float]) -> list[str]:
    """Gives all the same number of decimals, so that their points line up, unless their sizes differ too much."""
    alone = [number(value) for value in values]
    decimals = max((len(text.partition(".")[2]) for text in alone), default=0)
    together = [f"{value:z.{decimals}f}" for value in values]
    return alone if any("e" in text for text in alone) or any(len(t) > _WIDEST_ALIGNED for t in together) else together
