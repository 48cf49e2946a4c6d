"""Checks assignments, and the statements that repeat, choose or filter others."""

from __future__ import annotations

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Column, Type, zero
from envdiff.check import tree
from envdiff.check.names import read
from envdiff.check.relations import common_table, require_within
from envdiff.check.scope import Scope, checks
from envdiff.data.exchange.inputs import converted
from envdiff.syntax import ast
from envdiff.syntax.unsupported import TUPLES
from envdiff.tables.schema import SCALAR, Table, Variable


@checks(ast.Assignment)
def _assignment(assignment: ast.Assignment, scope: Scope) -> list[tree.Statement]:
    span, table = assignment.span, scope.table(assignment.targets[0].table)
    for target in assignment.targets[1:]:
        if scope.table(target.table) is not table:
            raise EnvdiffError(f"All that one line assigns must be in one table, here `{table.name}`.", target.span)
    if assignment.is_const:
        scope.require_script("A `const`", span, "loop", "where")
        if table is not SCALAR:
            raise EnvdiffError("A `const` is a scalar, not a column.", assignment.targets[0].span)
    if assignment.where is not None:
        return _where(assignment, assignment.where, table, scope)

    with scope.watching() as reads:
        value = scope._replace(target=table, needs=scope.needs | ({"const"} if assignment.is_const else set())).several(
            assignment.value
        )
    scope.run.reads |= reads
    types = tree.types_of(value)
    if len(types) > len(assignment.targets) == 1:
        raise TUPLES.refusal(value.span)
    if len(types) != len(assignment.targets):
        raise EnvdiffError(f"This gives {len(types)} value(s), for {len(assignment.targets)} name(s).", value.span)
    require_within(scope, value, table, f"`{assignment.targets[0].span.text}`")

    variables, after = [], []
    for target, type_ in zip(assignment.targets, types, strict=True):
        variable, follow_up = define_target(scope, table, target, type_, assignment.is_const)
        variables.append(variable)
        after += follow_up
        if not scope.in_script:
            scope.run.reads_of[variable] = frozenset(reads)
            if variable not in scope.kept_by_line:
                scope.run.computed_for[variable] = scope.current
        elif variable in scope.schema.fitted and "where" not in scope.within and not _is_read(variable, value):
            scope.schema.fitted.remove(variable)
    if len(variables) == 1 and after and isinstance(after[0], tree.Assign):
        return after  # an input stands in, so the script's own value is not even computed
    return [tree.Assign(span, tuple(variables), value), *after]


def _is_read(variable: Variable, node: object) -> bool:
    is_itself = isinstance(node, tree.Read | tree.Lookup) and node.variable == variable
    return is_itself or any(_is_read(variable, part) for part in tree.parts_of(node))


def define_target(
    scope: Scope, table: Table, target: ast.Reference, type_: Type, is_const: bool
) -> tuple[Variable, list[tree.Statement]]:
    """Defines the variable. Also gives what must run after it is assigned."""
    name, span, schema, run = target.name, target.span, scope.schema, scope.run
    earlier = scope.variables.get((table, name.key))
    if not scope.in_script:
        if scope.is_constant(earlier):
            raise EnvdiffError(f"`{earlier}` is a `const`, so it cannot be assigned.", span)
        run.vanished[span.text.lower()] = span
        return scope.define(table, name.text, type_), []

    given = run.inputs.get(name.key) if table is SCALAR else None
    dimension = schema.dimensions.get(name.key)
    if dimension and table is SCALAR:
        raise EnvdiffError(f"`{name.text}` is the dimension of `{dimension.name}`, so it cannot be assigned.", span)
    if scope.is_constant(earlier) and (earlier in run.defined or not is_const):
        raise EnvdiffError(f"`{earlier}` is a `const`, so it cannot be assigned again.", span)
    if earlier and earlier.type is not type_ and scope.within and given is None:
        raise EnvdiffError(f"`{earlier}` is a {earlier.type}, and cannot become a {type_} inside this block.", span)
    if dimension and len(dimension.key) == 1 and schema.links.reaches(table, dimension):
        if dimension.key[0].type is not type_:
            raise EnvdiffError(f"`{span.text}` is the dimension of `{dimension.name}`. Choose another name.", span)
        # The table's own keys must stay, to be compared with.
        variable = (
            Variable(table, "#same", type_, name.text) if dimension is table else scope.define(table, name.text, type_)
        )
        return variable, [tree.SameKeys(span, table, read(scope, variable, span), dimension.key[0])]

    variable = scope.define(table, name.text, type_)
    schema.unusable.pop((table, name.key), None)
    if is_const:
        schema.constants[table, name.key] = variable
        run.defined.add(variable)
    if not isinstance(given, Column):
        return variable, []
    del run.inputs[name.key]
    column = converted(given, type_, f"The input `{name.text}`", span)
    return variable, [tree.Assign(span, (variable,), tree.Constant(span, type_, (), column))]


def _where(assignment: ast.Assignment, condition: ast.Expression, table: Table, scope: Scope) -> list[tree.Statement]:
    plain, span = assignment._replace(where=None), assignment.span
    if scope.in_script:
        return [filtered(scope, scope.into(table).value(condition, Type.BOOLEAN, "A filter"), (plain,), span, table)]
    test = scope.into(table).value(condition, Type.BOOLEAN, "A filter")
    require_within(scope, test, table, "The column assigned")
    earlier = dict(scope.variables)
    [statement] = _assignment(plain, scope)
    assert isinstance(statement, tree.Assign)
    zeros = [
        tree.Assign(span, (each,), tree.Constant(span, each.type, (), zero(each.type)))
        for each in statement.targets
        if earlier.get((table, each.key)) != each
    ]
    return [*zeros, tree.Branch(span, test, (statement,), (), statement.targets)]


def filtered(
    scope: Scope, condition: tree.Expression, body: ast.Block | None, span: Span, fallback: Table = SCALAR
) -> tree.Filter:
    table = common_table(scope, condition.tables, condition.span, [fallback])
    calendar = scope.schema.calendar
    periods = calendar[1:] if table in calendar[:1] else ()
    if body is None:
        return tree.Filter(span, table, condition, periods, None)
    before = scope.schema.links
    statements = scope._replace(within=scope.within | {"where"}).block(body)
    links = scope.schema.links
    lasting = [each for each in statements if isinstance(each, tree.Filter) and each.body is None]
    hiding = [table, *periods, *(hidden for each in lasting for hidden in (each.table, *each.periods))]
    to_drop = [
        (child, parent)
        for child, parents in (links.parents.items() if links is not before else ())
        for parent in parents
        if (child in before.parents or child.sides)  # any other new table is made of kept lines only
        and parent not in before.parents.get(child, child.sides)
        and any(links.reaches(child, each) for each in hiding)
    ]
    for child, parent in to_drop:
        scope.run.ended_links[child, parent] = span
        scope.schema.links = scope.schema.links.without_link(child, parent)
    return tree.Filter(span, table, condition, periods, tuple(statements), tuple(to_drop))


@checks(ast.Filter)
def _filter(where: ast.Filter, scope: Scope) -> list[tree.Statement]:
    if not scope.in_script:
        message = f"`where` cannot be inside {scope.enclosure.value}. Put it around, or use `when` or `if`."
        raise EnvdiffError(message, where.span)
    if where.body is None:
        scope.require_script("`keep where`", where.span, "loop")
    return [filtered(scope, scope.value(where.condition, Type.BOOLEAN, "A filter"), where.body, where.span)]


@checks(ast.Loop)
def _loop(loop: ast.Loop, scope: Scope) -> list[tree.Statement]:
    span = loop.turns.span
    ends = (
        [loop.turns.low, loop.turns.high] if isinstance(loop.turns, ast.Range) else [ast.Literal(span, 1.0), loop.turns]
    )
    if ends[0] is None or ends[1] is None:
        raise EnvdiffError("A loop needs both ends, as in `loop i in 1 .. n`.", span)
    first, last = (scope.scalar(end, Type.NUMBER, "A loop's count") for end in ends if end)
    if loop.counter:
        target = ast.Reference(loop.counter.span, None, loop.counter)
        counter = define_target(scope, SCALAR, target, Type.NUMBER, False)[0]
    operations = scope.run.operations
    before = dict(scope.variables) if not scope.in_script else {}  # the script's are checked as assigned
    body = scope._replace(within=scope.within | {"loop"}).block(loop.body)
    for key, variable in before.items():
        if scope.variables[key] != variable:
            raise EnvdiffError(f"`{variable}` is a {variable.type}, and must stay one in this loop.", span)
    uncounted = per_turn = scope.run.operations - operations
    if isinstance(first, tree.Constant) and isinstance(last, tree.Constant):
        turns, uncounted = float(last.value.values - first.value.values) + 1, 0
        limits.require_loop(turns, turns * per_turn, span)
        scope.run.operations += per_turn * max(turns - 1, 0)
    return [tree.Repeat(span, counter if loop.counter else None, first, last, tuple(body), uncounted)]


@checks(ast.ListLoop)
def _loop_over_a_list(loop: ast.ListLoop, scope: Scope) -> list[tree.Statement]:
    """It is a counted loop whose first statement picks a value. The values are those from before the loop."""
    span = loop.name.span

    def hidden(word: str, place: Span) -> ast.Reference:
        return ast.Reference(place, None, ast.Name(place, f"#{word} of {span.start}"))

    turn, items = hidden("turn", span), [hidden(f"item {n}", value.span) for n, value in enumerate(loop.values)]
    for value in loop.values:
        scope.scalar(value, None, "Each value of a loop")
    held = [ast.Assignment(span, (item,), value) for item, value in zip(items, loop.values, strict=True)]
    tests = [ast.Chain(span, turn, ((ast.Name(span, "=="), ast.Literal(span, n + 1.0)),)) for n in range(len(items))]
    picked = ast.Conditional(span, tuple(zip(tests, items, strict=True)), items[0])
    body = (ast.Assignment(span, (ast.Reference(span, None, loop.name),), picked), *loop.body)
    return scope.block((*held, ast.Loop(loop.span, turn.name, ast.Literal(span, float(len(items))), body)))


@checks(ast.Branch)
def check_branch(branch: ast.Branch, scope: Scope) -> list[tree.Statement]:
    if scope.in_script:
        message = "`if` is a statement only in functions and blocks. Here write `x = if … then … else …`, or `where`."
        raise EnvdiffError(message, branch.condition.span)
    condition = scope.scalar(branch.condition, Type.BOOLEAN, "The condition of an `if` statement")
    sides, assigned = [], []
    for body in (branch.then, branch.otherwise):
        local: dict[tuple[Table, str], Variable] = {}
        side = scope.layered(local)
        sides.append(tuple(side.block(body)))
        assigned.append(local)
    changed = []
    for key in assigned[0] | assigned[1]:
        first, second = (each.get(key) or scope.variables.get(key) for each in assigned)
        if first and second and first != second:
            what = "The result" if first.key.startswith("#") else f"`{first}`"
            raise EnvdiffError(f"{what} is a {first.type} in one branch and a {second.type} in the other.", branch.span)
        if first and second:
            changed.append(scope.define(key[0], first.name, first.type))
    return [tree.Branch(branch.span, condition, sides[0], sides[1], tuple(changed))]


@checks(ast.Keep)
def _misplaced_keep(keep: ast.Keep, scope: Scope) -> list[tree.Statement]:
    raise EnvdiffError("`keep name` goes at the top of an `each` or `for`. To filter, write `keep where`.", keep.span)


@checks(ast.Return)
def _misplaced_return(statement: ast.Return, scope: Scope) -> list[tree.Statement]:
    raise EnvdiffError("`return` goes last in a function, an `autodiff` block, an `each` or a `for`.", statement.span)


@checks(ast.Params)
def _misplaced_params(params: ast.Params, scope: Scope) -> list[tree.Statement]:
    raise EnvdiffError("`params` goes directly inside an `autodiff` block.", params.span)
