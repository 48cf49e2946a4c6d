"""Number columns. They may have as many values as lines, so the rules are written for DuckDB to apply."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array, Type
from envdiff.data.files.cells import Cells, literal
from envdiff.data.files.request import shown

EXACT = 2**53  # a float holds every whole number up to here
_SPACES = " \t\u00a0\u202f\u2009"
_GROUPERS = " \u00a0\u202f\u2009'’"  # besides the mark that is not the decimal one
_OTHER = {".": ",", ",": "."}
_NAMES = {".": "point", ",": "comma"}


def _pattern(mark: str) -> str:
    """A number with this decimal mark. Digits may be grouped in threes, or as in India."""
    grouped = rf"[1-9][0-9]{{0,2}}([{_OTHER[mark]}{_GROUPERS}][0-9]{{3}})+"
    indian = r"|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}" * (mark == ".")
    digits = rf"([0-9]+|{grouped}{indian})([{mark}][0-9]*)?|[{mark}][0-9]+"
    return rf"[{_SPACES}]*[-+−]?({digits})([eE][-+]?[0-9]+)?[{_SPACES}]*"


def castable(cell: str) -> str:
    """Whether DuckDB's own quick cast can be trusted with a cell: it would take `1_000` and `+-1`."""
    return f"{cell} >= '-' AND NOT contains({cell}, '_')"  # `+` and spaces come before `-`, and digits after


def _fits(cell: str, mark: str) -> str:
    return f"regexp_full_match({cell}, {literal(_pattern(mark))})"


def _plain(cell: str, mark: str) -> str:
    """A cell that fits the mark, as programs write numbers."""
    return f"translate({cell}, {literal(f'−{mark}{_OTHER[mark]}{_GROUPERS}{_SPACES}')}, '-.')"


class _Evidence(NamedTuple):
    mark: str | None  # as proved by the first cell that only one mark fits
    doubt: int | None  # the first line that the two marks read differently


def _evidence(cells: Cells, column: int) -> _Evidence:
    cell = f"c{column}"
    marked = f"(contains({cell}, '.') OR contains({cell}, ','))"
    point, comma = _fits(cell, "."), _fits(cell, ",")
    proof = f"SELECT {point} FROM cells WHERE {marked} AND {point} <> {comma} LIMIT 1"
    if proved := cells.database.execute(proof).fetchall():
        return _Evidence("." if proved[0][0] else ",", None)
    return _Evidence(None, cells.row("min(line)", f"{marked} AND {point}")[0])


def decimal_marks(cells: Cells) -> dict[int, str]:
    """Each number column's mark: the one that is asked for, or that it proves, or that the other columns prove."""
    request = cells.request
    columns = [column for column, field in enumerate(request.fields) if field.type is Type.NUMBER]
    marks = dict.fromkeys(columns, request.settings.decimal or ".")
    written = [column for column in columns if cells.types[column] == "VARCHAR"]
    if request.settings.decimal or not written:
        return marks
    with_comma = [column for column in written if cells.row("count(*)", f"contains(c{column}, ',')")[0]]
    if cells.favours_point and not with_comma:
        return marks

    evidence = {column: _evidence(cells, column) for column in written}
    proved = {each.mark for each in evidence.values() if each.mark}
    for column, (mark, doubt) in evidence.items():
        if mark:
            marks[column] = mark
        elif doubt is None:
            continue
        elif len(proved) == 1:
            marks[column] = min(proved)
        elif proved or column in with_comma or not cells.favours_point:
            raise cells.error(column, doubt, _ambiguous(cells.text(column, doubt).strip()))
    return marks


def _ambiguous(text: str) -> str:
    point, comma = (text.replace(_OTHER[mark], "").replace(",", ".") for mark in ".,")
    cure = f'Add `decimal: "."` to the `read` if it is {point}, or `decimal: ","` if it is {comma}.'
    return f"{shown(text)} is ambiguous, and no other number shows which the decimal mark is. {cure}"


def read(cells: Cells, column: int, mark: str) -> Array:
    cell, kind = f"c{column}", cells.types[column]
    empty = "0" if cells.request.fields[column].is_optional else "NULL"
    if kind in ("DOUBLE", "FLOAT") or kind.endswith(("INT", "INTEGER")):
        value = f"coalesce({cell}::DOUBLE, {empty})"
    else:
        cell, mark = f"{cell}::VARCHAR", mark if kind == "VARCHAR" else "."
        quick = f"CASE WHEN {castable(cell)} THEN try_cast({cell} AS DOUBLE) END"
        careful = f"""CASE WHEN {_fits(cell, mark)} THEN try_cast({_plain(cell, mark)} AS DOUBLE)
            WHEN coalesce(trim({cell}, {literal(_SPACES)}), '') = '' THEN {empty} END"""
        value = f"coalesce({quick}, {careful})" if mark == "." else careful

    def finish(values: Array, start: int) -> Array:
        if len(values) == 0:
            return values
        low, high = values.min(), values.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            raise _not_a_number(cells, column, start + int(np.argmin(np.isfinite(values))), mark)
        if max(-low, high) < EXACT:
            whole = values.astype(np.min_scalar_type(min(int(low), -int(high) - 1, -1)))
            return whole if np.array_equal(whole, values) else values
        if kind not in ("DOUBLE", "FLOAT"):
            _require_exact(cells, column, mark, value, f"line >= {start} AND line < {start + len(values)}")
        return values

    return cells.gather(f"coalesce({value}, 'nan'::DOUBLE)", finish)


def _require_exact(cells: Cells, column: int, mark: str, value: str, lines: str) -> None:
    """Refuses a whole number that a float would round: as keys, two of them could become one."""
    digits = rf"regexp_extract({_plain(f'c{column}::VARCHAR', mark)}, '^[-+]?0*([0-9]+)(\.0*)?$', 1)"
    rounded = f"abs({value}) >= {EXACT} AND {digits} NOT IN ('', printf('%.0f', abs({value})))"
    if (line := cells.row("min(line)", f"{lines} AND {rounded}")[0]) is not None:
        problem = f"{shown(cells.text(column, line))} has too many digits for a number, which would round it."
        raise cells.error(column, line, f"{problem} If it is a key, declare the column as `text`.")


def _not_a_number(cells: Cells, column: int, line: int, mark: str) -> EnvdiffError:
    text = cells.text(column, line).strip(_SPACES)
    if not text:
        return cells.empty_error(column, line)
    if re.fullmatch(_pattern(mark), text):
        problem = "is too large for a number. If it is a code, declare the column as `text`."
    elif re.fullmatch(_pattern(_OTHER[mark]), text):
        problem = f"is not a number with a decimal {_NAMES[mark]}, which is how this column is read."
        problem += f' Use one mark throughout; `decimal: "{_OTHER[mark]}"` chooses the other.'
    elif re.search(r"\d", text) and not text.startswith("#"):  # `#DIV/0!` is a missing value
        problem = "is not a number. Write it with the digits 0 to 9 and no unit, or declare the column as `text`."
    else:
        problem = "is not a number. For a missing value, leave the cell empty and declare the column as `number?`."
    return cells.error(column, line, f"{shown(text)} {problem}")
