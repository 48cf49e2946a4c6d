"""Poisson and negative binomial laws, and their powers, kept as their parameters until their masses are needed.

A sum of n copies of such a law is another, so demand over a lead time is a mixture of them. Its quantile needs only
the masses below it, which a recurrence gives: far less work than the whole law, and no memory.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from envdiff.base.arrays import Array
from envdiff.base.decisions import SHARE_TOLERANCE
from envdiff.base.piecewise import Buckets, Ranvars
from envdiff.base.ragged import batches
from envdiff.library.ranvars import laws, sums
from envdiff.library.ranvars.building import distinct_keys, require_near
from envdiff.library.ranvars.reading import Reader, quantile
from envdiff.tape import engines
from envdiff.tape.builder import Builder
from envdiff.tape.engines.workers import Workers
from envdiff.tape.nodes import Kind, Turns
from envdiff.tape.primitives import exp, select, to_number

TERMS_WORTH_COMPILING = 100_000  # tabulating mixtures of as many terms takes as long as compiling
_SECONDS_PER_TERM = 10e-9
_LINES_PER_TASK = 12_500
_VECTOR = 8  # rows of terms are a multiple of this long, so that none is left over from the lanes
# A term whose mass at 0 is below exp(-600) would underflow. It has under 1e-16 of its mass in the first 400 values.
_LEAST_EXPONENT, _SAFE_VALUES = -600.0, 400
_MOST_VALUES = 2000  # the Fourier transform is quicker beyond
_LAST_SHARE = 1 - 1e-9  # above it, and below its mirror, a quantile depends on where the tails are cut


@dataclass(frozen=True, eq=False)
class Demands:
    """A source of ranvars. One more law follows the given ones, `dirac(0)`, for the lines that a filter hides."""

    mean: Array
    dispersion: Array
    copies: Ranvars | None = None

    def __len__(self) -> int:
        return len(self.mean) - 1

    @property
    def zero_code(self) -> int:
        return len(self)

    @cached_property
    def means(self) -> Array:
        return self.mean if self.copies is None else self.mean * self.copies.means

    @cached_property
    def variances(self) -> Array:
        return self.means * self.dispersion + (0 if self.copies is None else self.mean**2 * self.copies.variances)

    def stored(self, codes: Array) -> tuple[Buckets, Array]:
        if not len(codes):
            return Ranvars.ZERO, codes
        whole = 2 * len(codes) > len(self) or "_whole" in vars(self)
        tabulated = self._whole.take(codes) if whole else self._tabulated(codes)
        return tabulated.pieces, tabulated.stored.codes

    @cached_property
    def _whole(self) -> Ranvars:
        return self._tabulated(np.arange(len(self) + 1))

    @np.errstate(all="ignore")
    def _tabulated(self, codes: Array) -> Ranvars:
        examples, cases = _distinct(self.mean[codes], self.dispersion[codes])
        single = laws.negative_binomial(self.mean[codes[examples]], self.dispersion[codes[examples]])
        if self.copies is None:
            return single.take(cases)
        copies = self.copies.take(codes)
        examples, pairs = _distinct(cases, copies.codes)
        return sums.power(single.take(cases[examples]), copies.take(examples)).take(pairs)


def _distinct(a: Array, b: Array) -> tuple[Array, Array]:
    """A line for each distinct pair, and the pair of each line."""
    pairs = _ranks(a)
    if (b != b[0]).any():
        pairs = _ranks(pairs * len(b) + _ranks(b))
    examples = np.empty(pairs.max() + 1, np.intp)
    examples[pairs] = np.arange(len(a))
    return examples, pairs


def _ranks(values: Array) -> Array:
    return np.searchsorted(distinct_keys(values), values)


def _deferred(mean: Array, dispersion: Array, copies: Ranvars | None = None) -> Ranvars:
    padded = copies and copies.stored.take(np.append(np.arange(len(copies)), 0))
    return Ranvars(Demands(np.append(mean, 0.0), np.append(dispersion, 1.0), padded))


def _surely_above(mean: Array, dispersion: Array) -> Array:
    """Bernstein's bound on the values of a law."""
    return mean + laws.DEVIATIONS * np.sqrt(mean * dispersion) + 2 * laws.TAIL_EXPONENT * dispersion


def negative_binomial(mean: Array, dispersion: Array) -> Ranvars:
    require_near(_surely_above(mean, dispersion))
    return _deferred(mean, dispersion)


def power(base: Ranvars, copies: Ranvars) -> Ranvars | None:
    source = base.source
    if not isinstance(source, Demands) or source.copies is not None:
        return None
    mean, dispersion = source.mean[base.codes], source.dispersion[base.codes]
    sums.require_copies(copies)
    if (copies.spans == 1).all():
        return negative_binomial(mean * copies.firsts, dispersion)
    require_near(_surely_above(mean * copies.lasts, dispersion))
    return _deferred(mean, dispersion, copies)


def quantiles(workers: Workers, column: Ranvars, shares: Array) -> Array | None:
    """The same as `reading.quantile`, if the recurrence is quicker."""
    source = column.source
    if not isinstance(source, Demands) or not workers.is_native or "_whole" in vars(source):
        return None
    copies = source.copies.take(column.codes) if source.copies else laws.dirac(np.ones(1)).take(0 * column.codes)
    if np.maximum(copies.counts, _VECTOR).sum() < TERMS_WORTH_COMPILING:
        return None
    results = _walked(source.mean[column.codes], source.dispersion[column.codes], copies, shares, workers)
    if len(rest := np.flatnonzero(np.isnan(results) | (np.abs(shares - 0.5) > _LAST_SHARE - 0.5))):
        results[rest] = quantile(Reader(column.take(rest), np.arange(len(rest))), shares[rest])
    return results


def _walked(mean: Array, dispersion: Array, copies: Ranvars, shares: Array, workers: Workers) -> Array:
    """NaN where the quantile is too far up."""
    is_used = np.bincount(copies.codes, minlength=len(copies.source)) > 0
    used = Ranvars(copies.source, np.flatnonzero(is_used))
    starts, lengths, tables, size = np.empty(len(used), np.int64), np.empty(len(used), np.int64), [], 0
    for rows, _ in batches(used.counts):
        tables.append(sums.atoms(used.take(rows), _VECTOR))
        lengths[rows] = length = tables[-1][0].shape[1]
        starts[rows], size = size + length * np.arange(len(rows)), size + length * len(rows)
    row, excess = (np.cumsum(is_used) - 1)[copies.codes], np.maximum(dispersion - 1, np.finfo(float).eps ** 2)
    exponent = -mean * np.log1p(excess) / excess  # the log of one copy's mass at 0
    arrays = {
        "counts": np.concatenate([counts.ravel() for counts, _ in tables]),
        "weights": np.concatenate([weights.ravel() for _, weights in tables]),
        "start": starts[row], "length": lengths[row], "exponent": exponent,
        "rate": mean / dispersion, "growth": excess / dispersion, "share": shares - SHARE_TOLERANCE,
        "values": np.where(exponent * copies.lasts < _LEAST_EXPONENT, _SAFE_VALUES, _MOST_VALUES),
        "result": np.empty(len(mean)),
    }  # fmt: skip
    builder = _recurrence(arrays)
    kernel = engines.Kernel(builder.finish(), "native")
    tasks = [
        functools.partial(kernel.runner(builder.arrays, workers.stop), first, min(_LINES_PER_TASK, len(mean) - first))
        for first in range(0, len(mean), _LINES_PER_TASK)
    ]
    workers.run(tasks, _SECONDS_PER_TERM * float(arrays["length"].sum()))
    return arrays["result"]


def _recurrence(arrays: dict[str, Array]) -> Builder:
    """For each line, adds up the masses of 0, 1, 2… until they reach the share. The lanes go over the terms."""
    builder, longest = Builder(), int(arrays["length"].max())
    buffers = {name: builder.arrays.data(name, array) for name, array in arrays.items() if name != "result"}
    results = builder.arrays.state("result", arrays["result"])
    first, count = builder.input("first"), builder.input("count")
    with builder.loop(count, Turns(_LINES_PER_TASK, _LINES_PER_TASK), ordered=True) as turn:
        line = first + turn
        start, length, exponent, rate, growth, share, values = (
            builder.load(buffers[name], line)
            for name in ("start", "length", "exponent", "rate", "growth", "share", "values")
        )
        masses, terms = builder.scratch("masses", length, longest, Kind.NUMBER), Turns(longest, longest)
        with builder.loop(length, terms) as term:
            at_zero = exponent * builder.load(buffers["counts"], start + term)
            weight = builder.load(buffers["weights"], start + term)
            builder.store(masses, term, select(at_zero < _LEAST_EXPONENT, 0.0, weight * exp(at_zero)))
        total, found = builder.cell("total", 0.0), builder.cell("found", np.nan)
        with builder.loop(values, Turns(_MOST_VALUES, _SAFE_VALUES), ordered=True) as value:
            k = to_number(value)
            reciprocal = 1.0 / (k + 1.0)
            with builder.loop(length, terms) as term:
                mass, copies = builder.load(masses, term), builder.load(buffers["counts"], start + term)
                builder.add_to(total, 0, mass)
                builder.store(masses, term, mass * (copies * (rate * reciprocal) + k * growth * reciprocal))
            is_reached = builder.load(total) >= share
            builder.store(found, 0, select(is_reached, k, np.nan))
            builder.leave_if(is_reached)
        builder.store(results, line, builder.load(found))
    return builder
