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


def derivative_tables(function, example, count, engine):
    """A function from arguments to their second and third derivatives in the first `count`, as a matrix and a cube."""
    gradient, arrays, buffers, _ = _recorded(function, example)
    shadows = gradient.shadows
    first = direction_for(*shadows, *shadows.values())
    second = direction_for(*shadows, *shadows.values(), *(first[each] for each in shadows.values()))
    arrays |= {each: np.zeros(1) for each in (*shadows.values(), *first.values(), *second.values())}
    run = Kernel(with_tangents(with_tangents(gradient.tape, [first]), [second]), engine).runner(arrays)

    @np.errstate(all="ignore")
    def tables(arguments):
        matrix, cube = np.zeros((count,) * 2), np.zeros((count,) * 3)
        for buffer, value in zip(buffers, arguments, strict=True):
            arrays[buffer][0] = value
        for i, j in np.ndindex(count, count):
            for each in (*first.values(), *second.values()):
                arrays[each][0] = each in (first[buffers[i]], second[buffers[j]])
            run()
            results = [first[shadows[each]] for each in buffers[:count]]
            matrix[i], cube[i, j] = ([arrays[each][0] for each in row] for row in (results, map(second.get, results)))
        return matrix, cube

    return tables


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
