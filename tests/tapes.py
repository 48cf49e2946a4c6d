"""Runs a function of operands on a tape, without a script around it."""

import numpy as np

from envdiff.tape.builder import Builder
from envdiff.tape.engines import Kernel
from envdiff.tape.forward import direction_for, with_tangents
from envdiff.tape.nodes import Turns
from envdiff.tape.reverse import differentiate


def _recorded(function, arguments):
    builder = Builder()
    buffers = [
        builder.arrays.data("flag", np.array([x]))
        if isinstance(x, bool | np.bool_)
        else builder.arrays.parameter("x", np.array([x], float))
        for x in arguments
    ]
    output = builder.arrays.state("output", np.zeros(1))
    result = builder.node(function(*map(builder.load, buffers)))
    builder.store(output, 0, result)
    return differentiate(builder.finish([result])), builder.arrays, buffers, output


@np.errstate(all="ignore")
def value_and_gradient(function, arguments, engine="python"):
    """Arguments that are booleans get the gradient 0."""
    gradient, arrays, buffers, output = _recorded(function, arguments)
    arrays |= {shadow: np.zeros(1) for shadow in gradient.shadows.values()}
    Kernel(gradient.tape, engine).runner(arrays)()
    return arrays[output][0], [
        arrays[gradient.shadows[each]][0] if each in gradient.shadows else 0.0 for each in buffers
    ]


@np.errstate(all="ignore")
def higher_derivatives(function, arguments, *along, engine="python"):
    """The gradient, differentiated once more in each argument whose position is in `along`."""
    gradient, arrays, buffers, _ = _recorded(function, arguments)
    tape, results = gradient.tape, gradient.shadows
    arrays |= {shadow: np.zeros(1) for shadow in results.values()}
    for position in along:
        direction = direction_for(*gradient.shadows, *results.values())
        arrays |= {tangent: np.array([float(each is buffers[position])]) for each, tangent in direction.items()}
        tape, results = with_tangents(tape, [direction]), {each: direction[result] for each, result in results.items()}
    Kernel(tape, engine).runner(arrays)()
    return [arrays[results[each]][0] if each in results else 0.0 for each in buffers]


@np.errstate(all="ignore")
def map_on_tape(function, *arrays, engine="native"):
    """Applies the function line by line, in a loop that the native engine puts in lanes."""
    builder, count = Builder(), len(arrays[0])
    with builder.loop(builder.setting("count", count), Turns(count, count)) as line:
        result = builder.node(function(*(builder.load(builder.arrays.data("x", np.asarray(x)), line) for x in arrays)))
        output = builder.arrays.state("output", np.zeros(count, result.kind.cast))
        builder.store(output, line, result)
    Kernel(builder.finish(), engine).runner(builder.arrays)()
    return builder.arrays[output]
