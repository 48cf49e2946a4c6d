"""`read`: each file is split into cells by its format's module, and they are all typed together."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, MutableMapping, Sequence
from pathlib import Path

from envdiff.base.errors import EnvdiffError, Span
from envdiff.data.cells.loading import Loaded, load
from envdiff.data.cells.request import Field, Part, Request
from envdiff.data.files import paths
from envdiff.data.files.options import Option, check_read


def parts_of(
    folder: Path, path: str, request: Request, headers_read: MutableMapping[Path, list[str]] | None = None
) -> Iterator[Part]:
    """Notes in `headers_read` all the columns that each file has."""
    module = {".parquet": "parquet", ".xlsx": "workbook"}.get(paths.format_of(path), "delimited")
    read = importlib.import_module(f"envdiff.data.files.{module}").read
    try:
        for name, file in paths.matching(folder, path, request.span).items():
            for part in read(request._replace(name=f"`{name}`"), name, file):
                if headers_read is not None:
                    headers_read[file] = [*part.headers, *part.elsewhere]
                yield part
    except OSError as error:
        raise EnvdiffError(f"`{path}` cannot be read: {error.strerror or error}.", request.span) from None


def read_table(
    folder: Path,
    path: str,
    fields: Sequence[Field],
    options: Sequence[Option],
    span: Span,
    headers_read: MutableMapping[Path, list[str]] | None = None,
) -> list[Loaded]:
    request = Request(f"`{path}`", fields, check_read(path, options, span), span)
    try:
        return load(request, parts_of(folder, path, request, headers_read))
    except MemoryError:
        raise request.error("there is not enough memory to read it.") from None
