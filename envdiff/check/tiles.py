"""Checks `show`, and the bare expressions of a session."""

from __future__ import annotations

import re
from collections.abc import Sequence

from envdiff.base.errors import EnvdiffError, Span, suggest
from envdiff.base.styles import style_mistakes
from envdiff.base.tiles import CHARTS, SERIES_CHARTS, Area
from envdiff.base.values import PIECEWISE_TYPES, Type
from envdiff.check import tree
from envdiff.check.charts import chart_items
from envdiff.check.items import all_columns, check_items, column_read, key_item
from envdiff.check.relations import common_table, require_within
from envdiff.check.scope import Scope, checks, constant
from envdiff.check.tile_lines import Lines, lines_of, on_lines, refuse_totals_across_slices
from envdiff.syntax import ast
from envdiff.syntax.unsupported import refuse_if_unsupported
from envdiff.tables.schema import SCALAR

TILE_KINDS = ("table", "scalar", "summary", "label", "markdown", "assert", *CHARTS)
_ONE_ITEM = {"scalar": None, "markdown": Type.TEXT, "assert": Type.BOOLEAN, "histogram": Type.NUMBER}
_OPTIONS = ("slices", "write")


@checks(ast.Show)
def _show(show: ast.Show, scope: Scope) -> list[tree.Statement]:
    kind, span = show.kind.key, show.span.to(show.title.span)
    scope.require_script("`show`", span)
    _require_kind(show, span)
    title, options = scope.scalar(show.title, Type.TEXT, "A title"), _options(show)
    takes_bands = kind in ("linechart", "plot", "scatter")

    # The items decide the tile's lines, and those in turn decide what the items' aggregates go into.
    drafts = check_items(scope, show.items, takes_bands)
    values = [value for item in drafts for value in (item.value, item.where) if value]
    lines = lines_of(scope, show, values, options.get("slices"))
    inside = scope.into(lines.table)
    items = [
        item._replace(
            value=on_lines(inside, item.value, lines), where=item.where and on_lines(inside, item.where, lines)
        )
        for item in check_items(inside, show.items, takes_bands)
    ]
    order = tuple((on_lines(inside, key, lines), down) for each, down in show.order_by for key in inside.keys(each))
    for key, _ in order:
        require_within(scope, key, lines.table, "This tile's order")
    if "slices" in options:
        refuse_totals_across_slices(scope, show, items, options["slices"])
    _require_shape(kind, items, lines, span)
    if kind in SERIES_CHARTS:
        items = chart_items(scope, kind, items, lines, span)
    items = _with_slice_keys(scope, kind, items, lines, span)

    limit = scope.scalar(show.limit, Type.NUMBER, "The limit") if show.limit else None
    path = _path(scope, options["write"], items) if "write" in options else None
    styles = [(show.span, show.style), *((item.value.span, item.style) for item in show.items)]
    warnings = tuple(f"line {place.line}: {mistake}" for place, style in styles for mistake in style_mistakes(style))
    area = _area(show.words)
    tile = tree.Show(span, kind, title, lines.table, tuple(items), area, show.style, order, limit, path, warnings)
    if lines.making is None:
        return [tile]
    scope.schema.links = scope.schema.links.without_table(lines.table)
    return [lines.making, tile, tree.Drop(span, lines.table)]


def _require_kind(show: ast.Show, span: Span) -> None:
    kind = show.kind.key
    if kind not in TILE_KINDS:
        refuse_if_unsupported(kind, show.kind.span)
        message = f"There is no tile `{show.kind.text}`.{suggest(kind, TILE_KINDS)}"
        raise EnvdiffError(f"{message} The tiles are {', '.join(TILE_KINDS)}.", show.kind.span)
    if kind == "label" and show.items:
        raise EnvdiffError("A label shows its title and nothing else.", show.items[0].value.span)
    if kind != "label" and not show.items:
        raise EnvdiffError(f"`show {kind}` needs `with`, then what to show.", span)


def _options(show: ast.Show) -> dict[str, ast.Expression]:
    options = {}
    for _, name, value in show.options:
        if name.key not in _OPTIONS:
            hint = suggest(name.text, _OPTIONS) or " It takes `slices:` and `write:`, and styles go in `{ }`."
            raise EnvdiffError(f"A tile has no option `{name.text}`.{hint}", name.span)
        if name.key in options:
            raise EnvdiffError(f"`{name.text}` is given twice.", name.span)
        if show.kind.key in ("label", "assert"):
            raise EnvdiffError(f"`show {show.kind.key}` takes no `{name.text}:`.", name.span)
        options[name.key] = value
    return options


def _path(scope: Scope, path: ast.Expression, items: Sequence[tree.Item]) -> tree.Expression:
    from envdiff.data import files

    checked = scope.scalar(path, Type.TEXT, "A path")
    if isinstance(path, ast.Literal):
        files.check_write(str(path.value), path.span)
    for item in items:
        files.require_storable(item.value.type, item.value.span)
    return checked


def _with_slice_keys(scope: Scope, kind: str, items: list[tree.Item], lines: Lines, span: Span) -> list[tree.Item]:
    """The keys come first. A table or summary that lists one, beside other items, does not get it twice."""
    keys = [key_item(scope, key, "slice", span, (lines.group_keys or {}).get(key)) for key in lines.slice_keys]
    others = [item for item in items if item.where or column_read(item.value) not in lines.slice_keys]
    return keys + (others if others and kind in ("table", "summary") else items)


def _require_shape(kind: str, items: Sequence[tree.Item], lines: Lines, span: Span) -> None:
    if kind in _ONE_ITEM and len(items) > 1:
        raise EnvdiffError(f"`show {kind}` takes one item.", items[1].value.span)
    if kind in ("scalar", "summary", "markdown") and lines.table.key != lines.slice_keys:
        message = f"`show {kind}` takes scalars, but this is a vector over `{lines.table.name}`."
        raise EnvdiffError(f"{message} Aggregate it, or use `show table`.", span)
    if (expected := _ONE_ITEM.get(kind)) and (value := items[0].value).type is not expected:
        hint = " `show scalar` and `show table` draw it." if value.type in PIECEWISE_TYPES else ""
        raise EnvdiffError(f"`show {kind}` takes a {expected} here, not a {value.type}.{hint}", value.span)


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
    if not scope.run.is_interactive or not scope.in_script:
        if isinstance(value, ast.Reference) and not value.table:
            refuse_if_unsupported(value.name.text, span)
        raise EnvdiffError("This value goes nowhere. Assign it (`x = …`), `return` it or `show` it.", value.span)
    title = constant(span, Type.TEXT, "")
    if isinstance(value, ast.Reference) and not value.table and (SCALAR, value.name.key) not in scope.variables:
        is_table = value.name.key in scope.schema.tables
        value = ast.AllLines(span, value.name) if is_table else value
    items = check_items(scope, [ast.Item(value, None, {})])
    table = (
        scope.table(value.table)
        if isinstance(value, ast.AllLines)
        else common_table(scope, items[0].value.tables, span)
    )
    if not isinstance(value, ast.AllLines) and table is not SCALAR:
        shown = items[0].value.variable if isinstance(items[0].value, tree.Read) else None
        keys = [
            item
            for item in all_columns(scope, table, span)
            if isinstance(item.value, tree.Read) and item.value.variable in table.key and item.value.variable != shown
        ]
        items = keys + items
    kind = "scalar" if table is SCALAR and not isinstance(value, ast.AllLines) else "table"
    return [tree.Show(span, kind, title, table, tuple(items))]
