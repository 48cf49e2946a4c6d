"""From cells to typed columns. Except for numbers, each distinct text is judged once, whatever the lines."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from envdiff.base.spelling import FIRST_DAY, LAST_DAY, spell
from envdiff.base.values import Array, Column, Type, index_dtype, text_column
from envdiff.data.files import dates, numbers, paths
from envdiff.data.files.cells import Cells
from envdiff.data.files.formulas import unprotected
from envdiff.data.files.request import shown

_SPELLINGS = "true/false t/f yes/no y/n 1/0 1.0/0.0 on/off vrai/faux oui/non wahr/falsch ja/nein verdadero/falso"
_BOOLEANS = {word: not position for pair in _SPELLINGS.split() for position, word in enumerate(pair.split("/"))}


def typed_columns(cells: Cells) -> list[Column]:
    marks = numbers.decimal_marks(cells)
    return [_column(cells, column, marks) for column in range(len(cells.request.fields))]


def _column(cells: Cells, column: int, marks: dict[int, str]) -> Column:
    type_, kind = cells.request.fields[column].type, cells.types[column]
    if type_ is Type.NUMBER:
        return Column(type_, numbers.read(cells, column, marks[column]))
    if type_ is Type.TEXT:
        return _text(cells, column)
    if type_ is Type.BOOLEAN:
        return Column(type_, _booleans(_Words(cells, column)))
    if kind.startswith(("DATE", "TIMESTAMP")):
        return Column(type_, _stored_dates(cells, column))
    return Column(type_, _written_dates(_Words(cells, column)))


class _Words:
    """A column's distinct texts, and which one each line has."""

    def __init__(self, cells: Cells, column: int) -> None:
        self.cells, self.column, self.field = cells, column, cells.request.fields[column]
        text = f"c{column}::VARCHAR"
        if cells.types[column] in ("DOUBLE", "FLOAT"):
            text = rf"regexp_replace({text}, '\.0$', '')"
        self.texts, code = cells.distinct(f"coalesce({text}, '')")
        self.codes = cells.gather(code, lambda codes, _: codes.astype(index_dtype(len(self.texts))))

    def first(self, flags: Sequence[bool] | Array) -> tuple[int, int] | None:
        """The first line whose text is flagged, and that text's position."""
        if not np.any(flags):
            return None
        line = int(np.argmax(np.asarray(flags)[self.codes]))
        return line, int(self.codes[line])

    def first_unknown(self, known: Sequence[bool]) -> tuple[int, str] | None:
        """The first line and text that mean nothing. Empty cells are dealt with here."""
        excused = [self.field.is_optional and not text.strip() for text in self.texts]
        if (found := self.first(~(np.array(known, bool) | np.array(excused, bool)))) is None:
            return None
        if not self.texts[found[1]].strip():
            raise self.cells.empty_error(self.column, found[0])
        return found[0], self.texts[found[1]]


def _text(cells: Cells, column: int) -> Column:
    words, format_ = _Words(cells, column), paths.format_of(cells.request.name)
    if not words.field.is_optional and words.texts[:1] == [""]:
        # Parquet tells an empty text from a missing one.
        missing = f"c{column} IS NULL" if format_ == ".parquet" else f"c{column} = ''"
        if (line := cells.row("min(line)", missing)[0]) is not None:
            raise cells.empty_error(column, line)
    if format_ in paths.TEXT_FORMATS and (texts := list(map(unprotected, words.texts))) != words.texts:
        return text_column(texts).take(words.codes)
    return text_column(words.texts).take(words.codes)


def _booleans(words: _Words) -> Array:
    values = [_BOOLEANS.get(text.strip().lower()) for text in words.texts]
    if unknown := words.first_unknown([value is not None for value in values]):
        problem = f"{shown(unknown[1])} is not a boolean, such as `true` and `false`, `yes` and `no`, or `1` and `0`."
        raise words.cells.error(words.column, unknown[0], problem)
    return np.array(values, bool)[words.codes]


def _stored_dates(cells: Cells, column: int) -> Array:
    """Parquet's own dates and timestamps."""
    cell, field = f"c{column}", cells.request.fields[column]
    empty, faulty = LAST_DAY + 1, LAST_DAY + 2
    days = f"{cell}::DATE - DATE '1970-01-01'"
    is_day = f"isfinite({cell}) AND {cell} = {cell}::DATE AND {days} BETWEEN {FIRST_DAY} AND {LAST_DAY}"

    def finish(part: Array, start: int) -> Array:
        part = part.astype(np.int32)
        if (wrong := part >= (faulty if field.is_optional else empty)).any():
            line = start + int(np.argmax(wrong))
            if not (text := cells.text(column, line)):
                raise cells.empty_error(column, line)
            is_zoned = "TIME ZONE" in cells.types[column]
            hint = " Parquet holds a time with a zone in UTC, so save the column as dates." * is_zoned
            raise cells.error(column, line, f"{shown(text)} {dates.fault(text, field.type)}{hint}")
        return dates.from_days(np.where(part == empty, 0, part), field.type)

    return cells.gather(f"CASE WHEN {is_day} THEN {days} WHEN {cell} IS NULL THEN {empty} ELSE {faulty} END", finish)


def _written_dates(words: _Words) -> Array:
    cells, column, type_ = words.cells, words.column, words.field.type
    readings = [dates.readings(text, type_) for text in words.texts]
    if unknown := words.first_unknown(list(map(bool, readings))):
        raise cells.error(column, unknown[0], f"{shown(unknown[1])} {dates.fault(unknown[1], type_)}")

    asked = cells.request.settings.dates
    orders = [asked] if asked else list(dates.ORDERS)
    misfits = {order: words.first([bool(days) and order not in days for days in readings]) for order in orders}
    if all(misfits.values()):
        (line, code), order = max((misfit, order) for order, misfit in misfits.items() if misfit)
        reason = f'`dates: "{order}"` asks' if asked else "in the lines above"
        raise cells.error(
            column, line, f"{shown(words.texts[code])} is no date with the {dates.ORDERS[order]}, as {reason}."
        )

    values = {
        order: dates.from_days(np.array([days.get(order, 0) for days in readings], np.int32), type_)
        for order, misfit in misfits.items()
        if misfit is None
    }
    chosen = next(iter(values.values()))
    if doubt := words.first(np.any([each != chosen for each in values.values()], axis=0)):
        line, code = doubt
        cures = ", or ".join(f'`dates: "{order}"` for {spell(type_, each[code])}' for order, each in values.items())
        problem = f"{shown(words.texts[code])} is ambiguous, and no other date of the column shows the order."
        raise cells.error(column, line, f"{problem} Add to the `read` {cures}.")
    return chosen[words.codes]
