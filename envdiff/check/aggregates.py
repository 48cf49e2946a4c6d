"""Checks an aggregator and its options, and decides what it groups by."""

from __future__ import annotations

from collections.abc import Sequence

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Type, zero
from envdiff.check import tree
from envdiff.check.names import spread
from envdiff.check.relations import common_table, covers, most_downstream, refuse_ended_link, require_within, tables_of
from envdiff.check.scope import PARAMETERS, Enclosure, Scope, constant
from envdiff.library import FUNCTIONS
from envdiff.syntax import ast
from envdiff.tables.aggregators import AGGREGATORS, Aggregator
from envdiff.tables.schema import SCALAR, Table


def is_aggregate(call: ast.Call) -> bool:
    return call.function.key in AGGREGATORS and (call.function.key not in FUNCTIONS or len(call.arguments) == 1)


def qualifiers_of(qualifiers: Sequence[ast.Option]) -> dict[str, ast.Expression]:
    named = {}
    for qualifier in qualifiers:
        if qualifier.name.key in named:
            raise EnvdiffError(f"`{qualifier.name.text}` is given twice.", qualifier.name.span)
        named[qualifier.name.key] = qualifier.value
    return named


def is_word(expression: ast.Expression | None, word: str) -> bool:
    return isinstance(expression, ast.Reference) and expression.span.text == word


def order_keys(scope: Scope, order: ast.Expression | None, descends: bool) -> tuple[tree.Expression, ...]:
    """No keys mean the table's own order."""
    if order and descends and is_word(order, "auto"):
        raise EnvdiffError("`desc` needs a key, not `auto`.", order.span)
    return scope.keys(order) if order and not is_word(order, "auto") else ()


def plain_aggregate(scope: Scope, name: str, value: tree.Expression, source: Table, target: Table) -> tree.Aggregate:
    default = tree.Constant(value.span, value.type, (), zero(value.type))
    tables = most_downstream(scope, [target])
    options = (None, default, (), (), (), False, False, frozenset[Table]())
    return tree.Aggregate(value.span, value.type, tables, AGGREGATORS[name], value, (), source, target, *options)


def check_aggregate(call: ast.Call, scope: Scope) -> tree.Expression:
    aggregator, options, span = AGGREGATORS[call.function.key], qualifiers_of(call.qualifiers), call.span
    _require_allowed(aggregator, options, scope, call.function.span)
    with scope.watching() as reads:
        value, settings = _arguments(aggregator, call, scope)
        when = (
            scope.value(options["when"], Type.BOOLEAN, "The `(condition)` after `when`") if "when" in options else None
        )
        by = scope.keys(options["by"]) if "by" in options else ()
        ordered_by = options.get("scan") or options.get("sort")
        order = order_keys(scope, ordered_by, "desc" in options)
    at = scope.keys(options["at"]) if "at" in options else ()
    if at and [key.type for key in at] != [key.type for key in by]:
        raise EnvdiffError("The keys after `at` must match those after `by`, in number and type.", options["at"].span)

    runs = "scan" in options or aggregator.name in ("cumsum", "rank")
    stays = runs or (bool(by) and not at)
    varies = tables_of(scope, [value, when, *by, *order])
    source = common_table(scope, varies, span, [scope.target] if stays else ())
    if source is SCALAR and runs and not covers(scope, (), scope.target):
        source = scope.target
    if source is SCALAR and scope.known:
        _refuse_total_of_one_line(scope, reads, aggregator.name == "avg" and _is_column(value), span)
    if not (by or runs):
        refuse_ended_link(scope, source, scope.target, span)
    target = SCALAR if by or runs or not _is_strictly_upstream(scope, scope.target, source) else scope.target

    type_ = aggregator.gives or value.type
    if "default" in options:
        default = scope.value(options["default"], type_, "The default")
    else:
        empty = aggregator.when_empty
        default = tree.Constant(span, type_, (), zero(type_)) if empty is None else constant(span, type_, empty)
    lives_in = [source] if stays else [*tables_of(scope, at), target]
    tables = most_downstream(scope, [*lives_in, *default.tables])
    if not at and lives_in[0] is not SCALAR:
        require_within(scope, default, lives_in[0], "The default")
    if scope.known and type_ is Type.TEXT:
        raise EnvdiffError(f"Text cannot be aggregated inside {scope.place.value}. Do it before.", span)
    scope.run.reads |= reads if stays else reads & {PARAMETERS}
    groups = (source, target, when, default, by, at, order, "desc" in options, runs, frozenset(reads))
    return tree.Aggregate(span, type_, tables, aggregator, value, settings, *groups)


def _is_column(value: tree.Expression) -> bool:
    return isinstance(value, tree.Read) and value.variable.table is not SCALAR


def _refuse_total_of_one_line(scope: Scope, reads: set[Table], is_mean_of_column: bool, span: Span) -> None:
    """On data, a total over the table is surely meant. With a parameter, as in `sum(gap^2)`, it is the line's loss."""
    tables = sorted(table.name for table in reads - {SCALAR} if covers(scope, (), table))
    if tables and (PARAMETERS not in reads or is_mean_of_column):
        message = f"Inside {scope.place.value} there is just one line of `{tables[0]}`, so nothing to aggregate."
        cure = "Compute this before the block, and use the result here."
        raise EnvdiffError(f"{message} {'Fit the mean as a scalar parameter.' if PARAMETERS in reads else cure}", span)


def _is_strictly_upstream(scope: Scope, target: Table, source: Table) -> bool:
    if covers(scope, (), target):  # one of its lines is at hand, which restricts a source that is linked to it
        return scope.schema.links.reaches(source, target) and not covers(scope, (), source)
    return covers(scope, (source,), target) and not covers(scope, (target,), source)


def _require_allowed(aggregator: Aggregator, options: dict[str, ast.Expression], scope: Scope, span: Span) -> None:
    name = aggregator.name
    if scope.place is Enclosure.FUNCTION:
        raise EnvdiffError(f"A function works on one line, so it cannot use the aggregator `{name}`.", span)
    if scope.known and not aggregator.in_blocks:
        allowed = ", ".join(each.name for each in AGGREGATORS.values() if each.in_blocks)
        message = f"`{name}` cannot be used inside {scope.place.value}. Compute it before, or use one of: {allowed}."
        raise EnvdiffError(message, span)
    if name in ("cumsum", "rank") and not options.keys() & {"scan", "sort"}:
        raise EnvdiffError(f"`{name}` needs an order: add `scan key`.", span)
    if "desc" in options and not options.keys() & {"scan", "sort"}:
        raise EnvdiffError("`desc` needs an order: add `sort key` or `scan key`.", options["desc"].span)
    if "at" in options and "by" not in options:
        raise EnvdiffError("`at` needs `by`: write `by keys at keys`.", span)
    for other in options.keys() & {"at", "sort"} if "scan" in options or name in ("cumsum", "rank") else ():
        if other == "at" or "scan" in options:
            raise EnvdiffError(
                f"`{other}` does not go with `scan`, which gives a value for each line in its order.", span
            )


def _arguments(
    aggregator: Aggregator, call: ast.Call, scope: Scope
) -> tuple[tree.Expression, tuple[tree.Expression, ...]]:
    arguments, true = call.arguments, constant(call.span, Type.BOOLEAN, True)
    if len(arguments) != {"rank": 0, "percentile": 2}.get(aggregator.name, 1):
        raise EnvdiffError(f"This aggregator is written `{aggregator.signature}`.", call.span)
    if not arguments:
        return true, ()
    if isinstance(arguments[0], ast.AllLines) and aggregator.name == "count":
        table = scope.table(arguments[0].table)
        scope.run.reads.add(table)
        return spread(scope, true, table), ()
    role = "What `count` takes, other than `T.*`," if aggregator.name == "count" else f"What `{aggregator.name}` takes"
    value = scope.value(arguments[0], aggregator.takes, role)
    return value, tuple(scope.scalar(share, Type.NUMBER, "The share") for share in arguments[1:])
