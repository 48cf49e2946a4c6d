"""Cuts a term at its predictors: below the cut is the design, and above it a small function of a few *slots*."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from envdiff.base.values import Array
from envdiff.fitting.objective.design import Cells
from envdiff.fitting.objective.linear import Linearity, Runs, as_sum, is_parameter
from envdiff.fitting.objective.terms import Term
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.nodes import Buffer, Kind, Load, Loop, Node, Operand, Role, Tape
from envdiff.tape.prune import needed_by

SLOTS = Buffer("predictors", Role.PARAMETER, Kind.NUMBER, np.dtype(np.float64))


class Site(NamedTuple):
    """A load of a parameter inside loops, which gets a slot for each turn."""

    load: Load
    loops: tuple[Loop, ...]

    def widths(self, value: Callable[[Node], Operand]) -> list[Operand]:
        """A count that changes from turn to turn gets room for its largest."""
        counts = [(loop.operands[0], loop.turns.largest) for loop in self.loops]
        return [largest if count.block.depth else value(count) for count, largest in counts]

    def position(self, value: Callable[[Node], Operand]) -> Operand:
        position = 0
        for loop, width in zip(self.loops, self.widths(value), strict=True):
            position = position * width + value(loop)
        return position


class Predictors:
    """The slots hold the affine nodes outside loops, then the parameters that are taken whole, then the sites."""

    def __init__(self, term: Term, firsts: Mapping[Buffer, int], sizes: Mapping[Buffer, int], whole: bool) -> None:
        """`firsts` has each parameter's first entry among all. With `whole`, every parameter is taken whole."""
        self.term, self.firsts, self.sizes = term, firsts, sizes
        root = term.tape.root
        self.linearity = linearity = Linearity(root)
        outside = set() if whole else {node for node in root.nodes if node in linearity.affine}
        needed = needed_by(root, term.tape.outputs, outside)
        self.affine = _fewest(linearity, [node for node in root.nodes if node in needed and node in outside])
        loads = [node for node in root.walk() if type(node) is Load and is_parameter(node) and node in needed - outside]
        sites = [Site(load, linearity.loops[load]) for load in loads]
        turns = Counter[Buffer]()
        for site in sites:
            is_known = not whole and site.load in linearity.affine and linearity.data.issuperset(site.loops)
            turns[site.load.buffer] += math.prod(loop.turns.typical for loop in site.loops) if is_known else math.inf  # type: ignore[assignment]
        self.whole = [buffer for buffer, count in turns.items() if count >= sizes[buffer]]
        self.sites = [site for site in sites if site.load.buffer not in self.whole]

    def _starts(self, value: Callable[[Node], Operand]) -> tuple[dict[Any, Operand], Operand]:
        """The first slot of each affine node, whole parameter and site, and the number of slots."""
        starts, count = dict[Any, Operand](), 0
        lengths = [
            *((node, 1) for node in self.affine),
            *((buffer, self.sizes[buffer]) for buffer in self.whole),
            *((site.load, math.prod(site.widths(value))) for site in self.sites),
        ]
        for owner, length in lengths:
            starts[owner], count = count, count + length
        return starts, count

    def runs(self, elements: Array | slice) -> Runs:
        count = elements.stop - elements.start if isinstance(elements, slice) else len(elements)
        return Runs(self.linearity, self.term.arrays, count, {self.term.tape.inputs[0]: elements})

    def slot_counts(self) -> Any:
        """For each element, or one for all."""
        return self._starts(self.runs(slice(0, self.term.size)).values)[1]

    def above(self) -> Tape:
        """The term's tape, with loads of `SLOTS` in place of all that is below the cut."""
        builder, copies = Builder(), Copies()
        tape, sites = self.term.tape, {site.load: site for site in self.sites}
        counts = {loop.operands[0] for site in self.sites for loop in site.loops if not loop.operands[0].block.depth}
        ahead = needed_by(tape.root, [*counts, *tape.inputs])
        builder.copy([node for node in tape.root.nodes if node in ahead], copies)
        starts = self._starts(copies.__getitem__)[0]

        def rewrite(node: Node, operands: tuple[Node, ...]) -> Any:
            if node in sites:
                return builder.load(SLOTS, starts[node] + sites[node].position(copies.__getitem__))
            if node in starts:
                return builder.load(SLOTS, starts[node])
            if type(node) is Load and node.buffer in self.whole:
                return builder.load(SLOTS, starts[node.buffer] + operands[0])
            return NotImplemented

        return builder.rewritten(tape, copies, rewrite)

    def below(self, elements: Array | slice, width: int) -> tuple[list[Cells], Array | None]:
        """The design's cells and offsets for these elements, which all have `width` slots."""
        runs = self.runs(elements)
        first_rows, starts = np.arange(runs.count) * width, self._starts(runs.values)[0]
        cells, offsets = list[Cells](), None
        for slot, node in enumerate(self.affine):
            summands, offset = as_sum(node, self.term.tape.root, runs, self.linearity.linear)
            for load, inner, coefficient in summands:
                rows = slice(slot, None, width) if inner.outermost is None else inner.outermost * width + slot
                cells.append(Cells(rows, self._entries(load, inner), coefficient))
            if np.any(offset):
                offsets = np.zeros(runs.count * width) if offsets is None else offsets
                offsets[slot::width] = offset
        for buffer in self.whole:
            entries = np.arange(self.sizes[buffer])
            rows = (first_rows[:, None] + (starts[buffer] + entries)).ravel()
            cells.append(Cells(rows, np.tile(self.firsts[buffer] + entries, runs.count), 1.0))
        cells += self._of_sites(runs, first_rows, starts)
        return cells, offsets

    def _of_sites(self, runs: Runs, first_rows: Array, starts: Mapping[Any, Operand]) -> Iterator[Cells]:
        for site in self.sites:
            inner = runs
            for loop in site.loops:
                inner = inner.inside(loop)
            rows = (first_rows + starts[site.load])[inner.outermost] + site.position(inner.values)
            yield Cells(rows, self._entries(site.load, inner), 1.0)

    def _entries(self, load: Node, runs: Runs) -> Any:
        assert type(load) is Load
        return self.firsts[load.buffer] + runs.values(load.operands[0])


def _fewest(linearity: Linearity, needed: list[Node]) -> list[Node]:
    """The cut with the fewest nodes. Those that only scale or shift one and the same node give way to it."""

    def base(node: Node) -> Node:
        while type(node) is not Load and len(sources := set(linearity.sources(node))) == 1:
            node = sources.pop()
        return node

    uses = Counter(map(base, needed))
    cut = list(dict.fromkeys(node if uses[base(node)] == 1 else base(node) for node in needed))
    leaves, pending = dict[Node, None](), list(cut)
    seen = set(pending)
    while pending:
        node = pending.pop()
        if type(node) is Load:
            leaves[node] = None
        else:
            fresh = [source for source in dict.fromkeys(linearity.sources(node)) if source not in seen]
            seen.update(fresh)
            pending += fresh
    return cut if len(cut) <= len(leaves) else list(leaves)
