"""Checks `extend.ranvar`, which is an `extend.range` whose lines are numbered buckets."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.applications import apply
from envdiff.check.names import read
from envdiff.check.relations import common_table, tables_of
from envdiff.check.scope import Scope, constant
from envdiff.syntax import ast
from envdiff.tables.schema import Table, Variable

_DEFAULTS = {"gap": 0, "multiplier": 1, "reach": 0}


class Buckets:
    def __init__(self, scope: Scope, call: ast.Call) -> None:
        self.scope, self.span = scope, call.span
        if not 1 <= len(call.arguments) <= 1 + len(_DEFAULTS) or call.qualifiers:
            raise EnvdiffError("This is written `extend.ranvar(r[, gap[, multiplier[, reach]]])`.", call.span)
        law = scope.value(call.arguments[0], Type.RANVAR, "What `extend.ranvar` takes first")
        given = [
            scope.value(each, Type.NUMBER, f"The {name}")
            for name, each in zip(_DEFAULTS, call.arguments[1:], strict=False)
        ]
        settings = [*given, *map(self._number, list(_DEFAULTS.values())[len(given) :])]
        self.law, self.settings = law, settings
        self.count = apply(scope, "#bucketCount", [law, *settings], call.span)
        self.parent = common_table(scope, tables_of(scope, [self.count]), call.span)

    def _number(self, value: float) -> tree.Expression:
        return constant(self.span, Type.NUMBER, value)

    def columns(self, table: Table, number: Variable) -> list[tree.Statement]:
        scope, span = self.scope, self.span
        first = apply(scope, "quantile", [self.law, self._number(0)], span)
        arguments = [read(scope, number, span), first, *self.settings[:2]]
        return [
            tree.Assign(span, (scope.define(table, end, Type.NUMBER),), apply(scope, f"#bucket{end}", arguments, span))
            for end in ("Min", "Max")
        ]
