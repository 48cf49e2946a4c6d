"""Checks literals, operators, conditions and calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.base.values import PIECEWISE_TYPES, Type
from envdiff.check import tree
from envdiff.check.aggregates import check_aggregate, is_aggregate
from envdiff.check.applications import apply as apply
from envdiff.check.applications import promoted
from envdiff.check.names import spread
from envdiff.check.relations import require_within, tables_of
from envdiff.check.scope import Enclosure, Scope, checks, constant
from envdiff.library import FUNCTIONS
from envdiff.syntax import ast
from envdiff.syntax.unsupported import refuse_if_unsupported
from envdiff.tables.aggregators import AGGREGATORS
from envdiff.tables.schema import SCALAR, variable

_LITERAL_TYPES = {float: Type.NUMBER, bool: Type.BOOLEAN, str: Type.TEXT}
# Calls that are about their arguments' meaning, not just their values. Each check registers here, in lower case.
SPECIAL_CALLS: dict[str, Callable[[ast.Call, Scope], tree.Expression]] = {}


@checks(ast.Literal)
def _literal(literal: ast.Literal, scope: Scope) -> tree.Expression:
    return constant(literal.span, _LITERAL_TYPES[type(literal.value)], literal.value)


@checks(ast.Interpolation)
def _interpolation(text: ast.Interpolation, scope: Scope) -> tree.Expression:
    parts = []
    for part, pattern in text.parts:
        arguments = [scope.value(part)] + ([] if pattern is None else [constant(part.span, Type.TEXT, pattern)])
        parts.append(
            arguments[0]
            if isinstance(part, ast.Literal) and part.span is text.span
            else apply(scope, "text", arguments, part.span)
        )
    return apply(scope, "concat", parts, text.span)


@checks(ast.Unary)
def _unary(unary: ast.Unary, scope: Scope) -> tree.Expression:
    match unary:
        case ast.Unary(operator=ast.Name(text="-"), operand=ast.Literal(value=float(number))):
            return constant(unary.span, Type.NUMBER, -number)
    return apply(scope, unary.operator.text, [scope.value(unary.operand)], unary.span)


@checks(ast.Chain)
def _chain(chain: ast.Chain, scope: Scope) -> tree.Expression:
    if chain.rest[0][0].text in ("and", "or"):
        operands = [chain.first, *(operand for _, operand in chain.rest)]
        word = chain.rest[0][0].text
        return logical(
            scope, word, [scope.value(each, Type.BOOLEAN, f"Each side of `{word}`") for each in operands], chain.span
        )
    first = last = scope.value(chain.first)
    steps = []
    for operator, operand in chain.rest:
        span = chain.span if operand is chain.rest[-1][1] else chain.span.to(operand.span)
        last = apply(
            scope, operator.text, [tree.Previous(last.span, last.type, last.tables), scope.value(operand)], span
        )
        steps.append(last)
    return tree.Chain(chain.span, last.type, last.tables, first, tuple(steps))


def logical(scope: Scope, word: str, operands: Sequence[tree.Expression], span: Span) -> tree.Expression:
    """`a or b` is `if a then true else b`, so a fault in `b` counts only where `b` is needed."""
    deciders = [each if word == "or" else apply(scope, "not", [each], each.span) for each in operands[:-1]]
    return cases(scope, [(each, constant(span, Type.BOOLEAN, word == "or")) for each in deciders], operands[-1], span)


def cases(
    scope: Scope,
    pairs: Sequence[tuple[tree.Expression, tree.Expression]],
    otherwise: tree.Expression | None,
    span: Span,
) -> tree.Expression:
    if not pairs and otherwise:
        return otherwise
    for wanted in {*PIECEWISE_TYPES} & {value.type for value in (*(value for _, value in pairs), otherwise) if value}:
        pairs = [(condition, promoted(scope, value, wanted)) for condition, value in pairs]
        otherwise = otherwise and promoted(scope, otherwise, wanted)
    type_ = pairs[0][1].type
    for value in [*(value for _, value in pairs), otherwise]:
        if value and value.type is not type_:
            raise EnvdiffError(f"This branch gives a {value.type}, but the first one gives a {type_}.", value.span)
    tables = tables_of(scope, [*(each for pair in pairs for each in pair), otherwise])
    return tree.Cases(span, type_, tables, tuple(pairs), otherwise)


@checks(ast.Conditional)
def _conditional(conditional: ast.Conditional, scope: Scope) -> tree.Expression:
    pairs = [(scope.value(test, Type.BOOLEAN, "A condition"), scope.value(value)) for test, value in conditional.cases]
    return cases(scope, pairs, scope.value(conditional.otherwise), conditional.span)


@checks(ast.Match)
def _match(match: ast.Match, scope: Scope) -> tree.Expression:
    value, span = scope.value(match.subject), match.subject.span
    name = variable(SCALAR, f"#subject{span.start}", value.type)
    subject = tree.Read(span, value.type, value.tables, name)
    pairs, otherwise = [], None
    for pattern, result in match.arms:
        if otherwise:
            raise EnvdiffError("This case can never match: `..` above takes everything.", pattern.span)
        limits_ = {">=": pattern.low, "<=": pattern.high} if isinstance(pattern, ast.Range) else {"==": pattern}
        tests = [
            apply(scope, symbol, [subject, scope.scalar(limit, subject.type, "A pattern")], pattern.span)
            for symbol, limit in limits_.items()
            if limit
        ]
        if tests:
            pairs.append((logical(scope, "and", tests, pattern.span), scope.value(result)))
        else:
            otherwise = scope.value(result)
    chosen = cases(scope, pairs, otherwise, span)
    return chosen._replace(subject=(name, value)) if pairs and isinstance(chosen, tree.Cases) else chosen


@checks(ast.Into)
def _into(into: ast.Into, scope: Scope) -> tree.Expression:
    table = scope.table(into.table)
    value = scope.into(table, is_said=True).value(into.value)
    require_within(scope, value, table, f"`into {table.name}`")
    if isinstance(value, tree.Aggregate) and not (value.by or value.runs):
        # An aggregate of an unrelated table would quietly be its grand total.
        reaches = scope.schema.links.reaches
        if not scope.current and not reaches(value.source, table):
            require_within(scope, value._replace(tables=(value.source,)), table, f"`into {table.name}`")
    return spread(scope, value, table)


@checks(ast.Tuple)
def _tuple(group: ast.Tuple, scope: Scope) -> tree.Expression:
    items = []
    for item in group.items:
        if isinstance(item, ast.Option):
            raise EnvdiffError("Only the metrics after an `autodiff` block's loss have names.", item.span)
        items.append(scope.value(item))
    return tree.Several(group.span, items[0].type, tables_of(scope, items), tuple(items))


@checks(ast.AllLines)
def _all_lines(lines: ast.AllLines, scope: Scope) -> tree.Expression:
    raise EnvdiffError(f"`{lines.span.text}` goes in `count(…)`, or among the items of a `show table`.", lines.span)


@checks(ast.Call)
def _call(call: ast.Call, scope: Scope) -> tree.Expression:
    name = call.function
    if name.key not in scope.schema.functions and name.key in SPECIAL_CALLS:
        return SPECIAL_CALLS[name.key](call, scope)
    if (function := scope.schema.functions.get(name.key)) and function.process:
        return check_aggregate(call, scope, function)
    if name.key not in scope.schema.functions and is_aggregate(call):
        return check_aggregate(call, scope)
    if name.key not in scope.schema.functions and name.key not in FUNCTIONS:
        raise _unknown_function(name, scope)
    for qualifier in call.qualifiers:
        message = f"`{qualifier.name.text}` goes with aggregators, and `{name.text}` with these arguments is not one."
        raise EnvdiffError(message, qualifier.name.span)
    arguments = tuple(scope.value(argument) for argument in call.arguments)
    if name.key in scope.schema.functions:
        return _user_call(scope.schema.functions[name.key], arguments, call.span, scope)
    applied = apply(scope, name.key, arguments, call.span)
    if applied.function.is_random and "const" in scope.needs:
        raise EnvdiffError("A `const` cannot be random.", call.span)
    return applied


def _try_parse_number(call: ast.Call, scope: Scope) -> tree.Expression:
    if len(call.arguments) != 1 or call.qualifiers:
        raise EnvdiffError("This is written `isOk, value = tryParseNumber(text)`.", call.span)
    text, span = [scope.value(call.arguments[0], Type.TEXT, "What `tryParseNumber` takes")], call.span
    is_number, number = apply(scope, "isNumber", text, span), apply(scope, "parseNumber", text, span)
    value = cases(scope, [(is_number, number)], constant(span, Type.NUMBER, 0), span)
    return tree.Several(span, Type.BOOLEAN, value.tables, (is_number, value))


SPECIAL_CALLS["tryparsenumber"] = _try_parse_number


def _unknown_function(name: ast.Name, scope: Scope) -> EnvdiffError:
    if name.key in ("cross", "extend.range", "extend.ranvar"):
        return EnvdiffError(f"`{name.text}` makes a table: write `table T = {name.text}(…)`.", name.span)
    refuse_if_unsupported(name.text, name.span, is_called=True)
    names = [*(forms[0].name for forms in FUNCTIONS.values()), *(each.name for each in AGGREGATORS.values())]
    hint = suggest(name.text, names + [function.name for function in scope.schema.functions.values()])
    if scope.enclosure is Enclosure.FUNCTION and not hint:
        hint = " A function must be defined before it is used, so it cannot call itself."
    return EnvdiffError(f"There is no function `{name.text}`.{hint}", name.span)


def _user_call(
    function: tree.UserFunction, arguments: tuple[tree.Expression, ...], span: Span, scope: Scope
) -> tree.Expression:
    for modifier in scope.needs - function.modifiers:
        message = f"`{function.name}` cannot be called here unless it is declared with `def {modifier} pure`."
        raise EnvdiffError(message, span)
    if [argument.type for argument in arguments] != [parameter.type for parameter in function.parameters]:
        expected = ", ".join(f"{parameter.name}: {parameter.type}" for parameter in function.parameters)
        given = ", ".join(str(argument.type) for argument in arguments)
        raise EnvdiffError(f"`{function.name}` takes ({expected}), but it is given ({given}).", span)
    with scope.nested(span, function.depth):
        scope.run.operations += function.operations
    limits.require_call(function.operations, function.name, span)
    return tree.Call(span, function.results[0].type, tables_of(scope, arguments), function, arguments)
