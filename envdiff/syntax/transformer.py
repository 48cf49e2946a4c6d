"""From Lark's parse tree to the syntax tree: one method for each rule of the grammar."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from lark import Token, Transformer_NonRecursive, Tree

from envdiff.base.errors import EnvdiffError, Source, Span
from envdiff.syntax import ast
from envdiff.syntax.layout import span_of
from envdiff.syntax.mistakes import refuse_open_option
from envdiff.syntax.texts import style_rules, text_literal

_SUFFIX_EXPONENTS = {"k": 3, "m": 6, "b": 9}


def _listed(self: object, span: Span, *children: Any) -> tuple[Any, ...]:
    return children


def _as(kind: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, span, *children: kind(span, *children)


def _tagged(tag: str) -> Callable[..., Any]:
    return lambda self, span, *children: {tag: children}


class ToSyntaxTree(Transformer_NonRecursive[Token, ast.Block]):
    """Each method gets the span of its rule, then the rule's children."""

    def __init__(self, source: Source, parse: Callable[[Span], ast.Block]) -> None:
        super().__init__(visit_tokens=False)
        self.source = source
        self.parse = parse

    def _call_userfunc(self, tree: Tree[Token], new_children: Any = None) -> Any:
        span = Span(self.source, getattr(tree.meta, "start_pos", 0), getattr(tree.meta, "end_pos", 0))
        return getattr(self, tree.data)(span, *new_children)

    start = block = references = expressions = options = words = row = arm = _listed
    bare, return_, keep, expect = _as(ast.Bare), _as(ast.Return), _as(ast.Keep), _as(ast.Expect)
    range, option, all_lines = _as(ast.Range), _as(ast.Option), _as(ast.AllLines)
    table, autodiff = _as(ast.TableDefinition), _as(ast.Autodiff)
    assignment, list_ = _as(ast.Assignment), _as(ast.Tuple)
    dimension, small, largest, auto = _tagged("dimension"), _tagged("small"), _tagged("largest"), _tagged("auto")
    group_by, order_by, limit = _tagged("group_by"), _tagged("order_by"), _tagged("limit")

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
        return ast.Reference(span, names[0] if len(names) > 1 else None, names[-1])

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
        for argument in arguments:
            if isinstance(argument, ast.Option):
                raise EnvdiffError("A function's arguments have no names: give them in order.", argument.name.span)
        name = ".".join(part.text for part in (function.table, function.name) if part)
        return ast.Call(span, ast.Name(function.span, name), arguments)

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

    def each(self, span: Span, table: ast.Name | None, order: Any, body: ast.Block) -> ast.Each:
        key, descends = order or (None, False)
        return ast.Each(span, table, (), key, descends, body)

    def for_(self, span: Span, bindings: Any, order: Any, body: ast.Block) -> ast.Each:
        return self.each(span, None, order, body)._replace(bindings=bindings)

    def bindings(self, span: Span, *children: Any) -> tuple[Any, ...]:
        return tuple(zip(children[::2], children[1::2], strict=True))

    def constant(self, span: Span, target: ast.Reference, value: ast.Expression) -> ast.Assignment:
        return ast.Assignment(span, (target,), value, is_const=True)

    def loop(self, span: Span, turns: ast.Expression, body: ast.Block) -> ast.Loop:
        return ast.Loop(span, None, turns, body)

    counted_loop = _as(ast.Loop)

    def branch(self, span: Span, condition: ast.Expression, then: ast.Block, otherwise: Any) -> ast.Branch:
        return ast.Branch(span, condition, then, (otherwise,) if isinstance(otherwise, ast.Branch) else otherwise or ())

    def function(self, span: Span, words: tuple[ast.Name, ...], *rest: Any) -> ast.Function:
        return ast.Function(span, words[:-1], words[-1], rest[:-1], rest[-1])

    def field(self, span: Span, header: Any, name: ast.Name, type_: ast.Name, mark: Token | None) -> ast.Field:
        return ast.Field(span, header, name, type_, mark is not None)

    def head(self, span: Span, name: ast.Name, *marks: dict[str, Any]) -> ast.Head:
        merged = {tag: children[0] for mark in marks for tag, children in mark.items()}
        return ast.Head(name, merged.get("dimension"), merged.get("largest"))

    def grouping(self, span: Span, head: ast.Head, _: Token, keys: ast.Expression) -> ast.TableDefinition:
        return ast.TableDefinition(span, head, ast.Grouping(keys))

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

    def params(self, span: Span, target: ast.Reference, *marks: Any) -> ast.Params:
        ranges = [mark for mark in marks if isinstance(mark, ast.Range)]
        autos = [mark["auto"] for mark in marks if isinstance(mark, dict)]
        if len(ranges) > 1 or len(autos) > 1:
            raise EnvdiffError("A parameter takes one `in […]` and one `auto` at most.", span)
        return ast.Params(span, target, next(iter(ranges), None), next(iter(autos), None))

    def alias(self, span: Span, target: ast.Reference, value: ast.Expression) -> ast.Params:
        return ast.Params(span, target, alias_of=value)

    def read(self, span: Span, path: Any, early: Any, head: Any, expected: Any, late: Any, *fields: Any) -> ast.Read:
        return ast.Read(span, path, head, expected or (), early + late, fields)

    def write(self, span: Span, table: ast.Name, path: ast.Expression, *items: ast.Item) -> ast.Write:
        return ast.Write(span, table, path, items)

    def output(self, span: Span, first: ast.Expression, value: ast.Expression | None) -> ast.Item:
        if value is None:
            return ast.Item(first, None, {})
        return self.item(span, value, first.name if isinstance(first, ast.Reference) else first, None)

    def item(self, span: Span, value: ast.Expression, label: Any, style: Token | None) -> ast.Item:
        label = ast.Literal(label.span, label.text) if isinstance(label, ast.Name) else label
        return ast.Item(value, label, style_rules(style))

    def order_key(self, span: Span, key: ast.Expression, descending: Token | None) -> tuple[ast.Expression, bool]:
        return key, descending is not None

    def show(self, span: Span, kind: ast.Name, title: ast.Expression, *parts: Any) -> ast.Show:
        clauses: dict[str, Any] = {}
        for clause in (part for part in parts if isinstance(part, dict)):
            [(tag, children)] = clause.items()
            if tag in clauses:
                raise EnvdiffError(f"A tile takes one `{tag.replace('_', ' ')}` at most.", span)
            clauses[tag] = children if tag == "order_by" else children[0]
        words = tuple(part for part in parts if isinstance(part, ast.Name))
        style = style_rules(";".join(part for part in parts if isinstance(part, Token)))
        items = tuple(part for part in parts if isinstance(part, ast.Item))
        return ast.Show(span, kind, title, words, style, items, **clauses)
