"""Random problems whose minimum is known. Each is solved in standard units, and handed over shifted and scaled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit

MOST_ENTRIES = 5000
CLOSE = 1e-4  # of the noise, for a prediction
LEVEL = 1e-6  # of the loss, where kinks may leave several minima


class Case(NamedTuple):
    family: str
    script: str  # with `{}` for the block's options
    inputs: dict
    is_right: Callable  # of a result


class Units(NamedTuple):
    shift: float
    scale: float

    @staticmethod
    def draw(rng, shifts=True):
        """A shift may be up to 1e8 times the spread, which leaves the data 8 digits."""
        scale = 10 ** rng.uniform(-6, 6)
        return Units(scale * 10 ** rng.uniform(0, 8) * rng.choice([-1, 0, 0, 1, 1]) * shifts, scale)

    def applied(self, standard):
        return self.shift + self.scale * standard

    def undone(self, values):
        return np.asarray((values - np.longdouble(self.shift)) / self.scale, float)


class Linear:
    """A level for each group, and slopes on a few columns."""

    def __init__(self, rng, entries, lines_in_a_group):
        slopes = rng.integers(min(entries, 5))
        self.count = entries - slopes
        sizes = rng.integers(lines_in_a_group, 2 * lines_in_a_group, self.count) + 30 * (slopes + 1) // self.count
        self.groups, self.firsts = np.repeat(np.arange(self.count), sizes), np.cumsum(sizes) - sizes
        units = [Units.draw(rng) for _ in range(slopes)]
        drawn = rng.normal(size=(slopes, len(self.groups))) + rng.normal(size=self.count)[self.groups] / 2
        self.columns = {f"X{n}": each.applied(drawn[n]) for n, each in enumerate(units)}
        standard = [each.undone(column) for each, column in zip(units, self.columns.values(), strict=True)]
        self.standard = np.reshape(standard, drawn.shape).T
        self.truth = rng.normal(0, 0.5, self.count)[self.groups] + self.standard @ rng.normal(0, 0.3, slopes)
        self.start = rng.choice(["auto", "auto", "auto(0, 0)"])

    def regressed(self, targets, weights):
        """The predictions of weighted least squares, by taking out the groups' means."""
        both = np.column_stack([self.standard, targets])
        means = np.add.reduceat(both * weights[:, None], self.firsts) / np.add.reduceat(weights, self.firsts)[:, None]
        rest = both - means[self.groups]
        weighted = rest * np.sqrt(weights)[:, None]
        return means[self.groups, -1] + rest[:, :-1] @ np.linalg.lstsq(weighted[:, :-1], weighted[:, -1])[0]

    def predicted(self, result):
        levels = np.asarray(result["G.A"], np.longdouble)[self.groups]
        return levels + sum(np.longdouble(result[f"b{name}"]) * column for name, column in self.columns.items())

    def case(self, family, loss, response, is_right):
        parameters = "".join(f"  params {name} {self.start}\n" for name in ["G.A", *(f"b{x}" for x in self.columns)])
        z = " + ".join(["G.A", *(f"b{name} * T.{name}" for name in self.columns)])
        script = f"table G = by T.Key\nautodiff T {{}} with\n{parameters}  z = {z}\n  {loss}"
        inputs = {"T": {"Key": self.groups, "Y": response, **self.columns}}
        return Case(family, script, inputs, lambda result: is_right(self.predicted(result)))


def squares(rng, entries):
    has_deviation = entries > 1 and rng.random() < 0.5
    design, units = Linear(rng, entries - has_deviation, 3), Units.draw(rng)
    response = units.applied(rng.normal(design.truth))
    best = design.regressed(units.undone(response), np.ones(len(response)))
    loss = (
        "params s in [0 ..] auto\n  return -loglikelihood.normal(z, s, T.Y)" if has_deviation else "return (T.Y - z)^2"
    )
    family = "normal" if has_deviation else "squares"
    return design.case(family, loss, response, lambda z: np.abs(units.undone(z) - best).max() < CLOSE)


def glm(rng, entries):
    """By iteratively reweighted least squares. Each group has the outcomes that keep its level finite."""
    family, design = rng.choice(["poisson", "logistic", "gamma"]), Linear(rng, entries, 4)
    if family == "logistic":
        response, best = 1.0 * (rng.random(len(design.truth)) < expit(design.truth)), 0 * design.truth
        response[design.firsts], response[design.firsts + 1] = 0, 1
        loss = "-loglikelihood.bernoulliLogit(z, T.Y > 0)"
    else:
        mean = np.exp(design.truth) * 10 ** (rng.uniform(0, 6) if family == "poisson" else rng.uniform(-6, 6))
        response = rng.poisson(mean) + 1.0 if family == "poisson" else rng.gamma(4, mean / 4)
        loss = "poisson(exp(z), T.Y)" if family == "poisson" else "gamma(exp(z), 4, T.Y)"
        loss, best = f"-loglikelihood.{loss}", design.regressed(np.log(response), np.ones(len(mean)))
    for _ in range(15):
        mean = expit(best) if family == "logistic" else np.exp(best)
        weights = {"logistic": mean * (1 - mean), "poisson": mean, "gamma": response / mean}[family]
        slopes = 1 - response / mean if family == "gamma" else mean - response
        best = design.regressed(best - slopes / weights, weights)
    return design.case(family, f"return {loss}", response, lambda z: np.abs(z - best).max() < CLOSE)


PINBALLS = [
    "max({0} * gap, ({0} - 1) * gap)",
    "if gap > 0 then {0} * gap else ({0} - 1) * gap",
    "abs(gap) / 2 + ({0} - 0.5) * gap",
]


def quantile(rng, entries):
    """By the dual of its linear programme."""
    design, units, share = Linear(rng, entries, 3), Units.draw(rng), rng.choice([0.1, 0.37, 0.5, 0.9])
    response = units.applied(design.truth + rng.standard_t(4, len(design.truth)))
    standard, lines = units.undone(response), np.arange(len(response))
    matrix = sparse.vstack([sparse.csr_array((np.ones(len(lines)), (design.groups, lines))), design.standard.T])
    least = -linprog(-standard, A_eq=matrix, b_eq=np.zeros(entries), bounds=(share - 1, share)).fun

    def is_right(z):
        gaps = standard - units.undone(z)
        return np.maximum(share * gaps, (share - 1) * gaps).sum() < least * (1 + LEVEL)

    return design.case("quantile", f"gap = T.Y - z\n  return {rng.choice(PINBALLS).format(share)}", response, is_right)


class Shape(NamedTuple):
    """In standard units. Each parameter has its kind of unit: that of `y` or `x`, in capitals if it also shifts."""

    body: str
    function: Callable
    truth: dict[str, tuple[float, str]]


def _carried(x, decay):
    stocks = [0 * decay]
    for column in x.T:
        stocks.append(decay * stocks[-1] + column[:, None])
    return np.hstack(stocks[1:])


def _grown(x, start, rate, cap):
    sizes = [start]
    for _ in x.T:
        sizes.append(sizes[-1] + rate * sizes[-1] * (1 - sizes[-1] / cap))
    return np.hstack(sizes[1:])


CURVES = {
    "decay": Shape(
        "G.A + G.B * exp(-GW.X / G.C)",
        lambda x, a, b, c: a + b * np.exp(-x / c),
        {"A": (1, "Y"), "B": (3, "y"), "C": (2, "x")},
    ),
    "saturation": Shape("G.A * GW.X / (G.B + GW.X)", lambda x, a, b: a * x / (b + x), {"A": (3, "y"), "B": (2, "x")}),
    "sigmoid": Shape(
        "G.A / (1 + exp((G.B - GW.X) / G.C))",
        lambda x, a, b, c: a / (1 + np.exp((b - x) / c)),
        {"A": (3, "y"), "B": (3, "X"), "C": (1, "x")},
    ),
    "peak": Shape(
        "G.A + G.B * exp(-((GW.X - G.C) / G.D)^2)",
        lambda x, a, b, c, d: a + b * np.exp(-(((x - c) / d) ** 2)),
        {"A": (1, "Y"), "B": (3, "y"), "C": (3, "X"), "D": (1.5, "x")},
    ),
}
RECURRENCES = {
    "carry-over": Shape(
        "stock = G.C * stock + GW.X\n    miss = GW.Y - G.A - G.B * stock",
        lambda x, a, b, c: a + b * _carried(x, c),
        {"A": (1, "Y"), "B": (0.5, "y/x"), "C": (0.55, "")},
    ),
    "growth": Shape(
        "stock = stock + G.B * stock * (1 - stock / G.C)\n    miss = GW.Y - stock",
        _grown,
        {"A": (0.4, "y"), "B": (0.5, ""), "C": (4, "y")},
    ),
}
POINTS, NOISE = 14, 0.05


def nonlinear(rng, entries, shapes, body_of):
    """The noise is made orthogonal to the model's slopes, so the truth is the minimum. Starts are up to 20% off."""
    family = rng.choice(list(shapes))
    shape = shapes[family]
    typical, kinds = zip(*shape.truth.values(), strict=True)
    count = max(entries // len(kinds), 1)
    truth = np.array(typical)[:, None, None] * rng.uniform(0.8, 1.2, (len(kinds), count, 1))
    of_x, of_y = Units.draw(rng, "X" in kinds), Units.draw(rng, "Y" in kinds)
    of_y = Units(*np.multiply.outer(of_y, 10 ** rng.uniform(-2, 2, (count, 1))))  # each group has its own
    given_x = of_x.applied(rng.permutation(np.linspace(0.2, 7, POINTS)) + rng.uniform(0, 0.3, (count, POINTS)))
    x = of_x.undone(given_x)
    best, nudges = shape.function(x, *truth), 1e-30j * np.eye(len(kinds))[:, :, None, None]
    basis = np.linalg.qr(np.stack([shape.function(x, *(truth + each)).imag for each in nudges], axis=2))[0]
    noise = rng.normal(0, NOISE, (count, POINTS, 1))
    response = of_y.applied(best + (noise - basis @ (basis.mT @ noise))[:, :, 0])
    by_kind = {"X": of_x, "Y": of_y, "x": Units(0, of_x.scale), "y": Units(0, of_y.scale), "": Units(0, 1)}
    by_kind["y/x"] = Units(0, of_y.scale / of_x.scale)
    units = {name: by_kind[kind] for name, kind in zip(shape.truth, kinds, strict=True)}
    starts = truth * rng.uniform(0.8, 1.2, truth.shape)
    columns = {"Key": np.arange(count)[:, None], "Week": np.arange(POINTS), "X": given_x, "Y": response}
    columns |= {name: each.applied(start) for (name, each), start in zip(units.items(), starts, strict=True)}
    script = "table G = by T.Key\ntable W = by T.Week\ntable GW = cross(G, W)\nGW.X = sum(T.X)\nGW.Y = sum(T.Y)\n"
    script += "".join(f"G.{name} = max(T.{name})\n" for name in units) + "autodiff G {} with\n"
    script += "".join(f"  params G.{name}\n" for name in units) + body_of(family, shape)

    def is_right(result):
        found = [each.undone(np.asarray(result[f"G.{name}"])[:, None]) for name, each in units.items()]
        return np.abs(shape.function(x, *found) - best).max() < CLOSE * NOISE

    inputs = {"T": {name: np.broadcast_to(each, x.shape).ravel() for name, each in columns.items()}}
    return Case(family, script, inputs, is_right)


def curve(rng, entries):
    return nonlinear(rng, entries, CURVES, lambda _, shape: f"  return sum((GW.Y - ({shape.body}))^2)")


def recurrence(rng, entries):
    def body_of(family, shape):
        loop = f"W.Miss = each W scan auto\n    keep stock\n    {shape.body}\n    return miss"
        return f"  stock = {'G.A' if family == 'growth' else 0}\n  {loop}\n  return sum(W.Miss^2)"

    return nonlinear(rng, entries, RECURRENCES, body_of)


def draw(seed, most_entries=MOST_ENTRIES):
    """Most have few entries, as most models do."""
    rng, makers = np.random.default_rng(seed), [squares, glm, glm, quantile, curve, recurrence]
    return makers[seed % len(makers)](rng, round(most_entries ** (rng.random() ** 2)))
