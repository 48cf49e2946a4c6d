"""Deals the lines of `mode: "parallel"` into shards that rarely or never touch the same entries.

The rows of one parameter are dealt among the shards, and each line goes where its row is. If another large parameter
is still shared, its rows are dealt too. An epoch then has one round for each shard, and in round r, shard s takes its
lines whose second row was dealt to s + r: no two shards meet on either parameter. What remains shared is small.
"""

from __future__ import annotations

import heapq
import math
from typing import NamedTuple

import numpy as np

from envdiff.base.blockwise import blocks, gather
from envdiff.base.values import Array, index_dtype
from envdiff.fitting.problem import Problem
from envdiff.fitting.step import Step
from envdiff.fitting.steps.access import AccessPattern, access_patterns
from envdiff.tape.hashing import branch
from envdiff.tape.nodes import Buffer, Load
from envdiff.tape.tabulate import NotData, lines_from_zero, tabulate

_MOST_SHARDS = 16
_SECONDS_PER_SEGMENT = 0.001  # less is not worth handing to a thread
_FEWEST_LINES_PER_SEGMENT, _FEWEST_BATCHES_PER_SEGMENT = 64, 4
_SECONDS_PER_MERGED_ENTRY = 30e-9
_MERGING_WORTH_A_DEAL = 0.02  # the share of an epoch's time past which a second parameter is dealt, not merged
_MOST_MERGING = 0.05  # the share that merges may take
_MOST_ROUNDS = 64
_DRAWS = 100_003  # then they repeat, which is much quicker. A prime, so that no period in the data keeps in step
_RUNS_PER_SHARD = _ROWS_PER_RUN = 32  # rows are dealt in runs: many for balance, and long for the cache
_TOLERATED_IMBALANCE = 1.1


class Sharding(NamedTuple):
    slots: Array  # of the training lines. They go by shard, then by round: those of one shard and round are a segment
    edges: Array  # of the segments, with a row for each shard
    owned: set[Buffer]  # the parameters of which no two shards share an entry in a round

    @property
    def rounds(self) -> int:
        return int(self.edges.shape[1]) - 1


def _shard_count(segments: float) -> int:
    """A power of two near the cube root, which leaves enough segments for each pair of shards to have several."""
    doublings = math.floor(math.log2(4 * segments) / 3)
    return int(min(_MOST_SHARDS, 2**doublings))


def deal_lines(step: Step, problem: Problem, seconds_per_line: float) -> Sharding | None:
    """None if the job is too small to gain."""
    count, found = problem.training_count, access_patterns(step, problem)
    seconds = count * seconds_per_line
    fewest_lines = max(_FEWEST_LINES_PER_SEGMENT, _FEWEST_BATCHES_PER_SEGMENT * problem.options.batch)
    segments = min(seconds / _SECONDS_PER_SEGMENT, count / fewest_lines)
    if segments < 2:
        return None
    by_pattern: dict[AccessPattern, Array | None] = {}
    for pattern in found.values():
        if pattern not in by_pattern:
            by_pattern[pattern] = _rows(pattern, step, count, problem.training)
    rows = {buffer: each for buffer, pattern in found.items() if (each := by_pattern[pattern]) is not None}
    sizes = {buffer: pattern.row_count * pattern.width for buffer, pattern in found.items()}

    shards = _shard_count(segments)
    shard, owned = _best_deal(rows, found, sizes, shards) or (_at_random(count, shards, problem.stream), set())
    rest = {buffer: each for buffer, each in rows.items() if buffer not in owned}
    merging = _SECONDS_PER_MERGED_ENTRY * shards
    is_large = any(sizes[buffer] * merging * shards > _MERGING_WORTH_A_DEAL * seconds for buffer in rest)
    second = _best_deal(rest, found, sizes, shards, shard) if is_large and segments >= shards**2 else None
    turn = _turns(second[0], shard, shards) if second else np.zeros(count, np.int8)
    owned |= second[1] if second else set()

    # More rounds mix the lines better and merge what is shared more often, so take as many as are cheap.
    shared = sum(size for buffer, size in sizes.items() if buffer not in owned)
    turns = shards if second else 1
    affordable = min(segments / shards / 2, _MOST_MERGING * seconds / max(shared * merging, 1e-9), _MOST_ROUNDS)
    repeats = max(1, int(affordable / turns)) if shared or second else 1
    round_ = _at_random(count, repeats, problem.stream + 1).astype(np.int16) * turns + turn
    rounds = repeats * turns
    slots, edges = _ranks(shard * np.int16(rounds) + round_, shards * rounds)
    return Sharding(slots, edges[np.arange(shards)[:, None] * rounds + np.arange(rounds + 1)], owned)


def _rows(pattern: AccessPattern, step: Step, count: int, training: Array | None) -> Array | None:
    """Each line's row, if it has just one and the data tells which."""
    if not pattern.is_one_row:
        return None
    row = pattern.rows[0][0]
    if type(row) is Load and row.operands[0] is step.line:  # a link
        return step.arrays[row.buffer] if training is None else gather(step.arrays[row.buffer], training)
    lines = lines_from_zero(count) if training is None else training.__getitem__
    try:
        return tabulate(row, step.arrays, count, {step.line: lines}, index_dtype(pattern.row_count))
    except NotData:
        return None


def _turns(second: Array, first: Array, shards: int) -> Array:
    """How far each line's second row was dealt from its first, going round. The shards are a power of two."""
    return (second - first) & (shards - 1)


def _counts(values: Array, size: int) -> Array:
    counts = np.zeros(size, np.int64)
    for block in blocks(len(values)):
        np.add.at(counts, values[block].astype(np.intp), 1)
    return counts


def _best_deal(
    rows: dict[Buffer, Array],
    found: dict[Buffer, AccessPattern],
    sizes: dict[Buffer, int],
    shards: int,
    first: Array | None = None,
) -> tuple[Array, set[Buffer]] | None:
    """Of the balanced deal that leaves the fewest entries shared: each line's shard, and the parameters owned."""
    best, best_size = None, 0
    for pattern, buffer in {found[buffer]: buffer for buffer in sorted(rows, key=lambda each: -sizes[each])}.items():
        shard = _balanced_deal(rows[buffer], pattern.row_count, shards, first)
        if shard is None:
            continue
        owned = {each for each in rows if found[each] == pattern or _is_owned(rows[each], found[each].row_count, shard)}
        if (size := sum(sizes[each] for each in owned)) > best_size:
            best, best_size = (shard, owned), size
    return best


def _balanced_deal(rows: Array, row_count: int, shards: int, first: Array | None) -> Array | None:
    """Each line's shard. Two threads fight over the cache line where their rows meet, so long runs are tried first."""
    row_loads = _counts(rows, row_count)
    for runs in sorted({min(_RUNS_PER_SHARD, 1 + row_count // (shards * _ROWS_PER_RUN)), _RUNS_PER_SHARD}):
        shard = gather(_deal(row_loads, shards, runs), rows)
        segments = shard if first is None else _turns(shard, first, shards) * np.int16(shards) + first
        loads = _counts(segments, shards if first is None else shards**2).reshape(-1, shards)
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
    draws = (branch(np.int64(stream), np.arange(min(count, _DRAWS))) & 0xFFFF) * choices >> 16
    return np.resize(draws.astype(np.int8), count)


def _ranks(segments: Array, segment_count: int) -> tuple[Array, Array]:
    """Each line's place in a stable sort, and the segments' edges. Block by block, so it needs no more memory."""
    edges = np.concatenate([[0], np.cumsum(_counts(segments, segment_count))])
    ranks, filled = np.empty(len(segments), np.int32), edges[:-1].copy()
    for block in blocks(len(segments)):
        order, counts = (
            np.argsort(segments[block], kind="stable"),
            np.bincount(segments[block], minlength=segment_count),
        )
        ranks[block][order] = np.repeat(filled - np.cumsum(counts) + counts, counts) + np.arange(len(order))
        filled += counts
    return ranks, edges
