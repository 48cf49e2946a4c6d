"""What an editor shows for the name under the pointer, in Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.spelling import NAME
from envdiff.check import tree
from envdiff.check.dependencies import bindings
from envdiff.check.review import tried
from envdiff.check.scope import Schema, Scope
from envdiff.interfaces import reference
from envdiff.interfaces.lsp.analysis import Analysis, Cursor
from envdiff.interfaces.lsp.mentions import Mention, mention_at
from envdiff.interfaces.topics import signature, typed_columns
from envdiff.syntax.bodies import children_of
from envdiff.tables.schema import SCALAR, Table, Variable


def hover(analysis: Analysis, cursor: Cursor) -> tuple[Span, str] | None:
    if not (mention := mention_at(cursor)):
        return None
    if text := _by_position(mention, cursor):
        return mention.span, text
    is_bound = mention.definition is not None and mention.definition in bindings(cursor.path[-1])
    if is_bound:
        cursor = cursor._replace(path=(*cursor.path, children_of(cursor.path[-1])[0]))
    is_new = mention.definition is not None or cursor.before.rpartition("\n")[2].startswith("import")
    text = analysis.ask(cursor, lambda scope: _defined(mention, scope), is_after=is_new and not is_bound)
    text = text or _built_in(mention, cursor)
    return (mention.span, text) if text else None


def _by_position(mention: Mention, cursor: Cursor) -> str:
    line = cursor.source.text[: mention.span.start].rpartition("\n")[2]
    if line.split() == ["show"]:
        return _topics(reference.TILES, mention.text)
    is_option = mention.next_mark == ":" and cursor.path and cursor.path[-1].span.text.startswith("autodiff")
    return _topics(reference.OPTIONS, mention.text) if is_option else ""


def _built_in(mention: Mention, cursor: Cursor) -> str:
    call = re.match(rf"{NAME}(\.{NAME})*(?=\s*\()", cursor.source.text[mention.span.start :])
    return _topics(reference.functions(), call[0] if call else "") or _topics(reference.KEYWORDS, mention.text)


def _topics(topics: Iterable[reference.Topic], name: str) -> str:
    found = (topic for topic in topics if topic.name.lower() == name.lower())
    return "\n\n".join(_card(topic.signature, topic.description) for topic in found)


def _card(code: str, *sentences: str) -> str:
    return f"```envision\n{code}\n```\n{' '.join(filter(None, sentences))}".rstrip()


def _defined(mention: Mention, scope: Scope) -> str:
    schema, key = scope.schema, mention.text.lower()
    kind = mention.definition.kind if mention.definition else None
    if mention.next_mark == "(":
        return _function(schema.functions[key]) if key in schema.functions else ""
    if mention.next_mark != "." and kind != "table":
        value = tried(scope, mention.reference)
        if not isinstance(value, EnvdiffError):
            return _value(mention, value, scope)
    if table := schema.tables.get(key):
        return _table(table, schema)
    if module := schema.modules.get(key):
        return _card(f'import "{module.path}"', f"It exports {_listed(module.exports.values()) or 'nothing'}.")
    return _function(schema.functions[key]) if key in schema.functions and mention.next_mark != "." else ""


def _function(function: tree.UserFunction) -> str:
    results = ", ".join(str(each.type) for each in function.results[: 1 if function.process else None])
    modifiers = ["process"] if function.process else [*sorted(function.modifiers, reverse=True), "pure"]
    return _card(f"def {' '.join(modifiers)} {signature(function)}", f"It gives: {results}.")


def _value(mention: Mention, value: tree.Expression, scope: Scope) -> str:
    schema, named = scope.schema, mention.reference
    types = ", ".join(map(str, tree.types_of(value)))
    table = schema.tables.get(named.table.key, SCALAR) if named.table else SCALAR
    variable = scope.variables.get((table, named.name.key)) or scope.variables.get((SCALAR, mention.text.lower()))
    dimension = None if variable else schema.dimensions.get(named.name.key)
    if dimension:
        sentences = [f"The dimension of `{dimension.name}`.", _links(dimension, schema)]
    elif table is SCALAR:
        sentences = [_role(variable, scope) or ("A scalar." if scope.in_script else "One value here.")]
    else:
        sentences = [f"A column of `{table.name}`.", _role(variable, scope), _links(table, schema)]
    return _card(f"{variable or mention.text} : {types}", *sentences)


def _role(variable: Variable | None, scope: Scope) -> str:
    return "A constant." if scope.is_constant(variable) else "A parameter." if variable in scope.schema.fitted else ""


def _table(table: Table, schema: Schema) -> str:
    dimension = "".join(f"[{name}]" for name, owner in schema.dimensions.items() if owner is table)
    return _card(f"table {table.name}{dimension}", f"Columns: {typed_columns(schema, table)}.", _links(table, schema))


def _links(table: Table, schema: Schema) -> str:
    routes = schema.links.routes((table,))
    upstream = [
        f"`{each.name}`" + (f" (through `{step.name}`)" if step and step is not table else "")
        for each, step in routes.items()
        if each not in (table, SCALAR)
    ]
    downstream = [child.name for child, parents in schema.links.parents.items() if table in parents]
    sentences = [
        f"`{table.name}` crosses {_listed(side.name for side in table.sides)}." if table.sides else "",
        f"`{table.name}` is a subset of `{table.subset_of.name}`." if table.subset_of else "",
        f"Upstream: {', '.join(upstream)}." if upstream else "",
        f"Downstream: {_listed(downstream)}." if downstream else "",
    ]
    return " ".join(filter(None, sentences)) or f"`{table.name}` is linked to no other table."


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
