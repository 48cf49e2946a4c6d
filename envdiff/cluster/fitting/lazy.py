"""Values that have an item for each part of an objective, and that stay on the workers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.mixins import NDArrayOperatorsMixin


class Lazy(NDArrayOperatorsMixin):
    """A recipe: from a piece's objective to the list of its parts' items. To use it like an item makes a new one.

    So a list of one `Lazy` passes for the list of all the parts' items, in code that treats each of them alike.
    """

    def __init__(self, recipe: Callable[[Any], Sequence[Any]]) -> None:
        self.recipe = recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy, (self.recipe,)

    def __getattr__(self, name: str) -> Lazy:
        if name.startswith("_"):
            raise AttributeError(name)
        return applied(getattr, self, name)

    def __call__(self, *arguments: Any, **options: Any) -> Lazy:
        return applied(operator.call, self, *arguments, **options)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Lazy:
        return applied(getattr(ufunc, method), *arguments, **options)

    def __array_function__(self, function: Any, types: object, arguments: Sequence[Any], options: Any) -> Lazy:
        return applied(function, *arguments, **options)

    def __bool__(self) -> bool:
        raise TypeError("a value that is on the workers cannot decide a branch")


def applied(function: Callable[..., Any], *arguments: Any, **options: Any) -> Lazy:
    return Lazy(functools.partial(_applied, function, arguments, options))


def _applied(function: Callable[..., Any], arguments: Sequence[Any], options: Any, packed: Any) -> list[Any]:
    count = len(packed.objective.parts)
    by_part = [each.recipe(packed) if isinstance(each, Lazy) else [each] * count for each in arguments]
    return [function(*items, **options) for items in zip(*by_part, strict=True)]
