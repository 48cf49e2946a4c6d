"""Checks `stderr(e)`. Which fit it is about is found when it runs."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.aggregates import given_default, qualifiers_of
from envdiff.check.expressions import SPECIAL_CALLS
from envdiff.check.relations import tables_of
from envdiff.check.scope import Scope
from envdiff.syntax import ast


def _standard_error(call: ast.Call, scope: Scope) -> tree.Expression:
    options = qualifiers_of(call.qualifiers)
    if len(call.arguments) != 1 or options.keys() - {"default"}:
        raise EnvdiffError("Write `stderr(e)`, or `stderr(e) default v`.", call.span)
    if not scope.in_script or "const" in scope.needs:
        inside = "a `const`" if scope.in_script else scope.enclosure.value
        message = f"`stderr` cannot be inside {inside}. Assign it to a variable after the block that fits it."
        raise EnvdiffError(message, call.span)
    value = scope.value(call.arguments[0], Type.NUMBER, "What `stderr` takes")
    default = given_default(scope, options["default"], Type.NUMBER) if options else None
    return tree.StandardError(call.span, Type.NUMBER, tables_of(scope, [value, default]), value, default)


SPECIAL_CALLS["stderr"] = _standard_error
