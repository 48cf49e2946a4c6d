"""The arithmetic of the tape. One record holds an operation's value, machine code and derivatives.

In a lowering, `{0}` is an operand, `{t}` the last operand's type, and `{r}` the result's; the other fields pick
the floating-point or integer form of an instruction. A derivative that is a boolean stands for 1 or 0.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from envdiff.tape.nodes import PRIMITIVES, Apply, Kind, Node, Operand, Primitive, known


def _define(name: str, *fields: Any, **options: Any) -> Primitive:
    PRIMITIVES[name] = Primitive(name, *fields, **options)
    return PRIMITIVES[name]


def _intrinsic(name: str, value: Any, derivative: Callable[..., Operand] | None, cost: int) -> Primitive:
    partials = (lambda y, x: [derivative(y, x)]) if derivative else None
    return _define(name, value, f"call {{t}} @llvm.{name}({{t}} {{0}})", partials, cost=cost)


def _identity(element: Any, commutes: bool = True) -> Callable[[Node, Node], Node | None]:
    def simplify(a: Node, b: Node) -> Node | None:
        if known(b) == element:
            return a
        return b if commutes and known(a) == element else None

    return simplify


def _logical_identity(element: bool) -> Callable[[Node, Node], Node | None]:
    return lambda a, b: _identity(element)(a, b) if a.kind is Kind.BOOLEAN else None


def _select(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition, then, otherwise)
    picked = then if condition else otherwise
    return np.float64(picked) if type(picked) is float else picked  # a Python float would raise on 1 / 0


def _simplify_select(condition: Node, then: Node, otherwise: Node) -> Node | None:
    if known(condition) is None:
        return then if then is otherwise else None
    return then if known(condition) else otherwise


def _chain(a: Operand, b: Operand) -> Operand:
    return select(equal(a, 0.0) | equal(b, 0.0), 0.0, a * b)


def _simplify_chain(a: Node, b: Node) -> Node | None:
    for factor, other in ((a, b), (b, a)):
        if known(factor) == 0:
            return factor
        if known(factor) is not None and math.isfinite(known(factor)):
            return factor * other
    return None


def _maximum_partials(_: Operand, a: Operand, b: Operand) -> list[Operand]:
    share = select(a > b, 1.0, select(equal(a, b), 0.5, 0.0))
    return [share, 1.0 - share]


def _power_partials(y: Operand, x: Operand, exponent: Operand) -> list[Operand]:
    return [chain(exponent, power(x, exponent - 1.0)), chain(y, log(x))]


def _simplify_power(x: Node, exponent: Node) -> Node | None:
    n = known(exponent)
    if n is None or n not in range(-8, 17):
        return None
    if n < 0:
        return 1.0 / power(x, -n)
    if n < 2:
        return x if n else x.builder.constant(1.0)
    return power(x, n - 1) * x if n % 2 else square(power(x, n / 2))


def _modulo(a: Operand, b: Operand) -> Operand:
    rest = _remainder(a, b)
    return select(~equal(rest, 0.0) & ((rest < 0.0) ^ (b < 0.0)), rest + b, rest)


def _log1p(x: Operand) -> Operand:
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return log(rounded) + select(is_finite(lost), lost, 0.0)


def _expm1(x: Operand) -> Operand:
    # Kahan's form: the errors of y - 1 and of log(y) cancel.
    y = exp(x)
    return select(absolute(x) > 0.7, y - 1.0, select(equal(y, 1.0), x, (y - 1.0) * x / log(y)))


add = _define("add", operator.add, "{f}add {contract} {t} {0}, {1}", lambda y, a, b: [1.0, 1.0], _identity(0))
subtract = _define(
    "subtract", operator.sub, "{f}sub {contract} {t} {0}, {1}", lambda y, a, b: [1.0, -1.0], _identity(0, False)
)
multiply = _define("multiply", operator.mul, "{f}mul {contract} {t} {0}, {1}", lambda y, a, b: [b, a], _identity(1))
divide = _define(
    "divide", operator.truediv, "fdiv {t} {0}, {1}", lambda y, a, b: [1.0 / b, -y / b], _identity(1, False), cost=5
)
_remainder = _define("remainder", np.fmod, "frem {t} {0}, {1}")
modulo = _define("modulo", np.mod, _modulo, lambda y, a, b: [1.0, -nearest((a - y) / b)], cost=40)
negate = _define("negate", operator.neg, "fneg {t} {0}", lambda y, x: [-1.0])
square = _define("square", lambda x: x * x, lambda x: x * x, lambda y, x: [2.0 * x])
power = _define("power", np.power, "call {t} @llvm.pow({t} {0}, {t} {1})", _power_partials, _simplify_power, cost=60)
# The product of the chain rule, in which a zero wins over an infinite or undefined factor.
chain = _define("chain", _chain, _chain, lambda y, a, b: [b, a], _simplify_chain, cost=2)

sqrt = _intrinsic("sqrt", np.sqrt, lambda y, x: 0.5 / y, 8)
exp = _intrinsic("exp", np.exp, lambda y, x: y, 20)
log = _intrinsic("log", np.log, lambda y, x: 1.0 / x, 20)
sin = _intrinsic("sin", np.sin, lambda y, x: cos(x), 40)
cos: Primitive = _intrinsic("cos", np.cos, lambda y, x: -sin(x), 40)
tan = _intrinsic("tan", np.tan, lambda y, x: 1.0 + y * y, 60)
atan = _intrinsic("atan", np.arctan, lambda y, x: 1.0 / (1.0 + x * x), 40)
tanh = _intrinsic("tanh", np.tanh, lambda y, x: 1.0 - y * y, 40)
log1p = _define("log1p", np.log1p, _log1p, lambda y, x: [1.0 / (1.0 + x)], cost=30)
expm1 = _define("expm1", np.expm1, _expm1, lambda y, x: [exp(x)], cost=50)
absolute = _intrinsic("fabs", np.abs, lambda y, x: to_number(x > 0.0) - to_number(x < 0.0), 1)
floor = _intrinsic("floor", np.floor, None, 1)
nearest: Primitive = _intrinsic("roundeven", np.rint, None, 1)
maximum = _define("maximum", np.maximum, lambda a, b: select((a > b) | ~equal(a, a), a, b), _maximum_partials, cost=2)
# The value of the first operand with the gradient of the second.
with_gradient_of = _define("with_gradient_of", lambda a, b: a, lambda a, b: a, lambda y, a, b: [None, 1.0])
# (value, x, slope): the value, with that much more derivative in x. Higher derivatives follow from the slope's own.
with_slope = _define(
    "with_slope", lambda a, x, slope: a, lambda a, x, slope: a, lambda y, a, x, slope: [1.0, slope, None]
)

less = _define("less", operator.lt, "{compare}lt {t} {0}, {1}", kind=Kind.BOOLEAN)
at_most = _define("at_most", operator.le, "{compare}le {t} {0}, {1}", kind=Kind.BOOLEAN)
equal: Primitive = _define("equal", lambda a, b: np.bool_(a == b), "{equal} {t} {0}, {1}", kind=Kind.BOOLEAN)
both = _define("both", operator.and_, "and {t} {0}, {1}", simplify=_logical_identity(True))
either = _define("either", operator.or_, "or {t} {0}, {1}", simplify=_logical_identity(False))
differ = _define("differ", operator.xor, "xor {t} {0}, {1}")
select: Primitive = _define(
    "select", _select, "select {condition} {0}, {t} {1}, {t} {2}", lambda y, c, a, b: [None, c, ~c], _simplify_select
)

# On indices. A quotient's operands are positive, and a shift to the right brings in zeros.
quotient = _define("quotient", operator.floordiv, "udiv {t} {0}, {1}", cost=10)
shift_left = _define("shift_left", operator.lshift, "shl {t} {0}, {1}")
shift_right = _define("shift_right", lambda a, n: np.int64(np.uint64(a) >> np.uint64(n)), "lshr {t} {0}, {1}")
# The line of a cross table.
pair = _define("pair", lambda row, width, column: row * width + column, lambda row, width, column: row * width + column)

to_number: Primitive = _define("to_number", np.float64, "{to_number} {t} {0} to {r}", kind=Kind.NUMBER)
# Only for whole numbers that fit.
to_index = _define("to_index", np.int64, "fptosi {t} {0} to {r}", kind=Kind.INDEX)
to_bits = _define("to_bits", lambda x: np.float64(x).view(np.int64), "bitcast {t} {0} to {r}", kind=Kind.INDEX)
from_bits = _define("from_bits", lambda n: np.int64(n).view(np.float64), "bitcast {t} {0} to {r}", kind=Kind.NUMBER)


def minimum(a: Operand, b: Operand) -> Operand:
    return -maximum(-a, -b)


def no_gradient(x: Operand) -> Operand:
    return with_gradient_of(x, 0.0)


def sources(node: Apply) -> tuple[Node, ...]:
    """The operands that the node's derivative comes from."""
    if not node.primitive.partials or node.kind is not Kind.NUMBER:
        return ()
    if node.primitive is with_slope:
        return node.operands[:2]
    return node.operands[1:] if node.primitive is with_gradient_of else node.operands


def times_partial(change: Operand, partial: Operand) -> Operand:
    """One link of the chain rule."""
    is_switch = isinstance(partial, Node) and partial.kind is Kind.BOOLEAN
    return select(partial, change, 0.0) if is_switch else chain(change, partial)


def is_finite(x: Operand) -> Operand:
    return absolute(x) < math.inf


def is_whole(x: Operand) -> Operand:
    return equal(floor(x), x)
