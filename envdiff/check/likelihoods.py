"""Finds whether a block's loss is a sum of negated `loglikelihood.` terms, and nothing else."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.tables.schema import Variable

# The factor, 1 or -1, of every log-likelihood in a value. It is 0 for a plain zero, and None for any other value.
Sign: TypeAlias = int | None
Signs: TypeAlias = dict[Variable, Sign]


def is_likelihood(body: tree.Block, loss: tree.Expression) -> bool:
    signs: Signs = {}
    _run(body, signs)
    return _sign(loss, signs) == -1


def _shared(signs: Iterable[Sign]) -> Sign:
    """Of a sum of such values, or of a choice among them."""
    distinct = set(signs) - {0}
    return None if len(distinct) > 1 else next(iter(distinct), 0)


def _negated(sign: Sign) -> Sign:
    return sign and -sign


def _run(block: tree.Block, signs: Signs) -> None:
    for statement in block:
        match statement:
            case tree.Assign():
                signs.update(zip(statement.targets, _signs(statement.value, signs), strict=True))
            case tree.Repeat():
                _repeat(statement.body, signs)
            case tree.Branch():
                sides = [dict(signs), dict(signs)]
                _run(statement.then, sides[0])
                _run(statement.otherwise, sides[1])
                signs.update({each: _shared(side.get(each) for side in sides) for each in statement.changed})


def _repeat(body: tree.Block, signs: Signs) -> None:
    """Leaves what holds after any number of turns."""
    before = None
    while before != signs:
        before = dict(signs)
        _run(body, signs)
        signs.update({variable: _shared([sign, signs[variable]]) for variable, sign in before.items()})


def _signs(expression: tree.Expression, signs: Signs) -> list[Sign]:
    """For each part of what may be a tuple."""
    match expression:
        case tree.Several():
            return [_sign(item, signs) for item in expression.items]
        case tree.Call(function=function):
            inner = dict(zip(function.parameters, [_sign(each, signs) for each in expression.arguments], strict=True))
            _run(function.body, inner)
            return [inner[result] for result in function.results]
        case tree.Each():
            inner = dict.fromkeys(expression.keeps) | signs
            _repeat(expression.body, inner)
            signs.update({kept: inner[kept] for kept in expression.keeps})
            return [_sign(result, inner) for result in expression.results]
    return [_sign(expression, signs)]


def _sign(expression: tree.Expression, signs: Signs) -> Sign:
    match expression:
        case tree.Constant(type=Type.NUMBER) if not expression.value.values:
            return 0
        case tree.Read():
            return signs.get(expression.variable)
        case tree.Spread():
            return _sign(expression.value, signs)
        case tree.Apply() if expression.function.name.startswith("loglikelihood."):
            return 1
        case tree.Apply(arguments=(operand,)):
            return _after(expression, 0, operand, signs)
        case tree.Chain():
            return _of_chain(expression, signs)
        case tree.Cases():
            values = [*(value for _, value in expression.cases), expression.otherwise]
            return _shared(_sign(value, signs) for value in values if value)
        case tree.Aggregate(by=(), runs=False) if expression.aggregator.name == "sum":
            return _shared(_sign(each, signs) for each in (expression.value, expression.default) if each)
        case tree.Call() | tree.Each():
            return _signs(expression, signs)[0]
    return None


def _of_chain(chain: tree.Chain, signs: Signs) -> Sign:
    first, steps = chain.first, chain.steps
    if steps[0].function.name == "*" and _is_minus_one(first):
        sign, steps = _negated(_sign(steps[0].arguments[1], signs)), steps[1:]
    else:
        sign = _sign(first, signs)
    for step in steps:
        sign = _after(step, sign, step.arguments[1], signs)
    return sign


def _after(operation: tree.Apply, left: Sign, right: tree.Expression, signs: Signs) -> Sign:
    match operation.function.name:
        case "+":
            return _shared([left, _sign(right, signs)])
        case "-":
            return _shared([left, _negated(_sign(right, signs))])
        case "*" if _is_minus_one(right):
            return _negated(left)
    return None


def _is_minus_one(expression: tree.Expression) -> bool:
    return isinstance(expression, tree.Constant) and bool(expression.value.values == -1)
