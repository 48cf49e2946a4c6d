"""Checks the statements that make a table."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.aggregates import plain_aggregate
from envdiff.check.buckets import Buckets
from envdiff.check.linking import same_keys
from envdiff.check.names import read, spread
from envdiff.check.naming import claim, name_dimension, set_key
from envdiff.check.relations import common_table, tables_of
from envdiff.check.scope import Scope, checks
from envdiff.data.exchange.inputs import InputTable
from envdiff.syntax import ast
from envdiff.syntax.unsupported import refuse_if_unsupported
from envdiff.tables.schema import SCALAR, Table, Variable

_FORMS = "`with` and rows, `extend.range(…)`, `extend.ranvar(…)`, `by`, `cross(…)`, `columns(…)` or `where`"
LITERAL_FORMS: dict[str, Callable[[Scope, Table, ast.Head, ast.Call], tree.Rows]] = {}  # calls that give rows, by name


@checks(ast.TableDefinition)
def _table(definition: ast.TableDefinition, scope: Scope) -> list[tree.Statement]:
    head, span = definition.head, definition.head.name.span
    scope.require_script("A table's definition", span, "loop")
    table, links_before = Table(head.name.text), scope.schema.links
    given = take_input(scope, head.name)
    form: tree.Rows | tree.Range | tree.Grouping | tree.Subset | tree.Cross | tree.Given
    match definition.form:
        case _ if given:
            form = given_table(scope, table, given)
        case ast.Rows(rows):
            form = _rows(scope, table, rows)
        case ast.Enumeration([ast.Reference(table=ast.Name()) as labels]) if scope.value(labels).tables:
            texts = scope.value(labels, Type.TEXT, "A label")
            form = grouping(scope, table, [texts], head.dimension or ast.Name(span, "Label"))
        case ast.Enumeration(labels):
            name = head.dimension or ast.Name(span, "Label")
            form = _rows(scope, table, [(ast.Cell(label.span, label, name),) for label in labels])
        case ast.Grouping(keys):
            parts = scope.keys(keys)
            parts = tuple(_as_dimension(scope, part) for part in parts) if len(parts) > 1 else parts
            form = grouping(scope, table, parts, head.dimension)
        case ast.Subset(condition):
            test = scope.value(condition, Type.BOOLEAN, "A filter")
            table.subset_of = _vector_table(scope, [test], "`where`")
            form = tree.Subset(table.subset_of, test)
        case ast.Call(function=ast.Name(key="extend.range"), arguments=[length], qualifiers=()):
            count = scope.value(length, Type.NUMBER, "The number of lines")
            table.has_fixed_size = isinstance(count, tree.Constant) or (isinstance(count, tree.Read) and count.is_const)
            form = tree.Range(
                common_table(scope, count.tables, count.span), count, scope.define(table, "N", Type.NUMBER)
            )
        case ast.Call(function=ast.Name(key="extend.ranvar")) as call:
            buckets = Buckets(scope, call)
            form = tree.Range(buckets.parent, buckets.count, scope.define(table, "#bucket", Type.NUMBER))
            return [*made(scope, table, head, form), *buckets.columns(table, form.column)]
        case ast.Call(function=ast.Name(key="cross"), arguments=sides, qualifiers=()):
            table.sides = _sides(scope, sides, definition.form.span)
            form = tree.Cross()
        case ast.Call(function=ast.Name(key=key)) as call if key in LITERAL_FORMS:
            form = LITERAL_FORMS[key](scope, table, head, call)
        case other:
            assert not isinstance(other, ast.Rows | ast.Enumeration | ast.Grouping | ast.Subset)
            if isinstance(other, ast.Call):
                refuse_if_unsupported(other.function.text, other.function.span, is_called=True)
            raise EnvdiffError(f"envdiff makes a table from {_FORMS}.", other.span)
    statements = made(scope, table, head, form)
    if isinstance(definition.form, ast.Enumeration) and not head.dimension and isinstance(form, tree.Rows):
        table.key = form.columns
    if isinstance(definition.form, ast.Grouping) and definition.form.picker and isinstance(form, tree.Grouping):
        statements += _copied_columns(scope, table, form, definition.form.picker)
    exempt = (
        [key.variable for key in form.keys if isinstance(key, tree.Read)] if isinstance(form, tree.Grouping) else []
    )
    return statements + same_keys(scope, table, links_before, span, exempt if len(exempt) == 1 else [])


def _copied_columns(scope: Scope, table: Table, form: tree.Grouping, picker: ast.Name) -> list[tree.Statement]:
    span, keys = picker.span.to(form.keys[-1].span), {column.name.lower() for column in form.columns}
    keys |= {name for name, owner in scope.schema.dimensions.items() if scope.schema.links.reaches(table, owner)}
    listed = scope.schema.listed_columns(form.source)
    copied = {name: each for name, each in listed.items() if name.lower() not in keys}
    values = {"#picked": form.keys[0]._replace(span=span)} | {
        name: read(scope, each, span) for name, each in copied.items()
    }
    return [
        tree.Assign(
            span,
            (scope.define(table, name, value.type),),
            plain_aggregate(scope, picker.key, value, form.source, table),
        )
        for name, value in values.items()
    ]


def made(scope: Scope, table: Table, head: ast.Head, form: tree.Form) -> list[tree.Statement]:
    """Enters the table, its key and its links into the schema."""
    statements = claim(scope, head.name, table, form)
    set_key(scope, table, head.dimension, form)
    if head.dimension:
        name_dimension(scope, head.dimension, table)
    largest = float(head.largest.value) if head.largest else None
    return [tree.Make(head.name.span, table, form, largest), *statements]


def take_input(scope: Scope, name: ast.Name) -> InputTable | None:
    given = scope.run.inputs.get(name.key)
    if not isinstance(given, InputTable):
        return None
    del scope.run.inputs[name.key]
    return given


def given_table(scope: Scope, table: Table, given: InputTable) -> tree.Given:
    scope.schema.unusable |= {(table, name.lower()): problem for name, problem in given.problems.items()}
    columns = {scope.define(table, name, column.type): column for name, column in given.columns.items()}
    return tree.Given(given.size, columns)


def _vector_table(scope: Scope, values: Sequence[tree.Expression], what: str, fallbacks: Sequence[Table] = ()) -> Table:
    table = common_table(scope, tables_of(scope, values), values[0].span, fallbacks)
    if table is SCALAR:
        raise EnvdiffError(f"{what} needs a column of a table, not a scalar.", values[0].span)
    return table


def _as_dimension(scope: Scope, key: tree.Expression) -> tree.Expression:
    """A column named as a dimension upstream is that dimension, so the groups are linked to its table too."""
    if not isinstance(key, tree.Read) or key.variable.table is SCALAR:
        return key
    owner = scope.schema.dimensions.get(key.variable.key)
    if owner is None or len(owner.key) > 1 or not scope.schema.links.reaches(key.variable.table, owner):
        return key
    return spread(scope, read(scope, owner.key[0], key.span), key.variable.table)


def grouping(
    scope: Scope,
    table: Table,
    keys: Sequence[tree.Expression],
    dimension: ast.Name | None,
    fallbacks: Sequence[Table] = (),
) -> tree.Grouping:
    source = _vector_table(scope, keys, "`by`", fallbacks)
    columns: list[Variable] = []
    links = {}
    for number, key in enumerate(keys):
        plain = key.value if isinstance(key, tree.Spread) else key
        column = plain.variable if isinstance(plain, tree.Read) else None
        if dimension and len(keys) == 1:
            columns.append(scope.define(table, dimension.text, key.type))
        elif column and not column.key.startswith("#") and column.name not in (each.name for each in columns):
            columns.append(Variable(table, f"#key{number}", key.type, column.name))
            scope.variables[table, column.key] = columns[-1]  # readable under the name of the column that it came from
        else:
            columns.append(Variable(table, f"#key{number}", key.type, f"Key{number + 1}"))
        if column and column.table.key == (column,):
            links[column.table] = columns[-1]
    return tree.Grouping(
        source, tuple(keys), tuple(columns), tuple(each for each in links.items() if each[0] is not source)
    )


def _rows(scope: Scope, table: Table, rows: Sequence[Sequence[ast.Cell]]) -> tree.Rows:
    names: list[ast.Name] = []
    for cell in rows[0]:
        name = cell.name or (cell.value.name if isinstance(cell.value, ast.Reference) else None)
        if name is None:
            raise EnvdiffError("The first row names the columns: `[| as X |]`, or `[| 1 as X |]`.", cell.span)
        if name.key in (each.key for each in names):
            raise EnvdiffError(f"There are two columns named `{name.text}`.", name.span)
        names.append(name)
    checked: list[tuple[Table, tuple[tree.Expression, ...]]] = []
    for row in rows[1:] if all(cell.value is None for cell in rows[0]) else rows:
        if len(row) != len(names):
            message = f"This row has {len(row)} value(s), but the table has {len(names)} column(s)."
            raise EnvdiffError(message, row[0].span.to(row[-1].span))
        values = []
        for number, cell in enumerate(row):
            if cell.value is None or (cell.name and cell.name.key != names[number].key):
                raise EnvdiffError(f"A value for the column `{names[number].text}` is expected here.", cell.span)
            type_ = checked[0][1][number].type if checked else None
            values.append(scope.value(cell.value, type_, f"Like the first, this value of `{names[number].text}`"))
        checked.append((common_table(scope, tables_of(scope, values), row[0].span), tuple(values)))
    if not checked:
        raise EnvdiffError("A table needs a row of values, to tell its columns' types.", rows[0][0].span)
    table.has_fixed_size = all(source is SCALAR for source, _ in checked)
    columns = [scope.define(table, name.text, value.type) for name, value in zip(names, checked[0][1], strict=True)]
    return tree.Rows(tuple(columns), tuple(checked))


def _sides(scope: Scope, arguments: Sequence[ast.Expression], span: Span) -> tuple[Table, ...]:
    sides = [scope.table(each.name) for each in arguments if isinstance(each, ast.Reference) and not each.table]
    if len(arguments) != 2 or len(sides) != 2 or SCALAR in sides:
        raise EnvdiffError("`cross` takes the names of two tables.", span)
    reaches = scope.schema.links.reaches
    for first, second in itertools.product(sides[0].factors, sides[1].factors):
        if reaches(first, second) or reaches(second, first):
            raise EnvdiffError(
                f"`{first.name}` and `{second.name}` are one table or are linked, so a pair would give one of them "
                "two lines. Cross a copy instead: `table B = with [| A.X as X |]`.",
                span,
            )
    return tuple(sides)
