"""The options of an `autodiff` block: their ranges, and which go together.

The checker applies these rules to the options that are written as literals, and the fit to the rest.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple

from envdiff.base import limits
from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.spelling import spell
from envdiff.base.values import Type


class OptionRule(NamedTuple):
    type: Type
    accepts: Callable[[Any], bool]
    expected: str
    cast: Callable[[Any], Any] = lambda value: value


def _count(largest: int) -> OptionRule:
    expected = f"a whole number from 1 to {largest:,}"
    return OptionRule(Type.NUMBER, lambda n: 1 <= n <= largest and n == int(n), expected, int)


_AMOUNT = OptionRule(Type.NUMBER, lambda x: x >= 0, "at least 0")


def _word(*words: str) -> OptionRule:
    return OptionRule(Type.TEXT, words.__contains__, " or ".join(f'"{word}"' for word in words))


class Options(NamedTuple):
    """A block's options, with the defaults filled in."""

    epochs: int | None = None  # None: the method's own default
    learning_rate: float = 0.01
    batch: int = 1
    validation: float | None = None  # None also if a column says which lines
    mode: Literal["gradient", "parallel"] | None = None
    optimizer: Literal["adam", "sgd", "newton", "lbfgs"] | None = None
    weight_decay: float = 0.0
    l2: float = 0.0
    l1: float = 0.0
    shuffle: bool = True
    errors: Literal["likelihood", "robust"] | None = None
    takes_steps: bool = False  # the block asks for steps, and not for the minimum

    @staticmethod
    def of(given: Mapping[str, Any]) -> Options:
        """From values by their names in the language."""
        fields = {re.sub("[A-Z]", r"_\g<0>", name).lower(): OPTIONS[name].cast(value) for name, value in given.items()}
        return Options(**fields, takes_steps=step_option(given, given) is not None)

    @property
    def pulls(self) -> list[str]:
        """The options in use that pull the parameters toward 0."""
        return [name for name, size in zip(PULLS, (self.weight_decay, self.l2, self.l1), strict=True) if size]


OPTIONS = {
    "epochs": _count(limits.EPOCHS),
    "learningRate": _AMOUNT,
    "batch": _count(2**53),
    "validation": OptionRule(Type.NUMBER, lambda x: 0 < x < 1, "a share between 0 and 1, or a boolean column"),
    "mode": _word("gradient", "parallel"),
    "optimizer": _word("adam", "sgd", "newton", "lbfgs"),
    "weightDecay": OptionRule(Type.NUMBER, lambda x: 0 <= x <= 1, "from 0 to 1"),
    "l2": _AMOUNT,
    "l1": _AMOUNT,
    "shuffle": OptionRule(Type.BOOLEAN, lambda _: True, ""),
    "errors": _word("likelihood", "robust"),
}
PULLS = ("weightDecay", "l2", "l1")
STEP_OPTIONS = ("epochs", "learningRate", "batch", "shuffle", "mode", *PULLS)
_MINIMISERS = ("newton", "lbfgs")


def step_option(values: Mapping[str, Any], given: Collection[str]) -> str | None:
    """The option that is known to ask for steps. `values` has those of the given ones whose value is known."""
    if "optimizer" in given:
        return "optimizer" if values.get("optimizer") in ("adam", "sgd") else None
    return next((name for name in STEP_OPTIONS if name in given), None)


def validate(values: Mapping[str, Any], spans: Mapping[str, Span]) -> None:
    """`spans` has every option that is given, and `values` those whose value is known."""
    for name, value in values.items():
        rule = OPTIONS[name]
        if not rule.accepts(value):
            given = f'"{value}"' if rule.type is Type.TEXT else spell(rule.type, value)
            raise EnvdiffError(f"`{name}` must be {rule.expected}, not {given}.", spans[name])
    if (optimizer := values.get("optimizer")) not in _MINIMISERS:
        return
    if values.get("mode") == "gradient":
        raise EnvdiffError(f'`mode: "gradient"` makes no update, so it takes no `"{optimizer}"`.', spans["mode"])
    accepted = ("epochs", "mode") if optimizer == "lbfgs" else ("epochs",)
    for name in (name for name in STEP_OPTIONS if name in spans and name not in accepted):
        hint = " Add a `penalize` statement instead." if name in PULLS else ""
        message = f'`{name}` does not go with `optimizer: "{optimizer}"`, which takes no steps on single lines.{hint}'
        raise EnvdiffError(message, spans[name])
