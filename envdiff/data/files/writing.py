"""`write`: nothing touches the disk until the script has succeeded, and then each file appears whole."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from envdiff.base.drafts import drafted
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Array, Column, Type
from envdiff.data.cells.headers import key
from envdiff.data.cells.request import shown
from envdiff.data.files import paths
from envdiff.data.files.options import Option, check_write

if TYPE_CHECKING:
    from envdiff.data.files.encoders import Lines

_ONLY_SHEET = "Sheet1"


class _Write(NamedTuple):
    name: str
    span: Span
    sheets: dict[str, Lines]  # any other format has one


def require_storable(type_: Type, span: Span) -> None:
    if not type_.traits.fits_file:
        cure = "Use numbers from it, such as its `quantile`, or the lines of `extend.ranvar`."
        raise EnvdiffError(f"A file cannot hold a {type_}. {cure}", span)


class PendingWrites:
    def __init__(self, folder: Path, headers_read: Mapping[Path, list[str]] | None = None) -> None:
        self._folder, self._headers_read = folder, {} if headers_read is None else headers_read
        self._writes: dict[Path, _Write] = {}

    def add(
        self,
        path: str,
        columns: Mapping[str, Column],
        span: Span,
        options: Sequence[Option] = (),
        gaps: Mapping[str, Array] | None = None,
    ) -> None:
        """Refuses now whatever can be foreseen. Columns never change, so holding them is enough."""
        from envdiff.data.files import encoders

        sheet, name = check_write(path, span, options), paths.relative(path, span)
        table = encoders.Lines({label: each.moved(np.atleast_1d) for label, each in columns.items()}, gaps or {})
        target = self._target(name, span)
        write = self._writes.get(target, _Write(name, span, {}))
        if write.sheets and (sheet is None or sheet.lower() in map(str.lower, write.sheets)):
            cure = " Give each `write` a `sheet` of its own." * (paths.format_of(path) == ".xlsx")
            raise EnvdiffError(f"`{path}` is already written on line {write.span.line}.{cure}", span)
        if paths.format_of(path) == ".xlsx":
            with _reported(name, span):
                encoders.require_room_in_sheet(table)
        write.sheets[sheet or _ONLY_SHEET] = table
        self._writes[target] = write
        if sheet is None:  # otherwise more sheets may come
            self._refuse_losses(target, write)

    def _refuse_losses(self, target: Path, write: _Write) -> None:
        written = {key(label) for title, table in write.sheets.items() for label in (f"sheet {title}", *table.columns)}
        if lost := [name for name in self._headers_read.get(target, ()) if name.strip() and key(name) not in written]:
            listed = ", ".join(map(shown, lost[:5])) + ", …" * (len(lost) > 5)
            problem = f"The script read `{write.name}`, and replacing it would lose {listed}."
            raise EnvdiffError(f"{problem} Write all its columns, or choose another name.", write.span)

    def commit(self) -> list[Path]:
        """Writes every file under a hidden name, and only then gives each its own."""
        from envdiff.data.files import encoders

        writes, self._writes = self._writes, {}
        for target, write in writes.items():
            self._refuse_losses(target, write)
        made_folders: list[Path] = []
        try:
            with ExitStack() as drafts:
                for name, span, sheets in writes.values():
                    target = self._target(name, span)
                    drafts.enter_context(_reported(name, span))
                    made_folders += [folder for folder in reversed(target.parents) if not folder.exists()]
                    target.parent.mkdir(parents=True, exist_ok=True)
                    encoders.write(drafts.enter_context(drafted(target)), name, sheets)
        except BaseException:
            for folder in reversed(made_folders):
                with suppress(OSError):
                    folder.rmdir()
            raise
        return list(writes)

    def _target(self, name: str, span: Span) -> Path:
        with _reported(name, span):
            target = paths.confined(self._folder, name, span)
            nearest = next(each for each in (target, *target.parents) if each.exists())
            if nearest == target and not target.is_file():
                raise OSError("a folder or a device has that name")
            if nearest != target and not nearest.is_dir():
                raise OSError(f"`{nearest.name}` is a file, not a folder")
            if not os.access(nearest, os.W_OK):
                raise OSError(f"`{nearest.name}` is read-only")
        return target


@contextmanager
def _reported(name: str, span: Span) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnvdiffError(f"`{name}` cannot be written: {error.strerror or error}.", span) from None
    except EnvdiffError as error:
        raise error if error.span else EnvdiffError(error.message, span) from None


def csv_pieces(columns: Mapping[str, Column], separator: str, gaps: Mapping[str, Array] | None = None) -> Iterator[str]:
    from envdiff.data.files import encoders

    return (str(piece, "utf-8") for piece in encoders.csv_bytes(encoders.Lines(columns, gaps or {}), separator))
