"""Questions about source text that may be unfinished."""

from __future__ import annotations

import re

from envdiff.errors import Source, Span
from envdiff.syntax.parser import tokens_of


def names_in(text: str) -> set[str]:
    """The words of a sound script, also those that its texts interpolate."""
    tokens = tokens_of(Span(Source(text), 0, len(text)))
    inner = [part for token in tokens if token.type == "TEXT" for part in re.findall(r"\\\{([^}]*)", token)]
    return {str(token) for token in tokens if token.type == "NAME"} | set(re.findall(r"\w+", " ".join(inner)))


def draws_charts(text: str) -> bool:
    return bool(names_in(text) & {"autodiff", "linechart", "plot", "scatter", "barchart", "histogram"})
