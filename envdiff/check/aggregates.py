"""Checks an aggregator and its options, and decides what it groups by."""

from __future__ import annotations

from collections.abc import Sequence

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Type, zero
from envdiff.check import tree
from envdiff.check.groups import require_whole_groups
from envdiff.check.names import spread
from envdiff.check.relations import common_table, covers, most_downstream, require_within, tables_of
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


def given_default(scope: Scope, given: ast.Expression, type_: Type) -> tree.Expression | None:
    """None for `default fail`."""
    return None if is_word(given, "fail") else scope.value(given, type_, "The default")


def plain_aggregate(scope: Scope, name: str, value: tree.Expression, source: Table, target: Table) -> tree.Aggregate:
    default = tree.Constant(value.span, value.type, (), zero(value.type))
    tables = most_downstream(scope, [target])
    return tree.Aggregate(value.span, value.type, tables, AGGREGATORS[name], value, source, target, default)


def check_aggregate(call: ast.Call, scope: Scope) -> tree.Expression:
    aggregator, options, span = AGGREGATORS[call.function.key], qualifiers_of(call.qualifiers), call.span
    runs = "scan" in options or aggregator.always_runs
    _require_allowed(aggregator, options, runs, scope, call.function.span)
    with scope.watching() as reads:
        value, settings = _arguments(aggregator, call, scope)
        when = (
            scope.value(options["when"], Type.BOOLEAN, "The `(condition)` after `when`") if "when" in options else None
        )
        by = scope.keys(options["by"]) if "by" in options else ()
        order = order_keys(scope, options.get("scan") or options.get("sort"), "desc" in options)
    at = scope.keys(options["at"]) if "at" in options else ()
    if at and [key.type for key in at] != [key.type for key in by]:
        raise EnvdiffError("The keys after `at` must match those after `by`, in number and type.", options["at"].span)

    stays = runs or (bool(by) and not at)
    source = common_table(scope, tables_of(scope, [value, when, *by, *order]), span, [scope.target] if stays else ())
    if source is SCALAR and runs and not covers(scope, (), scope.target):
        source = scope.target
    target = SCALAR if by or runs or not _is_strictly_upstream(scope, scope.target, source) else scope.target

    type_ = aggregator.gives or value.type
    empty = zero(type_) if aggregator.when_empty is None else constant(span, type_, aggregator.when_empty).value
    default = (
        given_default(scope, options["default"], type_)
        if "default" in options
        else tree.Constant(span, type_, (), empty)
    )
    lives_in = [source] if stays else [*tables_of(scope, at), target]
    if default and not at and lives_in[0] is not SCALAR:
        require_within(scope, default, lives_in[0], "The default")
    aggregate = tree.Aggregate(
        span,
        type_,
        tables=most_downstream(scope, [*lives_in, *tables_of(scope, [default])]),
        aggregator=aggregator,
        value=value,
        source=source,
        target=target,
        default=default,
        settings=settings,
        when=when,
        by=by,
        at=at,
        order=order,
        descends="desc" in options,
        runs=runs,
        reads=frozenset({*reads, source}),
    )
    require_whole_groups(scope, aggregate, is_plain=options.keys() <= {"when"})
    if scope.current and type_ is Type.TEXT:
        raise EnvdiffError(f"Text cannot be aggregated inside {scope.enclosure.value}. Do it before.", span)
    restricting = {table for table in scope.current for each in reads if scope.schema.links.reaches(each, table)}
    scope.run.reads |= reads if stays else (reads & {PARAMETERS}) | restricting
    return aggregate


def _is_strictly_upstream(scope: Scope, target: Table, source: Table) -> bool:
    if covers(scope, (), target):  # one of its lines is at hand, which restricts a source that is linked to it
        return scope.schema.links.reaches(source, target) and not covers(scope, (), source)
    return covers(scope, (source,), target) and not covers(scope, (target,), source)


def _require_allowed(
    aggregator: Aggregator, options: dict[str, ast.Expression], runs: bool, scope: Scope, span: Span
) -> None:
    name, has_order = aggregator.name, bool(options.keys() & {"scan", "sort"})
    if scope.enclosure is Enclosure.FUNCTION:
        raise EnvdiffError(f"A function works on one line, so it cannot use the aggregator `{name}`.", span)
    if scope.current and not aggregator.in_blocks:
        allowed = ", ".join(each.name for each in AGGREGATORS.values() if each.in_blocks)
        cure = f"Compute it before, or use one of: {allowed}."
        raise EnvdiffError(f"`{name}` cannot be used inside {scope.enclosure.value}. {cure}", span)
    if aggregator.always_runs and not has_order:
        raise EnvdiffError(f"`{name}` needs an order: add `scan key`.", span)
    if "desc" in options and not has_order:
        raise EnvdiffError("`desc` needs an order: add `sort key` or `scan key`.", options["desc"].span)
    if "at" in options and "by" not in options:
        raise EnvdiffError("`at` needs `by`: write `by keys at keys`.", span)
    if (runs and "at" in options) or options.keys() >= {"scan", "sort"}:
        other = "at" if "at" in options else "sort"
        raise EnvdiffError(f"`{other}` does not go with `scan`, which gives a value for each line in its order.", span)


def _arguments(
    aggregator: Aggregator, call: ast.Call, scope: Scope
) -> tuple[tree.Expression, tuple[tree.Expression, ...]]:
    arguments, true = call.arguments, constant(call.span, Type.BOOLEAN, True)
    if len(arguments) != aggregator.arity:
        raise EnvdiffError(f"This aggregator is written `{aggregator.signature}`.", call.span)
    if not arguments:
        return true, ()
    if isinstance(arguments[0], ast.AllLines) and aggregator.takes_all_lines:
        return spread(scope, true, scope.table(arguments[0].table)), ()
    role = f"What `{aggregator.name}` takes" + ", other than `T.*`," * aggregator.takes_all_lines
    value = scope.value(arguments[0], aggregator.takes, role)
    return value, tuple(scope.scalar(share, Type.NUMBER, "The share") for share in arguments[1:])
