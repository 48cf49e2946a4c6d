"""The tapes that compute a term's losses and its derivatives in the predictors, on the elements of one part."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from envdiff.fitting.objective.kinks import smoothed
from envdiff.fitting.objective.predictors import SLOTS
from envdiff.tape.builder import Builder, Copies
from envdiff.tape.engines import Kernel
from envdiff.tape.forward import direction_for, with_tangents
from envdiff.tape.nodes import Access, Buffer, Kind, Load, Node, Role, Tape, Turns
from envdiff.tape.primitives import absolute, add, chain, equal, multiply, negate, subtract, to_number
from envdiff.tape.reverse import differentiate
from envdiff.tape.tabulate import is_on_data

_MOST_SLOTS_UNROLLED = 4  # beyond these, one sweep in a loop serves all directions
_TYPICAL_ELEMENTS = 4096
_MOST_SUMMANDS = 16


def _buffer(name: str, role: Role, kind: Kind = Kind.NUMBER) -> Buffer:
    return Buffer(name, role, kind, np.dtype(kind.cast))


# A part binds these. A *position* counts its elements from 0, and a *row* their slots, element after element.
LOSSES = _buffer("losses", Role.STATE)  # by position
MAGNITUDES = _buffer("magnitudes", Role.STATE)  # by position: the sizes of what the loss adds up, for its rounding
SLOPES = _buffer("slopes", Role.STATE)  # by row
BLOCKS = _buffer("blocks", Role.STATE)  # by row, then by slot
DIRECTION = _buffer("direction", Role.DATA)  # by row
RESPONSE = _buffer("response", Role.STATE)  # by row: the blocks times the direction
REACHED = _buffer("reached", Role.STATE, Kind.BOOLEAN)  # by row
ELEMENTS = _buffer("elements", Role.DATA, Kind.INDEX)  # by position
CHOSEN = _buffer("chosen", Role.DATA, Kind.INDEX)  # the positions to compute

# Stands in for an access to a buffer, given its operands.
Route = Callable[..., Any]


class Position:
    """One turn of a kernel's loop."""

    def __init__(self, builder: Builder, position: Node, element: Node, width: Node, is_shared: bool) -> None:
        self.builder, self.element, self.width = builder, element, width
        self.number = builder.constant(0) if is_shared else position
        self.first_row = self.number * width

    def load(self, buffer: Buffer) -> Route:
        return lambda slot: self.builder.load(buffer, self.first_row + slot)

    def add_to(self, buffer: Buffer, first: Node | None = None) -> Route:
        return lambda slot, value: self.builder.add_to(
            buffer, (self.first_row if first is None else first) + slot, value
        )

    def unit(self, slot: Any) -> Route:
        """The direction along one slot."""
        return lambda other: to_number(equal(other, slot))

    def copy(self, tape: Tape, routes: Mapping[Buffer, Route], zero_wins: bool = False) -> Copies:
        """Writes to lasting buffers that have no route are left out."""
        routes = {SLOTS: self.load(SLOTS), **routes}

        def rewrite(node: Node, operands: tuple[Node, ...]) -> Any:
            if isinstance(node, Access) and node.buffer in routes:
                return routes[node.buffer](*operands)
            if zero_wins and node.applies(multiply) and node.kind is Kind.NUMBER and any(map(_is_data, node.operands)):
                return chain(*operands)
            return None if isinstance(node, Access) and node.buffer.role is Role.STATE else NotImplemented

        copies: Copies = {tape.inputs[0]: self.element}
        self.builder.copy(tape.root.nodes, copies, rewrite)
        return copies


class Kernels:
    """Each is compiled when first used. Their inputs: how many elements, the first one, and its number of slots."""

    def __init__(self, tape: Tape, engine: str, width: int | None, is_shared: bool) -> None:
        """`width` is the number of slots, if the script fixes it. With `is_shared`, all elements see the same ones."""
        self.exact, self.engine, self.width, self.is_shared = tape, engine, width, is_shared
        self.tape, self.kinks = smoothed(tape)
        self.is_listed = False  # whether `CHOSEN` and `ELEMENTS` say which elements to compute

    @functools.cached_property
    def gradient(self) -> tuple[Tape, Buffer]:
        """With the buffer that it adds the slopes to."""
        gradient = differentiate(self.tape)
        return gradient.tape, gradient.shadows.get(SLOTS, SLOPES)

    @contextmanager
    def each_position(self, builder: Builder) -> Iterator[Position]:
        count, first, width = map(builder.input, ("count", "first", "width"))
        with builder.loop(count, Turns(_TYPICAL_ELEMENTS, _TYPICAL_ELEMENTS)) as turn:
            position = builder.load(CHOSEN, turn) if self.is_listed else turn
            element = builder.load(ELEMENTS, position) if self.is_listed else first + turn
            yield Position(builder, position, element, builder.node(self.width or width), self.is_shared)

    def kernel(self, record: Callable[[Position], object]) -> Kernel:
        builder = Builder()
        with self.each_position(builder) as at:
            record(at)
        return Kernel(builder.finish(), self.engine)

    def use(self, engine: str) -> None:
        """From now on."""
        self.engine = engine
        for name in [name for name, value in vars(self).items() if isinstance(value, Kernel)]:
            delattr(self, name)

    def _report(self, at: Position, buffer: Buffer, value: Node) -> None:
        (at.builder.add_to if self.is_shared else at.builder.store)(buffer, at.number, value)

    @functools.cached_property
    def losses(self) -> Kernel:
        def record(at: Position) -> None:
            routes = {kink.gaps: functools.partial(at.builder.add_to, kink.gaps) for kink in self.kinks}
            self._report(at, LOSSES, at.copy(self.tape, routes)[self.tape.outputs[0]])

        return self.kernel(record)

    @functools.cached_property
    def felt(self) -> Kernel:
        """The losses, where a factor of 0 in the data hides even an undefined predictor."""
        return self.kernel(lambda at: self._report(at, LOSSES, at.copy(self.exact, {}, True)[self.exact.outputs[0]]))

    @functools.cached_property
    def reached(self) -> Kernel:
        def record(at: Position) -> None:
            def load(slot: Node) -> Node:
                at.builder.store(REACHED, at.first_row + slot, True)
                return at.load(SLOTS)(slot)

            at.copy(self.exact, {SLOTS: load})

        return self.kernel(record)

    def _first_order(self, at: Position, tape: Tape, routes: Mapping[Buffer, Route]) -> None:
        loss = at.copy(tape, {self.gradient[1]: at.add_to(SLOPES), **routes})[tape.outputs[0]]
        self._report(at, LOSSES, loss)
        self._report(at, MAGNITUDES, at.builder.node(sum(map(absolute, _summands(loss)))))

    @functools.cached_property
    def slopes(self) -> Kernel:
        return self.kernel(lambda at: self._first_order(at, self.gradient[0], {}))

    @functools.cached_property
    def blocks(self) -> Kernel:
        """The slopes too."""
        gradient, shadow = self.gradient
        unrolled = self.width if self.width and self.width <= _MOST_SLOTS_UNROLLED else 0
        directions = [direction_for(SLOTS, shadow) for _ in range(unrolled or 1)]
        tape = with_tangents(gradient, directions)

        def along(at: Position, slot: Any, direction: Mapping[Buffer, Buffer]) -> dict[Buffer, Route]:
            return {
                direction[SLOTS]: at.unit(slot),
                direction[shadow]: at.add_to(BLOCKS, (at.first_row + slot) * at.width),
            }

        def record(at: Position) -> None:
            if unrolled:
                routes = [along(at, slot, direction) for slot, direction in enumerate(directions)]
                return self._first_order(at, tape, {buffer: route for each in routes for buffer, route in each.items()})
            self._first_order(at, gradient, {})
            with at.builder.loop(at.width, Turns(self.width or 1, self.width or 1)) as slot:
                at.copy(tape, along(at, slot, directions[0]))
            return None

        return self.kernel(record)

    @functools.cached_property
    def response(self) -> Kernel:
        gradient, shadow = self.gradient
        direction = direction_for(SLOTS, shadow)
        tape = with_tangents(gradient, [direction])
        return self.kernel(
            lambda at: at.copy(tape, {direction[SLOTS]: at.load(DIRECTION), direction[shadow]: at.add_to(RESPONSE)})
        )


def _is_data(node: Node) -> bool:
    return is_on_data(node) and (type(node) is Load or all(map(_is_data, node.operands)))


def _summands(total: Node) -> list[Node]:
    found, pending = dict[Node, None](), [total]
    while pending and len(found) + len(pending) < _MOST_SUMMANDS:
        node = pending.pop()
        if node.applies(add, subtract, negate):
            pending += node.operands
        else:
            found[node] = None
    return [*found, *pending]
