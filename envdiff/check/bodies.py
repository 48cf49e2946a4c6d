"""Checks functions, and what all bodies that end in `return` share."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.scope import Enclosure, Scope, checks
from envdiff.syntax import ast
from envdiff.syntax.unsupported import refuse_if_unsupported
from envdiff.tables.schema import SCALAR, Variable

_TYPES = {str(type_): type_ for type_ in Type}
_MODIFIERS = ("const", "autodiff", "pure")


def type_named(name: ast.Name) -> Type:
    if name.key not in _TYPES:
        refuse_if_unsupported(name.text, name.span)
        message = f"There is no type `{name.text}`.{suggest(name.text, _TYPES)} The types are {', '.join(_TYPES)}."
        raise EnvdiffError(message, name.span)
    return _TYPES[name.key]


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
    name = function.name
    for word in function.modifiers:
        if word.text == "process":
            raise EnvdiffError(f"A process takes no other word: write `def process {name.text}(…)`.", word.span)
        if word.text not in _MODIFIERS:
            refuse_if_unsupported(word.text, word.span)
            raise EnvdiffError(f"Write `def [const] [autodiff] pure {name.text}(…)`.", word.span)
    claim_function(scope, name)
    modifiers = frozenset(word.text for word in function.modifiers) - {"pure"}
    scope.schema.functions[name.key] = checked_function(scope, name, modifiers, function.parameters, function.body)
    return []


def claim_function(scope: Scope, name: ast.Name) -> None:
    scope.require_script("A function", name.span, "loop")
    if ("function", name.key) in scope.run.defined:
        raise EnvdiffError(f"The function `{name.text}` is already defined.", name.span)
    scope.run.defined.add(("function", name.key))


def checked_function(
    scope: Scope, name: ast.Name, modifiers: frozenset[str], fields: Sequence[ast.Field], statements: ast.Block
) -> tree.UserFunction:
    run, constants = scope.run, ChainMap({}, scope.schema.constants)
    operations, run.deepest = run.operations, run.depth
    with scope.inner(variables=constants, enclosure=Enclosure.FUNCTION, needs=modifiers, within=frozenset()) as inner:
        parameters = tuple(inner.define(SCALAR, each.name.text, type_named(each.type)) for each in fields)
        if len({each.key for each in parameters}) < len(parameters):
            raise EnvdiffError("Two parameters have the same name.", name.span)
        results: list[Variable] = []
        body = _function_body(statements, inner, results, name)
    depth, operations = run.deepest - run.depth, run.operations - operations
    return tree.UserFunction(name.text, modifiers, parameters, body, tuple(results), depth, operations)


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
