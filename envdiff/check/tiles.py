"""Checks `show`, and the bare expressions of a session."""

from __future__ import annotations

import re
from collections.abc import Sequence

from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.base.tiles import Area
from envdiff.base.values import CALENDAR_TYPES, Type
from envdiff.check import tree
from envdiff.check.aggregates import plain_aggregate
from envdiff.check.homes import covers, home, require_within, tables_of
from envdiff.check.names import read
from envdiff.check.scope import Place, Scope, checks, constant
from envdiff.check.tables import grouping
from envdiff.syntax import ast
from envdiff.syntax.unsupported import refuse_if_unsupported
from envdiff.tables.schema import SCALAR, Table

TILE_KINDS = (
    "table", "scalar", "summary", "label", "markdown", "assert",
    "linechart", "plot", "scatter", "barchart", "histogram",
)  # fmt: skip
_ONE_ITEM = {"scalar": None, "markdown": Type.TEXT, "assert": Type.BOOLEAN, "histogram": Type.NUMBER}
_CHARTS = ("linechart", "plot", "scatter", "barchart")


@checks(ast.Show)
def _show(show: ast.Show, scope: Scope) -> list[tree.Statement]:
    kind, span = show.kind.key, show.span.to(show.title.span)
    scope.require_script("`show`", span)
    if kind not in TILE_KINDS:
        refuse_if_unsupported(kind, show.kind.span)
        message = (
            f"There is no tile `{show.kind.text}`.{suggest(kind, TILE_KINDS)} The tiles are {', '.join(TILE_KINDS)}."
        )
        raise EnvdiffError(message, show.kind.span)
    if kind == "label" and show.items:
        raise EnvdiffError("A label shows its title and nothing else.", show.items[0].value.span)
    if kind != "label" and not show.items:
        raise EnvdiffError(f"`show {kind}` needs `with`, then what to show.", span)

    title = scope.scalar(show.title, Type.TEXT, "A title")
    with scope.watching() as reads:
        items = check_items(scope, show.items)
    keys = [key for each in show.group_by for key in scope.keys(each)]
    before: list[tree.Statement] = []
    if keys:
        table = Table("the groups")
        sources = [table for table in scope.schema.tables.values() if table in reads or _aggregates(items, table)]
        form = grouping(scope, table, keys, None, sources)._replace(links=())
        table.key = form.columns
        scope.schema.links = scope.schema.links.with_table(table).with_link(form.source, table)
        before.append(tree.Make(span, table, form))
    else:
        tables = tables_of(scope, (item.value for item in items))
        newcomers = (item.value.span for item in items if set(item.value.tables) & set(tables[1:]))
        table = home(scope, tables, next(newcomers, span))
    inside = scope.into(table)
    items = [item._replace(value=_grouped(inside, item.value, keys)) for item in check_items(inside, show.items)]
    order = tuple((_grouped(inside, key, keys), down) for each, down in show.order_by for key in inside.keys(each))
    for key, _ in order:
        require_within(scope, key, table, "This tile's order")
    if kind in _CHARTS:
        items = _with_axis(scope, kind, items, table, keys)
    _require_shape(kind, items, table, span)
    limit = scope.scalar(show.limit, Type.NUMBER, "The limit") if show.limit else None
    tile = tree.Show(span, kind, title, table, tuple(items), _area(show.words), show.style, order, limit)
    if not keys:
        return [tile]
    scope.schema.links = scope.schema.links.without_table(table)
    return [*before, tile, tree.Drop(span, table)]


def _aggregates(items: Sequence[tree.Item], table: Table) -> bool:
    return any(isinstance(item.value, tree.Aggregate) and item.value.source is table for item in items)


def check_items(scope: Scope, items: Sequence[ast.Item]) -> list[tree.Item]:
    checked = []
    for item in items:
        if isinstance(item.value, ast.AllLines):
            checked += _all_columns(scope, scope.table(item.value.table), item.value.span)
            continue
        value = scope.value(item.value)
        label = scope.scalar(item.label, Type.TEXT, "A label") if item.label else _header(value)
        checked.append(tree.Item(label, value, item.style))
    return checked


def _header(value: tree.Expression) -> tree.Expression:
    """A column's name as first spelled, or else the expression's text."""
    plain, text = value.value if isinstance(value, tree.Spread) else value, " ".join(value.span.text.split())
    if isinstance(plain, tree.Read):
        text = text.rpartition(".")[2] if plain.variable.key.startswith("#") else plain.variable.name
    return constant(value.span, Type.TEXT, text)


def _all_columns(scope: Scope, table: Table, span: Span) -> list[tree.Item]:
    return [
        tree.Item(constant(span, Type.TEXT, name), read(scope, column, span), {})
        for name, column in scope.schema.listed_columns(table).items()
    ]


def _grouped(scope: Scope, value: tree.Expression, keys: Sequence[tree.Expression]) -> tree.Expression:
    """Under `group by`, what is not aggregated must be the same on all lines of a group."""
    if not keys or all(covers(scope, (scope.target,), table) for table in value.tables):
        return value
    source = home(scope, tables_of(scope, [value, *keys]), value.span, scope.schema.links.parents)
    return plain_aggregate(scope, "same", value, source, scope.target)


def _with_axis(
    scope: Scope, kind: str, items: list[tree.Item], table: Table, keys: Sequence[tree.Expression]
) -> list[tree.Item]:
    """A chart's first item is its axis. But dates, names or groups take that place, and so does a lone series' key."""
    first = items[0].value
    if kind in ("plot", "scatter") or first.type is not Type.NUMBER or table is SCALAR:
        return items
    calendar = [each for each in scope.schema.calendar if kind == "linechart" and covers(scope, (table,), each)]
    key = (calendar[0] if calendar else table).key[0]
    if key.type is Type.NUMBER:
        is_better = bool(keys) and first.span.text.lower() not in (each.span.text.lower() for each in keys)
    else:
        is_better = kind == "barchart" or key.type in CALENDAR_TYPES
    if len(items) > 1 and not is_better:
        return items
    named = {column: name for name, column in scope.schema.listed_columns(key.table).items()}
    label = _header(keys[0]) if keys else constant(first.span, Type.TEXT, named.get(key, key.table.name))
    return [tree.Item(label, read(scope, key, first.span), {}), *items]


def _require_shape(kind: str, items: Sequence[tree.Item], table: Table, span: Span) -> None:
    if kind in _ONE_ITEM and len(items) > 1:
        raise EnvdiffError(f"`show {kind}` takes one item.", items[1].value.span)
    if kind in ("scalar", "summary", "markdown") and table is not SCALAR:
        message = f"`show {kind}` takes scalars, but this is a vector over `{table.name}`."
        raise EnvdiffError(f"{message} Aggregate it, or use `show table`.", span)
    if kind in _CHARTS and len(items) < 2:
        raise EnvdiffError(f"`show {kind}` takes what goes along the axis, then at least one series.", span)
    if kind in _CHARTS and kind != "barchart" and items[0].value.type not in (Type.NUMBER, *CALENDAR_TYPES):
        message = f"The x axis of `show {kind}` is a number or a date, not a {items[0].value.type}."
        raise EnvdiffError(f"{message} Give one first, or use `show barchart`.", items[0].value.span)
    expected = Type.NUMBER if kind in _CHARTS else _ONE_ITEM.get(kind)
    for item in items[kind in _CHARTS :]:
        if expected and item.value.type is not expected:
            raise EnvdiffError(f"`show {kind}` takes a {expected} here, not a {item.value.type}.", item.value.span)


def _area(words: Sequence[ast.Name]) -> Area | None:
    area = None
    for word in words:
        corners = re.fullmatch(r"([a-z])([1-9]\d{0,2})(?:([a-z])([1-9]\d{0,2}))?", word.key)
        if not corners or area:
            refuse_if_unsupported(word.text, word.span)
            raise EnvdiffError("After the title comes the tile's place, such as `a1d3`, a style, or `with`.", word.span)
        columns = sorted(ord(letter) - ord("a") + 1 for letter in (corners[1], corners[3] or corners[1]))
        rows = sorted(int(row) for row in (corners[2], corners[4] or corners[2]))
        area = Area(columns[0], rows[0], columns[1], rows[1])
    return area


@checks(ast.Bare)
def _bare(bare: ast.Bare, scope: Scope) -> list[tree.Statement]:
    value, span = bare.value, bare.span
    if not scope.run.is_interactive or scope.place is not Place.SCRIPT:
        if isinstance(value, ast.Reference) and not value.table:
            refuse_if_unsupported(value.name.text, span)
        raise EnvdiffError("This value goes nowhere. Assign it (`x = …`), `return` it or `show` it.", value.span)
    title = constant(span, Type.TEXT, "")
    if isinstance(value, ast.Reference) and not value.table and (SCALAR, value.name.key) not in scope.variables:
        is_table = value.name.key in scope.schema.tables
        value = ast.AllLines(span, value.name) if is_table else value
    items = check_items(scope, [ast.Item(value, None, {})])
    table = scope.table(value.table) if isinstance(value, ast.AllLines) else home(scope, items[0].value.tables, span)
    if not isinstance(value, ast.AllLines) and table is not SCALAR:
        shown = items[0].value.variable if isinstance(items[0].value, tree.Read) else None
        keys = [
            item
            for item in _all_columns(scope, table, span)
            if isinstance(item.value, tree.Read) and item.value.variable in table.key and item.value.variable != shown
        ]
        items = keys + items
    kind = "scalar" if table is SCALAR and not isinstance(value, ast.AllLines) else "table"
    return [tree.Show(span, kind, title, table, tuple(items))]
