"""Over random scripts: a model gives the fit's own exports on the training lines, and on any subset in any order."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import envdiff

HEAD = """
read "items.csv" as Items[item] with
  Item : number
  Weight : number
table Stores[store] = by Sales.Shop
table Regions[region] = by [Sales.Area]
expect Sales.date = Sales.When
expect Sales.item = Sales.Code
Sales.V0 = Sales.X
"""
# Each makes the column {new} from earlier ones. Most would give another value if computed again on a subset.
STEPS = [
    "Sales.{new} = Sales.{a} - avg(Sales.{b})",
    "Sales.{a} = (Sales.{a} - median(Sales.{a})) / (1 + stdev(Sales.{a}))\nSales.{new} = Sales.{a}",
    "Stores.{new} = count(Sales.*)\nSales.{new} = Sales.{a} / Stores.{new}",
    "Stores.{new} = avg(Sales.Y)\nSales.{new} = Stores.{new} - avg(Stores.{new})",
    "Sales.{new} = Sales.{a} - avg(Sales.{b}) by Sales.Area",
    "Sales.{new} = max(Sales.{a}) by [Sales.Code, Sales.{b} > median(Sales.{b})]",
    "Sales.{new} = sum(Sales.{a}) by Sales.When at (Sales.When - 1)",
    "Sales.{new} = avg(Sales.{a}) when (Sales.{b} > 0) by Sales.Shop at Sales.Rival default 7",
    "Day.{new} = sum(Sales.{a})\nSales.{new} = Day.{new}[-1] into Sales",
    "Week.{new} = avg(Sales.{a})\nSales.{new} = Week.{new} * Sales.{b}",
    "Stores.{new} = sum(Sales.{a})\nSales.{new} = Stores.{new}[Sales.Rival]",
    "Sales.{new} = Items.Weight - avg(Items.Weight) + Sales.{a}",
    "Items.{new} = random.normal(0 into Items, 1)\nSales.{new} = Items.{new} * Sales.{a}",
    "Sales.{new} = Items.Weight[Sales.Code] * Sales.{a}",
    "Sales.{new} = 0\nwhere Sales.{a} > avg(Sales.{a})\n  Sales.{new} = Sales.{b} - min(Sales.{b})",
    "where Sales.Y > 0\n  m{new} = avg(Sales.{a})\nSales.{new} = Sales.{b} - m{new}",
    "Sales.{new} = Sales.{a}\nloop 3\n  Sales.{new} = tanh(Sales.{new} - avg(Sales.{new}))",
    "Sales.{new} = if Sales.{a} > percentile(Sales.{a}; 0.3) then Sales.{b} else max(Sales.{b})",
    "Stores.{new} = quantile(ranvar(9 * Sales.{a}), 0.7)\nSales.{new} = Stores.{new} * Sales.{b}",
    "table P{new} = extend.range(2 into Sales)\nSales.{new} = sum(P{new}.N * Sales.{a} - avg(P{new}.N * Sales.{b}))",
    "table G{new} = by [store, Sales.Code]\nG{new}.M = avg(Sales.{a})\nSales.{new} = G{new}.M",
    "autodiff Sales epochs: 2 with\n  params Regions.{new} auto\n  return (Regions.{new} - Sales.{a})^2\n"
    "Sales.{new} = Regions.{new}",
    "autodiff Sales epochs: 2 with\n  params c{new} auto\n  export Sales.{new} = c{new} * Sales.{a}\n"
    "  return (Sales.{new} - Sales.Y)^2",
]
TERMS = [
    ("w{n}", "w{n} * Sales.{a}"),
    ("Stores.W{n}", "Stores.W{n} * Sales.{a}"),
    ("Stores.W{n}", "Stores.W{n} - Stores.W{n}[Sales.Rival]"),
    ("Items.W{n}", "(if Sales.{a} > 0 then Items.W{n} else -Items.W{n})"),
    ("Month.W{n}", "Month.W{n}"),
    ("Kinds.W{n}", "sum(Kinds.W{n} * tanh(Kinds.N * Sales.{a}))"),
    ("Table.W{n}", "sum(Table.W{n} * Kinds.N)"),
]


def random_script(draw):
    names, lines = ["V0"], [HEAD, "table Kinds = extend.range(2)\ntable Table = cross(Stores, Kinds)"]
    for number, step in enumerate(draw.sample(STEPS, 4), 1):
        lines.append(step.format(new=f"V{number}", a=draw.choice(names), b=draw.choice(names)))
        names.append(f"V{number}")
    terms = [[part.format(n=n, a=names[-1 - n]) for part in term] for n, term in enumerate(draw.sample(TERMS, 3))]
    lines.append(f"autodiff Sales epochs: 2 with\n  params {', '.join(name for name, _ in terms)} auto")
    formula = " + ".join([*(term for _, term in terms), *(f"Sales.{name}" for name in names)])
    return "\n".join([*lines, f"  export Sales.Fitted = {formula}", "  return (Sales.Fitted - Sales.Y)^2"])


def random_sales(generator, count=40):
    return {
        "Shop": np.array(["north", "south", "east", "west"])[generator.permutation(count) % 4],
        "Rival": generator.choice(["north", "south", "east"], count),
        "Area": generator.choice(["a", "b"], count),
        "Code": generator.permutation(count) % 3 + 10,
        "When": np.datetime64("2024-01-20") + generator.integers(0, 25, count),
        "X": generator.normal(size=count),
        "Y": generator.normal(size=count),
    }


@pytest.mark.parametrize("seed", range(30))
def test_a_line_gets_what_it_got_in_the_fit(seed, tmp_path):
    generator, script = np.random.default_rng(seed), random_script(random.Random(seed))
    sales, items = random_sales(generator), {"Item": np.arange(10, 13), "Weight": generator.normal(size=3)}
    fitted = envdiff.run(script, inputs={"Sales": sales, "Items": items})
    fitted.model().save(tmp_path / "model.envdiff")
    model = envdiff.load(tmp_path / "model.envdiff")
    del sales["Y"]
    for lines in (np.arange(40), generator.permutation(40)[:9], generator.integers(0, 40, 1)):
        listed = generator.permutation(np.unique(sales["Code"][lines]) - 10)
        inputs = {"Sales": {k: v[lines] for k, v in sales.items()}, "Items": {k: v[listed] for k, v in items.items()}}
        predicted = model.predict(inputs)["Sales.Fitted"]
        assert_allclose(predicted, fitted["Sales.Fitted"][lines], 1e-12, 1e-12, err_msg=script)
