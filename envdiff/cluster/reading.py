"""Cuts Parquet files into pieces, which the workers read for themselves."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import dask.config
import pyarrow as pa
import pyarrow.parquet as pq

from envdiff.base.errors import EnvdiffError
from envdiff.check import tree
from envdiff.cluster.pieces import Piece
from envdiff.data.cells.loading import load
from envdiff.data.cells.request import Request
from envdiff.data.files import check_read, parquet, paths
from envdiff.tables.schema import LINE_NUMBER, Table

if TYPE_CHECKING:
    from envdiff.cluster.tables import LargeTables

# A task costs a few milliseconds, so a piece must be long; and a fit needs about 100 bytes a line, so not too long.
_FEWEST_LINES, _MOST_LINES, _WANTED_PIECES = 250_000, 4_000_000, 64


class _Stretch(NamedTuple):
    name: str
    size: int  # of the file, in bytes
    row_groups: range


def piece_lines(total: int) -> int:
    return int(dask.config.get("envdiff.part-lines", min(max(total // _WANTED_PIECES, _FEWEST_LINES), _MOST_LINES)))


def is_large(table: Table, form: tree.File, folder: Path) -> bool:
    """A table with a key is looked up and linked to, so every worker needs it whole."""
    if table.key[0].key != LINE_NUMBER:
        return False
    if not isinstance(form.path, tree.Constant):
        return not any(isinstance(each, tree.Constant) and _names_another_format(each) for each in _ending(form.path))
    if _names_another_format(form.path):
        return False
    path = form.path.value.to_numpy().item()
    lines = sum(sum(_row_groups(file)) for file in paths.matching(folder, path, form.path.span).values())
    return lines > piece_lines(lines)


def _ending(path: tree.Expression) -> tuple[tree.Expression, ...]:
    """The last piece of a text that is put together, if it is."""
    return path.arguments[-1:] if isinstance(path, tree.Apply) else ()


def _names_another_format(text: tree.Constant) -> bool:
    return paths.format_of(str(text.value.to_numpy().item())) != ".parquet"


def _row_groups(file: Path) -> list[int]:
    """Their numbers of lines. Reading the file will say what is wrong with one that has none to give."""
    try:
        metadata = pq.read_metadata(file)
    except (OSError, pa.ArrowException):
        return []
    return [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]


def read(large: LargeTables, table: Table, form: tree.File, path: str) -> None:
    folder, span = large.context.data, form.path.span
    if paths.format_of(path) != ".parquet":
        raise EnvdiffError(f"On a cluster, a computed path must name Parquet, not `{path}`. Write it out.", span)
    request = Request(f"`{path}`", list(form.fields.values()), check_read(path, form.options, span), span)
    files = paths.matching(folder, path, span)
    groups = {name: _row_groups(file) for name, file in files.items()}
    wanted = piece_lines(sum(map(sum, groups.values())))
    plans, large.files[table], lines, filled = [list[_Stretch]()], [], 0, 0
    for name, file in files.items():
        try:
            large.store.headers_read[file] = [
                *next(parquet.read(request._replace(name=f"`{name}`"), name, file, range(0))).headers
            ]
        except OSError as error:
            raise EnvdiffError(f"`{name}` cannot be read: {error.strerror or error}.", span) from None
        large.files[table].append((lines, name))
        for number, count in enumerate(groups[name]):
            if filled + count / 2 > wanted and filled:
                plans, filled = [*plans, []], 0
            first = plans[-1].pop().row_groups.start if plans[-1] and plans[-1][-1].name == name else number
            plans[-1].append(_Stretch(name, file.stat().st_size, range(first, number + 1)))
            lines, filled = lines + count, filled + count
    large.adopt(table, large.tasks.each(functools.partial(_piece, table, form, request, folder), plans))


def _piece(table: Table, form: tree.File, request: Request, folder: Path, plan: list[_Stretch]) -> Piece:
    parts = (
        part
        for each in plan
        for part in parquet.read(
            request._replace(name=f"`{each.name}`"), each.name, _seen(folder, each, request), each.row_groups
        )
    )
    try:
        loaded = load(request, parts)
    except OSError as error:
        raise request.error(f"a worker cannot read it: {error.strerror or error}.") from None
    return Piece({table: ()}, {table: len(loaded[0].column)}, form.columns(loaded))


def _seen(folder: Path, stretch: _Stretch, request: Request) -> Path:
    file = paths.confined(folder, stretch.name, request.span)
    if not file.is_file() or file.stat().st_size != stretch.size:
        problem = f"has another `{stretch.name}`" if file.is_file() else f"cannot see `{stretch.name}`"
        cure = "Every worker needs the same data folder, at the same path."
        raise EnvdiffError(f"A worker {problem} in `{folder}`. {cure}", request.span)
    return file
