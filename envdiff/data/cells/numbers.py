"""The ways in which people write a number."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from envdiff.base.arrow import Arrow, factorized, has_byte, mostly_repeats, to_numpy, where
from envdiff.base.values import Array
from envdiff.data.cells.conventions import Readings
from envdiff.data.cells.request import refuse_first, shown
from envdiff.data.cells.stored import EXACT
from envdiff.data.cells.unpacking import refuse_rounded

_GROUPERS = " \u00a0\u202f\u2009'’"  # besides the mark that is not the decimal one
_OTHER = {".": ",", ",": "."}
_NAMES = {".": "point", ",": "comma"}


def _pattern(mark: str) -> str:
    """A number with this decimal mark. Digits may be grouped in threes, or as in India."""
    grouped = rf"[1-9][0-9]{{0,2}}([{_OTHER[mark]}{_GROUPERS}][0-9]{{3}})+"
    indian = r"|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}" * (mark == ".")
    return rf"^[-+−]?(([0-9]+|{grouped}{indian})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"


def _plain(texts: Arrow, mark: str) -> Arrow:
    """As programs write numbers, or null where the mark does not fit."""
    texts = where(to_numpy(pc.match_substring_regex(texts, _pattern(mark))), texts)
    texts = pc.replace_substring_regex(texts, f"[{_OTHER[mark]}{_GROUPERS}]", "")
    return pc.replace_substring(pc.replace_substring(texts, "−", "-"), ",", ".")


class WrittenNumbers:
    """A column of trimmed texts, null where they are empty."""

    def __init__(self, texts: Arrow, asked: str | None, file_starts: Array) -> None:
        self.texts = texts
        codes, distinct = factorized(texts) if mostly_repeats(texts) else (slice(None), texts)
        is_empty = to_numpy(distinct.is_null())
        values = {mark: to_numpy(_plain(distinct, mark).cast(pa.float64()), null=np.nan) for mark in asked or ".,"}
        self._readings = Readings(
            {mark: np.where(is_empty, 0, each)[codes] for mark, each in values.items()}, file_starts
        )
        self._marks = self._readings.candidates(self._unknown, self._misfit)
        self.proved = self._readings.proved if len(self._readings.proved) == 1 else []

    def values(self, proved: Collection[str], favours_point: bool) -> Array:
        """With the mark that the column proves, or else the one that all the columns prove."""
        marks, is_doubtful = self._marks, self._readings.is_doubtful
        if len(marks) > 1 and proved:
            marks = self.proved or list(proved)
        elif len(marks) > 1 and favours_point and not has_byte(self.texts, b","):
            marks = ["."]
        if len(marks) != 1:
            refuse_first(is_doubtful, self._ambiguous)
        values = self._readings.under(marks[0])
        too_large = "is too large for a number. If it is a code, declare the column as `text`."
        refuse_first(np.isinf(values), lambda line: f"{shown(self._text(line))} {too_large}")
        if (np.abs(values) >= EXACT).any():
            require_exact(pc.coalesce(*(_plain(self.texts, mark) for mark in (marks[0], _OTHER[marks[0]]))), values)
        return values

    def _text(self, line: int) -> str:
        return self.texts[line].as_py()

    def _unknown(self, line: int) -> str:
        text = self._text(line)
        if fitting := [mark for mark in ".," if re.match(_pattern(mark), text)]:
            return self._misfit(line, _OTHER[fitting[0]])
        if re.search(r"\d", text) and not text.startswith("#"):  # `#DIV/0!` is a missing value
            cure = "Write it with the digits 0 to 9 and no unit, or declare the column as `text`."
        else:
            cure = "For a missing value, leave the cell empty and declare the column as `number?`."
        return f"{shown(text)} is not a number. {cure}"

    def _misfit(self, line: int, mark: str) -> str:
        problem = f"is not a number with a decimal {_NAMES[mark]}, which is how this column is read."
        cure = f'Use one mark throughout; `decimal: "{_OTHER[mark]}"` chooses the other.'
        return f"{shown(self._text(line))} {problem} {cure}"

    def _ambiguous(self, line: int) -> str:
        text = self._text(line)
        point, comma = (text.replace(_OTHER[mark], "").replace(",", ".") for mark in ".,")
        cure = f'Add `decimal: "."` to the `read` if it is {point}, or `decimal: ","` if it is {comma}.'
        return f"{shown(text)} is ambiguous, and the other numbers do not settle the decimal mark. {cure}"


def require_exact(plain: Arrow, values: Array) -> None:
    """Refuses a whole number that a float would round."""
    if (is_huge := np.abs(values) >= EXACT).any():
        refuse_rounded(plain, is_huge & to_numpy(pc.match_substring_regex(plain, r"^[-+]?[0-9]+(\.0*)?$")))
