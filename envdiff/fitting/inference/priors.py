"""Turns the laws of a block's random effects into penalties, so that its objective is the joint loss.

A deviation of 0 would make that density infinite. So each variance has a *floor*, far below what the data can resolve,
which fades out entirely as the deviation rises above it. A floor is an extra parameter that no search moves.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envdiff.base.errors import Span
from envdiff.base.values import Array, Type
from envdiff.check import tree
from envdiff.check.scope import constant
from envdiff.fitting.problem import Parameter, Problem
from envdiff.library.registry import Function, Rule
from envdiff.syntax.ast import nodes_of
from envdiff.tables.aggregators import AGGREGATORS
from envdiff.tables.schema import SCALAR, Variable
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import exp, log

FLOOR = 1e-3  # of the data's resolution. Any lower, and rounding drowns the slope of a nested effect's deviation
_NO_FLOOR = 1e-60


def floors_for(resolutions: Array) -> Array:
    return np.maximum(FLOOR * resolutions, _NO_FLOOR)


def _surprise(mean: Operand, deviation: Operand, floor: Operand, x: Operand) -> Operand:
    """The negated log-density, without the `log(2 pi) / 2` that Laplace's approximation would take away again."""
    variance, gap = (
        deviation * deviation + floor * floor * exp(-0.5 * (deviation / floor) * (deviation / floor)),
        x - mean,
    )
    return 0.5 * (gap * gap / variance + log(variance))


_SURPRISE = Function(
    "normal",
    tuple((name, Type.NUMBER) for name in ("mean", "deviation", "floor", "x")),
    Type.NUMBER,
    "",
    _surprise,
    (Rule(lambda deviation: deviation >= 0.0, "the deviation must be at least 0"),),
)


class Effect(NamedTuple):
    """A random effect, by its numbers among all the entries."""

    variable: Variable
    span: Span
    entries: Array
    floor: int
    spreads: Array  # all that its deviation depends on
    deviations: Array  # those that are its deviation itself


def with_priors(problem: Problem) -> tuple[Problem, list[Effect]]:
    block, count = problem.block, sum(len(each.start) for each in problem.parameters)
    entries = dict(
        zip((each.variable for each in block.parameters), problem.by_parameter(np.arange(count)), strict=True)
    )
    declared, parameters, penalties, effects = (
        list(block.parameters),
        list(problem.parameters),
        list(block.penalties),
        list[Effect](),
    )

    def entries_of(*nodes: object) -> Array:
        read = [node.variable for node in nodes if isinstance(node, tree.Read | tree.Lookup)]
        return np.concatenate([np.zeros(0, np.intp), *(entries[each] for each in read if each in entries)])

    for parameter, law in ((each, each.law) for each in block.parameters if each.law):
        variable, span = parameter.variable, parameter.span
        floor = Variable(SCALAR, f"#floor{len(effects)}", Type.NUMBER, "floor")
        declared.append(tree.Parameter(span, floor, None, None, None))
        parameters.append(Parameter(floor, span, np.array([FLOOR]), None, None))
        penalties.append(_prior(variable, law, floor, span))
        spreads, deviations = entries_of(*nodes_of(law.deviation)), entries_of(law.deviation)
        effects.append(Effect(variable, span, entries[variable], count + len(effects), spreads, deviations))
    is_deviation = np.isin(np.arange(count), np.concatenate([each.deviations for each in effects]))
    for number, own in enumerate(problem.by_parameter(is_deviation)):
        if own.any() and not declared[number].law:
            lower, start = np.maximum(parameters[number].bounds()[0], 0), parameters[number].start
            parameters[number] = parameters[number]._replace(lower=lower, start=np.maximum(start, lower))
    block = block._replace(parameters=tuple(declared), penalties=tuple(penalties))
    return problem._replace(block=block, parameters=parameters), effects


def _prior(variable: Variable, law: tree.Law, floor: Variable, span: Span) -> tree.Expression:
    number, tables = Type.NUMBER, () if variable.table is SCALAR else (variable.table,)
    arguments = (*law, tree.Read(span, number, (), floor), tree.Read(span, number, tables, variable))
    terms = tree.Apply(span, number, tables, _SURPRISE, arguments)
    if not tables:
        return terms
    return tree.Aggregate(
        span, number, (), AGGREGATORS["sum"], terms, variable.table, SCALAR, constant(span, number, 0)
    )
