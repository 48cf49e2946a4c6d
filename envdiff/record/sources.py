"""Brings the data of a run onto a tape: columns, links, sizes and texts."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from envdiff.base.values import Array, Column, Type
from envdiff.library import Function
from envdiff.record.faults import WatchfulBuilder
from envdiff.record.glossary import Glossary
from envdiff.tables.calling import call
from envdiff.tables.keys import Groups
from envdiff.tables.schema import Table, Variable
from envdiff.tables.store import Store
from envdiff.tape.nodes import Buffer, Kind, Node, Operand, Primitive
from envdiff.tape.primitives import equal, select

Made = TypeVar("Made")

# Shorter arrays get standard dtypes, so that new data reuses machine code. Longer ones stay as narrow as they are.
_LONG = 1 << 22
_LARGEST_SIZE_COMPILED_IN = 64
_PYTHON_FUNCTION_COST = 1000


def kind_of(type_: Type) -> Kind:
    return Kind.BOOLEAN if type_ is Type.BOOLEAN else Kind.NUMBER


def is_size_compiled_in(table: Table, size: int) -> bool:
    return all(factor.has_fixed_size for factor in table.factors) and size <= _LARGEST_SIZE_COMPILED_IN


class Sources:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.builder = WatchfulBuilder()
        self.glossary = Glossary()
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def buffer(self, name: str, array: Array, kind: Kind, is_order: bool = False) -> Buffer:
        if len(array) < _LONG or array.dtype == np.float16:
            array = array.astype(np.int32 if kind is Kind.INDEX else kind.cast, copy=False)
        return self.builder.arrays.data(name, array, kind, is_order)

    def load(self, key: Hashable, name: str, array: Callable[[], Array], kind: Kind, index: Operand) -> Node:
        return self.builder.load(self.once(key, lambda: self.buffer(name, array(), kind)), index)

    def column(self, variable: Variable, line: Node) -> Node:
        def numbers() -> Array:
            return np.atleast_1d(self.glossary.numbers(self.store.column(variable)))

        return self.load(variable, variable.key, numbers, kind_of(variable.type), line)

    def constant(self, column: Column) -> Node:
        number, kind = self.glossary.numbers(column), kind_of(column.type)
        if column.type.traits.dictionary:  # its number depends on the texts that came before it
            return self.once(int(number), lambda: self.builder.setting("text", number, kind))
        return self.builder.constant(number, kind)

    def link(self, child: Table, parent: Table, line: Node) -> Node:
        return self.load((child, parent), "link", lambda: self.store.pointers[child, parent], Kind.INDEX, line)

    def size(self, table: Table) -> Node:
        size = self.store.sizes[table]
        if is_size_compiled_in(table, size):
            return self.builder.constant(size)
        return self.once(("size", table), lambda: self.builder.setting("size", size))

    def find(self, groups: Groups, keys: list[Node]) -> Node:
        """The number of the group that has these keys, or -1."""

        def locate(distinct: Array, key: Node) -> Node:
            # A last entry that equals nothing, so that the search always lands on one.
            buffer = self.once(
                id(distinct), lambda: (self.builder.arrays.data("keys", np.append(distinct, np.nan)), distinct)
            )[0]
            position = self.builder.search(buffer, key)
            return select(equal(self.builder.load(buffer, position), key), position, -1)

        return groups.find(keys, locate)

    def python_function(self, function: Function, types: list[Type]) -> Primitive:
        """A function of Python values as a primitive. It has no machine code, so it is best computed ahead."""

        def value(*operands: Any) -> Any:
            stream, *operands = operands if function.is_random else (None, *operands)  # type: ignore[assignment]
            arguments = [self.glossary.column(type_, each) for type_, each in zip(types, operands, strict=True)]
            faults: list[Array] = []
            streams = None if stream is None else lambda _: stream
            column = call(function, arguments, lambda lines, _: faults.append(lines), streams)
            result = kind.cast(self.glossary.numbers(column))
            return np.where(np.any(faults, axis=0), np.nan, result)[()] if faults else result

        kind = kind_of(function.result)
        return self.once(
            (function, *types), lambda: Primitive(function.name, value, None, kind=kind, cost=_PYTHON_FUNCTION_COST)
        )
