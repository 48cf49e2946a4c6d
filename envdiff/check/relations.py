"""How the tables of an expression relate, and which one holds its values."""

from __future__ import annotations

from collections.abc import Iterable

from envdiff.base.errors import EnvdiffError, Span
from envdiff.check import tree
from envdiff.check.scope import Scope
from envdiff.tables.schema import SCALAR, Table


def covers(scope: Scope, tables: tree.Tables, other: Table) -> bool:
    """Whether one line of each of these tables, with the lines at hand, determines the other's line."""
    return other in scope.schema.links.routes(scope.current + tables)


def most_downstream(scope: Scope, tables: Iterable[Table]) -> tree.Tables:
    links, kept = scope.schema.links, list[Table]()
    for table in dict.fromkeys(tables):
        if covers(scope, (), table):
            continue
        rivals = [each for each in kept if covers(scope, (each,), table)]
        if all(links.reaches(table, rival) and not links.reaches(rival, table) for rival in rivals):
            kept = [*(each for each in kept if not covers(scope, (table,), each)), table]
    return tuple(kept)


def tables_of(scope: Scope, expressions: Iterable[tree.Expression | None]) -> tree.Tables:
    tables = [table for expression in expressions if expression is not None for table in expression.tables]
    return tuple(tables) if len(tables) < 2 else most_downstream(scope, tables)


def common_table(scope: Scope, tables: tree.Tables, span: Span, fallbacks: Iterable[Table] = ()) -> Table:
    """The one table that holds values of all these: the only one, their cross, or a fallback downstream of all."""
    if len(tables) < 2:
        return tables[0] if tables else SCALAR
    crosses = [cross for cross in scope.schema.links.crosses if covers(scope, tables, cross)]
    for candidate in (*crosses, *fallbacks):
        if all(covers(scope, (candidate,), table) for table in tables):
            return candidate
    raise unrelated(scope, tables[0], tables[1], span)


def require_within(scope: Scope, value: tree.Expression, table: Table, what: str) -> None:
    """The value must broadcast to the table."""
    for other in value.tables:
        if covers(scope, (table,), other):
            continue
        if not covers(scope, (other,), table):
            raise unrelated(scope, table, other, value.span)
        holds = "is one value" if covers(scope, (), table) else f"has one value for each line of `{table.name}`"
        raise EnvdiffError(
            f"{what} {holds}, but this is a vector over `{other.name}`. Aggregate it, with `sum(…)` for example, "
            f"or keep it in a column of `{other.name}`.",
            value.span,
        )


def refuse_ended_link(scope: Scope, source: Table, target: Table, span: Span) -> None:
    reaches = scope.schema.links.reaches
    for (child, parent), block in scope.run.ended_links.items():
        if reaches(source, child) and reaches(parent, target) and not reaches(source, target):
            raise EnvdiffError(
                f"The link from `{child.name}` to `{parent.name}` ended with the block on line {block.line}, whose "
                f"lines alone it covered. Make it before that block, or look values up: `{parent.name}.X[key]`.",
                span,
            )


def unrelated(scope: Scope, first: Table, second: Table, span: Span) -> EnvdiffError:
    a, b = first.name, second.name
    refuse_ended_link(scope, first, second, span)
    refuse_ended_link(scope, second, first, span)
    message = f"The tables `{a}` and `{b}` do not fit together: neither is upstream of the other."
    for table in scope.schema.tables.values():
        if not table.sides and covers(scope, (table,), first) and covers(scope, (table,), second):
            return EnvdiffError(f"{message} They meet in `{table.name}`: write `(…) into {table.name}`.", span)
    above = [table for table in scope.schema.links.routes((first,)) if table is not SCALAR]
    if common := next((table for table in above if scope.schema.links.reaches(second, table)), None):
        cure = f"aggregate one to it, as in `sum({b}.X) into {common.name}`"
        return EnvdiffError(f"{message} Both are downstream of `{common.name}`, so {cure}.", span)
    return EnvdiffError(
        f"{message} Link them (`expect {a}.dimension = key`, or `by`), pair them (`table C = cross({a}, {b})`), "
        f"look a value up (`{b}.X[key]`), or aggregate one (`sum({b}.X)`).",
        span,
    )
