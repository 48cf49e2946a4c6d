"""Slices on the page: a selector for each dimension, and each tile's slices packed for it to choose from."""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Callable

from envdiff.base.tiles import Tile
from envdiff.display.cards import heading
from envdiff.display.markup import data_script, escaped, note
from envdiff.display.slices import slices_of

MOST_SLICES = 10_000  # of one tile
MOST_CHARACTERS = 100_000_000  # of one tile's slices, before they are packed to a quarter of that or less
_PER_PACKET = 20


class Selectors:
    def __init__(self) -> None:
        self._positions: dict[str, dict[str, int]] = {}  # of each slice in its dimension's selector

    def sliced(self, tile: Tile, body_of: Callable[[Tile], str]) -> str:
        """A card, whose body the selector fills."""
        slices = slices_of(tile, MOST_SLICES)
        if not slices.total:
            return heading(tile) + note("0 slices")
        bodies, characters = [], 0
        for each in slices.tiles:
            bodies.append(body_of(each))
            if (characters := characters + len(bodies[-1])) > MOST_CHARACTERS:
                break
        slices = slices._replace(names=slices.names[: len(bodies)], tiles=slices.tiles[: len(bodies)])
        positions = self._positions.setdefault(slices.dimension, {})
        data = {
            "slices": [positions.setdefault(name, len(positions)) for name in slices.names],
            "packets": [_packed(bodies[start : start + _PER_PACKET]) for start in range(0, len(bodies), _PER_PACKET)],
            "perPacket": _PER_PACKET,
            "absent": note("not among the slices shown" if slices.note else "0 lines"),
        }
        view = f'<div class="sliced" data-selector="slices-{list(self._positions).index(slices.dimension)}"></div>'
        header = f'<header>{heading(tile)}<span class="key"></span></header>'
        return header + view + data_script(data) + note(slices.note)

    def html(self) -> str:
        selectors = []
        for number, (dimension, names) in enumerate(self._positions.items()):
            options = "".join(f'<option value="{escaped(name)}">' for name in names)
            selectors.append(
                f'<div class="selector"><label>{escaped(dimension)} <input list="slices-{number}"></label>'
                '<button aria-label="Previous">&lsaquo;</button><button aria-label="Next">&rsaquo;</button>'
                f'<output class="note"></output><datalist id="slices-{number}">{options}</datalist></div>'
            )
        return f"<nav>{''.join(selectors)}</nav>" if selectors else ""


def _packed(bodies: list[str]) -> str:
    return base64.b64encode(gzip.compress(json.dumps(bodies).encode(), compresslevel=3, mtime=0)).decode()
