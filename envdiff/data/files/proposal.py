"""Proposes the `read` statement for a file, from its header and its first lines."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from envdiff.base.errors import EnvdiffError
from envdiff.base.spelling import NAME_PART
from envdiff.base.values import Type
from envdiff.data.cells import headers
from envdiff.data.cells.loading import Loaded, load
from envdiff.data.cells.request import Field, Part, Request, Settings
from envdiff.data.exchange.binding import is_name
from envdiff.data.files.reading import parts_of

_LOADED_LINES, _SAMPLE_LINES = 1 << 20, 10_000
_TRIED = (Type.NUMBER, Type.DATE, Type.WEEK, Type.MONTH, Type.BOOLEAN)
_CODE = r"\s*[-+]?0[0-9]+\s*"  # as a number, it would lose its zeros


def propose(folder: Path, path: str) -> str:
    request = Request(f"`{path}`", [], Settings(totals="keep"), None)
    first = next(parts_of(folder, path, request))
    keys = list(map(headers.key, first.headers))
    fields = [Field(name, Type.TEXT, True, None) for name in first.headers if keys.count(headers.key(name)) == 1]
    fields = [field for field in fields if field.header.strip()]
    if not fields:
        raise request.error("no column has a name of its own.")
    settings = request.settings._replace(sheet=first.sheet)
    request, parts, size = request._replace(fields=fields, settings=settings), list[Part](), 0
    for part in parts_of(folder, path, request):
        parts += [part] if part.size else []
        if (size := size + part.size) >= _LOADED_LINES:
            break
    sheet = f" sheet: {_quoted(first.sheet)}" if first.sheet else ""
    lines, names = [f"read {_quoted(path)}{sheet} as {_name(Path(path).name.split('.')[0].title(), [])} with"], [""]
    for at, field in enumerate(fields):
        header = " ".join(field.header.split())
        names.append(_name(header, names))
        declared = names[-1] if names[-1] == header else f"{_quoted(header)} as {names[-1]}"
        try:
            lines.append(f"  {declared} : {_type_of(request, parts, at)}")
        except EnvdiffError as error:
            lines.append(f"  // {error.message}")
    return "\n".join(lines)


def _type_of(request: Request, parts: Sequence[Part], at: int) -> str:
    """With a remark, if the cells leave a doubt. The other columns have no say in the decimal mark."""

    def loaded(type_: Type) -> Loaded:
        alone = request._replace(fields=[request.fields[at]._replace(type=type_)])
        return load(alone, [part._replace(columns=[part.columns[at]]) for part in parts])[0]

    texts, missing = loaded(Type.TEXT)
    mark = "?" if missing is not None and missing.held.any() else ""
    sample = texts.take(slice(_SAMPLE_LINES)).to_numpy().tolist()
    for type_ in _TRIED if any(sample) and not any(re.fullmatch(_CODE, text) for text in sample) else ():
        try:
            missing = loaded(type_).missing
            return f"{type_}{'?' * (missing is not None and bool(missing.held.any()))}"
        except EnvdiffError as error:
            if "is ambiguous" in error.message:
                return f"{type_}{mark}  // {error.message.partition(': ')[2]}"
    return f"{Type.TEXT}{mark}"


def _name(header: str, taken: Sequence[str]) -> str:
    stem = "".join(word[0].upper() + word[1:] for word in re.findall(f"{NAME_PART}+", header))
    stem = header if is_name(header) else stem if is_name(stem) else f"Column{stem}"
    lowered = {name.lower() for name in taken}
    return next(name for name in (f"{stem}{n if n > 1 else ''}" for n in count(1)) if name.lower() not in lowered)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
