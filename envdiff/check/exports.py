"""Checks `export` in an `autodiff` block. After the fit, the exports are computed as by an `each` over its table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from envdiff.base.errors import EnvdiffError
from envdiff.check import tree
from envdiff.check.names import read
from envdiff.check.pruning import nodes_in, pruned
from envdiff.check.scope import Scope, checks
from envdiff.check.totals import single_value
from envdiff.syntax import ast
from envdiff.tables.schema import SCALAR, Table, Variable

Exported = dict[Variable, tree.Read]  # each column, and its value as the `export` left it


@checks(ast.Export)
def _misplaced_export(export: ast.Export, scope: Scope) -> list[tree.Statement]:
    message = "The `export` of a value goes directly inside an `autodiff` block."
    if scope.in_script:
        raise EnvdiffError(f"{message} A module exports constants: `export const`.", export.span)
    raise EnvdiffError(f"{message} Assign the value here, and export it below: `export T.X = x`.", export.span)


def check_body(
    statements: Sequence[ast.Statement], parameters: Sequence[Variable], scope: Scope
) -> tuple[tree.Block, Exported]:
    body, exported = list[tree.Statement](), Exported()
    for statement in statements:
        if not isinstance(statement, ast.Export):
            body += scope.block((statement,))
            continue
        for target in statement.assignment.targets:
            _require_exportable(target, [*parameters], [*exported], scope)
        body += scope.block((statement.assignment,))
        for target in statement.assignment.targets:
            variable = scope.variables[scope.table(target.table), target.name.key]
            copy = scope.define(variable.table, f"#export {variable.name}", variable.type)
            body.append(tree.Assign(target.span, (copy,), read(scope, variable, target.span)))
            exported[variable] = read(scope, copy, target.span)
    return tuple(body), exported


def _require_exportable(
    target: ast.Reference, parameters: list[Variable], exported: list[Variable], scope: Scope
) -> None:
    table, observed, span = scope.table(target.table), scope.current[0], target.span
    reaches, dimension = scope.schema.links.reaches, scope.schema.dimensions.get(target.name.key)
    if not reaches(table, observed):
        holds = "one value" if table is SCALAR else f"one value for each line of `{table.name}`"
        raise EnvdiffError(
            f"`{span.text}` would have {holds}, but the body runs for each line of `{observed.name}`. Export a column "
            f"of `{observed.name}` or of a table downstream, and aggregate it after the block.",
            span,
        )
    earlier = scope.variables.get((table, target.name.key))
    if earlier in parameters:
        raise EnvdiffError(f"`{span.text}` is a parameter, which outlives the block without `export`.", span)
    if earlier in exported:
        raise EnvdiffError(f"`{span.text}` is exported twice.", span)
    if earlier in table.key or (dimension and (table is SCALAR or reaches(table, dimension))):
        raise EnvdiffError(f"`{target.name.text}` is a dimension, so it cannot be exported. Choose another name.", span)


def export_passes(block: tree.Fit, body: tree.Block, exported: Exported, scope: Scope) -> tuple[tree.Assign, ...]:
    """One for each exported table. Defines the columns in the script's scope."""
    by_table: dict[Table, Exported] = {}
    for variable, value in exported.items():
        earlier = scope.variables.get((variable.table, variable.key))
        if earlier and earlier.type is not variable.type and scope.within:
            message = f"`{earlier}` is a {earlier.type}, and cannot become a {variable.type} inside this block."
            raise EnvdiffError(message, value.span)
        if not variable.type.traits.fits_file:
            raise EnvdiffError(f"A {variable.type} cannot be exported. Export its figures instead.", value.span)
        scope.define(variable.table, variable.name, variable.type)
        scope.schema.unusable.pop((variable.table, variable.key), None)
        scope.schema.fitted.discard(variable)
        by_table.setdefault(variable.table, {})[variable] = value
    return tuple(_pass(block, body, table, columns) for table, columns in by_table.items())


def _pass(block: tree.Fit, body: tree.Block, table: Table, exported: Exported) -> tree.Assign:
    results = tuple(exported.values())
    body = pruned(body, [result.variable for result in results])
    for node in nodes_in(body):
        if isinstance(node, tree.Aggregate) and node.source is SCALAR and block.table is not SCALAR:
            raise EnvdiffError(single_value(node.aggregator.name, block.table, None), node.span)
    each = tree.Each(
        results[0].span,
        results[0].type,
        tables=() if table is SCALAR else (table,),
        table=block.table,
        order=(),
        descends=(),
        order_table=block.table,
        keeps=(),
        body=body,
        results=results,
        target=table,
        reads=frozenset({block.table}),
    )
    return tree.Assign(results[0].span, tuple(exported), each)


def blocks_in(script: tree.Block) -> Iterator[tree.Fit]:
    for statement in script:
        if isinstance(statement, tree.Fit):
            yield statement
        elif isinstance(statement, tree.Filter | tree.Repeat):
            yield from blocks_in(statement.body or ())


def exports_of(script: tree.Block) -> list[Variable]:
    targets = (target for block in blocks_in(script) for each in block.exports for target in each.targets)
    return list(dict.fromkeys(targets))
