"""How ranvars and zedfuncs are held: as functions on the integers, cut into pieces, all in a few flat arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from envdiff.base.arrays import Array
from envdiff.base.decisions import Ranvar, Zedfunc
from envdiff.base.dictionaries import Dictionary
from envdiff.base.ragged import bounds_of, expand, totals_before

FARTHEST = 10**12  # from 0, of the integers that a ranvar takes and that a zedfunc is defined on


@dataclass(frozen=True, eq=False)
class Pieces:
    """Function `i` has the entries from `bounds[i]` to `bounds[i + 1]`. Its last entry closes it, and holds 0."""

    bounds: Array
    edges: Array  # a piece covers the integers from its edge up to the next, which it leaves out
    values: Array

    zero_code: ClassVar[int | None] = None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def stored(self, codes: Array) -> tuple[Self, Array]:
        """Where these functions' pieces are. Another source may compute them only now."""
        return self, codes

    def picked(self, codes: Array) -> Self:
        if len(codes) == len(self) and np.array_equal(codes, np.arange(len(codes))):
            return self
        counts = self.bounds[codes + 1] - self.bounds[codes]
        owners, positions = expand(counts)
        entries = self.bounds[codes][owners] + positions
        return type(self)(bounds_of(counts), self.edges[entries], self.values[entries])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        bounds = bounds_of(np.concatenate([np.diff(part.bounds) for part in parts]))
        return cls(bounds, np.concatenate([part.edges for part in parts]), cls._stacked([p.values for p in parts]))

    @staticmethod
    def _stacked(values: list[Array]) -> Array:
        return np.concatenate(values)

    def widths(self) -> Array:
        """1 for the closing entries."""
        widths = np.diff(self.edges, append=0)
        widths[self.bounds[1:] - 1] = 1
        return widths

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """Tables that the library has computed from these pieces, by the function that computes each."""
        return {}

    @cached_property
    def most_pieces(self) -> int:
        return int(np.diff(self.bounds).max(initial=1))


class Buckets(Pieces):
    """Probability laws. A value is the mass of a bucket, spread evenly over it. The outer buckets have some."""

    @cached_property
    def below(self) -> Array:
        """The mass before each edge."""
        below = totals_before(self.values, self.bounds)
        below[self.bounds[1:] - 1] = 1.0
        return np.minimum(below, 1.0, out=below)

    @cached_property
    def means(self) -> Array:
        # Counting from the first value keeps the digits of a narrow law that is far from 0.
        firsts = self.edges[self.bounds[:-1]]
        return firsts + np.add.reduceat(self.values * self._centres_from(firsts), self.bounds[:-1])

    @cached_property
    def variances(self) -> Array:
        squares = self._centres_from(self.means) ** 2 + (self.widths() ** 2.0 - 1) / 12
        return np.add.reduceat(self.values * squares, self.bounds[:-1])

    def _centres_from(self, origins: Array) -> Array:
        return self.edges - np.repeat(origins, np.diff(self.bounds)) + (self.widths() - 1) / 2


class Polynomials(Pieces):
    """Functions of k. A value is a row of coefficients: those of 1, of k, of k² and so on."""

    @staticmethod
    def _stacked(values: list[Array]) -> Array:
        terms = max(part.shape[1] for part in values)
        return np.concatenate([np.pad(part, ((0, 0), (0, terms - part.shape[1]))) for part in values])


class Piecewise(Dictionary):
    """Some of a source's functions, in any order. Picking among them copies no piece."""

    ZERO: ClassVar[Pieces]

    def __init__(self, source: Any, codes: Array | None = None) -> None:
        self.source = source  # Pieces, or what computes some on demand
        self.codes = np.arange(len(source)) if codes is None else codes

    @classmethod
    def zero(cls) -> Self:
        return cls(cls.ZERO)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        source: Any = next((part.source for part in parts if part.source is not cls.ZERO), cls.ZERO)
        spare = cls.ZERO if source.zero_code is not None else source
        if all(part.source is source or part.source is spare for part in parts):
            codes = [part.codes if part.source is source else part.codes + source.zero_code for part in parts]
            return cls(source, np.concatenate(codes))
        sources, codes, count = [], [], 0
        for part in parts:
            used, recoded = np.unique(part.stored.codes, return_inverse=True)
            sources.append(part.pieces.picked(used))
            codes.append(recoded + count)
            count += len(used)
        return cls(cls.ZERO.joined(sources), np.concatenate(codes))

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, codes: Any) -> Self:
        return type(self)(self.source, self.codes[codes])

    @cached_property
    def stored(self) -> Self:
        """The same functions, with `Pieces` as their source."""
        return type(self)(*self.source.stored(self.codes))

    @property
    def pieces(self) -> Any:
        return self.stored.source

    @cached_property
    def starts(self) -> Array:
        return self.pieces.bounds[self.stored.codes]

    @cached_property
    def stops(self) -> Array:
        """The closing entries."""
        return self.pieces.bounds[self.stored.codes + 1] - 1

    @property
    def counts(self) -> Array:
        return self.stops - self.starts

    def entries(self, closing: bool = False) -> tuple[Array, Array]:
        """The owner and the entry of each piece of these functions in turn."""
        owners, positions = expand(self.counts + closing)
        return owners, self.starts[owners] + positions

    def objects(self) -> Array:
        ends = zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        edges, values = self.pieces.edges, self.pieces.values
        return np.fromiter((self._object(edges[a : b + 1], values[a:b]) for a, b in ends), object, len(self))

    def _object(self, edges: Array, values: Array) -> object:
        raise NotImplementedError


class Ranvars(Piecewise):
    ZERO: ClassVar[Buckets] = Buckets(np.array([0, 2]), np.array([0, 1]), np.array([1.0, 0.0]))

    @property
    def firsts(self) -> Array:
        return self.pieces.edges[self.starts]

    @property
    def lasts(self) -> Array:
        return self.pieces.edges[self.stops] - 1

    @property
    def spans(self) -> Array:
        return self.lasts - self.firsts + 1

    @property
    def means(self) -> Array:
        return self.source.means[self.codes]

    @property
    def variances(self) -> Array:
        return self.source.variances[self.codes]

    def buckets(self) -> tuple[Array, Array, Array, Array]:
        """The owner, first value, width and mass of each bucket that has some mass."""
        owners, entries = self.entries()
        masses = self.pieces.values[entries]
        if not (has_mass := masses > 0).all():
            owners, entries, masses = owners[has_mass], entries[has_mass], masses[has_mass]
        lows = self.pieces.edges[entries]
        return owners, lows, self.pieces.edges[entries + 1] - lows, masses

    def _object(self, edges: Array, values: Array) -> Ranvar:
        return Ranvar(edges[:-1][values > 0], edges[1:][values > 0] - 1, values[values > 0])


class Zedfuncs(Piecewise):
    ZERO = Polynomials(np.array([0, 2]), np.array([-FARTHEST, FARTHEST + 1]), np.zeros((2, 1)))

    def _object(self, edges: Array, values: Array) -> Zedfunc:
        return Zedfunc(edges[1:-1].copy(), values.copy())
