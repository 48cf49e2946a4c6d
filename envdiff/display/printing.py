"""Getting text onto a console unharmed and harmless, whatever it holds and whatever the console can encode."""

from __future__ import annotations

import re

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

BARS, ASCII_BARS = "▁▂▃▄▅▆▇█", "_.:-=+*#"

# Control characters, line separators, overrides of writing direction, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ASCII_DRAWING = str.maketrans(BARS + "•▌─━│┌┐└┘├┤┬┴┼", ASCII_BARS + "*|--|+++++++++")


def printable(text: str, encoding: str = "utf-8", keep: str = "") -> str:
    """The text with an escape such as `\\x1b` for each character that would act, or could not be written."""
    shown = _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def literal(text: str, console: Console, style: str = "") -> Text:
    """Users' text. Rich reads markup and emoji codes in a `str`, but never in a `Text`."""
    return Text(printable(text, console.encoding, keep="\n"), style)


def shortened(text: str, length: int) -> str:
    """The text, or its two ends: labels and expressions often differ only in their last characters."""
    end = (length - 3) // 3
    return text if len(text) <= length else f"{text[: length - 3 - end]}...{text[len(text) - end :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def left_out(count: int, shown: int, noun: str) -> str:
    return f"{counted(count, noun)}, {count - shown:,} not shown" if shown < count else ""


def put(console: Console, renderable: RenderableType, width: int | None = None) -> None:
    """Prints, on a width that may exceed the console's, and draws in ASCII where the encoding calls for it."""
    segments = console.render(renderable, console.options.update(width=width or console.width))
    drawing = _ASCII_DRAWING if console.options.ascii_only else {}
    safe = (Segment(printable(text.translate(drawing), console.encoding, "\n"), style) for text, style, _ in segments)
    console.print(Segments(safe), crop=False)


def put_line(console: Console, line: Text) -> None:
    """Prints without wrapping, so that a number or a path can be searched for and copied."""
    put(console, line, width=max(line.cell_len, 1))
