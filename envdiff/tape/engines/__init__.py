"""Two engines run the same tapes. Neither knows of derivatives or of optimizers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping

from envdiff.base.values import Array
from envdiff.tape.engines.python import Interpreter
from envdiff.tape.nodes import Apply, Block, Buffer, Tape

ENGINES = ("auto", "python", "native")

# Takes the tape's inputs; returns the position of a failed check, or -1. For one thread at a time.
Runner = Callable[..., int]

_PYTHON_SECONDS_PER_NODE = 0.6e-6
_IMPORT_SECONDS = 0.028
_COMPILE_SECONDS = 0.028
_COMPILE_SECONDS_PER_NODE = 60e-6


def choose(requested: str, block: Block, operations: float) -> str:
    """The engine for a job that executes this many nodes, with code like the block's."""
    if requested != "auto":
        return requested
    compiling = _COMPILE_SECONDS + _COMPILE_SECONDS_PER_NODE * sum(1 for _ in block.walk())
    importing = 0 if "llvmlite.binding" in sys.modules else _IMPORT_SECONDS
    return "native" if operations * _PYTHON_SECONDS_PER_NODE > compiling + importing else "python"


def can_compile(block: Block) -> bool:
    """False if text is made line by line, which machine code cannot do."""
    return not any(type(node) is Apply and node.primitive.lowering is None for node in block.walk())


class Kernel:
    """A tape made ready to run on one engine."""

    def __init__(self, tape: Tape, engine: str) -> None:
        self.tape, self.engine = tape, engine
        self.code = None
        if engine == "native":
            from envdiff.tape.engines.native.compiler import machine_code
            from envdiff.tape.engines.native.lowering import passed_buffers

            self.code, self._passed = machine_code(tape), passed_buffers(tape)

    def __reduce__(self) -> tuple[object, ...]:
        """Machine code stays with its processor."""
        return Kernel, (self.tape, self.engine)

    def runner(self, arrays: Mapping[Buffer, Array], stop: Array | None = None) -> Runner:
        """Binds the buffers. Machine code gives up soon after the byte `stop` is set."""
        if self.code is None:
            return Interpreter(self.tape, arrays)
        return self.code.runner(self._passed, arrays, stop)
