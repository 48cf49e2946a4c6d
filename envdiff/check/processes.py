"""Checks `def process`. It becomes two functions: one gives the first state, and the other takes a step."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import zero
from envdiff.check import tree
from envdiff.check.bodies import checked_function, claim_function
from envdiff.check.scope import Scope, checks
from envdiff.syntax import ast


@checks(ast.Process)
def _process(process: ast.Process, scope: Scope) -> list[tree.Statement]:
    name, span = process.name, process.name.span
    claim_function(scope, name)
    states = [statement for statement in process.body if isinstance(statement, ast.State)]
    kept = tuple(state.target for state in states)
    if not states:
        raise EnvdiffError("A process needs a state, as in `keep total = 0`. With none, write `def pure`.", span)

    starts = [ast.Assignment(state.span, (state.target,), state.start) for state in states]
    first_state: ast.Block = (*starts, ast.Return(span, ast.Tuple(span, kept)))
    start = checked_function(scope, name, frozenset(), process.settings, first_state)
    fields = [
        ast.Field(each.span, None, each.name, ast.Name(each.span, str(result.type)), False)
        for each, result in zip(kept, start.results, strict=True)
    ]
    body = _returning(tuple(statement for statement in process.body if not isinstance(statement, ast.State)), kept)
    step = checked_function(scope, name, frozenset(), (*process.parameters, *process.settings, *fields), body)
    result, *after = step.results
    for state, before, now in zip(states, start.results, after, strict=True):
        if before.type is not now.type:
            message = f"`{state.target.name.text}` is kept from line to line, so it must stay a {before.type}."
            raise EnvdiffError(message, state.target.span)

    default: tree.Expression = tree.Constant(span, result.type, (), zero(result.type))
    if process.default:
        function = checked_function(scope, name, frozenset(), (), (ast.Return(span, process.default),))
        default = tree.Call(process.default.span, result.type, (), function, ())
        if tree.types_of(default) != (result.type,):
            raise EnvdiffError(f"The default must be a {result.type}, like the result.", process.default.span)
    scope.schema.functions[name.key] = step._replace(process=tree.Process(len(process.parameters), start, default))
    return []


def _returning(body: ast.Block, kept: tuple[ast.Reference, ...]) -> ast.Block:
    """The body, with each `return` giving the state too."""

    def changed(statement: ast.Statement) -> ast.Statement:
        match statement:
            case ast.Return(span, value):
                return ast.Return(span, ast.Tuple(value.span, (value, *kept)))
            case ast.Branch(span, condition, then, otherwise):
                return ast.Branch(span, condition, _returning(then, kept), _returning(otherwise, kept))
        return statement

    return tuple(map(changed, body))


@checks(ast.State)
def _misplaced_state(state: ast.State, scope: Scope) -> list[tree.Statement]:
    message = (
        "`keep name = start` goes at the top of a `def process`. For an `each`, assign before it, and `keep name`."
    )
    raise EnvdiffError(message, state.span)
