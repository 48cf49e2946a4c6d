"""Sums of independent ranvars, by the Fourier transform: `a + b`, and `a ^ b`, which adds `b` copies of `a`.

Results that fit a grid with a cell for each integer are exact, and many are computed at once. A wider one takes a
coarser grid. If it is a tail that makes it so wide, only the tail's share is computed there, and the rest on a finer
grid, so that a law with a heavy tail keeps the detail of its core.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from envdiff.base.arrays import Array
from envdiff.base.piecewise import Buckets, Ranvars
from envdiff.base.ragged import batches, bounds_of, expand
from envdiff.library.ranvars import algebra
from envdiff.library.ranvars.building import (
    EXACT_SPAN,
    assembled,
    from_buckets,
    from_rows,
    require,
    require_near,
    require_room,
)
from envdiff.library.ranvars.laws import DEVIATIONS, TAIL_EXPONENT
from envdiff.library.ranvars.reading import Reader, quantile

MOST_COPIES = 100_000
_CELLS = 4 * EXACT_SPAN
_MANY_COPIES = 200  # each copy is blurred by a coarse grid, so more than these get four times the cells
_ZOOM = 8  # from one grid to the next
_NOISE = 2e-16  # a mass below this is the transform's rounding
_NEGLIGIBLE_EXPONENT = 40  # exp(-40) is lost beside 1
_BISECTIONS = 5  # any slope gives a valid bound; these come within a few percent of the best


class _Operation(NamedTuple):
    limits: Callable[[Ranvars, Ranvars], tuple[Array, Array]]  # the least and the greatest result
    window: Callable[[Ranvars, Ranvars], tuple[Array, Array]]  # the same, but for negligible tails
    spectrum: Callable[[Ranvars, Ranvars, int], Array]
    counts_copies: bool  # the second operand is then not on the scale of the result


def add(a: Ranvars, b: Ranvars) -> Ranvars:
    a, b = a.stored, b.stored
    lows, highs = _limits_of_sum(a, b)
    require_near(lows, highs)
    for law, constant in ((a, b), (b, a)):
        if (constant.spans == 1).all():
            return algebra.shifted(law, constant.firsts)
    is_sparse = a.counts * b.counts <= np.minimum(highs - lows, EXACT_SPAN)
    sparse, others = np.flatnonzero(is_sparse), np.flatnonzero(~is_sparse)
    require_room(np.where(is_sparse, a.counts * b.counts, highs - lows))
    parts = [(sparse, algebra.sparse_sum(a.take(sparse), b.take(sparse)))] if len(sparse) else []
    return assembled(Ranvars, [*parts, *_parts(_SUM, a, b, others, lows, highs)], len(a))


def require_copies(copies: Ranvars) -> None:
    require(copies.firsts >= 0, "the power must be at least 0")
    if copies.lasts.max(initial=0) > MOST_COPIES:
        usual = quantile(Reader(copies, np.arange(len(copies))), 0.99)
        require(usual <= MOST_COPIES, f"the power is above {MOST_COPIES:,}, which is the limit")


def power(laws: Ranvars, copies: Ranvars) -> Ranvars:
    laws, copies = laws.stored, copies.stored
    require_copies(copies)
    lows, highs = _window_of_power(laws, copies)
    require_near(lows, highs)
    require_room(highs - lows)
    return assembled(Ranvars, _parts(_POWER, laws, copies, np.arange(len(laws)), lows, highs), len(laws))


def _parts(
    operation: _Operation, a: Ranvars, b: Ranvars, lines: Array, lows: Array, highs: Array
) -> Iterator[tuple[Array, Ranvars]]:
    firsts, spans = lows.astype(np.int64), (highs - lows + 1).astype(np.int64)
    fits = np.maximum(spans, a.spans)[lines] <= _CELLS
    narrow = lines[fits]
    for batch, cells in batches(spans[narrow]):
        some = narrow[batch]
        yield some, from_rows(firsts[some], _rows(operation, a.take(some), b.take(some), firsts[some], cells))
    for some in lines[~fits, None]:
        yield some, _wide(operation, a.take(some), b.take(some))


def _rows(operation: _Operation, a: Ranvars, b: Ranvars, firsts: Array, cells: int) -> Array:
    """The masses of `cells` values from the first on. The transform gives them modulo `cells`."""
    wrapped = np.fft.irfft(operation.spectrum(_shared(a), _shared(b), cells), cells)
    if firsts.any() or len(wrapped) < len(firsts):
        wrapped = np.take_along_axis(wrapped, (firsts[:, None] + np.arange(cells)) % cells, axis=1)
    return np.where(wrapped > _NOISE, wrapped, 0.0)


def _shared(laws: Ranvars) -> Ranvars:
    """One law that stands for all lines, if they have the same."""
    return laws.take(slice(1)) if (laws.codes == laws.codes[0]).all() else laws


def _spectrum(laws: Ranvars, cells: int) -> Array:
    owners, values, widths, masses = laws.buckets()
    if widths.max() > 1:
        bucket, positions = expand(widths)
        owners, values, masses = owners[bucket], values[bucket] + positions, (masses / widths)[bucket]
    return np.fft.rfft(np.bincount(owners * cells + values % cells, masses, len(laws) * cells).reshape(-1, cells))


def _limits_of_sum(a: Ranvars, b: Ranvars) -> tuple[Array, Array]:
    return a.firsts + b.firsts, a.lasts + b.lasts


def atoms(laws: Ranvars, multiple: int = 1) -> tuple[Array, Array]:
    """A row of rising values for each law, and one of their masses. A wide bucket counts as the values at its centre.

    Rows are filled up with further values that have no mass, to a length that is a multiple of `multiple`.
    """
    owners, values, widths, masses = laws.buckets()
    if widths.max() > 1:
        bucket, positions = expand(2 - widths % 2)
        centres, halves = values + (widths - 1) // 2, masses / (2 - widths % 2)
        owners, values, masses = owners[bucket], centres[bucket] + positions, halves[bucket]
    counts = np.bincount(owners)
    length = -(-counts.max() // multiple) * multiple
    is_atom = np.arange(length) < counts[:, None]
    rows, weights = (laws.lasts - counts + 1.0)[:, None] + np.arange(length), np.zeros(is_atom.shape)
    rows[is_atom], weights[is_atom] = values, masses
    return rows, weights


def _spectrum_of_power(laws: Ranvars, copies: Ranvars, cells: int) -> Array:
    """The generating function of `copies` at the law's spectrum, by Horner's rule. Frequencies are rows here."""
    counts, masses = atoms(copies)
    z = np.ascontiguousarray(_spectrum(laws, cells).T)
    # A high power of `z` is negligible at all but the lowest frequencies.
    decay = -np.log(np.maximum.accumulate(np.abs(z).max(axis=1)[::-1])[::-1])
    alive = np.searchsorted(decay, _NEGLIGIBLE_EXPONENT / counts.min(axis=0), side="right")
    gaps, weights = np.diff(counts, prepend=0).T, np.ascontiguousarray(masses.T, complex)
    total = np.zeros((len(z), max(len(laws), len(copies))), complex)
    for gap, is_next, weight, rows in zip(
        gaps[::-1], (gaps == 1).all(1)[::-1], weights[::-1], alive[::-1], strict=True
    ):
        part = total[:rows]
        part += weight
        part *= z[:rows] if is_next else z[:rows] ** gap
    return np.ascontiguousarray(total.T)


def _limits_of_power(laws: Ranvars, copies: Ranvars) -> tuple[Array, Array]:
    corners = [1.0 * x * n for x in (laws.firsts, laws.lasts) for n in (copies.firsts, copies.lasts)]
    return np.min(corners, axis=0), np.max(corners, axis=0)


def _window_of_power(laws: Ranvars, copies: Ranvars) -> tuple[Array, Array]:
    lows, highs = _limits_of_power(laws, copies)
    means = laws.means * copies.means
    deviations = np.sqrt(laws.variances * copies.means + laws.means**2 * copies.variances)
    gentle, steep = TAIL_EXPONENT / (highs - lows + 1), np.minimum(4 * DEVIATIONS / deviations, TAIL_EXPONENT)
    has_low_tail = means - lows > DEVIATIONS * deviations
    for lines, _ in batches(laws.counts + copies.counts):
        (values, masses), counts = atoms(_shared(laws.take(lines))), atoms(_shared(copies.take(lines)))
        slopes = gentle[lines], steep[lines]
        if has_low_tail[lines].any():
            lows[lines] = np.maximum(lows[lines], -_chernoff_bound((-values, masses), counts, *slopes))
        highs[lines] = np.minimum(highs[lines], _chernoff_bound((values, masses), counts, *slopes))
    return lows, np.maximum(lows, highs)


def _chernoff_bound(law: tuple[Array, Array], copies: tuple[Array, Array], gentle: Array, steep: Array) -> Array:
    """A value that the sum exceeds with a negligible chance. The best slope is sought between the two given."""
    best = np.full(len(gentle), np.inf)
    logs = [(values, np.log(masses)) for values, masses in (law, copies)]
    for _ in range(_BISECTIONS):
        slope = np.sqrt(gentle * steep)
        inner, mean_value = _cumulant(*logs[0], slope)
        outer, mean_count = _cumulant(*logs[1], inner)
        bound = (outer + TAIL_EXPONENT) / slope
        best, is_too_steep = np.minimum(best, bound), mean_value * mean_count > bound
        gentle, steep = np.where(is_too_steep, gentle, slope), np.where(is_too_steep, slope, steep)
    return np.ceil(best)


def _cumulant(values: Array, log_masses: Array, slopes: Array) -> tuple[Array, Array]:
    """log E[exp(slope * X)], and its derivative."""
    terms = values * slopes[:, None] + log_masses
    top = terms.max(axis=1)
    terms = np.exp(np.maximum(terms - top[:, None], -_NEGLIGIBLE_EXPONENT * 10))
    total = np.einsum("ij->i", terms)
    return top + np.log(total), np.einsum("ij,ij->i", terms, np.broadcast_to(values, terms.shape)) / total


_SUM = _Operation(
    _limits_of_sum, _limits_of_sum, lambda a, b, cells: _spectrum(a, cells) * _spectrum(b, cells), counts_copies=False
)
_POWER = _Operation(_limits_of_power, _window_of_power, _spectrum_of_power, counts_copies=True)


def _wide(operation: _Operation, a: Ranvars, b: Ranvars) -> Ranvars:
    """For one line. Each grid takes what the operands give, less what their cores alone do."""

    def width(operands: tuple[Ranvars, Ranvars]) -> float:
        low, high = operation.window(*operands)
        return float(max(high[0] - low[0] + 1, operands[0].spans[0]))

    mean = a.means * b.means if operation.counts_copies else a.means + b.means
    least, greatest = (float(end[0]) for end in operation.limits(a, b))
    cores = [quantile(Reader(law, 0), np.array([0.05, 0.95])) for law in (a, b)]
    cells = _CELLS * (4 if operation.counts_copies and cores[1][1] > _MANY_COPIES else 1)
    parts = []
    operands: tuple[Ranvars, Ranvars] | None = (a, b)
    while operands:
        (a, b), span = operands, width(operands)
        step = int(np.ceil(span / cells)) | 1  # odd, so that a cell is centred on its point
        closer = min([(_closer(a, cores[0]), b), (a, _closer(b, cores[1]))], key=width) if step > 1 else None
        operands = closer if closer and width(closer) < 0.75 * span else None
        first, masses = _on_grid(operation, (a, b), operands, step)
        centres = (first + np.flatnonzero(masses)) * step
        lows, highs = (np.clip(centres + side * (step // 2), least, greatest).astype(np.int64) for side in (-1, 1))
        parts.append((lows, highs - lows + 1, masses[masses > 0]))
    lows, widths, masses = map(np.concatenate, zip(*parts, strict=True))
    return from_buckets(np.zeros(len(lows), np.int64), lows, widths, masses, mean)


def _closer(law: Ranvars, core: Array) -> Ranvars:
    """The law without the far part of its tails, and so with a mass of less than 1."""
    start, stop = law.starts[0], law.stops[0]
    edges, masses = law.pieces.edges[start : stop + 1], law.pieces.values[start:stop]
    reach = max(max(core[0] - edges[0], edges[-1] - core[1]) / _ZOOM, core[1] - core[0])
    kept = np.flatnonzero((edges[1:] > core[0] - reach) & (edges[:-1] <= core[1] + reach) & (masses > 0))
    return _single(edges[kept[0] : kept[-1] + 2], masses[kept[0] : kept[-1] + 1])


def _single(edges: Array, masses: Array) -> Ranvars:
    return Ranvars(Buckets(bounds_of(np.array([len(edges)])), edges, np.append(masses, 0.0)))


def _on_grid(
    operation: _Operation, operands: tuple[Ranvars, Ranvars], less: tuple[Ranvars, Ranvars] | None, step: int
) -> tuple[int, Array]:
    """The first multiple of the step that the result reaches, and the masses from there on."""

    def scaled(a: Ranvars, b: Ranvars) -> tuple[Ranvars, Ranvars]:
        return _in_steps(a, step), b if operation.counts_copies else _in_steps(b, step)

    whole = scaled(*operands)
    low, high = (end.astype(np.int64) for end in operation.window(*whole))
    [(_, cells)] = batches(high - low + 1)
    masses = _rows(operation, *whole, low, cells)[0]
    if less:
        masses = masses - _rows(operation, *scaled(*less), low, cells)[0]
    return int(low[0]), np.where(masses > _NOISE, masses, 0.0)


def _in_steps(law: Ranvars, step: int) -> Ranvars:
    """The law of X / step, with each mass shared between the two nearest integers so as to keep the mean."""
    if step == 1:
        return law
    _, lows, widths, masses = law.buckets()
    bucket, positions = expand((lows + widths - 1) // step - lows // step + 1)
    cell, lows, widths = lows[bucket] // step + positions, lows[bucket], widths[bucket]
    start, stop = np.maximum(lows, cell * step), np.minimum(lows + widths, (cell + 1) * step)
    masses, upper = masses[bucket] * (stop - start) / widths, ((start + stop - 1) / 2 - cell * step) / step
    first, count = cell[0], cell[-1] - cell[0] + 2
    shared = np.bincount(cell - first, masses * (1 - upper), count) + np.bincount(
        cell - first + 1, masses * upper, count
    )
    return _single(first + np.arange(count + 1), shared)
