"""Ranvars and zedfuncs on a tape.

Making one has no machine code. But one that follows from the data alone is made beforehand, for all lines at once, and
reading it is then plain arithmetic, with a gradient where the function has one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import PIECEWISE_TYPES, Array, Type
from envdiff.check import tree
from envdiff.library import FUNCTIONS, Function
from envdiff.library.blame import excerpt
from envdiff.library.ranvars.draws import draw
from envdiff.library.ranvars.reading import Reader
from envdiff.record.faults import watching
from envdiff.record.places import Place
from envdiff.tables.schema import SCALAR, Table
from envdiff.tape.nodes import Node
from envdiff.tape.tabulate import NotData, lines_from_zero, tabulate

_MOST_LAWS_TABULATED = 100_000
_LARGEST_PARAMETER_TABULATED = 100.0


def takes_or_gives_one(call: tree.Apply) -> bool:
    return call.function.on_columns or any(each.type in PIECEWISE_TYPES for each in call.arguments)


def recorded(
    call: tree.Apply, operands: Sequence[Node], stream: Sequence[Node], place: Place, needs_gradient: bool
) -> Node:
    """`stream` has a node if the function draws."""
    function, types = call.function, [each.type for each in call.arguments]
    if not function.on_columns and (reader := _reader(operands[0], types[0], place)):
        return function.compute(*stream, reader, *operands[1:])
    result = place.sources.python_function(function, types)(*stream, *operands)
    if needs_gradient and call.type is Type.NUMBER and _tabulated(result, place) is None:
        cause = "so the ranvar or zedfunc must follow from the data alone. Compute it before the block"
        message = f"No gradient flows through `{excerpt(call.span)}`, {cause}, and fit a law with `loglikelihood.`."
        raise EnvdiffError(message, call.span)
    return result


def tabulated_draw(function: Function, operands: Sequence[Node], stream: Node, place: Place) -> Node | None:
    """A count whose law follows from the data is drawn far faster from a table of that law, if the table is small."""
    if function.name not in ("random.poisson", "random.negativeBinomial"):
        return None
    for operand in operands:
        found = _tabulated(operand, place, _MOST_LAWS_TABULATED)
        if found is None or not (found[1] <= _LARGEST_PARAMETER_TABULATED).all():
            return None
    types = [Type.NUMBER] * len(operands)
    [law] = (form for form in FUNCTIONS[function.name.removeprefix("random.").lower()] if form.accepts(types))
    reader = _reader(place.sources.python_function(law, types)(*operands), Type.RANVAR, place, _MOST_LAWS_TABULATED)
    return draw(stream, reader) if reader else None


def _reader(node: Node, type_: Type, place: Place, most_lines: float = math.inf) -> Reader | None:
    sources = place.sources

    def reader() -> Reader | None:
        if (found := _tabulated(node, place, most_lines)) is None:
            return None
        table, codes = found
        column = sources.glossary.column(type_, codes)
        return Reader(column.entries(), place.line(table)) if len(column) else None

    return sources.once((Reader, node), reader)


def _tabulated(node: Node, place: Place, most_lines: float = math.inf) -> tuple[Table, Array] | None:
    """A table whose line tells the node's value, with those values. The smallest comes first."""
    store = place.sources.store
    tables = sorted((each for each in place.routes if each in store.sizes), key=store.sizes.__getitem__)
    for table in (each for each in tables if store.sizes[each] <= most_lines):
        size, upstream = store.sizes[table], store.links.routes((table,))
        given = {
            place.line(other): lines_from_zero(size) if other is table else store.lines(table, other).__getitem__
            for other in tables
            if other in upstream and other is not SCALAR
        }
        try:
            return table, tabulate(node, watching(node.builder).arrays, size, given).astype(np.float64)
        except NotData:
            continue
    return None
