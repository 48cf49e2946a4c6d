"""Refuses an aggregate whose groups cannot be those that were meant: one line, part of a group, or everything."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError
from envdiff.check import tree
from envdiff.check.relations import covers, refuse_ended_link
from envdiff.check.scope import PARAMETERS, Enclosure, Scope
from envdiff.check.totals import single_value
from envdiff.syntax import ast
from envdiff.tables.aggregators import AGGREGATORS
from envdiff.tables.schema import SCALAR, Table


def require_whole_groups(scope: Scope, aggregate: tree.Aggregate, is_plain: bool) -> None:
    """A plain aggregate has no option but `when`."""
    is_into_target = not (aggregate.by or aggregate.runs)
    if aggregate.source is SCALAR:
        if scope.current:
            _refuse_single_value(scope, aggregate, is_plain)
        return
    if is_into_target:
        refuse_ended_link(scope, aggregate.source, scope.target, aggregate.span)
        _refuse_part_of_a_group(scope, aggregate)
    if not aggregate.at and not (scope.says_into and scope.target is SCALAR):
        _refuse_forgotten_link(scope, aggregate, (*scope.current, scope.target) if is_into_target else scope.current)


def _is_above(scope: Scope, table: Table, other: Table) -> bool:
    reaches = scope.schema.links.reaches
    return table is not SCALAR and reaches(other, table) and not reaches(table, other)


def _refuse_single_value(scope: Scope, aggregate: tree.Aggregate, is_plain: bool) -> None:
    """The `sum` of the observation's own value passes here. `totals` then checks where it goes."""
    name, table, reaches = aggregate.aggregator.name, scope.current[-1], scope.schema.links.reaches
    if scope.enclosure is Enclosure.SIMULATION and len(scope.current) == 1:
        message = f"In one run this is one value, so `{name}` has nothing to aggregate."
        raise EnvdiffError(f"{message} To gather it over the runs, write `sample x = {name}(…)`.", aggregate.span)
    if scope.enclosure is Enclosure.EACH or len(scope.current) > 1:
        message = f"Inside an `each` or `for` there is just one line of `{table.name}`, so `{name}` has nothing"
        raise EnvdiffError(f"{message} to aggregate. Compute this before the loop, or use `for`.", aggregate.span)
    group = scope.target if _is_above(scope, scope.target, table) else None
    is_own = all(table is SCALAR or any(reaches(each, side) for each in aggregate.reads) for side in table.factors)
    if group or not (is_own and is_plain and aggregate.aggregator is AGGREGATORS["sum"]):
        above = sorted((each for each in aggregate.reads if _is_above(scope, each, table)), key=lambda each: each.name)
        message = single_value(name, table if is_own or not above else above[0], group)
        is_fitted_mean = aggregate.aggregator is AGGREGATORS["avg"] and PARAMETERS in aggregate.reads
        raise EnvdiffError(message + " Fit the mean as a scalar parameter." * is_fitted_mean, aggregate.span)


def _refuse_part_of_a_group(scope: Scope, aggregate: tree.Aggregate) -> None:
    """The lines of one shop do not make its city's total. An `each` may still add them to a column that it keeps."""
    target, reaches = scope.target, scope.schema.links.reaches
    vectors = [table for table in aggregate.reads if not covers(scope, (), table)]
    observed = scope.current[:1] if scope.enclosure is Enclosure.BLOCK else ()
    for table in scope.current if scope.says_into else observed:
        group = next((each for each in target.factors if _is_above(scope, each, table)), None)
        if group and not reaches(target, table) and any(reaches(each, table) for each in vectors):
            loop = "autodiff" if table in observed else "each"
            raise EnvdiffError(
                f"Here there is just one line of `{table.name}`, so this would be only its part of the result for "
                f"`{target.name}`. Write `{loop} {group.name}` to see whole groups, or compute this before.",
                aggregate.span,
            )


def _refuse_forgotten_link(scope: Scope, aggregate: tree.Aggregate, wanted: tree.Tables) -> None:
    """With the link, each line of a wanted table would get its own lines. Without it, all get the grand total."""
    schema, source, reaches = scope.schema, aggregate.source, scope.schema.links.reaches
    vectors = [table for table in aggregate.reads if not covers(scope, (), table)]
    groups = [side for table in wanted for side in table.factors if not any(reaches(each, side) for each in vectors)]
    for holder in schema.links.routes((source,)) if groups else ():
        for name, owner in schema.dimensions.items():
            column = schema.variables.get((holder, name))
            group = next((each for each in groups if reaches(owner, each)), None)
            if column and group and not (reaches(owner, holder) or reaches(holder, owner) or _is_used(scope, name)):
                raise EnvdiffError(
                    f"`{holder.name}` is not linked to `{owner.name}`, so each line of `{group.name}` would get the "
                    f"result for all of `{source.name}`. Add `expect {holder.name}.{name} = {column}` above. If that "
                    "is what you mean, write `into Scalar`.",
                    aggregate.span,
                )


def _is_used(scope: Scope, column: str) -> bool:
    """Whether the script's statement names this column of a table other than the dimension's own."""
    owner = scope.schema.dimensions[column].name.lower()
    return any(
        isinstance(node, ast.Reference) and node.name.key == column and node.table and node.table.key != owner
        for node in ast.nodes_of(scope.statement)
    )
