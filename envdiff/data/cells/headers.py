"""Finding the header row, and the declared columns in it."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from envdiff.base.errors import suggest
from envdiff.data.cells.request import Request, shown

SEARCHED_ROWS = 100
_LISTED_NAMES = 30


@lru_cache(maxsize=1 << 14)
def key(name: str) -> str:
    """Leaves out case, spacing, and the apostrophe before what looks like a formula."""
    return " ".join(unicodedata.normalize("NFKC", re.sub(r"^'(?='*\s*[=+\-@])", "", name)).casefold().split())


def likeness(request: Request, names: Sequence[str]) -> tuple[int, bool]:
    """How much a row looks like the header: the declared names in it, then a second cell, which a title lacks."""
    if not request.fields:  # as when a `read` is proposed
        return sum(bool(re.search(r"[^\W\d]", name)) for name in names), any(map(str.strip, names[1:]))
    declared = {key(field.header) for field in request.fields}
    return len(declared.intersection(map(key, names))), any(map(str.strip, names[1:]))


def is_complete(request: Request, names: Sequence[str]) -> bool:
    return bool(request.fields) and {key(field.header) for field in request.fields} <= set(map(key, names))


def positions(request: Request, names: Sequence[str], place: str = "") -> list[int]:
    """Where each declared column is among the header's names."""
    places = defaultdict(list)
    for position, name in enumerate(names):
        places[key(name)].append(position)
    for field in request.fields:
        if len(found := places[key(field.header)]) != 1:
            problem = repeated([names[at] for at in found]) if found else _missing(request, field.header, names)
            raise request.error(problem, place, field)
    return [places[key(field.header)][0] for field in request.fields]


def repeated(names: Sequence[str]) -> str:
    twins = " and ".join(map(shown, names[:2]))
    return f"the header has this name more than once, as {twins}, and case does not count. Rename one."


def _missing(request: Request, header: str, names: Sequence[str]) -> str:
    if any("\0" in name for name in names):
        return "the header is not readable text. Check the file's extension, or name its `encoding`."
    present = [name.strip() for name in names if name.strip()]
    listed = ", ".join(map(shown, present[:_LISTED_NAMES])) + ", …" * (len(present) > _LISTED_NAMES)
    hint = suggest(header, filter(str.isprintable, present))
    if likeness(request, names)[0] == 0 and not hint:
        hint = " If that is not the header, set `skip` (the lines above it), `separator` or `sheet`."
    return f"this column is missing from the header, which has {listed}.{hint}"
