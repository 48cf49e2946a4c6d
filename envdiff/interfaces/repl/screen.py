"""What the command line and the REPL give out: results on standard output, remarks on standard error, whole files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rich.console import Console
from rich.text import Text

from envdiff.base.drafts import drafted
from envdiff.base.errors import EnvdiffError
from envdiff.display.printing import literal, put_line
from envdiff.display.progress import ProgressBar
from envdiff.display.terminal import draw_all
from envdiff.interfaces.result import Result


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with the code of a faulty script


class Screen:
    def __init__(self) -> None:
        self.out, self.err = _Console(), _Console(stderr=True)

    def progress(self) -> ProgressBar:
        return ProgressBar(self.err)

    def show(self, result: Result) -> None:
        draw_all(result.outputs, self.out)
        self.tell_files(result)

    def tell_files(self, result: Result) -> None:
        for path in result.files:
            self.tell(f"Wrote {from_here(path)}")

    def tell(self, remark: str) -> None:
        put_line(self.err, literal(remark, self.err, "dim"))

    def warn(self, message: str) -> None:
        put_line(self.err, Text.assemble(("warning", "bold yellow"), ": ", literal(message, self.err)))

    def fail(self, error: EnvdiffError) -> None:
        from envdiff.display.diagnostics import draw_error

        draw_error(error, self.err)


@contextmanager
def whole_file(path: Path) -> Iterator[list[str]]:
    """Collects texts that replace the file at the end, unless something fails. A bad path fails at the start."""
    pieces: list[str] = []
    with ExitStack() as stack:
        with _writing(path):
            if path.exists() and not path.is_file():
                raise EnvdiffError(f"Cannot write {path}: it is not a regular file. Give the name of a file.")
            if not path.parent.is_dir():
                raise EnvdiffError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
            draft = stack.enter_context(drafted(path))
        yield pieces
        with _writing(path):
            draft.write_text("".join(pieces), "utf-8")
            stack.close()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnvdiffError(f"Cannot write {path}: {error.strerror}.") from None
    except UnicodeEncodeError:
        raise EnvdiffError(f"Cannot write {path}: a text is not valid Unicode, as it has a lone surrogate.") from None


def from_here(path: Path | str) -> str:
    """The path from the current folder, or in full if it is on another drive."""
    try:
        return os.path.relpath(path)
    except ValueError:
        return str(path)
