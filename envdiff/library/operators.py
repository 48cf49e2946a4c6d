"""The operators. `and`, `or` and `if` are not here, because they decide which operand matters."""

from __future__ import annotations

import operator

from envdiff.base.values import COMPARABLE_TYPES, ORDERED_TYPES
from envdiff.library.registry import define
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import equal, modulo, power, select

define("+(a, b)", "Adds.")(operator.add)
define("-(a, b)", "Subtracts.")(operator.sub)
define("*(a, b)", "Multiplies.")(operator.mul)
define("/(a, b)", "Divides.")(operator.truediv)
define("^(a, b)", "Raises to a power.")(power)
define("mod(a, b)", "The remainder of a division, with the sign of `b`.")(modulo)
define("+(x)", "The number itself.")(lambda x: x)
define("-(x)", "Changes the sign.")(operator.neg)
define("not(x: boolean) -> boolean", "The opposite.")(operator.invert)


@define("/.(a, b)", "Divides, and gives 0 when `b` is 0.")
def _divide_or_zero(a: Operand, b: Operand) -> Operand:
    return select(equal(b, 0.0), 0.0, a / b)


@define("ratio(a, b)", "`a / b`. When `b` is 0, it is 1 if `a` is 0 too, and else 0.")
def _ratio(a: Operand, b: Operand) -> Operand:
    return select(equal(b, 0.0), select(equal(a, 0.0), 1.0, 0.0), a / b)


for _type in COMPARABLE_TYPES:
    define(f"==(a: {_type}, b: {_type}) -> boolean", "Whether they are equal.")(equal)
    define(f"!=(a: {_type}, b: {_type}) -> boolean", "Whether they differ.")(lambda a, b: ~equal(a, b))
for _type in ORDERED_TYPES:
    _is_coded = _type.traits.dictionary is not None  # codes on a tape say nothing of the order
    for _symbol, _test in {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}.items():
        define(f"{_symbol}(a: {_type}, b: {_type}) -> boolean", "Compares.", on_python_values=_is_coded)(_test)
