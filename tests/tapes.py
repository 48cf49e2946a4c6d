"""Runs a function of operands on a tape, without a script around it."""

import numpy as np

from envdiff.tape.builder import Builder, data, state
from envdiff.tape.engines import Kernel
from envdiff.tape.nodes import Buffer, Kind, Role, Turns
from envdiff.tape.reverse import differentiate


def value_and_gradient(function, arguments, engine="python"):
    """Arguments that are booleans get the gradient 0."""
    builder = Builder()
    buffers = [
        data("flag", np.array([x]))
        if isinstance(x, bool | np.bool_)
        else Buffer("x", Role.PARAMETER, Kind.NUMBER, np.array([x], float))
        for x in arguments
    ]
    output = state("output", np.zeros(1))
    with np.errstate(all="ignore"):
        result = builder.node(function(*map(builder.load, buffers)))
        shadows = differentiate(builder, result).shadows
        builder.store(output, 0, result)
        Kernel(builder.finish(), engine).runner()()
    return output.array[0], [shadows[buffer].array[0] if buffer in shadows else 0.0 for buffer in buffers]


def map_on_tape(function, *arrays, engine="native"):
    """Applies the function line by line, in a loop that the native engine puts in lanes."""
    builder, count = Builder(), len(arrays[0])
    with np.errstate(all="ignore"):
        with builder.loop(builder.setting("count", count), Turns(count, count)) as line:
            result = builder.node(function(*(builder.load(data("x", np.asarray(x)), line) for x in arrays)))
            output = state("output", np.zeros(count, result.kind.cast))
            builder.store(output, line, result)
        Kernel(builder.finish(), engine).runner()()
    return output.array
