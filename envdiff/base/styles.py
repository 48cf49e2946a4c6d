"""The styles that are drawn. Any other style, and any value that makes no sense, is ignored with a warning."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from envdiff.base.errors import suggest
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
_NAMES = ("precision", "unit", "color", "seriesColor")
_LISTED = ", ".join(_NAMES)


class Style(NamedTuple):
    precision: int | None = None
    unit: str = ""
    color: str | None = None  # as #rrggbb


def style_of(tile: Tile, item: TileItem | None = None) -> Style:
    """An item's own styles, over those of its tile."""
    given = {**tile.style, **(item.style if item else {})}
    color = given.get("color", given.get("seriescolor", ""))
    return Style(_precision(given.get("precision", "")), given.get("unit", ""), _color(color.lower()))


def style_mistakes(given: Mapping[str, str]) -> Iterator[str]:
    for name, value in given.items():
        if name not in map(str.lower, _NAMES):
            yield f"The style `{name}` has no effect.{suggest(name, _NAMES) or f' The styles are {_LISTED}.'}"
        elif name == "precision" and _precision(value) is None:
            yield f"`precision` takes a whole number from 0 to {_MOST_DECIMALS}, so `{value}` has no effect."
        elif name.endswith("color") and _color(value.lower()) is None:
            hint = suggest(value, COLORS) or ' Give a name such as "blue", or "#rrggbb".'
            yield f"`{value}` is not a colour, so it has no effect.{hint}"


def series_color(position: int) -> str:
    palette = list(dict.fromkeys(COLORS.values()))[:-1]  # black would vanish on a dark terminal
    return palette[position % len(palette)]


def _precision(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,2}", text) and int(text) <= _MOST_DECIMALS else None


def _color(text: str) -> str | None:
    if re.fullmatch("#[0-9a-f]{3}", text):
        return "#" + "".join(digit * 2 for digit in text[1:])
    return text if re.fullmatch("#[0-9a-f]{6}", text) else COLORS.get(text)
