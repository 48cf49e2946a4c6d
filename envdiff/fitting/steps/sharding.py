"""Deals the lines of `mode: "parallel"` into shards that rarely or never touch the same entries.

The rows of one parameter are dealt among the shards, and each line goes where its row is. If another large parameter
is still shared, its rows are dealt too. An epoch then has one round for each shard, and in round r, shard s takes its
lines whose second row was dealt to s + r: no two shards meet on either parameter. What remains shared is small.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from envdiff.base.blockwise import blocks, by_blocks, gather
from envdiff.base.values import Array, index_dtype
from envdiff.fitting.problem import Problem
from envdiff.fitting.step import Step
from envdiff.fitting.steps.access import Reach, reaches
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import (
    Buffer,
)
from envdiff.tape.tabulate import NotData, lines_from_zero, tabulate

_MOST_SHARDS = 16
_SECONDS_PER_CELL = 0.001  # less is not worth handing to a thread
_SECONDS_PER_MERGED_ENTRY = 30e-9
_MOST_ROUNDS = 64
_FEWEST_LINES_PER_CELL = 64
_RUNS_PER_SHARD = _ROWS_PER_RUN = 32  # rows are dealt in runs: many for balance, and long for the cache
_TOLERATED_IMBALANCE = 1.1


class Strata(NamedTuple):
    shards: int
    lines: Array  # by round, then by shard. Those of one round and shard are a *cell*
    edges: Array  # of the cells
    owned: set[Buffer]  # the parameters of which no two shards share an entry in a round


def stratify(step: Step, problem: Problem, seconds_per_line: float) -> Strata | None:
    """None if the job is too small to gain."""
    count, found = problem.training_count, reaches(step, problem)
    seconds = count * seconds_per_line
    cells = min(seconds / _SECONDS_PER_CELL, count / max(_FEWEST_LINES_PER_CELL, 4 * problem.options.batch))
    if cells < 2:
        return None
    lines = lines_from_zero(count) if problem.training is None else problem.training.__getitem__
    by_reach: dict[Reach, Array | None] = {}
    for reach in found.values():
        if reach not in by_reach:
            by_reach[reach] = _rows(reach, step, count, lines)
    rows = {buffer: each for buffer, reach in found.items() if (each := by_reach[reach]) is not None}
    sizes = {buffer: reach.row_count * reach.width for buffer, reach in found.items()}

    shards = min(_MOST_SHARDS, 1 << max(1, (int(cells).bit_length() + 1) // 3))
    shard, owned = _best_deal(rows, found, sizes, shards) or (_at_random(count, shards, problem.stream), set())
    rest = {buffer: each for buffer, each in rows.items() if buffer not in owned}
    merging = _SECONDS_PER_MERGED_ENTRY * shards
    is_large = any(sizes[buffer] * merging * shards > 0.02 * seconds for buffer in rest)
    second = _best_deal(rest, found, sizes, shards, shard) if is_large and cells >= shards**2 else None
    turn = (second[0] - shard) % shards if second else np.zeros(count, np.int8)
    owned |= second[1] if second else set()

    # More rounds mix the lines better and merge what is shared more often, so take as many as are cheap.
    shared = sum(size for buffer, size in sizes.items() if buffer not in owned)
    turns = shards if second else 1
    affordable = min(cells / shards / 2, 0.05 * seconds / max(shared * merging, 1e-9), _MOST_ROUNDS)
    repeats = max(1, int(affordable / turns)) if shared or second else 1
    cell = _at_random(count, repeats, problem.stream + 1).astype(np.int16) * turns + turn
    cell = cell * np.int16(shards) + shard
    order, edges = _sorted_by(cell, repeats * turns * shards)
    chosen = order if problem.training is None else gather(problem.training, order)
    return Strata(shards, chosen, edges, owned)


def _rows(reach: Reach, step: Step, count: int, lines: Callable[[slice], Array]) -> Array | None:
    """Each line's row, if it has just one and the data tells which."""
    if not reach.is_one_row:
        return None
    try:
        return tabulate(reach.rows[0][0], step.arrays, count, {step.line: lines}, index_dtype(reach.row_count))
    except NotData:
        return None


def _counts(values: Array, size: int) -> Array:
    counts = np.zeros(size, np.int64)
    for block in blocks(len(values)):
        np.add.at(counts, values[block].astype(np.intp), 1)
    return counts


def _best_deal(
    rows: dict[Buffer, Array],
    found: dict[Buffer, Reach],
    sizes: dict[Buffer, int],
    shards: int,
    first: Array | None = None,
) -> tuple[Array, set[Buffer]] | None:
    """Of the balanced deal that leaves the fewest entries shared: each line's shard, and the parameters owned."""
    best, best_size = None, 0
    for reach, buffer in {found[buffer]: buffer for buffer in sorted(rows, key=lambda each: -sizes[each])}.items():
        shard = _balanced_deal(rows[buffer], reach.row_count, shards, first)
        if shard is None:
            continue
        owned = {each for each in rows if found[each] == reach or _is_owned(rows[each], found[each].row_count, shard)}
        if (size := sum(sizes[each] for each in owned)) > best_size:
            best, best_size = (shard, owned), size
    return best


def _balanced_deal(rows: Array, row_count: int, shards: int, first: Array | None) -> Array | None:
    """Each line's shard. Two threads fight over the cache line where their rows meet, so long runs are tried first."""
    row_loads = _counts(rows, row_count)
    for runs in sorted({min(_RUNS_PER_SHARD, 1 + row_count // (shards * _ROWS_PER_RUN)), _RUNS_PER_SHARD}):
        shard = gather(_deal(row_loads, shards, runs), rows)
        cells = shard if first is None else (shard - first) % shards * np.int16(shards) + first
        loads = _counts(cells, shards if first is None else shards**2).reshape(-1, shards)
        if loads.max(axis=1).sum() * shards <= _TOLERATED_IMBALANCE * len(shard):
            return shard
    return None


def _deal(loads: Array, shards: int, runs_per_shard: int) -> Array:
    """Each row's shard. The heaviest run of rows goes to the lightest shard, and so on."""
    shares = (np.cumsum(loads) - loads) * (shards * runs_per_shard) // loads.sum()
    runs = np.unique(shares, return_inverse=True)[1]
    weights = np.bincount(runs, loads)
    lightest, dealt = [(0.0, shard) for shard in range(shards)], np.zeros(len(weights), np.int8)
    for run in np.argsort(-weights, kind="stable"):
        load, dealt[run] = lightest[0]
        heapq.heapreplace(lightest, (load + weights[run], int(dealt[run])))
    return dealt[runs]


def _is_owned(rows: Array, row_count: int, shard: Array) -> bool:
    """Whether no row is in two shards."""
    owners = np.full(row_count, -1, np.int8)
    for block in blocks(len(rows)):
        earlier = owners[rows[block]]
        owners[rows[block]] = shard[block]
        if (owners[rows[block]] != shard[block]).any() or ((earlier >= 0) & (earlier != shard[block])).any():
            return False
    return True


def _at_random(count: int, choices: int, stream: int) -> Array:
    if choices == 1:
        return np.zeros(count, np.int8)
    lines = lines_from_zero(count)
    return by_blocks(
        count, lambda block: ((branch(np.int64(stream), lines(block)) & 0xFFFF) * choices >> 16).astype(np.int8)
    )


def _sorted_by(cells: Array, cell_count: int) -> tuple[Array, Array]:
    """A stable counting sort, block by block so that it needs no memory beyond its narrow result."""
    edges = np.concatenate([[0], np.cumsum(_counts(cells, cell_count))])
    order, filled = np.empty(len(cells), np.int32), edges[:-1].copy()
    for block in blocks(len(cells)):
        lines, counts = np.argsort(cells[block], kind="stable"), np.bincount(cells[block], minlength=cell_count)
        order[np.repeat(filled - np.cumsum(counts) + counts, counts) + np.arange(len(lines))] = lines + block.start
        filled += counts
    return order, edges
