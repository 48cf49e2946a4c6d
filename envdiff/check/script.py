"""Checks a whole script, once its inputs are known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from envdiff.base.errors import EnvdiffError, Source, Span
from envdiff.base.values import Column
from envdiff.check import (
    assignments,
    blocks,
    bodies,
    expressions,
    files,
    linking,
    lookups,
    modules,
    processes,
    simulations,
    standard_errors,
    tiles,
    tree,
    walks,
    wide,
)
from envdiff.check.review import Review
from envdiff.check.scope import FindModule, Run, Schema, Scope
from envdiff.check.tables import given_table, made
from envdiff.data.exchange.inputs import InputTable
from envdiff.syntax import ast
from envdiff.tables.schema import SCALAR, Table

_REGISTERED = (
    assignments, blocks, bodies, expressions, files, linking, lookups, modules, processes, simulations,
    standard_errors, tiles, walks, wide,
)  # fmt: skip


def _no_module(path: str, span: Span) -> Source:
    raise EnvdiffError(f"The module `{path}` is not found.", span)


def check(
    source: Source,
    script: ast.Block,
    schema: Schema,
    inputs: Mapping[str, Column | InputTable],
    is_interactive: bool,
    find_module: FindModule = _no_module,
) -> tree.Block:
    """Adds the script's definitions to the schema."""
    run = Run({name.lower(): value for name, value in inputs.items()}, is_interactive, find_module)
    scope = Scope(schema, run, schema.variables)
    span, defined = Span(source, 0, 0), set(_tables_defined(script))
    statements: list[tree.Statement] = []
    for name, value in inputs.items():
        if isinstance(value, Column):
            variable = scope.define(SCALAR, name, value.type)
            statements.append(tree.Assign(span, (variable,), tree.Constant(span, value.type, (), value)))
        elif name.lower() not in defined:
            table = Table(name)
            statements += made(
                scope, table, ast.Head(ast.Name(span, name), None, None), given_table(scope, table, value)
            )
    review = Review(scope)
    try:
        return (*statements, *scope.block(script))
    except EnvdiffError as first_found:
        raise review.error_of(script, first_found) from None


def fresh_review(find_module: FindModule) -> Review:
    """For a script without inputs, whose statements are checked one by one."""
    schema = Schema()
    return Review(Scope(schema, Run({}, False, find_module), schema.variables))


def _tables_defined(script: ast.Block) -> Iterator[str]:
    for statement in script:
        statement = statement.definition if isinstance(statement, ast.Public) else statement
        if isinstance(statement, ast.TableDefinition | ast.Read):
            yield statement.head.name.key
