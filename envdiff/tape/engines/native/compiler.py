"""Compiling a tape for this processor, remembering the result, and calling it."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence

import llvmlite.binding as llvm
import numpy as np

from envdiff.base.values import Array, aligned_zeros
from envdiff.tape.engines.native.lanes import expand
from envdiff.tape.engines.native.lowering import Lowering, passed_buffers
from envdiff.tape.nodes import Buffer, Role, Tape
from envdiff.tape.printer import tape_text

_MASKED_WIDTH = 8  # AVX-512, which can also switch single lanes off at no cost
_REMEMBERED = 128
# Optimising takes more than linear time, during which Ctrl-C goes unheard. This many take about half a second.
_MOST_INSTRUCTIONS_OPTIMISED = 25_000
_compiled: dict[str, MachineCode] = {}  # the least recently used comes first
_lock = threading.Lock()
_NEVER = np.zeros(1, np.uint8)


def machine_code(tape: Tape) -> MachineCode:
    text = tape_text(tape)
    with _lock:
        _compiled[text] = code = _compiled.pop(text, None) or MachineCode(tape)
        if len(_compiled) > _REMEMBERED:
            del _compiled[next(iter(_compiled))]
    return code


@functools.cache
def _host() -> tuple[str, str, int]:
    """The processor's name, its features, and how many numbers fit in its vectors."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    return (
        llvm.get_host_cpu_name(),
        features.flatten(),
        _MASKED_WIDTH if features.get("avx512f") else 4 if features.get("avx") else 2,
    )


def _free(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    """In this order. Left to itself, the collector of cycles may free the context under the engine."""
    engine.close()
    context.close()


class MachineCode:
    def __init__(self, tape: Tape) -> None:
        processor, features, width = _host()
        expanded, lanes, originals = expand(tape, width)
        buffers = passed_buffers(expanded)
        lowering = Lowering(expanded, lanes, buffers, has_masks=width == _MASKED_WIDTH)
        numbers = {buffer: number for number, buffer in enumerate(passed_buffers(tape))}
        # For each address that the code takes: the tape's buffer that it stands for, and its lanes if it is scratch.
        self._arguments = [
            (numbers[originals.get(buffer, buffer)], lowering.memory.heap_lanes.get(buffer, 0)) for buffer in buffers
        ]

        is_short = len(lowering.writer.lines) <= _MOST_INSTRUCTIONS_OPTIMISED
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(processor, features, opt=2 if is_short else 0, jit=True)
        context = llvm.create_context()
        module = llvm.parse_assembly(lowering.text, context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        engine = llvm.create_mcjit_compiler(module, machine)  # owns the module, the machine and the code's memory
        weakref.finalize(self, _free, engine, context).atexit = False
        module.verify()
        # The tape is already simplified, so only its variables need moving to registers. More passes gain no speed.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        engine.finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * len(tape.inputs))
        self._function = signature(engine.get_function_address("run"))  # releases the GIL when called

    def runner(self, passed: Sequence[Buffer], bound: Mapping[Buffer, Array], stop: Array | None) -> Callable[..., int]:
        """`passed` are the `passed_buffers` of a tape with this code's text."""
        arrays, table = [], (ctypes.c_uint64 * (2 * len(self._arguments)))()
        for number, (original, lanes) in enumerate(self._arguments):
            buffer = passed[original]
            if lanes or buffer.role is not Role.SCRATCH:  # other scratch is on the stack
                arrays.append(aligned_zeros(max(buffer.capacity, 1) * lanes, buffer.dtype) if lanes else bound[buffer])
                table[2 * number : 2 * number + 2] = [arrays[-1].ctypes.data, len(arrays[-1])]
        stop = _NEVER if stop is None else stop
        call = functools.partial(self._function, ctypes.addressof(table), stop.ctypes.data)
        call.__dict__["keeps_alive"] = (self, arrays, table, stop)
        return call
