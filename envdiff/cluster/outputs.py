"""`show` and `write` of a large table."""

from __future__ import annotations

import functools
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Column, Type
from envdiff.check import tree
from envdiff.cluster.pieces import PieceScript
from envdiff.cluster.placement import require_parquet
from envdiff.cluster.summaries import Summary, stacked
from envdiff.cluster.tables import LargeTables
from envdiff.data.files import check_write, encoders, paths
from envdiff.evaluate.tiles import tile_items
from envdiff.tables.keys import Groups, ordering, sort_key

MOST_LINES_FETCHED = 1_000_000  # from a large table to the client
_PART_NAME = r"part-\d+\.parquet"


def shown_lines(large: LargeTables, show: tree.Show, limit: int | None) -> Summary:
    """Those that the tile may need. The keys are those of its order; each item gives its values, and where it shows."""

    def own(script: PieceScript) -> Summary:
        store, states = script.store, []
        items = tile_items(script, show.items, show.table)
        for item in items:
            states += [
                item.column,
                Column(Type.BOOLEAN, np.ones(len(item.column), bool) if item.gaps is None else ~item.gaps),
            ]
        order = [store.visible(script.vector(key, show.table), show.table) for key, _ in show.order]
        lines = Summary(order, states, draws=store.draws)
        if show.kind == "assert":
            lines = lines.take(np.flatnonzero(states[1].values & ~states[0].values))
        return _leading(show, limit, lines)

    return large.merged(large.family(show.table), own, functools.partial(_leading, show, limit), show)


def _leading(show: tree.Show, limit: int | None, *summaries: Summary) -> Summary:
    whole = stacked(*summaries)
    lines = np.arange(len(whole.states[0]))
    if limit is not None and len(lines) > limit:
        slices = [whole.states[2 * n].values for n, item in enumerate(show.items) if item.role == "slice"]
        groups = Groups(slices).codes if slices else np.zeros(len(lines), np.int8)
        order = ordering(
            [groups, *(sort_key(key, down) for key, (_, down) in zip(whole.keys, show.order, strict=True))]
        )
        lines = np.sort(order[lines - np.searchsorted(groups[order], groups[order]) < limit])
    if len(lines) > MOST_LINES_FETCHED and show.kind == "assert":
        raise EnvdiffError(f"This assertion fails on more than {MOST_LINES_FETCHED:,} lines.", show.items[0].value.span)
    if len(lines) > MOST_LINES_FETCHED:
        problem = f"On a cluster, a tile takes at most {MOST_LINES_FETCHED:,} lines of `{show.table.name}`."
        raise EnvdiffError(f"{problem} Add `limit`, filter or aggregate them, or use `write`.", show.span)
    return whole.take(lines)


class Folder:
    """A folder of Parquet files, one for each piece. It has a hidden name until the script has succeeded."""

    def __init__(self, large: LargeTables, write: tree.Write, path: str) -> None:
        require_parquet(path, write)
        check_write(path, write.span, write.options)
        self.write, self.data, self.name = write, large.context.data, paths.relative(path, write.span)
        self.target = paths.confined(self.data, self.name, write.span)
        if any(file.is_relative_to(self.target) for file in large.store.headers_read):
            problem = f"The script read `{path}`, and a cluster may have to read it again."
            raise EnvdiffError(f"{problem} Choose another name.", write.span)
        self._require_replaceable()
        self.draft = self.target.with_name(f".envdiff-{os.urandom(8).hex()}.tmp")
        self._made = [folder for folder in self.target.parents if not folder.exists()]

    def _require_replaceable(self) -> None:
        inside = self.target.iterdir() if self.target.is_dir() else ()
        if other := next(
            (each for each in inside if not (re.fullmatch(_PART_NAME, each.name) and each.is_file())), None
        ):
            problem = f"`{self.name}` is a folder, and replacing it would lose `{other.name}`."
            raise EnvdiffError(f"{problem} Choose another name.", self.write.span)

    def _failure(self, error: OSError) -> EnvdiffError:
        return EnvdiffError(f"`{self.name}` cannot be written: {error.strerror or error}.", self.write.span)

    def fill(self, large: LargeTables) -> None:
        try:
            self.draft.mkdir(parents=True)
        except OSError as error:
            raise self._failure(error) from None
        family, on_piece = large.family(self.write.table), large.bound(lambda script: script, self.write)
        digits = max(5, len(str(len(family.pieces))))  # so that names sort as the pieces do
        names = [f"part-{number:0{digits}}.parquet" for number in range(len(family.pieces))]
        draws = large.tasks.listed(
            lambda piece, firsts, name: self._write_part(on_piece(piece, firsts), name),
            family.pieces,
            family.firsts(),
            names,
        )
        large.store.draws = draws[0]

    def _write_part(self, script: PieceScript, name: str) -> int:
        with script.store.locating():
            items = tile_items(script, self.write.items, self.write.table)
        gaps = {item.label: item.gaps for item in items if item.gaps is not None}
        lines = encoders.Lines({item.label: item.column for item in items}, gaps)
        folder = paths.confined(self.data, str(Path(self.name).parent), self.write.span)
        if not (draft := paths.confined(self.data, str(self.draft), self.write.span)).is_dir():
            cure = "Every worker needs the same data folder, at the same path."
            raise EnvdiffError(f"A worker cannot see `{folder}`, to write `{self.name}`. {cure}", self.write.span)
        own = draft / f".{os.urandom(8).hex()}.tmp"  # Dask may run a task twice, even at once
        try:
            encoders.write(own, name, {"": lines})
            with own.open("rb+") as stream:
                os.fsync(stream.fileno())
            own.replace(draft / name)
        except OSError as error:
            raise self._failure(error) from None
        return script.store.draws

    def commit(self) -> Path:
        """A folder cannot replace another in one move, so the old one steps aside first."""
        self._require_replaceable()
        old = self.draft.with_suffix(".old")
        try:
            for leftover in self.draft.glob(".*"):  # of a worker that died
                leftover.unlink(missing_ok=True)
            if self.target.exists():
                self.target.rename(old)
            try:
                self.draft.rename(self.target)
            except BaseException:
                if old.exists():
                    old.rename(self.target)
                raise
            shutil.rmtree(old) if old.is_dir() else old.unlink(missing_ok=True)
        except OSError as error:
            raise self._failure(error) from None
        return self.target

    def discard(self) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)
        for folder in self._made:
            with suppress(OSError):
                folder.rmdir()


def require_new(folder: Folder, earlier: Sequence[Folder]) -> None:
    for other in (each for each in earlier if each.target == folder.target):
        raise EnvdiffError(f"`{folder.name}` is already written on line {other.write.span.line}.", folder.write.span)
