"""Small pieces of HTML. Every text of the user's passes through `escaped`."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Sequence

from envdiff.display.printing import printable


def escaped(text: str) -> str:
    return html.escape(printable(text, keep="\n\t"))


def note(text: str) -> str:
    return f'<p class="note">{escaped(text)}</p>' if text else ""


def warning(message: str) -> str:
    with_code = re.sub("`([^`]+)`", r"<code>\1</code>", escaped(message))
    return f'<p class="warning">{with_code}</p>'


def data_script(data: object) -> str:
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json">{text}</script>'


def table(header: Sequence[str], rows: Sequence[str]) -> str:
    """From the header's cells and the rows, which are HTML already."""
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    head = f"<thead><tr>{''.join(header)}</tr></thead>"
    return f'<div class="lines" tabindex="0"><table>{head}<tbody>{body}</tbody></table></div>'
