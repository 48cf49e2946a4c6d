"""Checks an `autodiff` block."""

from __future__ import annotations

from typing import Any

from envdiff.base.errors import EnvdiffError, suggest
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.bodies import returned
from envdiff.check.exports import check_body, export_passes
from envdiff.check.likelihoods import is_likelihood
from envdiff.check.options import OPTIONS, validate
from envdiff.check.pruning import pruned, tidied, variables_read
from envdiff.check.relations import require_within
from envdiff.check.scope import Scope, checks, constant
from envdiff.check.shrinkage import check_penalties, require_suitable_options, with_laws
from envdiff.check.totals import require_added_sums
from envdiff.syntax import ast
from envdiff.tables.schema import SCALAR, Table

_AUTO_MEAN, _AUTO_DEVIATION = 1.0, 0.1


@checks(ast.Autodiff)
def _autodiff(block: ast.Autodiff, scope: Scope) -> list[tree.Statement]:
    span = block.span.to(block.table.span)
    scope.require_script("An `autodiff` block", span)
    table = scope.table(block.table)
    options, cluster, train = _options(block, table, scope)
    parameters: list[tree.Parameter] = []
    statements: list[ast.Statement] = []
    body, result = returned(block.body, "an `autodiff` block", span)
    declared, had_values = list[ast.Params](), set(scope.variables)
    for statement in body:
        if isinstance(statement, ast.Penalize):
            continue
        if not isinstance(statement, ast.Params):
            statements.append(statement)
        elif statement.alias_of:
            if not isinstance(statement.alias_of, ast.Lookup | ast.Reference):
                raise EnvdiffError(
                    "A dependent parameter names entries of another: `params x = T.X[key]`.", statement.span
                )
            statements.append(ast.Assignment(statement.span, (statement.target,), statement.alias_of))
        else:
            declared.append(statement)
            parameters.append(_parameter(statement, scope, parameters))
    _require_fixed_settings(declared, had_values, scope)
    if not parameters:
        raise EnvdiffError("This block has nothing to fit. Declare a parameter: `params a auto`.", span)
    parameters = list(with_laws(body, parameters, scope))
    penalties = check_penalties(body, parameters, scope)

    with scope.autodiff(table, [each.variable for each in parameters]) as inner:
        checked, exported = check_body(statements, [each.variable for each in parameters], inner)
        loss, metrics = _loss_and_metrics(result, inner)
    trained = checked
    if exported:  # what only the exports need is no part of the fit
        loss, metrics = tidied(loss), {name: tidied(value) for name, value in metrics.items()}
        trained = pruned(checked, variables_read((loss, *metrics.values())))
    fit = tree.Fit(span, table, options, tuple(parameters), trained, loss, metrics, train=train)
    fit = fit._replace(penalties=penalties, cluster=cluster, is_likelihood=is_likelihood(fit.body, loss))
    require_added_sums(fit)
    require_suitable_options(fit, _literals(options))
    return [fit._replace(exports=export_passes(fit, checked, exported, scope))]


def _options(
    block: ast.Autodiff, table: Table, scope: Scope
) -> tuple[dict[str, tree.Expression], tuple[tree.Expression, ...], tree.Expression | None]:
    """Those that have one value, the keys of `cluster`, and the condition of `train`."""
    names = {name.lower(): name for name in (*OPTIONS, "cluster", "train")}
    options, cluster = dict[str, tree.Expression](), tuple[tree.Expression, ...]()
    for option in block.options:
        name = names.get(option.name.key)
        if name is None:
            message = f"A block has no option `{option.name.text}`.{suggest(option.name.text, names.values())}"
            raise EnvdiffError(f"{message} The options are {', '.join(names.values())}.", option.name.span)
        if name in options or (name == "cluster" and cluster):
            raise EnvdiffError(f"`{name}` is given twice.", option.name.span)
        if name == "cluster":
            cluster = scope.into(table).keys(option.value)
            for key in cluster:
                require_within(scope, key, table, "`cluster`")
        elif name == "train":
            options[name] = scope.into(table).value(option.value, Type.BOOLEAN, "`train`")
            require_within(scope, options[name], table, "`train`")
        elif name == "validation" and (column := scope.into(table).value(option.value)).type is Type.BOOLEAN:
            require_within(scope, column, table, "`validation`")
            options[name] = column
        else:
            options[name] = scope.scalar(option.value, OPTIONS[name].type, f"`{name}`")
    train = options.pop("train", None)
    validate(_literals(options), {name: value.span for name, value in options.items()})
    return options, cluster, train


def _literals(options: dict[str, tree.Expression]) -> dict[str, Any]:
    return {
        name: value.value.to_numpy().item()
        for name, value in options.items()
        if isinstance(value, tree.Constant) and value.type is OPTIONS[name].type
    }


def _parameter(params: ast.Params, scope: Scope, earlier: list[tree.Parameter]) -> tree.Parameter:
    table, name, span = scope.table(params.target.table), params.target.name, params.target.span

    def setting(expression: ast.Expression | None, role: str) -> tree.Expression | None:
        if expression is None:
            return None
        value = scope.into(table).value(expression, Type.NUMBER, role)
        require_within(scope, value, table, f"`{span.text}`")
        return value

    lower, upper = (setting(end, "A bound") for end in (params.bounds[1:] if params.bounds else (None, None)))
    auto = None
    if params.auto is not None:
        given = [value for each in params.auto if (value := setting(each, "An argument of `auto`"))]
        auto = tuple(given or (constant(params.span, Type.NUMBER, x) for x in (_AUTO_MEAN, _AUTO_DEVIATION)))

    before = scope.variables.get((table, name.key))
    if any(each.variable == before for each in earlier):
        raise EnvdiffError(f"`{span.text}` is already a parameter of this block.", span)
    dimension = scope.schema.dimensions.get(name.key)
    if scope.is_constant(before) or (dimension and (table is SCALAR or scope.schema.links.reaches(table, dimension))):
        raise EnvdiffError(f"`{name.text}` is a `const` or a dimension, so it cannot be a parameter.", span)
    if before and before.type is not Type.NUMBER:
        raise EnvdiffError(f"A parameter is a number, but `{before}` is a {before.type}.", span)
    if before is None and auto is None and not params.law:
        problem = scope.schema.unusable.get((table, name.key))
        raise EnvdiffError(problem or f"`{span.text}` has no starting value. Add `auto`, or assign it before.", span)
    variable = scope.define(table, name.text, Type.NUMBER)
    return tree.Parameter(params.span, variable, lower, upper, auto, is_bare_auto=params.auto == ())


def _require_fixed_settings(declared: list[ast.Params], had_values: set[tuple[Table, str]], scope: Scope) -> None:
    """Bounds and starts are computed once, before the fit. A start may use what a parameter was until then."""

    def key(reference: ast.Reference) -> tuple[Table, str]:
        return scope.table(reference.table), reference.name.key

    fitted = {key(params.target) for params in declared}
    for params in declared:
        for settings, unknown in ((params.bounds, fitted - {key(params.target)}), (params.auto, fitted - had_values)):
            for node in ast.nodes_of(settings):
                if isinstance(node, ast.Reference) and key(node) in unknown:
                    message = f"Bounds and starts are set before the fit, so they cannot follow `{node.span.text}`."
                    cure = "Fit the gap instead: `params gap in [0 ..] auto`, and add it in the body."
                    raise EnvdiffError(f"{message} {cure}", node.span)


def _loss_and_metrics(result: ast.Expression, scope: Scope) -> tuple[tree.Expression, dict[str, tree.Expression]]:
    loss, *rest = result.items if isinstance(result, ast.Tuple) else (result,)
    if isinstance(loss, ast.Option):
        raise EnvdiffError("The loss comes first, without a name: `return (loss; name: metric)`.", loss.span)
    metrics: dict[str, tree.Expression] = {}
    for metric in rest:
        if not isinstance(metric, ast.Option):
            raise EnvdiffError("A metric needs a name: `return (loss; name: metric)`.", metric.span)
        if metric.name.key in map(str.lower, metrics):
            raise EnvdiffError(f"There are two metrics named `{metric.name.text}`.", metric.name.span)
        metrics[metric.name.text] = scope.scalar(metric.value, Type.NUMBER, "A metric")
    return scope.scalar(loss, Type.NUMBER, "The loss"), metrics
