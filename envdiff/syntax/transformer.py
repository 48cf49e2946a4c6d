"""From Lark's parse tree to the syntax tree: one method for each rule of the grammar."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from lark import Token, Transformer_NonRecursive, Tree

from envdiff.base.errors import EnvdiffError, Source, Span
from envdiff.syntax import ast
from envdiff.syntax.lexer import span_of
from envdiff.syntax.mistakes import refuse_open_option
from envdiff.syntax.texts import style_rules, text_literal
from envdiff.syntax.unsupported import refuse_if_unsupported

_SUFFIX_EXPONENTS = {"k": 3, "m": 6, "b": 9}


def _listed(self: object, span: Span, *children: Any) -> tuple[Any, ...]:
    return children


def _as(kind: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, span, *children: kind(span, *children)


def _tagged(tag: str) -> Callable[..., Any]:
    return lambda self, span, *children: {tag: children}


def _dotted(*names: ast.Name) -> ast.Name:
    return ast.Name(names[0].span.to(names[-1].span), ".".join(name.text for name in names))


def _clauses(parts: Iterable[Any], owner: str, span: Span) -> dict[str, Any]:
    """The tagged ones among the parts, each of which may come once."""
    clauses: dict[str, Any] = {}
    for clause in (part for part in parts if isinstance(part, dict)):
        [(tag, children)] = clause.items()
        if tag in clauses:
            raise EnvdiffError(f"{owner} takes one `{tag.replace('_', ' ')}` at most.", span)
        clauses[tag] = children
    return clauses


def _among(parts: Iterable[Any], kind: type) -> tuple[Any, ...]:
    return tuple(part for part in parts if isinstance(part, kind))


def _unnamed(items: tuple[Any, ...], what: str) -> tuple[ast.Expression, ...]:
    for option in _among(items, ast.Option):
        raise EnvdiffError(f"{what} have no names: give them in order.", option.name.span)
    return items


def _only(tag: str) -> Callable[..., Any]:
    return lambda self, span, child: {tag: child}


class ToSyntaxTree(Transformer_NonRecursive[Token, ast.Block]):
    """Each method gets the span of its rule, then the rule's children."""

    def __init__(self, source: Source, parse: Callable[[Span], ast.Block]) -> None:
        super().__init__(visit_tokens=False)
        self.source = source
        self.parse = parse

    def _call_userfunc(self, tree: Tree[Token], new_children: Any = None) -> Any:
        span = Span(self.source, getattr(tree.meta, "start_pos", 0), getattr(tree.meta, "end_pos", 0))
        return getattr(self, tree.data)(span, *new_children)

    references = expressions = options = words = fields = row = arm = _listed
    bare, return_, keep, expect = _as(ast.Bare), _as(ast.Return), _as(ast.Keep), _as(ast.Expect)
    range, option, window, enum_value = _as(ast.Range), _as(ast.Option), _as(ast.Window), _as(ast.EnumValue)
    table, autodiff = _as(ast.TableDefinition), _as(ast.Autodiff)
    assignment, walk, state = _as(ast.Assignment), _as(ast.Walk), _as(ast.State)
    penalize, export, public = _as(ast.Penalize), _as(ast.Export), _as(ast.Public)
    montecarlo, sample = _as(ast.MonteCarlo), _as(ast.Sample)
    dimension, small, largest, auto = _tagged("dimension"), _tagged("small"), _tagged("largest"), _tagged("auto")
    group_by, group_into, limit = _only("group_by"), _only("group_into"), _only("limit")
    gap, label, style = _only("where"), _only("as"), _only("style")

    def block(self, span: Span, *statements: Any) -> ast.Block:
        """One `params` with several names has become a list of statements."""
        return tuple(each for item in statements for each in (item if isinstance(item, list) else [item]))

    start = block

    def name(self, span: Span, token: Token) -> ast.Name:
        return ast.Name(span_of(self.source, token), unicodedata.normalize("NFC", str(token)))

    def number(self, span: Span, token: Token) -> ast.Literal:
        digits, exponent = token.rstrip("kmb"), _SUFFIX_EXPONENTS.get(token[-1])
        value = float(digits)
        if exponent and 0 < value < math.inf:
            value = float(Decimal(digits).scaleb(exponent))
        if value == math.inf:
            raise EnvdiffError("This number is too large: the largest is about 1.8e308.", span)
        return ast.Literal(span, value)

    def boolean(self, span: Span, token: Token) -> ast.Literal:
        return ast.Literal(span, token == "true")

    def text(self, span: Span, token: Token) -> ast.Expression:
        return text_literal(span, self.parse)

    def reference(self, span: Span, *names: ast.Name) -> ast.Reference:
        return ast.Reference(span, _dotted(*names[:-1]) if len(names) > 1 else None, names[-1])

    def table_name(self, span: Span, *names: ast.Name) -> ast.Name:
        return _dotted(*names)

    def all_lines(self, span: Span, *names: ast.Name) -> ast.AllLines:
        return ast.AllLines(span, _dotted(*names))

    def spread(self, span: Span, table: ast.Name, number: ast.Literal) -> ast.Into:
        return ast.Into(span, number, table)

    def list_(self, span: Span, *keys: tuple[ast.Expression, bool]) -> ast.Tuple:
        return ast.Tuple(span, tuple(ast.Descending(key.span, key) if descends else key for key, descends in keys))

    def unary(self, span: Span, operator: Token, operand: ast.Expression) -> ast.Expression:
        return ast.Unary(span, self.name(span, operator), operand)

    def sum(self, span: Span, first: ast.Expression, *rest: Any) -> ast.Chain:
        operators = [self.name(span, token) for token in rest[::2]]
        for before, operator, after in zip((first, *rest[1::2]), operators, rest[1::2], strict=False):
            refuse_open_option(before, operator, after)
        return ast.Chain(span, first, tuple(zip(operators, rest[1::2], strict=True)))

    product = conjunction = disjunction = sum

    def comparison(self, span: Span, *children: Any) -> ast.Chain:
        if len(children) > 3:
            raise EnvdiffError("Comparisons do not chain. Write `a < b and b < c`.", span)
        return self.sum(span, *children)

    def power(self, span: Span, *children: Any) -> ast.Chain:
        if len(children) > 3:
            raise EnvdiffError("`a^b^c` needs brackets: write `(a^b)^c` or `a^(b^c)`.", span)
        return self.sum(span, *children)

    def conditional(self, span: Span, condition: Any, then: Any, otherwise: Any) -> ast.Conditional:
        if isinstance(otherwise, ast.Conditional):
            return ast.Conditional(span, ((condition, then), *otherwise.cases), otherwise.otherwise)
        return ast.Conditional(span, ((condition, then),), otherwise)

    def call(self, span: Span, function: ast.Reference, *arguments: Any) -> ast.Call:
        name = _dotted(*filter(None, (function.table, function.name)))
        if _among(arguments, ast.Option):
            refuse_if_unsupported(name.text, name.span, is_called=True)
        return ast.Call(span, name, _unnamed(arguments, "A function's arguments"))

    def lookup(self, span: Span, column: ast.Reference, *keys: Any) -> ast.Lookup:
        return ast.Lookup(span, column, keys)

    def brackets(self, span: Span, *items: Any) -> Any:
        return items[0] if len(items) == 1 and not isinstance(items[0], ast.Option) else ast.Tuple(span, items)

    def qualifier(self, span: Span, word: Token, value: ast.Expression | None = None) -> ast.Option:
        return ast.Option(span, self.name(span, word), value or ast.Literal(span, True))

    def into(self, span: Span, value: ast.Expression, table: ast.Name, *qualifiers: ast.Option) -> ast.Into:
        return ast.Into(span, self.qualified(span, value, *qualifiers) if qualifiers else value, table)

    def qualified(self, span: Span, value: ast.Expression, *qualifiers: ast.Option) -> ast.Expression:
        if not isinstance(value, ast.Call | ast.Lookup):
            word = qualifiers[0].name
            raise EnvdiffError(f"`{word.text}` must follow an aggregator, such as `sum(…)`, or a lookup.", word.span)
        return value._replace(span=span, qualifiers=value.qualifiers + qualifiers)

    def match(self, span: Span, subject: ast.Expression, *arms: Any) -> ast.Match:
        return ast.Match(span, subject, arms)

    def each(self, span: Span, table: ast.Name | None, order: Any, when: Any, body: ast.Block) -> ast.Each:
        key, descends = order or (None, False)
        return ast.Each(span, table, (), key, descends, body, when)

    def for_(self, span: Span, bindings: Any, order: Any, when: Any, body: ast.Block) -> ast.Each:
        each = self.each(span, None, order, when, body)
        ranges = [values for _, values in bindings if isinstance(values, ast.Range)]
        if ranges and len(bindings) > 1:
            raise EnvdiffError("A `for` over a range has one name. Put another `for` inside it.", ranges[0].span)
        return each._replace(counter=bindings[0]) if ranges else each._replace(bindings=bindings)

    def bindings(self, span: Span, *children: Any) -> tuple[Any, ...]:
        return tuple(zip(children[::2], children[1::2], strict=True))

    def constant(self, span: Span, target: ast.Reference, value: ast.Expression) -> ast.Assignment:
        return ast.Assignment(span, (target,), value, is_const=True)

    def loop(self, span: Span, turns: ast.Expression, body: ast.Block) -> ast.Loop:
        return ast.Loop(span, None, turns, body)

    counted_loop = _as(ast.Loop)

    def list_loop(self, span: Span, name: ast.Name, values: ast.Expression, body: ast.Block) -> ast.ListLoop:
        if not values.span.source.text[name.span.end : values.span.end].partition("in")[2].lstrip().startswith("("):
            raise EnvdiffError("A loop goes over a range, as in `1 .. n`, or a list, as in `(a, b, c)`.", values.span)
        items = values.items if isinstance(values, ast.Tuple) else (values,)
        return ast.ListLoop(span, name, _unnamed(items, "A loop's values"), body)

    def branch(self, span: Span, condition: ast.Expression, then: ast.Block, otherwise: Any) -> ast.Branch:
        return ast.Branch(span, condition, then, (otherwise,) if isinstance(otherwise, ast.Branch) else otherwise or ())

    def function(self, span: Span, words: tuple[ast.Name, ...], fields: Any, body: ast.Block) -> ast.Function:
        return ast.Function(span, words[:-1], words[-1], fields, body)

    def process(self, span: Span, name: ast.Name, fields: Any, settings: Any, *rest: Any) -> ast.Process:
        return ast.Process(span, name, fields, settings or (), *rest[-2:])

    def import_(self, span: Span, path: ast.Expression, *names: ast.Name) -> ast.Import:
        if not isinstance(path, ast.Literal):
            raise EnvdiffError("A module's path must be written out, not computed.", path.span)
        return ast.Import(span, path, None, names)

    def import_as(self, span: Span, path: ast.Expression, alias: ast.Name) -> ast.Import:
        return self.import_(span, path)._replace(alias=alias)

    def field(self, span: Span, header: Any, name: ast.Name, type_: ast.Name, mark: Token | None) -> ast.Field:
        return ast.Field(span, header, name, type_, mark is not None)

    def head(self, span: Span, name: ast.Name, *marks: dict[str, Any]) -> ast.Head:
        merged = {tag: children[0] for mark in marks for tag, children in mark.items()}
        return ast.Head(name, merged.get("dimension"), merged.get("largest"))

    def grouping(self, span: Span, head: ast.Head, picker: Any, _: Token, keys: Any) -> ast.TableDefinition:
        return ast.TableDefinition(span, head, ast.Grouping(keys, picker and self.name(span, picker)))

    def subset(self, span: Span, head: ast.Head, condition: ast.Expression) -> ast.TableDefinition:
        return ast.TableDefinition(span, head, ast.Subset(condition))

    def literal(self, span: Span, head: ast.Head, *rows: Any) -> ast.TableDefinition:
        return ast.TableDefinition(span, head, ast.Rows(rows))

    def enum(self, span: Span, head: ast.Head, labels: Any) -> ast.TableDefinition:
        return ast.TableDefinition(span, head, ast.Enumeration(labels))

    def cell(self, span: Span, value: ast.Expression | None, name: Any) -> ast.Cell:
        if name is not None and not isinstance(name, ast.Name):
            raise EnvdiffError("A column's name goes without quotes.", name.span)
        return ast.Cell(span, value, name)

    def heading(self, span: Span, name: Any) -> ast.Cell:
        return self.cell(span, None, name)

    def filter(self, span: Span, condition: ast.Expression, body: ast.Block | None = None) -> ast.Filter:
        return ast.Filter(span, condition, body)

    def span(self, span: Span, name: ast.Name, dates: ast.Range, body: ast.Block | None = None) -> ast.Calendar:
        return ast.Calendar(span, name, dates, body)

    def params(self, span: Span, targets: tuple[ast.Reference, ...], *marks: Any) -> list[ast.Params]:
        ranges, clauses = _among(marks, ast.Range), _clauses(marks, "A parameter", span)
        if len(ranges) > 1:
            raise EnvdiffError("A parameter takes one `in […]` at most.", span)
        bounds = ranges[0] if ranges else None
        return [ast.Params(span, target, bounds, clauses.get("auto"), law=clauses.get("~")) for target in targets]

    def law(self, span: Span, _: Token, law: ast.Expression) -> dict[str, ast.Call]:
        if not isinstance(law, ast.Call):
            raise EnvdiffError("A law follows `~`, as in `params T.X ~ normal(0, deviation)`.", law.span)
        return {"~": law}

    def alias(self, span: Span, target: ast.Reference, value: ast.Expression) -> ast.Params:
        return ast.Params(span, target, alias_of=value)

    def read(self, span: Span, path: Any, early: Any, head: Any, expected: Any, late: Any, *fields: Any) -> ast.Read:
        return ast.Read(span, path, head, expected or (), early + late, fields)

    def write(self, span: Span, table: ast.Name, path: ast.Expression, options: Any, *parts: Any) -> ast.Write:
        if not (items := _among(parts, ast.Item)):
            raise EnvdiffError("A file needs at least one column.", path.span)
        return ast.Write(span, table, path, items, options, **_clauses(parts, "A file", span))

    def output(self, span: Span, first: ast.Expression, value: ast.Expression | None) -> ast.Item:
        if value is None:
            return ast.Item(first, None, {})
        return self.item(span, value, {"as": first.name if isinstance(first, ast.Reference) else first})

    def item(self, span: Span, value: ast.Expression, *parts: Any) -> ast.Item:
        clauses = _clauses(parts, "An item", span)
        label = clauses.get("as")
        label = ast.Literal(label.span, label.text) if isinstance(label, ast.Name) else label
        return ast.Item(value, label, style_rules(clauses.get("style")), clauses.get("where"))

    def order_key(self, span: Span, key: ast.Expression, descending: Token | None) -> tuple[ast.Expression, bool]:
        return key, descending is not None

    def order_by(self, span: Span, *keys: tuple[ast.Expression, bool]) -> dict[str, Any]:
        return {"order_by": tuple(pair for key, descends in keys for pair in ast.directed_keys(key, descends))}

    def show(self, span: Span, kind: ast.Name, title: ast.Expression, *parts: Any) -> ast.Show:
        if kind.key != "label" and not title.span.text.startswith('"'):
            raise EnvdiffError("Expected a text in quotes, as the tile's title.", title.span)
        clauses = _clauses(parts, "A tile", span)
        if clauses.keys() >= {"group_by", "group_into"}:
            raise EnvdiffError("A tile takes `group by` or `group into`, not both.", clauses["group_into"].span)
        words, items, options = (_among(parts, kind) for kind in (ast.Name, ast.Item, ast.Option))
        style = style_rules(";".join(_among(parts, Token)))
        return ast.Show(span, kind, title, words, style, items, options=options, **clauses)
