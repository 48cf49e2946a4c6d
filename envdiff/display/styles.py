"""The styles that are drawn. Any other style, and any value that makes no sense, is ignored."""

from __future__ import annotations

import re
from typing import NamedTuple

from envdiff.base.tiles import Tile, TileItem

COLORS = {
    "blue": "#2f6fde",
    "orange": "#e8801a",
    "green": "#1f9d63",
    "red": "#d9403a",
    "purple": "#8a5cd6",
    "teal": "#15a0ad",
    "pink": "#d9559f",
    "brown": "#96664a",
    "yellow": "#c9a400",
    "gray": "#7b8494",
    "grey": "#7b8494",
    "black": "#000000",
}
_MOST_DECIMALS = 15


class Style(NamedTuple):
    precision: int | None = None
    unit: str = ""
    color: str | None = None  # as #rrggbb


def style_of(tile: Tile, item: TileItem | None = None) -> Style:
    """An item's own styles, over those of its tile."""
    given = {**tile.style, **(item.style if item else {})}
    color = given.get("color", given.get("seriescolor", ""))
    return Style(_precision(given.get("precision", "")), given.get("unit", ""), _color(color.lower()))


def series_color(position: int) -> str:
    palette = list(dict.fromkeys(COLORS.values()))[:-1]  # black would vanish on a dark terminal
    return palette[position % len(palette)]


def _precision(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,2}", text) and int(text) <= _MOST_DECIMALS else None


def _color(text: str) -> str | None:
    if re.fullmatch("#[0-9a-f]{3}", text):
        return "#" + "".join(digit * 2 for digit in text[1:])
    return text if re.fullmatch("#[0-9a-f]{6}", text) else COLORS.get(text)
