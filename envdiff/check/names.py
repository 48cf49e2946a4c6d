"""Resolves `x`, `T.X` and dimensions."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.check import tree
from envdiff.check.relations import covers, most_downstream, tables_of
from envdiff.check.scope import Enclosure, Scope, checks
from envdiff.syntax import ast
from envdiff.syntax.unsupported import refuse_if_unsupported
from envdiff.tables.schema import SCALAR, Table, Variable


def read(scope: Scope, variable: Variable, span: Span) -> tree.Read:
    scope.run.reads |= {variable.table, *scope.run.reads_of.get(variable, ())}
    tables = () if variable.table is SCALAR else most_downstream(scope, [variable.table])
    return tree.Read(span, variable.type, tables, variable, scope.is_constant(variable))


def spread(scope: Scope, value: tree.Expression, table: Table) -> tree.Expression:
    scope.run.reads.add(table)
    tables = most_downstream(scope, [table])
    return value if value.tables == tables else tree.Spread(value.span, value.type, tables, value)


@checks(ast.Reference)
def check_reference(reference: ast.Reference, scope: Scope) -> tree.Expression:
    if reference.table and (module := scope.schema.modules.get(reference.table.key)):
        name = ast.Name(reference.span, f"{reference.table.text}.{reference.name.text}")
        if (SCALAR, name.key) not in scope.variables:
            raise module.lacks(reference.name.text, "constant", reference.name.span)
        reference = ast.Reference(reference.span, None, name)
    table, key, span = scope.table(reference.table), reference.name.key, reference.span
    owner: Table | None = table
    while owner and (owner, key) not in scope.variables:
        owner = owner.subset_of
    if owner:
        variable = scope.variables[owner, key]
        if "const" in scope.needs and scope.in_script and not scope.is_constant(variable):
            raise EnvdiffError(f"A `const` can only use other constants, and `{variable}` is not one.", span)
        return spread(scope, read(scope, variable, span), table)

    dimension = scope.schema.dimensions.get(key)
    if (
        dimension is None
        or scope.enclosure is Enclosure.FUNCTION
        or (table is not SCALAR and not covers(scope, (table,), dimension))
    ):
        raise unknown(scope, table, reference)
    if "const" in scope.needs:
        raise EnvdiffError(f"A `const` can only use other constants, and `{reference.name.text}` is not one.", span)
    parts = [spread(scope, read(scope, part, span), dimension if table is SCALAR else table) for part in dimension.key]
    if covers(scope, (), dimension) and not covers(scope, (), table):
        parts = [tree.Read(span, part.type, (table,), part, through=table) for part in dimension.key]
    return parts[0] if len(parts) == 1 else tree.Several(span, parts[0].type, tables_of(scope, parts), tuple(parts))


def unknown(scope: Scope, table: Table, reference: ast.Reference) -> EnvdiffError:
    name, schema = reference.name, scope.schema
    if problem := schema.unusable.get((table, name.key)):
        return EnvdiffError(problem, reference.span)
    if scope.enclosure is Enclosure.FUNCTION and (SCALAR, name.key) in schema.variables:
        message = f"A function cannot see `{name.text}`. Pass it as an argument, or declare it with `const`."
        return EnvdiffError(message, name.span)
    missing = (
        f"There is no variable `{name.text}`." if table is SCALAR else f"`{table.name}` has no column `{name.text}`."
    )
    if local := scope.run.vanished.get(reference.span.text.lower()):
        return EnvdiffError(f"{missing} The one on line {local.line} vanished when its block ended.", name.span)
    if table is SCALAR and name.key in schema.tables:
        return EnvdiffError(f"`{name.text}` is a table. Name one of its columns, as in `{name.text}.X`.", name.span)
    refuse_if_unsupported(name.text, name.span)
    names = [each.name for (owner, key), each in scope.variables.items() if owner is table and key[0] != "#"]
    names += schema.dimensions if table is SCALAR else ()
    names += ("true", "false") if name.key in ("true", "false") else ()
    elsewhere = [f" Did you mean `{each}`?" for (_, key), each in scope.variables.items() if key == name.key]
    return EnvdiffError(missing + next(iter(elsewhere), suggest(name.text, names)), name.span)
