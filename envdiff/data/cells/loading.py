"""Joins parts into typed columns. Typed cells are converted part by part, so as never to be whole and wide."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array, Column, Type, concatenated
from envdiff.data.cells import objects, stored
from envdiff.data.cells.request import BadCell, Field, Masked, Part, Request, shown

if TYPE_CHECKING:
    from envdiff.data.cells.totals import Labels

_PENDING_TEXTS = 1 << 20  # lines of a text column that wait to be coded together


class Loaded(NamedTuple):
    column: Column
    missing: Column | None  # for a field with `?`: which cells were empty


def load(request: Request, parts: Iterable[Part]) -> list[Loaded]:
    """One for each field."""
    table = _Table(request)
    for part in parts:
        table.add(part)
    return table.finish()


class _Growing:
    """One field's lines so far."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.values: Array = np.zeros(0, bool if field.type is Type.BOOLEAN else np.int8)
        self.texts: list[Column] = []
        self.pending: list[tuple[int, Any]] = []  # Arrow texts, each with its first line
        self.missing: list[Array] = []  # lines

    def put(self, start: int, values: Array, missing: Array | None) -> None:
        if missing is not None:
            self.missing.append(np.flatnonzero(missing) + start)
        if start == 0 and not len(self.values):
            self.values = values
            return
        self.values = np.require(self.values, np.promote_types(self.values.dtype, values.dtype), ["O", "W"])
        self.values.resize(max(len(self.values), start + len(values)), refcheck=False)  # in place, with no copy
        self.values[start : start + len(values)] = values

    def code_texts(self) -> None:
        from envdiff.data.cells import written

        column, is_null = written.text_of([texts for _, texts in self.pending])
        if self.field.is_optional:
            is_null = is_null | written.is_empty(column)
        self.missing.append(np.flatnonzero(is_null) + sum(map(len, self.texts)))
        self.texts.append(column)
        self.pending = []

    def column(self) -> Column:
        if self.field.type is not Type.TEXT:
            return Column(self.field.type, self.values)
        if self.pending or not self.texts:
            self.code_texts()
        return self.texts[0] if len(self.texts) == 1 else concatenated(self.texts)


class _Table:
    def __init__(self, request: Request) -> None:
        self.request, self.count = request, 0
        self.columns = list(map(_Growing, request.fields))
        self.parts: list[Part] = []  # without their cells
        self.starts: list[int] = []
        self.file_starts: list[int] = []
        self.labels: list[Labels] = []
        self.seeks_totals = request.seeks_totals

    def add(self, part: Part) -> None:
        if not part.size:
            return
        start, self.count = self.count, self.count + part.size
        if not self.parts or self.parts[-1].request is not part.request:
            self.file_starts.append(start)
        self.parts.append(part._replace(columns=(), undeclared=()))
        self.starts.append(start)
        if not part.is_borrowed:
            limits.require_lines(self.count, self.request.name.strip("`"), self.request.span)
        for cells in part.undeclared if self.seeks_totals else ():
            with suppress(BadCell):
                is_text = isinstance(cells, list) and str in set(map(type, cells))
                self._note_labels(objects.cells_of(cells, Type.TEXT) if is_text else cells, start)
        for at, (column, cells) in enumerate(zip(self.columns, part.columns, strict=True)):
            try:
                self._add_cells(column, cells, start, part.is_borrowed)
            except BadCell as bad:
                raise self._error(at, bad, start) from None

    def _add_cells(self, column: _Growing, cells: Any, start: int, is_borrowed: bool) -> None:
        type_ = column.field.type
        if isinstance(cells, BadCell):
            raise cells
        cells = objects.cells_of(cells, type_) if isinstance(cells, list) else cells
        if not (isinstance(cells, Masked) and stored.suits(cells.values.dtype.kind, type_)):
            from envdiff.data.cells.unpacking import unpacked

            cells = unpacked(cells, type_)
        if isinstance(cells, Masked):
            values, missing = stored.checked(cells, type_)
            column.put(start, stored.narrowed(values) if type_ is Type.NUMBER and not is_borrowed else values, missing)
            return
        column.pending.append((start, cells))
        if type_ is Type.TEXT and self.count - column.pending[0][0] >= _PENDING_TEXTS:
            column.code_texts()

    def _note_labels(self, cells: Any, start: int) -> None:
        if self.seeks_totals and not isinstance(cells, Masked | list | BadCell):
            from envdiff.data.cells.totals import labels_in

            self.labels += labels_in(cells, start)

    def finish(self) -> list[Loaded]:
        self._judge_written()
        loaded = []
        for at, growing in enumerate(self.columns):
            column, field = growing.column(), growing.field
            for texts, start in zip(growing.texts, accumulate(map(len, growing.texts), initial=0), strict=False):
                self._note_labels(texts, start)
            gaps = np.concatenate(growing.missing) if growing.missing else np.zeros(0, int)
            if field.is_optional:
                is_missing = np.zeros(self.count, bool)
                is_missing[gaps] = True
                loaded.append(Loaded(column, Column(Type.BOOLEAN, is_missing)))
            elif len(gaps):
                cure = f"Fill in the missing value, or declare the column as `{field.type}?` in a `read`."
                raise self._error(at, BadCell(int(gaps.min()), f"the cell is empty, null or NaN. {cure}"))
            else:
                loaded.append(Loaded(column, None))
        if self.labels:
            self._refuse_totals([each.column.held for each in loaded if each.column.type is Type.NUMBER])
        return loaded

    def _judge_written(self) -> None:
        columns = {
            at: each for at, each in enumerate(self.columns) if each.pending and each.field.type is not Type.TEXT
        }
        if not columns:
            return
        from envdiff.data.cells import written

        texts = {at: written.on_lines(each.pending, self.count) for at, each in columns.items()}
        separators = {part.separator for part in self.parts}
        judged = written.judged(self.request, texts, np.array(self.file_starts), separators, self._blaming)
        for at, column in columns.items():
            values, missing = judged.pop(at)
            values = stored.narrowed(values) if column.field.type is Type.NUMBER else values
            spans = [slice(start, start + len(cells)) for start, cells in column.pending]
            for span in spans if len(column.values) else [slice(0, self.count)]:
                column.put(span.start, values[span], None if missing is None else missing[span])

    def _refuse_totals(self, numbers: list[Array]) -> None:
        from envdiff.data.cells.totals import first_total

        if total := first_total(self.labels, numbers, np.array(self.file_starts)):
            line, label = total
            cure = "Add `footer: 1` to the `read` to leave it out" if self._is_last(line) else "Remove such rows"
            problem = f'the row {shown(label)} is the total of others. {cure}, or add `totals: "keep"` to keep it.'
            raise self._error(None, BadCell(line, problem))

    def _is_last(self, line: int) -> bool:
        """Of a file that can have a footer."""
        return self._part_of(line)[0].has_footer and line + 1 in (*self.file_starts, self.count)

    def _part_of(self, line: int) -> tuple[Part, int]:
        index = bisect_right(self.starts, line) - 1
        return self.parts[index], line - self.starts[index]

    @contextmanager
    def _blaming(self, at: int) -> Iterator[None]:
        try:
            yield
        except BadCell as bad:
            raise self._error(at, bad) from None

    def _error(self, at: int | None, bad: BadCell, start: int = 0) -> EnvdiffError:
        line, problem = start + (bad.line or 0), bad.problem
        part, own_line = self._part_of(line)
        may_be_footer = own_line > 0 and self._is_last(line) and self.request.settings.footer is None
        if at is not None and may_be_footer and "is ambiguous" not in problem:
            problem += " If this last row is a total or a note, add `footer: 1` to the `read` instead."
        field = None if at is None else self.request.fields[at]
        return part.request.error(problem, "" if bad.line is None else part.place(own_line), field)
