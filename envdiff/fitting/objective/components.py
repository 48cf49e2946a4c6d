"""The sets of entries that no element connects. Each is a problem of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.objective.parts import Part


class Components:
    def __init__(self, roots: Array) -> None:
        """`roots` has, for each entry, the first entry of its component."""
        is_root = roots == np.arange(len(roots))
        self.labels, self.count = (np.cumsum(is_root) - 1)[roots], max(int(is_root.sum()), 1)

    def total(self, entries: Array) -> Array:
        return entries.sum(keepdims=True) if self.count == 1 else np.bincount(self.labels, entries, self.count)

    def any(self, entries: Array) -> Array:
        return self.total(entries) > 0

    def largest(self, entries: Array) -> Array:
        """Of numbers from 0."""
        largest = np.zeros(self.count)
        np.maximum.at(largest, self.labels, entries)
        return largest

    def spread(self, components: Array) -> Array:
        return components[self.labels]


def connect(parts: Sequence[Part], wanted: Array, largest: float = math.inf) -> Array | None:
    """The root of each entry, where only the wanted ones are connected. None once a set has more than `largest`."""
    roots = np.arange(len(wanted))
    for part in parts:
        rows, entries, _ = part.design.cells(wanted)
        elements, partners = rows // max(part.width, 1), np.zeros(part.count, np.intp)  # type: ignore[operator]
        partners[elements] = entries
        _unite(roots, entries, partners[elements])
        if largest < math.inf and np.bincount(roots).max() > largest:
            return None
    return roots


def _unite(roots: Array, one: Array, other: Array) -> None:
    """Shiloach and Vishkin's method: hook the larger root onto the smaller, and jump the pointers."""
    while len(apart := np.flatnonzero(roots[one] != roots[other])):
        one, other = roots[one[apart]], roots[other[apart]]
        np.minimum.at(roots, np.maximum(one, other), np.minimum(one, other))
        while not np.array_equal(higher := roots[roots], roots):
            roots[:] = higher


def find_components(parts: Sequence[Part], touched: Array) -> Components:
    """Also tells each part the components of its elements. Entries that nothing touches join the first."""
    everywhere = set(range(len(touched)) if not parts else parts[0].design.dense_entries.tolist())
    for part in parts:
        if everywhere and part.width:
            is_full = np.all(np.any(part.design.dense.reshape(-1, part.count, part.width), axis=2), axis=1)
            everywhere &= set(part.design.dense_entries[is_full].tolist())
    roots = np.zeros(len(touched), np.intp) if everywhere else connect(parts, touched)
    assert roots is not None
    first = roots[touched.argmax()] if len(touched) else 0
    components = Components(np.where(touched & (roots != first), roots, 0))
    # Listing the elements that are still active slows each of them, and spares little if most end together.
    is_spread = 2 * np.bincount(components.labels).max(initial=0) < len(touched)
    for part in parts if components.count > 1 else ():
        rows, entries, _ = part.design.cells(touched)
        part.components = np.zeros(part.count, np.intp)
        part.code.is_listed |= is_spread and not part.code.is_shared
        part.components[rows // max(part.width, 1)] = components.labels[entries]  # type: ignore[operator]
    return components
