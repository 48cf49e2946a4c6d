"""Makes a block into one ordinary problem for each piece, and picks the method."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from distributed import Future

from envdiff.base.errors import EnvdiffError
from envdiff.base.fits import Fit
from envdiff.base.values import Array, Column, Type
from envdiff.check import tree
from envdiff.cluster.gathering import dealt, gathered
from envdiff.cluster.parcels import Parcel
from envdiff.cluster.pieces import Piece, PieceScript, PieceStore
from envdiff.cluster.tables import LargeTables
from envdiff.cluster.tasks import Tasks
from envdiff.evaluate.blocks import prepare
from envdiff.fitting.fit import concluded
from envdiff.fitting.problem import Problem
from envdiff.tables.keys import Groups
from envdiff.tables.schema import Table, Variable
from envdiff.tape.hashing import branch

if TYPE_CHECKING:
    from envdiff.cluster.script import ClusterScript

_UNUSED, _TRAINING, _HELD_OUT = range(3)  # a line's role
_ROWS_WORTH_A_DEAL = 64  # of a parameter, for each piece: fewer could not be dealt evenly
_DEVIATIONS = 10  # of a count of random keys: one further off than this never happens


class Local(NamedTuple):
    """One piece's problem."""

    problem: Problem

    @property
    def store(self) -> PieceStore:
        assert isinstance(self.problem.store, PieceStore)
        return self.problem.store

    def __sizeof__(self) -> int:
        store, problem = self.store, self.problem
        arrays = [*(each.held for each in store.columns.values()), *store.pointers.values(), *store.origins.values()]
        return sum(each.nbytes for each in (*arrays, problem.validation, problem.training) if each is not None)


class Shards(NamedTuple):
    """A block's problem as the client knows it, which has only the numbers of its lines, and those of the pieces."""

    problem: Problem
    tasks: Tasks
    training: list[Future[Parcel]]  # those that have such lines
    validation: list[Future[Parcel]]


def fit(script: ClusterScript, block: tree.Fit) -> tuple[Fit, dict[Variable, Column]]:
    started, large = time.perf_counter(), script.large
    problem, role = (_on_large if block.table in large else _on_small)(script, block)
    shards = _shards(script, problem, role)
    if problem.options.takes_steps:
        from envdiff.cluster.fitting.steps import descend, gradient

        outcome = (gradient if problem.options.mode == "gradient" else descend)(shards)
    else:
        from envdiff.cluster.fitting.minimum import to_minimum

        outcome = to_minimum(shards)
    return concluded(shards.problem, outcome, started)


def _on_small(script: ClusterScript, block: tree.Fit) -> tuple[Problem, Variable]:
    problem, role = prepare(script, block), script.large.new_column(block.table, Type.NUMBER)
    roles = np.full(script.store.sizes[block.table], _UNUSED, np.int8)
    roles[slice(None) if problem.training is None else problem.training] = _TRAINING
    roles[problem.validation] = _HELD_OUT
    script.store.columns[role] = Column(Type.NUMBER, roles)
    return problem, role


def _on_large(script: ClusterScript, block: tree.Fit) -> tuple[Problem, Variable]:
    """The options, starts and random streams are those of the same block on a table with a line for each role."""
    large, table, option = script.large, block.table, block.options.get("validation")
    held_out = option if option and option.type is Type.BOOLEAN else None
    options = {name: value for name, value in block.options.items() if value is not held_out}
    stand_in = script.passing_table(table.name, [Column(Type.NUMBER, np.zeros(2))], block.span)[0]
    problem = prepare(script, block._replace(table=stand_in, options=options, train=None, cluster=()))
    role, share = large.new_column(table, Type.NUMBER), problem.options.validation
    script.store.draws -= 1 + bool(share)  # the streams that come after those of `train` are taken again below
    large.change(table, functools.partial(_mark, role, block.train, held_out), (block.train, held_out))
    counts = np.array(large.listed(large.family(table), functools.partial(_count, role), ()))
    kept, training, validation = counts.sum(axis=0).tolist()
    if not training + validation:
        why = (
            "no line meets `train`"
            if kept
            else "no line passes the filters"
            if large.size(table)
            else "it has no lines"
        )
        span = block.train.span if block.train and kept else block.span
        raise EnvdiffError(f"There is nothing to fit in `{table.name}`: {why}.", span)
    if share:
        validation = min(max(round(share * training), 1), training - 1)
        training -= validation
        _hold_out(large, role, counts[:, 1], validation, script.context.next_stream(script.store))
    if option and not (training and validation):
        which = "no line to train on" if validation else "no line to validate on"
        raise EnvdiffError(f"`validation` leaves {which}, out of {training + validation:,}.", option.span)
    return problem._replace(block=block, stream=script.context.next_stream(script.store)), role


def _mark(role: Variable, train: tree.Expression | None, held_out: tree.Expression | None, script: PieceScript) -> None:
    store, table = script.store, role.table
    roles, kept = np.full(store.sizes[table], _TRAINING, np.int8), store.kept(table)
    meets = script.vector(train, table).values if train else None
    if held_out:
        roles[script.vector(held_out, table).values] = _HELD_OUT
    for counts in (each for each in (kept, meets) if each is not None):
        roles[~counts] = _UNUSED
    store.columns[role] = Column(Type.NUMBER, roles)


def _count(role: Variable, script: PieceScript) -> list[int]:
    roles, kept = script.store.columns[role].held, script.store.kept(role.table)
    return [len(roles) if kept is None else int(kept.sum()), *(int((roles == n).sum()) for n in (_TRAINING, _HELD_OUT))]


def _hold_out(large: LargeTables, role: Variable, counts: Array, wanted: int, stream: int) -> None:
    """As on one machine: the lines with the lowest random keys. Only the keys near the last of those come back."""
    if not wanted:
        return
    family, total, firsts = large.family(role.table), int(counts.sum()), (np.cumsum(counts) - counts).tolist()
    margin = _DEVIATIONS * (math.sqrt(wanted) + _DEVIATIONS)
    low, high = (((wanted + side * margin) / total - 0.5) * 2.0**64 for side in (-1, 1))

    def keys(first: int, count: int) -> Array:
        return branch(np.int64(stream), np.arange(first, first + count))

    def near(first: int, count: int) -> tuple[int, Array]:
        own = keys(first, count)
        return int((own < low).sum()), own[(own >= low) & (own <= high)]

    below, around = zip(*large.tasks.listed(near, firsts, counts.tolist()), strict=True)
    last, on_piece = np.sort(np.concatenate(around))[wanted - sum(below) - 1], large.bound(lambda script: script, ())

    def marked(piece: Piece, first: int) -> Piece:
        script = on_piece(piece, {})
        roles = script.store.columns[role].held.copy()
        lines = np.flatnonzero(roles)
        roles[lines[keys(first, len(lines)) <= last]] = _HELD_OUT
        script.store.columns[role] = Column(Type.NUMBER, roles)
        return script.piece()

    large.adopt(large.roots[role.table], large.tasks.each(marked, family.pieces, firsts))


def _shards(script: ClusterScript, problem: Problem, role: Variable) -> Shards:
    large, block, tasks = script.large, problem.block, script.large.tasks
    needs = (block.table, block.body, block.loss, block.metrics, block.penalties, block.cluster, role)
    pieces, firsts, owned = _pieces(script, problem, needs)
    template = problem._replace(store=None, context=None, training=None, validation=None)  # type: ignore[arg-type]
    work = functools.partial(_local, large.bound(lambda script: script, needs), template, role, needs)
    problems = tasks.each(work, pieces, firsts, owned, range(len(pieces)))
    counts = tasks.listed(lambda local: (local.problem.training_count, len(local.problem.validation)), problems)
    training, validation = ([each for each, own in zip(problems, counts, strict=True) if own[n]] for n in (0, 1))
    lines: Any = [range(sum(own)) for own in zip(*counts, strict=True)]
    return Shards(problem._replace(training=lines[0], validation=lines[1]), tasks, training, validation)


def _pieces(
    script: ClusterScript, problem: Problem, needs: object
) -> tuple[list[Future[Parcel]], list[Any], list[slice]]:
    """With the lines before each, and its own lines of the block's table."""
    large, block = script.large, problem.block
    if block.table not in large:
        pieces, owned = gathered(large, block.table, needs, block.span)
        return pieces, [{}] * len(pieces), owned
    family = large.family(block.table)
    pieces, firsts = family.pieces, family.firsts()
    if block.cluster:  # so that each cluster's score is whole on one piece
        pieces = gathered(large, script.groups_of(block.cluster, block.table), needs, block.span).pieces
    elif problem.options.takes_steps and problem.options.mode != "gradient" and len(pieces) > 1:
        pieces = dealt(large, needs, _dealer(large, problem, len(pieces)), len(pieces))
    return pieces, firsts if pieces is family.pieces else [{}] * len(pieces), [slice(None)] * len(pieces)


def _dealer(large: LargeTables, problem: Problem, count: int) -> Callable[[PieceScript, Table], Array]:
    """Shards that step apart must each see a fair sample, or have the entries that they touch to themselves."""
    root, sizes, stream = large.roots[problem.block.table], large.store.sizes, np.int64(problem.stream)
    tables = [factor for each in problem.parameters for factor in (each.variable.table, *each.variable.table.factors)]
    largest = max((each for each in tables if large.links.reaches(root, each)), key=sizes.__getitem__, default=None)
    by = largest if largest and sizes[largest] >= _ROWS_WORTH_A_DEAL * count else None

    def hands(script: PieceScript, root: Table) -> Array:
        labels = script.store.lines(root, by).astype(np.int64) if by else script.store.places(root)
        return (branch(stream, labels) & 0xFFFFFFFF) * count >> 32

    return hands


def _local(
    on_piece: Callable[..., PieceScript],
    template: Problem,
    role: Variable,
    needs: object,
    piece: Piece,
    firsts: dict[Table, int],
    owned: slice,
    number: int,
) -> Local:
    script, block = on_piece(piece, firsts), template.block
    store, roles = script.store, np.zeros(script.store.sizes[block.table], np.int8)
    roles[owned] = store.columns[role].held[owned]
    script.keep_only(needs)
    is_training = roles == _TRAINING
    problem = template._replace(
        store=store,
        context=script.context,
        stream=int(branch(np.int64(template.stream), np.int64(number))),  # lines count from 0 in every piece
        training=None if is_training.all() else np.flatnonzero(is_training),
        validation=np.flatnonzero(roles == _HELD_OUT),
    )
    if block.cluster:
        problem = problem._replace(
            clusters=Groups([script.vector(key, block.table).values for key in block.cluster]).codes
        )
    return Local(problem)
