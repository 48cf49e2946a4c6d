"""Checks the bodies that end in `return`: functions, and `each` and `for`."""

from __future__ import annotations

from collections import ChainMap

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.aggregates import order_keys
from envdiff.check.names import unknown
from envdiff.check.relations import common_table, covers, most_downstream, require_within, tables_of
from envdiff.check.scope import Enclosure, Scope, checks
from envdiff.syntax import ast
from envdiff.syntax.unsupported import refuse_if_unsupported
from envdiff.tables.schema import SCALAR, Table, Variable

_MODIFIERS = ("const", "autodiff", "pure")


def type_named(name: ast.Name) -> Type:
    names = [type_.value for type_ in Type]
    if name.key not in names:
        refuse_if_unsupported(name.text, name.span)
        message = f"There is no type `{name.text}`.{suggest(name.text, names)} The types are {', '.join(names)}."
        raise EnvdiffError(message, name.span)
    return Type(name.key)


def returned(body: ast.Block, what: str, span: Span) -> tuple[ast.Block, ast.Expression]:
    """The statements before the `return`, and its value."""
    for statement, following in zip(body, [*body[1:], None], strict=False):
        if isinstance(statement, ast.Return):
            if following:
                raise EnvdiffError(f"Nothing can follow the `return` of {what}.", following.span)
            return body[:-1], statement.value
    raise EnvdiffError(f"The body of {what} must end with `return`.", span)


@checks(ast.Function)
def _function(function: ast.Function, scope: Scope) -> list[tree.Statement]:
    name, run = function.name, scope.run
    scope.require_script("A function", name.span, "loop")
    for word in function.modifiers:
        if word.text not in _MODIFIERS:
            refuse_if_unsupported(word.text, word.span)
            raise EnvdiffError(f"Write `def [const] [autodiff] pure {name.text}(…)`.", word.span)
    if ("function", name.key) in run.defined:
        raise EnvdiffError(f"The function `{name.text}` is already defined.", name.span)
    run.defined.add(("function", name.key))

    modifiers = frozenset(word.text for word in function.modifiers) - {"pure"}
    constants = ChainMap({}, scope.schema.constants)
    operations, run.deepest = run.operations, run.depth
    with scope.inner(variables=constants, enclosure=Enclosure.FUNCTION, needs=modifiers, within=frozenset()) as inner:
        parameters = tuple(inner.define(SCALAR, each.name.text, type_named(each.type)) for each in function.parameters)
        if len({each.key for each in parameters}) < len(parameters):
            raise EnvdiffError("Two parameters have the same name.", name.span)
        results: list[Variable] = []
        body = _function_body(function.body, inner, results, name)
    scope.schema.functions[name.key] = tree.UserFunction(
        name.text,
        modifiers,
        parameters,
        body,
        tuple(results),
        depth=run.deepest - run.depth,
        operations=run.operations - operations,
    )
    return []


def _returns(body: ast.Block) -> bool:
    return any(
        isinstance(each, ast.Return) or (isinstance(each, ast.Branch) and _returns(each.then + each.otherwise))
        for each in body
    )


def _always_returns(body: ast.Block) -> bool:
    last = body[-1] if body else None
    if isinstance(last, ast.Branch):
        return _always_returns(last.then) and _always_returns(last.otherwise)
    return isinstance(last, ast.Return)


def _function_body(body: ast.Block, scope: Scope, results: list[Variable], name: ast.Name) -> tree.Block:
    """A `return` becomes an assignment to the results. What follows an `if` that returns moves into its branches."""
    for position, branch in enumerate(body):
        if isinstance(branch, ast.Branch) and _returns((branch,)):
            before, rest = scope.block(body[:position]), body[position + 1 :]
            if rest and _always_returns((branch,)):
                raise EnvdiffError(f"This is inside `{name.text}`, after all its branches return.", rest[0].span)
            condition = scope.value(branch.condition, Type.BOOLEAN, "A condition")
            operations = scope.run.operations
            with scope.nested(branch.condition.span):
                then, otherwise = (
                    _function_body(side if _always_returns(side) else side + rest, scope.layered({}), results, name)
                    for side in (branch.then, branch.otherwise)
                )
            if scope.run.operations - operations > limits.CALL_OPERATIONS:
                raise EnvdiffError(f"`{name.text}` has too many ways to reach a `return`.", name.span)
            return (*before, tree.Branch(branch.span, condition, then, otherwise, tuple(results)))
    statements, expression = returned(body, f"`{name.text}`, in each of its branches,", name.span)
    before, value = scope.block(statements), scope.several(expression)
    variables = [scope.define(SCALAR, f"#result{n}", type_) for n, type_ in enumerate(tree.types_of(value))]
    if results and results != variables:
        raise EnvdiffError(f"This `return` gives another type than the first one of `{name.text}`.", expression.span)
    results[:] = variables
    return (*before, tree.Assign(expression.span, tuple(variables), value))


@checks(ast.Each)
def _each(each: ast.Each, scope: Scope) -> tree.Expression:
    span = each.table.span if each.table else each.bindings[0][0].span.to(each.bindings[-1][1].span)
    if scope.enclosure is Enclosure.FUNCTION or "const" in scope.needs:
        raise EnvdiffError("`each` and `for` go over a table, which a function or a `const` cannot see.", span)
    with scope.watching() as reads:
        bound = [scope.value(value) for _, value in each.bindings]
        table = (
            scope.table(each.table)
            if each.table
            else common_table(scope, tables_of(scope, bound), span, [scope.target])
        )
        if covers(scope, (), table):
            raise EnvdiffError(f"There is just one line of `{table.name}` here, so there is nothing to go over.", span)
        order = order_keys(scope, each.order, each.descends)
        order_table = common_table(scope, most_downstream(scope, [table, *tables_of(scope, order)]), span)
        for key in order:
            require_within(scope, key, table, "The order")

        statements, result = returned(each.body, "an `each` or `for`", span)
        keeps = _keeps(statements, scope, table, each.order is not None)
        by_line = {each for each in keeps if covers(scope, (table,), each.table) and not covers(scope, (), each.table)}
        with scope.inner(
            enclosure=Enclosure.EACH if scope.in_script else scope.enclosure,
            current=(*scope.current, table),
            kept_by_line=scope.kept_by_line | by_line,
            within=frozenset(),
        ) as inner:
            bindings = [
                ast.Assignment(name.span, (ast.Reference(name.span, None, name),), value)
                for name, value in each.bindings
            ]
            body = inner.block((*bindings, *(each for each in statements if not isinstance(each, ast.Keep))))
            value = inner.several(result)
            for kept in keeps:
                if inner.variables[kept.table, kept.key] != kept:
                    raise EnvdiffError(f"`{kept}` is kept from line to line, so it must stay a {kept.type}.", span)
            results = _unpacked(value, inner, body)
    scope.run.reads |= reads
    target = common_table(scope, most_downstream(scope, [table, *value.tables]), result.span, [scope.target])
    return tree.Each(
        span,
        value.type,
        tables=most_downstream(scope, [target]),
        table=table,
        order=order,
        descends=each.descends,
        order_table=order_table,
        keeps=keeps,
        body=tuple(body),
        results=results,
        target=target,
        reads=frozenset({*reads, table}),
    )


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
