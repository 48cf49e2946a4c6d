"""A run reads the caller's arrays in place. Whatever outlives the run gets a copy, once the fits have freed memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from envdiff.base.fits import Fit
from envdiff.base.tiles import Tile
from envdiff.base.values import Array, Column
from envdiff.tables.store import Store


class _Loan:
    """Lends an array's memory, read-only. Every view of that memory leads back here through `base`."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, True)}


def borrowed(array: Array) -> Array:
    return np.asarray(_Loan(array))


def is_borrowed(array: object) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, _Loan)


def give_back(store: Store, outputs: Sequence[Tile | Fit]) -> list[Tile | Fit]:
    """Puts copies in place of what the store still borrows, and returns the outputs with the same done to them."""
    copies: dict[str, Array] = {}  # memory that serves as several columns, links or filters is copied once

    def owned(array: Array) -> Array:
        if not is_borrowed(array):
            return array
        if (place := str(array.__array_interface__)) not in copies:
            copies[place] = array.copy()
        return copies[place]

    def own(column: Column) -> Column:
        return column.moved(owned) if is_borrowed(column.held) else column

    store.columns = {variable: own(column) for variable, column in store.columns.items()}
    store.pointers = {ends: owned(lines) for ends, lines in store.pointers.items()}
    store.filters = tuple((table, owned(mask)) for table, mask in store.filters)
    return [
        replace(output, items=tuple(replace(item, column=own(item.column)) for item in output.items))
        if isinstance(output, Tile)
        else output
        for output in outputs
    ]
