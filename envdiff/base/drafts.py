"""Files that appear whole or not at all: each is written under a hidden name, and then given its own."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def drafted(path: Path | str) -> Iterator[Path]:
    """An empty file to write. If all goes well it replaces `path`, whose permissions it keeps; else it is removed."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".envdiff-{os.urandom(8).hex()}.tmp")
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
