"""Models on made-up data, each as a script and as a loss for a tensor library."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Weights(NamedTuple):
    names: tuple[str, ...]  # in the script; several scalars make one row
    start: np.ndarray  # rows by width
    rows: np.ndarray | None = None  # the one that each line touches, if there are several
    lower: float = -np.inf


class Model(NamedTuple):
    script: str  # with a place for the block's options
    inputs: dict[str, Any]
    weights: list[Weights]
    data: tuple[np.ndarray, ...]  # each with the lines on its first axis
    loss: Callable[..., Any]  # (a library's functions, a row of each of the weights, the data of a step)
    batch: int = 1

    @property
    def lines(self) -> int:
        return len(self.data[0])


def _keys(rng: np.random.Generator, count: int, lines: int) -> np.ndarray:
    """Each of `count` keys comes at least once."""
    return rng.permutation(np.concatenate([np.arange(count), rng.integers(count, size=lines - count)]))


def _column(name: str, start: float, rows: np.ndarray, lower: float = -np.inf) -> Weights:
    return Weights((name,), np.full((rows.max() + 1, 1), start), rows, lower)


def demand(rng: np.random.Generator, lines: int = 800_000) -> Model:
    """Poisson counts, with a factor for each store, product and week."""
    store, product, week = (_keys(rng, count, lines) for count in (350, 12_000, 104))
    units = rng.poisson(rng.gamma(8, 0.2, 350)[store] * rng.gamma(3, 0.5, 12_000)[product]).astype(float)
    script = """
table Stores = by Sales.Store
table Products = by Sales.Product
table Weeks = by Sales.Wk
autodiff Sales {} with
  params Stores.Size in [0.02 ..] auto(1.3, 0)
  params Products.Appeal in [0.02 ..] auto(1.3, 0)
  params Weeks.Season in [0.02 ..] auto(1.3, 0)
  return -loglikelihood.poisson(Stores.Size * Products.Appeal * Weeks.Season, Sales.Units)"""

    def loss(xp: Any, size: Any, appeal: Any, season: Any, units: Any) -> Any:
        mean = size[0] * appeal[0] * season[0]
        return mean - units * xp.log(mean)

    names = {"Stores.Size": store, "Products.Appeal": product, "Weeks.Season": week}
    inputs = {"Sales": {"Store": store, "Product": product, "Wk": week, "Units": units}}
    return Model(script, inputs, [_column(name, 1.3, rows, 0.02) for name, rows in names.items()], (units,), loss)


def logistic(rng: np.random.Generator, lines: int = 300_000) -> Model:
    """Logistic regression on 20 numbers and 3 categories."""
    features, counts = rng.normal(size=(lines, 20)), {"Region": 30, "Page": 2_000, "Visitor": 40_000}
    categories = {name: _keys(rng, count, lines) for name, count in counts.items()}
    odds = features @ rng.normal(0, 0.3, 20) + np.sin(categories["Page"])
    clicked = (rng.logistic(odds) > 0).astype(float)
    slopes, effects = [f"w{n}" for n in range(20)], [f"{name}s.Effect" for name in counts]
    script = "".join(f"table {name}s = by Visits.{name}\n" for name in counts) + "autodiff Visits {} with\n"
    script += "".join(f"  params {name} auto(0, 0)\n" for name in slopes + effects)
    script += "  odds = " + " + ".join([*(f"w{n} * Visits.X{n}" for n in range(20)), *effects])
    script += "\n  return softplus(odds) - Visits.Clicked * odds"

    def loss(xp: Any, slopes: Any, region: Any, page: Any, visitor: Any, features: Any, clicked: Any) -> Any:
        odds = slopes @ features + region[0] + page[0] + visitor[0]
        return xp.softplus(odds) - clicked * odds

    inputs = {"Visits": {"Clicked": clicked, **categories, **{f"X{n}": features[:, n].copy() for n in range(20)}}}
    weights = [_column(name, 0, rows) for name, rows in zip(effects, categories.values(), strict=True)]
    return Model(script, inputs, [Weights(tuple(slopes), np.zeros((1, 20))), *weights], (features, clicked), loss)


def skewed(rng: np.random.Generator, lines: int = 1_000_000) -> Model:
    """A few products and shops have most of the lines, and all share one slope."""
    product, shop = (
        np.unique(rng.zipf(law, lines) % n, return_inverse=True)[1] for law, n in ((1.1, 50_000), (1.4, 400))
    )
    discount = rng.uniform(size=lines)
    units = rng.poisson(np.exp(0.6 * np.sin(product) + 0.4 * np.cos(shop) + 0.9 * discount)).astype(float)
    script = """
table Products = by Sales.Product
table Shops = by Sales.Shop
autodiff Sales {} with
  params Products.Level auto(0, 0)
  params Shops.Level auto(0, 0)
  params uplift auto(0, 0)
  return -loglikelihood.poisson(exp(Products.Level + Shops.Level + uplift * Sales.Discount), Sales.Units)"""

    def loss(xp: Any, product: Any, shop: Any, uplift: Any, discount: Any, units: Any) -> Any:
        level = product[0] + shop[0] + uplift[0] * discount
        return xp.exp(level) - units * level

    inputs = {"Sales": {"Product": product, "Shop": shop, "Discount": discount, "Units": units}}
    weights = [_column("Products.Level", 0, product), _column("Shops.Level", 0, shop)]
    return Model(script, inputs, [*weights, Weights(("uplift",), np.zeros((1, 1)))], (discount, units), loss)


def tastes(rng: np.random.Generator, lines: int = 400_000, rank: int = 24) -> Model:
    """Matrix factorisation."""
    reader, book = _keys(rng, 12_000, lines), _keys(rng, 8_000, lines)
    stars = rng.normal(3 + rng.normal(0, 0.8, 12_000)[reader] * rng.normal(0, 0.8, 8_000)[book], 0.5)
    script = f"""
table Readers[reader] = by Reviews.Reader
table Books[book] = by Reviews.Book
table Traits = extend.range({rank})
table Likes = cross(Readers, Traits)
table Has = cross(Books, Traits)
Likes.X = 0.35 + 0.05 * sin(reader * Traits.N)
Has.X = 0.35 + 0.05 * sin(book * Traits.N)
autodiff Reviews {{}} with
  params Likes.X
  params Has.X
  return (sum(Likes.X * Has.X) - Reviews.Stars)^2"""
    starts = [0.35 + 0.05 * np.sin(np.outer(range(count), range(1, rank + 1))) for count in (12_000, 8_000)]
    weights = [Weights(("Likes.X",), starts[0], reader), Weights(("Has.X",), starts[1], book)]
    inputs = {"Reviews": {"Reader": reader, "Book": book, "Stars": stars}}
    return Model(script, inputs, weights, (stars,), lambda xp, likes, has, stars: (likes @ has - stars) ** 2)


def ragged(rng: np.random.Generator, products: int = 6_000, longest: int = 120) -> Model:
    """A negative binomial panel in which each product has from 20 to 120 weeks. A tensor library pads them."""
    present = np.arange(longest) < rng.integers(20, longest + 1, (products, 1))
    price = rng.normal(0, 0.3, present.shape)
    units = rng.negative_binomial(np.exp(rng.normal(1, 0.7, (products, 1)) - 1.5 * price), 0.5).astype(float)
    script = """
table Products[product] = by Sales.Product
Products.Family = product mod 40
table Families = by Products.Family
autodiff Products {} with
  params Products.Level auto(1, 0)
  params Families.Elasticity auto(-1, 0)
  params dispersion in [1.05 ..] auto(1.5, 0)
  Sales.Mean = exp(Products.Level + Families.Elasticity * Sales.Price)
  return -sum(loglikelihood.negativeBinomial(Sales.Mean, dispersion, Sales.Units))"""

    def loss(xp: Any, level: Any, elasticity: Any, dispersion: Any, price: Any, units: Any, present: Any) -> Any:
        extra = dispersion[0] - 1
        shape = xp.exp(level[0] + elasticity[0] * price) / extra
        terms = xp.lgamma(shape + units) - xp.lgamma(shape) + units * xp.log(extra)
        return -(present * (terms - (shape + units) * xp.log(dispersion[0]))).sum()

    lines = np.arange(products)
    inputs = {"Sales": {"Product": present.nonzero()[0], "Price": price[present], "Units": units[present]}}
    weights = [_column("Products.Level", 1, lines), _column("Families.Elasticity", -1, lines % 40)]
    weights.append(Weights(("dispersion",), np.full((1, 1), 1.5), lower=1.05))
    return Model(script, inputs, weights, (price, units, present.astype(float)), loss)


def stock(rng: np.random.Generator, items: int = 10_000, days: int = 90) -> Model:
    """An order-up-to policy with a day's lead time, simulated on each item's history. The margin is shared."""
    wanted = rng.gamma(4, rng.uniform(1, 4, (items, 1)), (items, days))
    script = """
table Items = by History.Item
table Days = by History.Day
table Calendar = cross(Items, Days)
Calendar.Wanted = sum(History.Wanted)
autodiff Items {} with
  params Items.Target in [0 ..] auto(20, 0)
  params margin auto(1.1, 0)
  left = 0
  coming = 0
  Days.Cost = each Days scan auto
    keep left
    keep coming
    shelf = left + coming
    coming = max(0, margin * Items.Target - shelf)
    sold = min(shelf, Calendar.Wanted)
    left = shelf - sold
    return 0.2 * left + 3 * (Calendar.Wanted - sold)
  return sum(Days.Cost)"""

    def loss(xp: Any, target: Any, margin: Any, wanted: Any) -> Any:
        def day(state: tuple[Any, ...], wanted: Any) -> tuple[Any, ...]:
            left, coming, cost = state
            shelf = left + coming
            sold = xp.minimum(shelf, wanted)
            coming = xp.maximum(zero, margin[0] * target[0] - shelf)
            return shelf - sold, coming, cost + 0.2 * (shelf - sold) + 3 * (wanted - sold)

        zero = 0 * wanted[0]
        return xp.fold(day, (zero, zero, zero), wanted)[2]

    item, day = np.indices(wanted.shape).reshape(2, -1)
    weights = [_column("Items.Target", 20, np.arange(items), 0), Weights(("margin",), np.full((1, 1), 1.1))]
    return Model(script, {"History": {"Item": item, "Day": day, "Wanted": wanted.ravel()}}, weights, (wanted,), loss)


def network(rng: np.random.Generator, batch: int = 1, lines: int = 64_000) -> Model:
    """8 inputs, 16 tanh units and one output."""
    features = rng.normal(size=(lines, 8))
    target = np.sin(features[:, 0] * features[:, 1]) + 0.5 * features[:, 2]
    script = """
table Cases[case] = by Cells.Case
table Inputs = extend.range(8)
table Units = extend.range(16)
table Wires = cross(Units, Inputs)
table Seen = cross(Cases, Inputs)
Cases.Target = same(Cells.Target)
Seen.X = sum(Cells.X) by [Cells.Case, Cells.Input] at [case, Inputs.N]
Wires.W = 0.3 * sin(Units.N * Inputs.N)
Units.Out = 0.2 * cos(Units.N)
autodiff Cases {} batch: BATCH with
  params Wires.W
  params Units.Bias auto(0, 0)
  params Units.Out
  Units.Sum = sum(Wires.W * Seen.X)
  return (sum(Units.Out * tanh(Units.Sum + Units.Bias)) - Cases.Target)^2""".replace("BATCH", str(batch))

    def loss(xp: Any, wires: Any, bias: Any, out: Any, features: Any, target: Any) -> Any:
        return ((xp.tanh(features @ wires.reshape(16, 8).T + bias) @ out - target) ** 2).mean()

    case, position = np.indices(features.shape).reshape(2, -1)
    inputs = {"Cells": {"Case": case, "Input": position + 1, "X": features.ravel(), "Target": target[case]}}
    units = np.arange(1, 17)
    starts = {
        "Wires.W": 0.3 * np.sin(np.outer(units, range(1, 9))),
        "Units.Bias": 0.0 * units,
        "Units.Out": 0.2 * np.cos(units),
    }
    weights = [Weights((name,), start.reshape(1, -1)) for name, start in starts.items()]
    return Model(script, inputs, weights, (features, target), loss, batch)


MODELS: dict[str, Callable[[np.random.Generator], Model]] = {
    **{make.__name__: make for make in (demand, skewed, logistic, tastes, ragged, stock, network)},
    "network, batches of 64": functools.partial(network, batch=64),
}


def model_named(name: str) -> Model:
    return MODELS[name](np.random.default_rng(7))
