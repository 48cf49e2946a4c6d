"""What a tape is made of: nodes in nested blocks, and the buffers that they read and write."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from envdiff.base.errors import Span
from envdiff.base.values import Array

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


class Form(Enum):
    """The operations that are not arithmetic. Each comment gives the operands, then `Node.detail`."""

    CONSTANT = "constant"  # (); the value
    INPUT = "input"  # (); a name
    LOAD = "load"  # (index); a buffer
    SEARCH = "search"  # (value); a sorted buffer. Gives how many of its entries are smaller
    STORE = "store"  # (index, value); a buffer
    ADD_TO = "add_to"  # (index, value); a buffer
    RAISE_TO = "raise_to"  # (index, value); a buffer. Keeps the larger value
    LOCAL = "local"  # (length); a scratch buffer, which lives until its block ends
    LOOP = "loop"  # (count); a Loop. The node's value is the turn, from 0
    LEAVE = "leave"  # (condition). Ends the innermost loop
    CHECK = "check"  # (condition, position). If false, ends the tape, which returns the position
    TOUCH = "touch"  # (entry, condition); a parameter's buffer. Notes that a step refers to the entry
    PREFETCH = "prefetch"  # (index); a buffer


WRITES = (Form.STORE, Form.ADD_TO, Form.RAISE_TO)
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
            if type(operand) is Node:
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
    SCRATCH = "scratch"  # declared by a LOCAL node


@dataclass(eq=False, repr=False)
class Buffer:
    """A flat array. Machine code depends on its role, kind and dtype, never on its contents or length."""

    name: str
    role: Role
    kind: Kind  # what a load gives, whatever the array's dtype
    array: Array  # empty for scratch
    capacity: int = 0  # for scratch: the greatest length that is ever asked for
    is_order: bool = False  # lists lines of a table, each at most once
    field_of: tuple[Buffer, int] | None = None  # the array of records that this is a field of, and the byte offset

    @property
    def is_constant(self) -> bool:
        return self.role in (Role.DATA, Role.PARAMETER)


class Origin(NamedTuple):
    """The operation of the script that a node helps to compute."""

    span: Span
    function: Any  # the library's record of it, if it has one
    operands: tuple[Node, ...]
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
            if node.op is Form.LOOP:
                yield from node.detail.body.walk()


class Turns(NamedTuple):
    """What is known of a loop's count, to size scratch buffers and to estimate work."""

    largest: int
    typical: float
    is_whole_table: bool = False  # the turn is a table's line, and every line comes


@dataclass(eq=False, repr=False)
class Loop:
    body: Block
    turns: Turns
    ordered: bool  # otherwise turns may run in any order or side by side, apart from the rounding of sums


def _operator(name: str, swapped: bool = False) -> Callable[[Node, Operand], Node]:
    def apply(node: Node, other: Operand) -> Node:
        return node.builder.apply(PRIMITIVES[name], (other, node) if swapped else (node, other))

    return apply


class Node:
    """One operation, and the value that it gives. Arithmetic on nodes records more nodes."""

    __slots__ = ("block", "detail", "kind", "op", "operands", "origin")
    __array_ufunc__ = None  # so that NumPy scalars defer to the reflected operators

    def __init__(
        self,
        op: Primitive | Form,
        operands: tuple[Node, ...],
        kind: Kind,
        block: Block,
        detail: Any = None,
        origin: Origin | None = None,
    ) -> None:
        self.op = op
        self.operands = operands
        self.kind = kind
        self.block = block
        self.detail = detail
        self.origin = origin

    @property
    def builder(self) -> Builder:
        assert self.block.builder, "a node was used outside its loop"
        return self.block.builder

    @property
    def is_pure(self) -> bool:
        """Whether the node's value depends on its operands alone, and it has no effect."""
        if self.op is Form.LOAD:
            return self.detail.is_constant
        return isinstance(self.op, Primitive) or self.op in (Form.CONSTANT, Form.SEARCH)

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


def known(operand: Operand) -> Any:
    """The operand's value if it is one constant, else None."""
    if isinstance(operand, Node):
        return operand.detail if operand.op is Form.CONSTANT else None
    return operand if np.ndim(operand) == 0 else None


class Tape(NamedTuple):
    """A procedure of whole-number inputs. It returns the position given to a failed CHECK, or else -1."""

    root: Block
    inputs: tuple[Node, ...]

    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(node.detail for node in self.root.walk() if isinstance(node.detail, Buffer)))
