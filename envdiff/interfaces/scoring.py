"""`envdiff predict`: from files of new data to a file of predictions."""

from __future__ import annotations

import sys
from pathlib import Path

from envdiff.base.errors import EnvdiffError, Source, Span
from envdiff.base.values import Column
from envdiff.data.files.writing import PendingWrites, csv_pieces
from envdiff.interfaces.api import Settings
from envdiff.interfaces.model import Scores, load
from envdiff.interfaces.repl.screen import Screen
from envdiff.tables.schema import Table


def score_files(path: str, settings: Settings, table_name: str | None, out: Path | None, screen: Screen) -> None:
    model = load(path)
    tables = list(dict.fromkeys(name.rpartition(".")[0] or "Scalar" for name in model.exports))
    chosen = [name for name in tables if table_name is None or name.lower() == table_name.lower()]
    if len(chosen) != 1:
        raise EnvdiffError(f"The model exports to {' and '.join(f'`{name}`' for name in tables)}. Pick one: `--table`.")
    scores = model.scores(settings)
    for message in scores.warnings:
        screen.warn(message)
    columns = _columns(scores, next(each.table for each in scores.plan.exports if each.table.name == chosen[0]))
    if out is None:
        sys.stdout.buffer.writelines(piece.encode() for piece in csv_pieces(columns, ","))
        return
    target = out.resolve()
    if target in scores.store.headers_read:
        raise EnvdiffError(f"`--out {out}` would replace the data that was scored. Choose another name.")
    pending = PendingWrites(target.parent)
    try:
        pending.add(target.name, columns, Span(Source(""), 0, 0))
        pending.commit()
    except EnvdiffError as error:
        raise EnvdiffError(error.message) from None  # no line of a script is at fault
    screen.tell(f"Wrote {out}")


def _columns(scores: Scores, table: Table) -> dict[str, Column]:
    """Its keys, the columns that were read, and the exports."""
    schema, store, plan, _ = scores
    read = plan.columns.get(table, ())
    listed = {name: each for name, each in schema.listed_columns(table).items() if each in table.key or each in read}
    listed |= {each.name: each for each in plan.exports if each.table is table}
    columns = {name: store.spread(store.column(each), each.table, table) for name, each in listed.items()}
    return {name: store.visible(column, table) for name, column in columns.items()}
