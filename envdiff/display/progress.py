"""One line that follows a long fit in the terminal, and leaves nothing behind."""

from __future__ import annotations

import time
from collections.abc import Callable

from rich.console import Console
from rich.control import Control
from rich.segment import ControlType
from rich.text import Text

from envdiff.base.fits import Progress
from envdiff.display.cells import number
from envdiff.display.printing import literal

_PATIENCE, _REDRAW = 0.5, 0.1  # seconds
_BAR_CELLS = 20


class ProgressBar:
    """Entering it gives the `progress` keyword of a run, which is None where nobody watches."""

    def __init__(self, console: Console, clock: Callable[[], float] = time.monotonic) -> None:
        self._console, self._clock = console, clock
        self._start: tuple[float, float] | None = None  # the time and the share done at the fit's first report
        self._drawn_at: float | None = None

    def __enter__(self) -> Callable[[Progress], None] | None:
        return self._update if self._console.file.isatty() and not self._console.is_dumb_terminal else None

    def __exit__(self, *_: object) -> None:
        if self._drawn_at is not None:
            self._erase()
        self._start = self._drawn_at = None

    def _update(self, progress: Progress) -> None:
        if progress.finished:
            return self.__exit__()
        now, share = self._clock(), progress.share_done or 0
        started, share_then = self._start = self._start or (now, share)
        if now < (started + _PATIENCE if self._drawn_at is None else self._drawn_at + _REDRAW):
            return None
        self._drawn_at = now
        left = (now - started) * (1 - share) / (share - share_then) if share > share_then else None
        with self._console:  # one write, so that the line does not flicker
            self._erase()
            return self._console.print(self._line(progress, left, now - started), end="", soft_wrap=True)

    def _erase(self) -> None:
        self._console.control(Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2)))

    def _line(self, progress: Progress, left: float | None, spent: float) -> Text:
        console, share = self._console, progress.share_done
        step = f"iteration {progress.epoch:,}" if share is None else f"epoch {progress.epoch:,}/{progress.epochs:,}"
        loss = "" if progress.loss is None else f"  loss {number(progress.loss)}"
        timing = f"{_duration(spent)} so far" if left is None else f"{_duration(left)} left"
        name, facts = literal(f"{progress.table} ", console, "bold"), f"{step}{loss}  {timing}"
        cells = min(_BAR_CELLS, console.width - name.cell_len - len(facts) - 2)
        bar = Text()
        if share is not None and cells > 0:
            done, (full, empty) = round(share * cells), "#-" if console.options.ascii_only else "━─"
            bar = Text.assemble((full * done, "cyan"), (empty * (cells - done), "dim"), " ")
        line = Text.assemble(name, bar, facts)
        line.truncate(console.width - 1, overflow="crop")  # a line that wraps could not be erased
        return line


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:,}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
