"""Draws from ranvars by Walker's alias method, which takes the same few steps for any law, and so runs in lanes."""

from __future__ import annotations

import numpy as np

from envdiff.base.arrays import Array
from envdiff.base.piecewise import Buckets, Ranvars
from envdiff.base.ragged import bounds_of, chunks
from envdiff.library.ranvars.reading import Reader
from envdiff.library.sampling import unit
from envdiff.tape.hashing import uniform
from envdiff.tape.nodes import Kind, Operand
from envdiff.tape.primitives import floor, select, to_index, to_number


def draw(stream: Operand, law: Reader) -> Operand:
    """Each bucket owns an equal cell of the unit interval, and lends what it does not need of it to one other."""
    (start, stop), (shares, aliases, widths) = law.ends, law.derived(_alias_table)
    position = uniform(stream) * to_number(stop - start)
    cell = start + to_index(floor(position))
    entry = select(position - floor(position) < law.at(shares, cell), cell, law.at(aliases, cell, Kind.INDEX))
    low = law.at(law.pieces.edges, entry)
    return low if widths is None else low + floor(unit(stream) * law.at(widths, entry))


def _alias_table(buckets: Buckets) -> tuple[Array, Array, Array | None]:
    """The share of its cell that each entry keeps, the entry that takes the rest, and the widths if any matters."""
    shares, aliases, laws = np.ones(len(buckets.edges)), np.arange(len(buckets.edges)), Ranvars(buckets)
    for some in chunks(laws.counts):
        owners, entries = laws.take(some).entries()
        needs = buckets.values[entries] * laws.counts[some][owners]
        # The lenders' offers and the borrowers' wants, laid end to end, tell who lends to whom.
        borrows = needs >= np.maximum.reduceat(needs, bounds_of(laws.counts[some])[:-1]).clip(max=1)[owners]
        offers, wants = bounds_of(1 - needs[~borrows]), np.cumsum(np.maximum(needs[borrows] - 1, 0))
        borrowers, ranks = entries[borrows], bounds_of(np.bincount(owners[borrows]))
        lenders, lenders_owners = entries[~borrows], owners[~borrows]
        served = np.searchsorted(wants, offers[:-1], side="right")
        shares[lenders] = needs[~borrows]
        aliases[lenders] = borrowers[np.clip(served, ranks[lenders_owners], ranks[lenders_owners + 1] - 1)]
        # A borrower whose last loan was more than it wanted passes the excess on to the next one.
        has_next = np.flatnonzero(np.diff(owners[borrows], append=-1) == 0)
        last_loans = np.searchsorted(lenders_owners, owners[borrows][has_next], side="right")
        excess = offers[np.minimum(np.searchsorted(offers, wants[has_next]), last_loans)] - wants[has_next]
        shares[borrowers[has_next]], aliases[borrowers[has_next]] = 1 - excess, borrowers[has_next + 1]
    widths = buckets.widths()
    return shares, aliases, widths if (widths[buckets.values > 0] > 1).any() else None
