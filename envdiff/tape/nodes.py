"""What a tape is made of: nodes in nested blocks, and the buffers that they read and write."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from envdiff.base.errors import Span

if TYPE_CHECKING:
    from envdiff.tape.builder import Builder

# A tape node, a NumPy array or a plain number. Code written on operands both computes columns and records tapes.
Operand: TypeAlias = Any


class Kind(Enum):
    NUMBER = np.float64
    INDEX = np.int64  # wraps around on overflow
    BOOLEAN = np.bool_

    def __init__(self, cast: type[Any]) -> None:
        self.cast = cast

    @staticmethod
    def of(dtype: np.dtype[Any]) -> Kind:
        return {"f": Kind.NUMBER, "b": Kind.BOOLEAN}.get(dtype.kind, Kind.INDEX)


PRIMITIVES: dict[str, Primitive] = {}


@dataclass(eq=False, repr=False)
class Primitive:
    """An arithmetic operation. Calling it records a node if an operand is one, and else computes."""

    name: str
    value: Callable[..., Any]  # on NumPy arrays and scalars alike
    lowering: str | Callable[..., Operand] | None  # an LLVM instruction, or the same in other primitives
    partials: Callable[..., Sequence[Operand | None]] | None = None  # (result, *operands) -> local derivatives
    simplify: Callable[..., Node | None] | None = None
    kind: Kind | None = None  # of the result; by default that of the last operand
    cost: int = 1  # roughly, in additions

    def __call__(self, *operands: Operand) -> Operand:
        for operand in operands:
            if isinstance(operand, Node):
                return operand.builder.apply(self, operands)
        return self.value(*operands)

    def __reduce__(self) -> tuple[Any, ...]:
        return _primitive_named, (self.name,)


def _primitive_named(name: str) -> Primitive:
    return PRIMITIVES[name]


class Role(Enum):
    DATA = "data"  # never changes
    PARAMETER = "parameter"  # does not change during a step
    STATE = "state"  # changes, and outlives the tape
    SCRATCH = "scratch"  # declared by a `Local` node


@dataclass(frozen=True, eq=False, repr=False)
class Buffer:
    """The name of a flat array, which is bound to it when the tape runs."""

    name: str
    role: Role
    kind: Kind  # what a load gives, whatever the dtype
    dtype: np.dtype[Any]
    capacity: int = 0  # for scratch: the greatest length that is ever asked for
    is_order: bool = False  # lists lines of a table, each at most once
    field_of: Field | None = None
    serves_reverse: bool = False  # holds adjoints, or values that were saved for them

    @property
    def is_constant(self) -> bool:
        return self.role in (Role.DATA, Role.PARAMETER)


class Field(NamedTuple):
    """Where a buffer lies in an array of records."""

    records: Buffer
    offset: int  # in bytes


class Origin(NamedTuple):
    """The operation of the script that a node helps to compute."""

    span: Span
    signature: str | None = None  # of the library's function, if it is one
    operands: tuple[Node | None, ...] = ()  # None for one that is no longer on the tape
    fault: str | None = None  # why the operation gives NaN, if there is just one way
    is_gradient: bool = False


@dataclass(eq=False, repr=False)
class Block:
    builder: Builder | None  # None once the block is closed
    depth: int
    nodes: list[Node] = field(default_factory=list)
    shared: dict[tuple[Any, ...], Node] = field(default_factory=dict)  # pure nodes, so each is recorded once

    def walk(self) -> Iterator[Node]:
        """Every node, those inside loops too, in the order of first execution."""
        for node in self.nodes:
            yield node
            if type(node) is Loop:
                yield from node.body.walk()


class Turns(NamedTuple):
    """What is known of a loop's count, to size scratch buffers and to estimate work."""

    largest: int
    typical: float
    is_whole_table: bool = False  # the turn is a table's line, and every line comes


def _operator(name: str, swapped: bool = False) -> Callable[[Node, Operand], Node]:
    def apply(node: Node, other: Operand) -> Node:
        return node.builder.apply(PRIMITIVES[name], (other, node) if swapped else (node, other))

    return apply


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One operation, and the value that it gives. Arithmetic on nodes records more nodes."""

    operands: tuple[Node, ...]
    kind: Kind
    block: Block
    origin: Origin | None

    __array_ufunc__ = None  # so that NumPy scalars defer to the reflected operators

    @property
    def builder(self) -> Builder:
        assert self.block.builder, "a node was used outside its loop"
        return self.block.builder

    @property
    def is_pure(self) -> bool:
        """Whether the node's value depends on its operands alone, and it has no effect."""
        return isinstance(self, Apply | Constant | Search) or (type(self) is Load and self.buffer.is_constant)

    def applies(self, *primitives: Primitive) -> bool:
        return type(self) is Apply and self.primitive in primitives

    def __bool__(self) -> bool:
        raise TypeError("a node has no value yet; use select")

    def __neg__(self) -> Node:
        return self.builder.apply(PRIMITIVES["negate"], (self,))

    def __invert__(self) -> Node:
        return self ^ True

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__ = _operator("quotient")
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("at_most"), _operator("at_most", True)
    __and__ = __rand__ = _operator("both")
    __or__ = __ror__ = _operator("either")
    __xor__ = __rxor__ = _operator("differ")
    __lshift__ = _operator("shift_left")


@dataclass(eq=False, repr=False, slots=True)
class Constant(Node):
    value: Any


@dataclass(eq=False, repr=False, slots=True)
class Input(Node):
    name: str


@dataclass(eq=False, repr=False, slots=True)
class Apply(Node):
    primitive: Primitive


@dataclass(eq=False, repr=False, slots=True)
class Loop(Node):
    """(count). Its value is the turn, from 0, so it belongs to its own body."""

    turns: Turns
    ordered: bool  # otherwise turns may run in any order or side by side, apart from the rounding of sums
    reverses: Loop | None = None  # the loop whose turns this one computes again, for their gradient

    @property
    def body(self) -> Block:
        return self.block


class Leave(Node):
    """(condition). Ends the innermost loop."""


class Check(Node):
    """(condition, position). If false, ends the tape, which returns the position."""


@dataclass(eq=False, repr=False, slots=True)
class Access(Node):
    """Any node that names a buffer."""

    buffer: Buffer


class Load(Access):
    """(index)"""


class Search(Access):
    """(value). How many entries of a sorted buffer are smaller."""


class Local(Access):
    """(length). Declares a scratch buffer, which lives until its block ends."""


class Touch(Access):
    """(entry, condition). Notes that a step refers to an entry of a parameter."""


class Prefetch(Access):
    """(index)"""


class Write(Access):
    """(index, value)"""


class Store(Write):
    """Replaces the entry."""


class AddTo(Write):
    """Adds to the entry."""


class RaiseTo(Write):
    """Keeps the larger of the entry and the value."""


def known(operand: Operand) -> Any:
    """The operand's value if it is one constant, else None."""
    if isinstance(operand, Node):
        return operand.value if type(operand) is Constant else None
    return operand if np.ndim(operand) == 0 else None


def written_by(nodes: Iterable[Node]) -> set[Buffer]:
    return {node.buffer for node in nodes if isinstance(node, Write)}


def declared_by(nodes: Iterable[Node]) -> set[Buffer]:
    return {node.buffer for node in nodes if type(node) is Local}


class Tape(NamedTuple):
    """A procedure of whole-number inputs. It returns the position given to a failed check, or else -1."""

    root: Block
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...] = ()  # for the tapes that are made from this one

    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(node.buffer for node in self.root.walk() if isinstance(node, Access)))
