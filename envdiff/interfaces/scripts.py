"""Reads scripts, and the modules that they import, from files."""

from __future__ import annotations

import os
from pathlib import Path

from envdiff.base.errors import EnvdiffError, Source, Span, suggest
from envdiff.syntax.parser import source_of


def read_script(path: str | os.PathLike[str], named_at: Span | None = None) -> Source:
    try:
        return source_of(Path(path).read_text("utf-8-sig"), str(path))
    except OSError as error:
        raise EnvdiffError(f"Cannot read {path}: {error.strerror}.", named_at) from None
    except UnicodeDecodeError as error:
        source = source_of(error.object.decode(errors="replace"), str(path))
        start = source.text.index("\ufffd")
        message = "The script is not in UTF-8. Save it with that encoding."
        raise EnvdiffError(message, Span(source, start, start + 1)) from None


class ModuleFiles:
    """Finds modules by their path from the script's folder."""

    def __init__(self, folder: Path, data: Path) -> None:
        self.folder, self.data = folder, data
        self.texts: dict[str, str] = {}  # of those found so far

    def __call__(self, path: str, span: Span) -> Source:
        if not path.isprintable():
            raise EnvdiffError(f"The path {path!r} holds a control character. Write `/` between folders.", span)
        file = self.folder / path
        real = Path(os.path.realpath(file))
        if not any(real.is_relative_to(os.path.realpath(each)) for each in (self.folder, self.data)):
            raise EnvdiffError(f"`{path}` is outside the script's folder and the data folder. Move it into one.", span)
        if not os.path.isfile(real):
            hint = suggest(file.name, (each.name for each in real.parent.glob("*.nvn")))
            raise EnvdiffError(f"The module `{path}` is not found in `{self.folder.absolute()}`.{hint}", span)
        source = read_script(file, span)
        self.texts[path] = source.text
        return source
