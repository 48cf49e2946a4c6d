"""Files that appear whole or not at all: each is written under a hidden name, and then given its own."""

from __future__ import annotations

import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def drafted(path: Path | str) -> Iterator[Path]:
    """An empty file to write. If all goes well it replaces `path`, whose permissions it keeps; else it is removed."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".envdiff-{os.urandom(8).hex()}.tmp")
    handlers = _remove_when_terminated(draft)
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _remove_when_terminated(draft: Path) -> dict[int, Any]:
    """Such a signal ends Python with no `finally`. Gives the earlier handlers, which still have the last word."""

    def remove(number: int, _: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, earlier[number])
        signal.raise_signal(number)

    earlier: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
            handler = signal.getsignal(number)
            if handler is signal.SIG_DFL or getattr(handler, "__module__", "") == __name__:
                earlier[number] = signal.signal(number, remove)
    return earlier
