"""Checks what shrinks a block's parameters: its penalties, and the laws of its random effects.

Both are outside the body. In them every table is whole, as in a block on `Scalar`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.options import step_option
from envdiff.check.relations import require_within
from envdiff.check.scope import Scope, checks
from envdiff.library import Function
from envdiff.syntax import ast
from envdiff.tables.schema import SCALAR, Table


@checks(ast.Penalize)
def _misplaced_penalty(penalty: ast.Penalize, scope: Scope) -> list[tree.Statement]:
    raise EnvdiffError("`penalize` goes directly inside an `autodiff` block.", penalty.span)


def check_penalties(
    body: Sequence[ast.Statement], parameters: Sequence[tree.Parameter], scope: Scope
) -> tuple[tree.Expression, ...]:
    penalties = []
    for penalty in (each.value for each in body if isinstance(each, ast.Penalize)):
        _refuse_body_variables(penalty, body, "A penalty", scope)
        with scope.autodiff(SCALAR, [each.variable for each in parameters]) as whole:
            penalties.append(whole.scalar(penalty, Type.NUMBER, "A penalty"))
        _require_exact(penalties[-1], "A penalty")
    return tuple(penalties)


def with_laws(
    body: Sequence[ast.Statement], parameters: Sequence[tree.Parameter], scope: Scope
) -> Iterator[tree.Parameter]:
    """The parameters again, the random effects with their laws."""
    declared = [each for each in body if isinstance(each, ast.Params) and not each.alias_of]
    undrawn = {parameter.variable for params, parameter in zip(declared, parameters, strict=True) if params.law}
    for params, parameter in zip(declared, parameters, strict=True):
        if params.law:
            _refuse_body_variables(params.law, body, "A law", scope)
            with scope.autodiff(SCALAR, [each.variable for each in parameters]) as whole:
                law = _law(params, params.law, parameter.variable.table, whole)
            for node in ast.nodes_of(law):
                if isinstance(node, tree.Read | tree.Lookup) and node.variable in undrawn:
                    which = "itself" if node.variable == parameter.variable else f"`{node.variable}`, which is later"
                    message = f"The law of `{parameter.variable}` cannot use {which}."
                    raise EnvdiffError(f"{message} It can use data, other parameters and earlier effects.", node.span)
            undrawn.remove(parameter.variable)
            parameter = parameter._replace(law=law)
        yield parameter


def _law(params: ast.Params, call: ast.Call, table: Table, scope: Scope) -> tree.Law:
    if call.function.key != "normal" or len(call.arguments) != 2 or call.qualifiers:
        raise EnvdiffError("The law of a random effect is `normal(mean, deviation)`.", call.span)
    if params.bounds:
        message = "A random effect has no bounds. To keep a value above 0, use the effect's `exp` in the body."
        raise EnvdiffError(message, params.bounds.span)
    arguments = []
    for argument, role in zip(call.arguments, ("The mean", "The deviation"), strict=True):
        arguments.append(scope.into(table).value(argument, Type.NUMBER, role))
        require_within(scope, arguments[-1], table, f"`{params.target.span.text}`")
        _require_exact(arguments[-1], role)
    return tree.Law(*arguments)


def _refuse_body_variables(expression: ast.Expression, body: Sequence[ast.Statement], what: str, scope: Scope) -> None:
    assigned = {
        target.span.text.lower()
        for node in ast.nodes_of(tuple(body))
        if isinstance(node, ast.Assignment | ast.Params)
        for target in (node.targets if isinstance(node, ast.Assignment) else [node.target])
    }
    for node in ast.nodes_of(expression):
        is_assigned = isinstance(node, ast.Reference) and node.span.text.lower() in assigned
        if is_assigned and (scope.table(node.table), node.name.key) not in scope.variables:
            message = f"{what} is computed once, apart from the lines, so it cannot see `{node.span.text}` in the body."
            raise EnvdiffError(f"{message} Write its expression here, or assign it before the block.", node.span)


def _require_exact(expression: tree.Expression, what: str) -> None:
    for node in ast.nodes_of(expression):
        function = getattr(node, "function", None)
        if isinstance(function, Function) and function.is_random:
            raise EnvdiffError(f"{what} cannot be random. Make the draw before the block.", node.span)


def require_suitable_options(block: tree.Fit, values: Mapping[str, Any]) -> None:
    """`values` has the options whose value is known."""
    spans = {name: value.span for name, value in block.options.items()}
    effect = next((each for each in block.parameters if each.law), None)
    if (effect or block.penalties) and (name := step_option(values, spans)):
        what = f"The random effect `{effect.variable}`" if effect else "`penalize`"
        cure = 'Drop it, or add `optimizer: "newton"` to cap the iterations.' if name == "epochs" else "Drop it."
        raise EnvdiffError(f"{what} needs a fit to the minimum, but `{name}` asks for steps. {cure}", spans[name])
    if block.cluster and values.get("errors") == "likelihood":
        message = '`cluster` asks for robust errors, so it does not go with `errors: "likelihood"`.'
        raise EnvdiffError(message, spans["errors"])
    if not effect:
        return
    if block.cluster or values.get("errors") == "robust":
        message = f"Lines that share an entry of `{effect.variable}` are not independent, which robust errors assume."
        span = block.cluster[0].span if block.cluster else spans["errors"]
        raise EnvdiffError(f"{message} Drop this option: the random effect accounts for the groups.", span)
    if not block.is_likelihood and "errors" not in spans:
        raise EnvdiffError(
            f"With the random effect `{effect.variable}`, the loss must be a negated log-likelihood, or its scale "
            "would decide how much is shrunk. For a squared gap, return `-loglikelihood.normal(fitted, noise, y)` "
            'and fit `noise`. If this loss is a likelihood already, say so with `errors: "likelihood"`.',
            block.loss.span,
        )
