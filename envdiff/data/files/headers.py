"""Finding the header row, and the declared columns in it."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

from envdiff.base.errors import suggest
from envdiff.data.files.formulas import unprotected
from envdiff.data.files.request import Request, shown

SEARCHED_ROWS = 100
_LISTED_NAMES = 30


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", unprotected(name)).casefold().split())


def likeness(request: Request, names: Sequence[str]) -> tuple[int, bool]:
    """How much a row looks like the header: the declared names in it, then a second cell, which a title lacks."""
    declared = {_key(field.header) for field in request.fields}
    return len(declared.intersection(map(_key, names))), any(map(str.strip, names[1:]))


def is_complete(request: Request, names: Sequence[str]) -> bool:
    return {_key(field.header) for field in request.fields} <= set(map(_key, names))


def positions(request: Request, names: Sequence[str], place: str = "") -> list[int]:
    """Where each declared column is among the header's names."""
    keys = list(map(_key, names))
    for field in request.fields:
        if keys.count(_key(field.header)) > 1:
            raise request.error("the header has this name more than once. Rename the others in the file.", place, field)
        if _key(field.header) not in keys:
            raise request.error(_missing(field.header, names, likeness(request, names)), place, field)
    return [keys.index(_key(field.header)) for field in request.fields]


def _missing(header: str, names: Sequence[str], alike: tuple[int, int]) -> str:
    if any("\0" in name for name in names):
        return "the header is not readable text. Check the file's extension, or name its `encoding`."
    present = [name.strip() for name in names if name.strip()]
    listed = ", ".join(map(shown, present[:_LISTED_NAMES])) + ", …" * (len(present) > _LISTED_NAMES)
    hint = suggest(header, filter(str.isprintable, present))
    if alike[0] == 0 and not hint:
        hint = " If that is not the header, set `skip` (the lines above it), `separator` or `sheet`."
    return f"this column is missing from the header, which has {listed}.{hint}"
