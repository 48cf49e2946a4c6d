"""Checks `each` and `for`, as values and as statements."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Type, zero
from envdiff.check import tree
from envdiff.check.aggregates import order_keys
from envdiff.check.applications import apply
from envdiff.check.bodies import returned
from envdiff.check.names import unknown
from envdiff.check.relations import common_table, covers, most_downstream, require_within, tables_of
from envdiff.check.scope import Enclosure, Scope, checks, constant
from envdiff.check.whole_tables import body_with_twins, outside, whole, whole_table
from envdiff.syntax import ast
from envdiff.tables.schema import SCALAR, Table, Variable, variable


def _head(each: ast.Each) -> Span:
    if each.table:
        return each.table.span
    bindings = [each.counter] if each.counter else each.bindings
    return bindings[0][0].span.to(bindings[-1][1].span)


@checks(ast.Each)
def _as_value(each: ast.Each, scope: Scope) -> tree.Expression:
    if each.counter:
        message = "A `for` over a range has no table for its results. Use `keep`, or go over an `extend.range`."
        raise EnvdiffError(message, _head(each))
    return _nested(each, *returned(each.body, "an `each` or `for`", _head(each)), scope)


@checks(ast.Walk)
def _as_statement(walk: ast.Walk, scope: Scope) -> list[tree.Statement]:
    each, span = walk.each, _head(walk.each)
    for statement in (statement for statement in each.body if isinstance(statement, ast.Return)):
        raise EnvdiffError("Nothing takes this result. Write `T.Y = each …`, or leave out `return`.", statement.span)
    statements = tuple(statement for statement in each.body if not isinstance(statement, ast.Keep))
    if len(statements) == len(each.body):
        raise EnvdiffError("This loop would change nothing. Name what it changes with `keep`.", span)
    if each.counter and scope.enclosure is Enclosure.FUNCTION and not each.order:
        body = (ast.Branch(span, each.when, statements, ()),) if each.when else statements
        return scope.block((ast.Loop(walk.span, *each.counter, body),))
    checked = _nested(each, each.body, None, scope)
    return [tree.Assign(walk.span, (variable(SCALAR, "#walk", Type.NUMBER),), checked)]


def _nested(each: ast.Each, statements: ast.Block, result: ast.Expression | None, scope: Scope) -> tree.Expression:
    """Inside a `for`, another one may go over the same table."""
    if each.bindings and scope.sees_whole:
        with scope.watching() as reads:
            is_one_line = not tables_of(scope, [scope.value(value) for _, value in each.bindings])
        if is_one_line and (table := whole_table(scope, reads)):
            walk = _each(each, statements, result, outside(scope, table))
            return whole(scope, table, walk, most_downstream(scope, walk.tables))
    return _each(each, statements, result, scope)


def _each(each: ast.Each, statements: ast.Block, result: ast.Expression | None, scope: Scope) -> tree.Each:
    span = _head(each)
    if scope.enclosure is Enclosure.FUNCTION or "const" in scope.needs:
        raise EnvdiffError("`each` and `for` go over a table, which a function or a `const` cannot see.", span)
    with scope.watching() as reads:
        table, bound, turns = _lines(each, scope, span)
        order, descends = _order(each, bound, scope)
        order_table = common_table(scope, most_downstream(scope, [table, *tables_of(scope, order)]), span)
        for key in order:
            require_within(scope, key, table, "The order")

        keeps = _keeps(statements, scope, table, bool(each.order or each.counter))
        by_line = {each for each in keeps if covers(scope, (table,), each.table) and not covers(scope, (), each.table)}
        with scope.inner(
            enclosure=Enclosure.EACH if scope.in_script else scope.enclosure,
            current=(*scope.current, table),
            kept_by_line=scope.kept_by_line | by_line,
            sees_whole=scope.sees_whole | ({table} if each.bindings else set()),
            within=frozenset(),
        ) as inner:
            body = _bindings(each, bound, inner)
            when = inner.scalar(each.when, Type.BOOLEAN, "The condition after `when`") if each.when else None
            steps, value = _steps(statements, result, table, inner, span)
            for kept in keeps:
                if inner.variables[kept.table, kept.key] != kept:
                    raise EnvdiffError(f"`{kept}` is kept from line to line, so it must stay a {kept.type}.", span)
            results = _unpacked(value, inner, steps) if value else ()
            body += _only_when(when, steps, keeps, results, inner) if when else steps
            results = tuple(_held(each, number, inner) for number, each in enumerate(results)) if when else results
    scope.run.reads |= reads
    target = SCALAR
    if value:
        target = common_table(scope, most_downstream(scope, [table, *value.tables]), value.span, [scope.target])
    return tree.Each(
        span,
        value.type if value else Type.NUMBER,
        tables=most_downstream(scope, [target]),
        table=table,
        order=order,
        descends=descends,
        order_table=order_table,
        keeps=keeps,
        body=tuple(body),
        results=results or (constant(span, Type.NUMBER, 0),),
        target=target,
        reads=frozenset({*reads, table}),
        turns=turns,
    )


def _lines(
    each: ast.Each, scope: Scope, span: Span
) -> tuple[Table, dict[str, tree.Expression], tree.Expression | None]:
    """The table to go over, the values that have a name in the body, and the number of turns of a range."""
    if each.counter:
        name, (_, low, high) = each.counter
        if low is None or high is None:
            raise EnvdiffError("A range needs both ends here, as in `for n = 1 .. 9`.", span)
        first, last = (scope.scalar(end, Type.NUMBER, "A range's end") for end in (low, high))
        table, before = Table(span.text), apply(scope, "-", [first, constant(span, Type.NUMBER, 1)], span)
        line = tree.Read(span, Type.NUMBER, (table,), variable(table, tree.TURN, Type.NUMBER))
        return table, {name.key: apply(scope, "+", [line, before], span)}, apply(scope, "-", [last, before], span)
    bound = {name.key: scope.value(value) for name, value in each.bindings}
    tables = tables_of(scope, bound.values())
    table = scope.table(each.table) if each.table else common_table(scope, tables, span, [scope.target])
    if covers(scope, (), table):
        what = "This is one value" if table is SCALAR else f"There is just one line of `{table.name}`"
        raise EnvdiffError(f"{what} here, so there is nothing to go over.", span)
    return table, bound, None


def _order(
    each: ast.Each, bound: dict[str, tree.Expression], scope: Scope
) -> tuple[tuple[tree.Expression, ...], tuple[bool, ...]]:
    if isinstance(each.order, ast.Reference) and not each.order.table and each.order.name.key in bound:
        return (bound[each.order.name.key],), (each.descends,)
    return order_keys(scope, each.order, each.descends)


def _bindings(each: ast.Each, bound: dict[str, tree.Expression], scope: Scope) -> list[tree.Statement]:
    if each.counter:
        name, value = each.counter[0], bound[each.counter[0].key]
        assert isinstance(value, tree.Apply)
        here = value._replace(tables=(), arguments=tuple(part._replace(tables=()) for part in value.arguments))
        return [tree.Assign(name.span, (scope.define(SCALAR, name.text, Type.NUMBER),), here)]
    references = [(ast.Reference(name.span, None, name), value) for name, value in each.bindings]
    return scope.block(tuple(ast.Assignment(name.span, (name,), value) for name, value in references))


def _steps(
    statements: ast.Block, result: ast.Expression | None, table: Table, scope: Scope, span: Span
) -> tuple[list[tree.Statement], tree.Expression | None]:
    own = tuple(statement for statement in statements if not isinstance(statement, ast.Keep))
    if table in scope.sees_whole:
        steps = list(body_with_twins(scope, table, (*own, ast.Return(span, result)) if result else own))
    else:
        steps = scope.block(own)
    return steps, scope.several(result) if result else None


def _held(result: tree.Expression, number: int, scope: Scope) -> tree.Read:
    table = common_table(scope, result.tables, result.span)
    return tree.Read(result.span, result.type, result.tables, variable(table, f"#when{number}", result.type))


def _only_when(
    condition: tree.Expression,
    steps: list[tree.Statement],
    keeps: tuple[Variable, ...],
    results: tuple[tree.Expression, ...],
    scope: Scope,
) -> list[tree.Statement]:
    """A line that fails the condition changes nothing, and its results are zero."""
    span, held = condition.span, [_held(each, number, scope).variable for number, each in enumerate(results)]
    zeros = [tree.Assign(span, (each,), tree.Constant(span, each.type, (), zero(each.type))) for each in held]
    then = (*steps, *(tree.Assign(span, (each,), result) for each, result in zip(held, results, strict=True)))
    return [*zeros, tree.Branch(span, condition, then, (), (*keeps, *held))]


def _unpacked(value: tree.Expression, scope: Scope, body: list[tree.Statement]) -> tuple[tree.Expression, ...]:
    if isinstance(value, tree.Several):
        return value.items
    if isinstance(value, tree.Call) and len(value.function.results) > 1 or isinstance(value, tree.Each):
        table = common_table(scope, value.tables, value.span)
        parts = tuple(scope.define(table, f"#part{n}", type_) for n, type_ in enumerate(tree.types_of(value)))
        body.append(tree.Assign(value.span, parts, value))
        return tuple(tree.Read(value.span, part.type, value.tables, part) for part in parts)
    return (value,)


def _keeps(statements: ast.Block, scope: Scope, table: Table, has_order: bool) -> tuple[Variable, ...]:
    keeps: dict[Variable, None] = {}
    for reference in (each for keep in statements if isinstance(keep, ast.Keep) for each in keep.variables):
        owner = scope.table(reference.table)
        variable = scope.variables.get((owner, reference.name.key))
        if variable is None:
            raise unknown(scope, owner, reference)
        if not has_order:
            raise EnvdiffError("`keep` needs an order: add `scan key`, or `scan auto` for the table's.", reference.span)
        is_upstream = covers(scope, (table,), owner) and not covers(scope, (owner,), table)
        depends = scope.schema.links.reaches(owner, table) or any(
            covers(scope, (table,), factor) and not covers(scope, (), factor) for factor in owner.factors
        )
        if scope.is_constant(variable) or (depends and not is_upstream and not covers(scope, (), owner)):
            why = "is a `const`" if owner is SCALAR else f"has its own value for each line of `{table.name}`"
            raise EnvdiffError(f"`{variable}` {why}, so it cannot be kept from line to line.", reference.span)
        keeps[variable] = None
        if scope.current and variable not in scope.kept_by_line:
            scope.run.computed_for[variable] = scope.current
    return tuple(keeps)
