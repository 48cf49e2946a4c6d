"""Works out what an `autodiff` block starts from: its options, its lines, and its parameters' starts and bounds."""

from __future__ import annotations

import numpy as np

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Array
from envdiff.check import tree
from envdiff.check.options import OPTIONS, Options, validate
from envdiff.check.shrinkage import require_suitable_options
from envdiff.evaluate.columns import Columns
from envdiff.evaluate.demand import Demand
from envdiff.fitting.problem import Parameter, Problem
from envdiff.library import FUNCTIONS
from envdiff.tables.keys import Groups
from envdiff.tape.hashing import branch

_DEVIATIONS_FROM_A_BOUND = 3


def prepare(evaluator: Columns, block: tree.Fit) -> Problem:
    store, context = evaluator.store, evaluator.context
    given = {name: evaluator.scalar(value) for name, value in block.options.items() if value.type is OPTIONS[name].type}
    validate(given, {name: value.span for name, value in block.options.items()})
    require_suitable_options(block, given)
    options = Options.of(given)
    parameters = [_parameter(evaluator, parameter) for parameter in block.parameters]

    training, validation = _lines(evaluator, block, options)
    keys = [evaluator.vector(key, block.table).values for key in block.cluster]
    clusters, stream = Groups(keys).codes if keys else None, context.next_stream(store)
    return Problem(block, store, context, stream, options, parameters, training, validation, clusters)


def _lines(evaluator: Columns, block: tree.Fit, options: Options) -> tuple[Array | None, Array]:
    """Those to train on, or None for all, and those to validate on."""
    store, table = evaluator.store, block.table
    training, size = store.kept_lines(table), store.sizes[table]
    if (size if training is None else len(training)) == 0:
        why = "no line passes the filters" if size else "it has no lines"
        raise EnvdiffError(f"There is nothing to fit in `{table.name}`: {why}.", block.span)
    if block.train:
        meets = evaluator.vector(block.train, table).values
        training = np.flatnonzero(meets) if training is None else training[meets[training]]
        if not len(training):
            raise EnvdiffError(f"There is nothing to fit in `{table.name}`: no line meets `train`.", block.train.span)
    if not (option := block.options.get("validation")):
        return training, np.zeros(0, np.intp)
    lines = np.arange(size) if training is None else training
    if options.validation is None:
        held_out = evaluator.vector(option, table).values[lines]
    else:
        held_out = _drawn(len(lines), options.validation, evaluator.context.next_stream(store))
    if held_out.all() or not held_out.any():
        which = "no line to train on" if held_out.any() else "no line to validate on"
        raise EnvdiffError(f"`validation` leaves {which}, out of {len(lines):,}.", option.span)
    return lines[~held_out], lines[held_out]


def _drawn(count: int, share: float, stream: int) -> Array:
    """Marks that share of the lines, at random. Each side gets a line if there are two."""
    marked = np.zeros(count, bool)
    wanted = min(max(round(share * count), 1), count - 1)
    if wanted > 0:
        marked[np.argpartition(branch(np.int64(stream), np.arange(count)), wanted)[:wanted]] = True
    return marked


def _parameter(evaluator: Columns, parameter: tree.Parameter) -> Parameter:
    variable, span = parameter.variable, parameter.span
    table, size = variable.table, evaluator.store.sizes[variable.table]

    def number(expression: tree.Expression | None, otherwise: float) -> Array:
        return evaluator.finite(expression, table)[0].widened() if expression else np.array(otherwise)

    def refuse(lines: Array, message: str, *values: Array, at: Span = span) -> None:
        def text(line: int, where: str) -> str:
            return message.format(*(f"{np.broadcast_to(each, size)[line]:g}" for each in values), where=where)

        with evaluator.within(table, Demand(table)):
            evaluator.fail_on(np.asarray(lines), at, text)

    lower, upper = number(parameter.lower, -np.inf), number(parameter.upper, np.inf)
    refuse(lower > upper, "The lower bound, {}, is above the upper bound, {}{where}.", lower, upper)
    if parameter.law and parameter.auto is None:
        start = np.array(0.0)
    elif parameter.auto is None:
        start = evaluator.variable(variable, span).widened()
    else:
        mean, deviation = (number(each, 0) for each in parameter.auto)
        refuse(deviation < 0, "The deviation of `auto` must be at least 0, not {}{where}.", deviation)
        margin = _DEVIATIONS_FROM_A_BOUND * deviation * (1 - 1e-12)  # exactly 3 passes, however 3 * 0.1 rounds
        refuse(
            (mean - margin < lower) | (mean + margin > upper),
            "`auto` draws around {} with a deviation of {}, which must be at least 3 deviations inside the bounds "
            "{} and {}{where}. Choose another start: `auto(mean, deviation)`.",
            *(mean, deviation, lower, upper),
        )
        normal = next(form for form in FUNCTIONS["random.normal"] if form.parameters)
        streams = branch(np.int64(evaluator.context.next_stream(evaluator.store)), np.arange(size))
        start = normal.compute(streams, mean, deviation) if deviation.any() else mean
    start = np.nan_to_num(np.clip(np.broadcast_to(start, size), lower, upper))
    bounds = lower if parameter.lower else None, upper if parameter.upper else None
    return Parameter(variable, span, start, *bounds)
