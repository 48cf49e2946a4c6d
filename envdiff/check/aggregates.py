"""Checks an aggregator and its options, and decides what it groups by."""

from __future__ import annotations

from collections.abc import Sequence

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Type, zero
from envdiff.check import tree
from envdiff.check.applications import apply, promoted
from envdiff.check.groups import require_whole_groups
from envdiff.check.names import spread
from envdiff.check.relations import common_table, covers, most_downstream, require_within, tables_of
from envdiff.check.scope import PARAMETERS, Enclosure, Scope, checks, constant
from envdiff.check.whole_tables import outside, whole, whole_table
from envdiff.check.windows import check_window
from envdiff.library import FUNCTIONS
from envdiff.syntax import ast
from envdiff.tables.aggregators import AGGREGATORS, Aggregator, Reach, forms_of
from envdiff.tables.schema import SCALAR, Table


def is_aggregate(call: ast.Call) -> bool:
    name = call.function.key
    return name in AGGREGATORS and (name not in FUNCTIONS or len(call.arguments) in AGGREGATORS[name].arities)


def qualifiers_of(qualifiers: Sequence[ast.Option]) -> dict[str, ast.Expression]:
    named = {}
    for qualifier in qualifiers:
        if qualifier.name.key in named:
            raise EnvdiffError(f"`{qualifier.name.text}` is given twice.", qualifier.name.span)
        named[qualifier.name.key] = qualifier.value
    return named


def is_word(expression: ast.Expression | None, word: str) -> bool:
    return isinstance(expression, ast.Reference) and expression.span.text == word


def order_keys(
    scope: Scope, order: ast.Expression | None, descends: bool
) -> tuple[tuple[tree.Expression, ...], tuple[bool, ...]]:
    """The keys, and whether each descends. No keys mean the table's own order."""
    if order and descends and is_word(order, "auto"):
        raise EnvdiffError("`desc` needs a key, not `auto`.", order.span)
    directed = ast.directed_keys(order, descends) if order and not is_word(order, "auto") else ()
    pairs = [(key, is_down) for keys, is_down in directed for key in scope.keys(keys)]
    return tuple(key for key, _ in pairs), tuple(is_down for _, is_down in pairs)


@checks(ast.Descending)
def _misplaced_desc(key: ast.Descending, scope: Scope) -> tree.Expression:
    raise EnvdiffError("`desc` goes with the keys of `order by`, `sort` or `scan`.", key.span)


def given_default(scope: Scope, given: ast.Expression, type_: Type) -> tree.Expression | None:
    """None for `default fail`."""
    if is_word(given, "fail"):
        return None
    default = promoted(scope, scope.value(given), type_)
    if default.type is not type_:
        raise EnvdiffError(f"The default must be a {type_}, not a {default.type}.", given.span)
    return default


def plain_aggregate(scope: Scope, name: str, value: tree.Expression, source: Table, target: Table) -> tree.Aggregate:
    default = tree.Constant(value.span, value.type, (), zero(value.type))
    tables = most_downstream(scope, [target])
    return tree.Aggregate(value.span, value.type, tables, AGGREGATORS[name], value, source, target, default)


def check_aggregate(call: ast.Call, scope: Scope, process: tree.UserFunction | None = None) -> tree.Expression:
    options, span = qualifiers_of(call.qualifiers), call.span
    with scope.watching() as reads:
        aggregator, value, further = _arguments(_forms(call, process), call, scope)
        when = (
            scope.value(options["when"], Type.BOOLEAN, "The `(condition)` after `when`") if "when" in options else None
        )
        by = scope.keys(options["by"]) if "by" in options else ()
        order, descends = order_keys(scope, options.get("scan") or options.get("sort"), "desc" in options)
    runs = "scan" in options or aggregator.always_runs
    _require_allowed(aggregator, options, runs, scope, call.function.span)
    at = scope.keys(options["at"]) if "at" in options else ()
    if at and [key.type for key in at] != [key.type for key in by]:
        raise EnvdiffError("The keys after `at` must match those after `by`, in number and type.", options["at"].span)

    stays = runs or (bool(by) and not at)
    inputs = tables_of(scope, [value, *further, when, *by, *order])
    source = common_table(scope, inputs, span, [scope.target] if stays else ())
    if source is SCALAR and runs and not covers(scope, (), scope.target):
        source = scope.target
    if source is SCALAR and (own := whole_table(scope, reads)):  # a `for` then shows all the lines of its table
        total = check_aggregate(call, outside(scope, own), process)
        return whole(scope, own, total, most_downstream(scope, total.tables))
    target = SCALAR if by or runs or not _is_strictly_upstream(scope, scope.target, source) else scope.target
    lives_in, window = [source] if stays else [*tables_of(scope, at), target], None
    if isinstance(over := options.get("over"), ast.Window):
        window, table, by, at = check_window(scope, over, source, by, at)
        lives_in, target = [table], SCALAR

    share = _share(scope, call.arguments[-1], source) if aggregator.takes_share else None
    type_ = aggregator.gives or (further[-1] if further else value).type
    default = (
        given_default(scope, options["default"], type_)
        if "default" in options
        else _when_empty(scope, aggregator, type_, value, process)
    )
    if default and (window or not at) and lives_in[0] is not SCALAR:
        require_within(scope, default, lives_in[0], "The default")
    aggregate = tree.Aggregate(
        span,
        type_,
        tables=most_downstream(scope, [*lives_in, *tables_of(scope, [default, share])]),
        aggregator=aggregator,
        value=value,
        source=source,
        target=target,
        default=default,
        further=further,
        share=share,
        when=when,
        by=by,
        at=at,
        order=order,
        descends=descends,
        runs=runs,
        reads=frozenset({*reads, source}),
        window=window,
        process=process,
    )
    if window is None:
        require_whole_groups(scope, aggregate, is_plain=options.keys() <= {"when"})
    if scope.enclosure is Enclosure.BLOCK and type_ is Type.TEXT:
        raise EnvdiffError(f"Text cannot be aggregated inside {scope.enclosure.value}. Do it before.", span)
    restricting = {table for table in scope.current for each in reads if scope.schema.links.reaches(each, table)}
    scope.run.reads |= reads if stays else (reads & {PARAMETERS}) | restricting
    return aggregate


def _share(scope: Scope, given: ast.Expression, source: Table) -> tree.Expression:
    share = scope.value(given, Type.NUMBER, "The share")
    if share.tables == (source,) and scope.target is not SCALAR and _is_strictly_upstream(scope, scope.target, source):
        return plain_aggregate(scope, "same", share, source, scope.target)
    return share


def _when_empty(
    scope: Scope, aggregator: Aggregator, type_: Type, value: tree.Expression, process: tree.UserFunction | None
) -> tree.Expression:
    span = value.span
    if process and process.process:
        return process.process.default
    if aggregator.starts_at_one:
        return apply(scope, "*", [value, apply(scope, "uniform.right", [constant(span, Type.NUMBER, 1)], span)], span)
    empty = zero(type_) if aggregator.when_empty is None else constant(span, type_, aggregator.when_empty).value
    return tree.Constant(span, type_, (), empty)


def _is_strictly_upstream(scope: Scope, target: Table, source: Table) -> bool:
    if covers(scope, (), target):  # one of its lines is at hand, which restricts a source that is linked to it
        return scope.schema.links.reaches(source, target) and not covers(scope, (), source)
    return covers(scope, (source,), target) and not covers(scope, (target,), source)


def _require_allowed(
    aggregator: Aggregator, options: dict[str, ast.Expression], runs: bool, scope: Scope, span: Span
) -> None:
    name, has_order = aggregator.name, bool(options.keys() & {"scan", "sort"})
    if "over" in options and (runs or has_order or aggregator.needs_order or not scope.in_script):
        place = "with an order" if scope.in_script else f"inside {scope.enclosure.value}. Compute it before"
        raise EnvdiffError(f"`over` does not go {place}.", options["over"].span)
    is_column_work = scope.enclosure is Enclosure.BLOCK or runs or aggregator.needs_order or aggregator.takes_share
    if not scope.in_script and not aggregator.in_blocks and is_column_work:
        name = aggregator.signature if AGGREGATORS.get(name.lower(), aggregator).in_blocks else name
        allowed = ", ".join(each.name for each in AGGREGATORS.values() if each.in_blocks)
        cure = f"Compute it before, or use one of: {allowed}."
        raise EnvdiffError(f"`{name}` cannot be used inside {scope.enclosure.value}. {cure}", span)
    if aggregator.always_runs and not has_order:
        raise EnvdiffError(f"`{name}` needs an order: add `scan key`.", span)
    if aggregator.needs_order and not has_order:
        cure = "add `scan key` for a result on each line, or `sort key` for the last one"
        raise EnvdiffError(f"`{name}` needs an order: {cure}.", span)
    if "desc" in options and not has_order:
        raise EnvdiffError("`desc` needs an order: add `sort key` or `scan key`.", options["desc"].span)
    if "at" in options and "by" not in options:
        raise EnvdiffError("`at` needs `by`: write `by keys at keys`.", span)
    if (runs and "at" in options) or options.keys() >= {"scan", "sort"}:
        other = "at" if "at" in options else "sort"
        raise EnvdiffError(f"`{other}` does not go with `scan`, which gives a value for each line in its order.", span)


def _forms(call: ast.Call, step: tree.UserFunction | None) -> list[Aggregator]:
    if step is None or step.process is None:
        return forms_of(call.function.key)
    given = (*step.parameters[: step.process.values], *step.process.start.parameters)
    types = [(parameter.type,) for parameter in given] or [(Type.BOOLEAN,)]
    signature = f"{step.name}({', '.join(f'{each.name}: {each.type}' for each in given)})"
    traits = {"takes_nothing": not given, "needs_order": True, "further": tuple(types[1:]), "reach": Reach.RUNNING}
    return [AGGREGATORS["last"]._replace(signature=signature, takes=types[0], gives=step.results[0].type, **traits)]  # type: ignore[arg-type]


def _arguments(
    forms: list[Aggregator], call: ast.Call, scope: Scope
) -> tuple[Aggregator, tree.Expression, tuple[tree.Expression, ...]]:
    """The form that takes the first argument, that argument, and the others that have a value on each line."""
    arguments, true, usual = call.arguments, constant(call.span, Type.BOOLEAN, True), forms[0]
    if scope.enclosure is Enclosure.FUNCTION:
        message = f"A function works on one line, so it cannot use the aggregator `{usual.name}`."
        raise EnvdiffError(message, call.function.span)
    if len(arguments) not in usual.arities:
        raise EnvdiffError(f"This aggregator is written `{usual.signature}`.", call.span)
    if not arguments:
        return usual, true, ()
    if isinstance(arguments[0], ast.AllLines) and usual.takes_all_lines:
        scope.run.reads.add(table := scope.table(arguments[0].table))
        return usual, spread(scope, true, table), ()
    value, *further = (scope.value(each) for each in arguments[: len(arguments) - usual.takes_share])
    form = next((each for each in forms if value.type in each.takes), usual)
    for argument, types in zip((value, *further), (form.takes, *form.further, (Type.NUMBER,)), strict=False):
        if argument.type not in types:
            role = f"What `{form.name}` takes" + ", other than `T.*`," * form.takes_all_lines
            wanted = f"must be a {types[0]}, not" if len(types) == 1 else "cannot be"
            raise EnvdiffError(f"{role} {wanted} a {argument.type}.", argument.span)
    return form, value, tuple(further)
