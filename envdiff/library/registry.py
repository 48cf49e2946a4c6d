"""The record of a built-in function. The checker, both evaluators, `:help` and the reference all read it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from envdiff.base.values import Type
from envdiff.tape.nodes import Operand

Compute = TypeVar("Compute", bound=Callable[..., Any])


class Rule(NamedTuple):
    """A condition on a function's arguments. The test names the arguments that it needs."""

    test: Callable[..., Operand]
    message: str  # such as "the dispersion must be at least 1"


@dataclass(frozen=True, eq=False)
class Function:
    """One form of a function. `compute` takes operands, so that it serves both columns and tapes."""

    name: str
    parameters: tuple[tuple[str, Type], ...]
    result: Type
    description: str
    compute: Callable[..., Any]
    rules: tuple[Rule, ...] = ()
    repeats_last: bool = False
    is_random: bool = False  # `compute` takes a stream first
    on_python_values: bool = False  # `compute` takes and gives one line's str, float or bool, or raises ValueError
    alters_gradient: bool = False
    on_columns: bool = False  # `compute` takes and gives whole arrays, `Ranvars` and `Zedfuncs`, not `Reader`s
    promotes_numbers: bool = False  # beside an argument of the result's type, a number stands for one
    shortcut: Callable[..., Any] | None = None  # given `Workers` and whole columns, a quicker result or None

    @property
    def signature(self) -> str:
        parameters = ", ".join(f"{name}: {type_}" for name, type_ in self.parameters)
        return f"{self.name}({parameters}{', ...' * self.repeats_last}) -> {self.result}"

    def accepts(self, types: Sequence[Type]) -> bool:
        expected = [type_ for _, type_ in self.parameters]
        if self.repeats_last:
            expected += expected[-1:] * (len(types) - len(expected))
        if self.promotes_numbers and self.result in types:
            types = [self.result if type_ is Type.NUMBER else type_ for type_ in types]
        return list(types) == expected

    def test(self, rule: Rule, operands: Sequence[Operand]) -> Operand:
        named = {name: operand for (name, _), operand in zip(self.parameters, operands, strict=False)}
        return rule.test(*(named[name] for name in inspect.getargs(rule.test.__code__).args))


FUNCTIONS: dict[str, list[Function]] = {}  # by name in lower case; operators are here under their symbols


def function_with(signature: str | None) -> Function | None:
    """A tape names a function by its signature, and so stays plain data."""
    forms = FUNCTIONS.get(signature.partition("(")[0].lower(), ()) if signature else ()
    return next((form for form in forms if form.signature == signature), None)


def define(signature: str, description: str, *rules: Rule, **traits: Any) -> Callable[[Compute], Compute]:
    """Registers a function under a signature such as `f(x, flag: boolean) -> date`. Types default to number."""
    parts = re.fullmatch(r"(.+?)\((.*?)(, \.\.\.)?\)(?: -> (\w+))?", signature)
    assert parts, signature
    name, listed, dots, result = parts.groups()
    parameters = tuple((word, Type(type_ or "number")) for word, type_ in re.findall(r"(\w+)(?:: (\w+))?", listed))

    def register(compute: Compute) -> Compute:
        form = Function(name, parameters, Type(result or "number"), description, compute, rules, bool(dots), **traits)
        FUNCTIONS.setdefault(name.lower(), []).append(form)
        return compute

    return register
