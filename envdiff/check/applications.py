"""Finds the form of a built-in function or operator that takes some arguments."""

from __future__ import annotations

from collections.abc import Sequence

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.relations import tables_of
from envdiff.check.scope import Scope
from envdiff.library import FUNCTIONS

_PROMOTERS = {Type.RANVAR: "dirac", Type.ZEDFUNC: "constant"}


def promoted(scope: Scope, value: tree.Expression, type_: Type) -> tree.Expression:
    """Where a ranvar or a zedfunc is expected, a number stands for one."""
    if value.type is Type.NUMBER and type_ in _PROMOTERS:
        return apply(scope, _PROMOTERS[type_], [value], value.span)
    return value


def apply(scope: Scope, name: str, arguments: Sequence[tree.Expression], span: Span) -> tree.Apply:
    forms, types = FUNCTIONS[name.lower()], [argument.type for argument in arguments]
    for form in forms:
        if form.accepts(types):
            return tree.Apply(span, form.result, tables_of(scope, arguments), form, tuple(arguments))
    given = " and ".join(f"a {type_}" for type_ in types) or "no argument"
    if name[0].isalpha() and name not in ("mod", "not"):
        listed = "; ".join(f"`{form.signature}`" for form in forms)
        raise EnvdiffError(f"`{forms[0].name}` cannot take {given}. It is used as {listed}.", span)
    hint = ""
    if Type.TEXT in types:
        hint = ' To join texts, write `"\\{a}\\{b}"`; to read a number from one, `parseNumber`.'
    elif Type.RANVAR in types:
        hint = " To scale a ranvar, use `transform`; to get a number from it, `mean`, `quantile` or `cdf`."
    elif Type.BOOLEAN in types:
        hint = " To count a boolean as a number, write `(if b then 1 else 0)`."
    raise EnvdiffError(f"`{name}` cannot take {given}.{hint}", span)
