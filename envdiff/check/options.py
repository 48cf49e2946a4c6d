"""The options of an `autodiff` block: their ranges, and which go together.

The checker applies these rules to the options that are written as literals, and the fit to the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.spelling import spell
from envdiff.base.values import Type


class OptionRule(NamedTuple):
    type: Type
    default: Any
    accepts: Callable[[Any], bool]
    expected: str


def _count(default: int, largest: int) -> OptionRule:
    expected = f"a whole number from 1 to {largest:,}"
    return OptionRule(Type.NUMBER, default, lambda n: 1 <= n <= largest and n == int(n), expected)


def _amount(default: float) -> OptionRule:
    return OptionRule(Type.NUMBER, default, lambda x: x >= 0, "at least 0")


def _word(default: str | None, *words: str) -> OptionRule:
    return OptionRule(Type.TEXT, default, words.__contains__, " or ".join(f'"{word}"' for word in words))


OPTIONS = {
    "epochs": _count(10, limits.EPOCHS),
    "learningRate": _amount(0.01),
    "batch": _count(1, 2**53),
    "validation": OptionRule(Type.NUMBER, None, lambda x: 0 < x < 1, "a share between 0 and 1, or a boolean column"),
    "mode": _word(None, "gradient", "parallel"),
    "optimizer": _word("adam", "adam", "sgd", "lbfgs"),
    "weightDecay": OptionRule(Type.NUMBER, 0.0, lambda x: 0 <= x <= 1, "from 0 to 1"),
    "l2": _amount(0.0),
    "l1": _amount(0.0),
    "shuffle": OptionRule(Type.BOOLEAN, True, lambda _: True, ""),
}
PENALTIES = ("weightDecay", "l2", "l1")
_OF_STEPS = ("learningRate", "batch", *PENALTIES, "shuffle")


def validate(values: Mapping[str, Any], spans: Mapping[str, Span]) -> None:
    """`spans` has every option that is given, and `values` those whose value is known."""
    for name, value in values.items():
        rule = OPTIONS[name]
        if not rule.accepts(value):
            given = f'"{value}"' if rule.type is Type.TEXT else spell(rule.type, value)
            raise EnvdiffError(f"`{name}` must be {rule.expected}, not {given}.", spans[name])
    if values.get("optimizer") == "lbfgs":
        for name in (name for name in _OF_STEPS if name in spans):
            hint = " Add the penalty to the loss instead." if name in PENALTIES else ""
            message = f'`{name}` does not go with `optimizer: "lbfgs"`, which takes no steps on single lines.{hint}'
            raise EnvdiffError(message, spans[name])
        if values.get("mode") == "gradient":
            raise EnvdiffError('`mode: "gradient"` makes no update, so it takes no `"lbfgs"`.', spans["mode"])
