"""A stored model beside the same formula in Polars, and `unpivot` beside a regression written out."""

import time
from collections.abc import Callable

import numpy as np
import polars as pl

import envdiff
from benchmarks.timing import Rows, in_new_process, seconds

_STORES, _PRODUCTS = 1_000, 5_000
_DEMAND = """
table Stores[store] = by Sales.Store
table Products[product] = by Sales.Product
Sales.Gap = Sales.Price - avg(Sales.Price)
autodiff Sales epochs: 1 with
  params Stores.Level, Products.Level, slope auto(0, 0.1)
  export Sales.Expected = exp(Stores.Level + Products.Level + slope * Sales.Gap)
  return -loglikelihood.poisson(Sales.Expected, Sales.Units)
"""


def _sales(lines: int) -> pl.DataFrame:
    rng, names = np.random.default_rng(0), pl.Series([f"store {number}" for number in range(_STORES)])
    stores, products = rng.integers(0, _STORES, lines), rng.integers(0, _PRODUCTS, lines)
    return pl.DataFrame({"Store": names.gather(stores), "Product": products, "Price": rng.uniform(1, 3, lines)})


def against_polars(lines: int = 10_000_000) -> Rows:
    history = _sales(200_000).with_columns(Units=1)
    result = envdiff.run(_DEMAND, inputs={"Sales": history})
    model, mean = result.model(), history["Price"].mean()
    stores = pl.LazyFrame({"Store": list(result["store"]), "A": result["Stores.Level"]})
    products = pl.LazyFrame({"Product": result["product"].astype(int), "B": result["Products.Level"]})
    formula = (pl.col("A") + pl.col("B") + result["slope"] * (pl.col("Price") - mean)).exp()

    def ours(sales: object) -> np.ndarray:
        return model.predict({"Sales": sales})["Sales.Expected"]

    def polars(sales: pl.DataFrame) -> np.ndarray:
        joined = sales.lazy().join(stores, "Store", "left", maintain_order="left")
        joined = joined.join(products, "Product", "left", maintain_order="left")
        return joined.select(formula).collect().to_series().to_numpy()

    yield "scoring", "envdiff, ms", "Polars, ms"
    line = {"Store": ["store 7"], "Product": [42], "Price": [2.5]}
    one, many = pl.DataFrame(line), _sales(lines)
    np.testing.assert_allclose(ours(history), polars(history), rtol=1e-12)
    for name, given, frame, repeats in (
        ("one line, from a dict", line, one, 300),
        ("one line, from a frame", one, one, 300),
        (f"{lines:,} lines", many, many, 3),
    ):
        times = [seconds(lambda: ours(given), repeats), seconds(lambda: polars(frame), repeats)]  # noqa: B023
        yield name, *(1e3 * each for each in times)


def _unpivoted(_: int) -> str:
    head = 'table F[name] = columns(T, "x*")\ntable TF = cross(T, F)\nTF.X = unpivot(F)\n'
    return f"{head}autodiff T with\n  params F.W auto\n  return (sum(F.W * TF.X) - T.y)^2"


def _written_out(columns: int) -> str:
    names, terms = (joint.join(form.format(n) for n in range(columns)) for joint, form in _PARTS)
    return f"autodiff T with\n  params {names} auto\n  return ({terms} - T.y)^2"


_PARTS = ((", ", "w{0}"), (" + ", "w{0} * T.x{0}"))


def _cpu_seconds(script: Callable[[int], str], columns: int, lines: int, repeats: int) -> float:
    x = np.random.default_rng(0).normal(size=(columns + 1, lines))
    inputs = {"T": {f"x{n}": x[n] for n in range(columns)} | {"y": x.sum(axis=0)}}
    envdiff.run("autodiff Scalar with\n  params a auto\n  return a^2", engine="native")  # the imports
    times = []
    for _ in range(repeats):
        start = time.process_time()
        envdiff.run(script(columns), inputs=inputs, engine="native", threads=1)
        times.append(time.process_time() - start)
    return min(times)


def wide_data(lines: int = 100_000) -> Rows:
    """The first run of a process on few lines is mostly checking and compiling."""
    yield "least squares", f"{lines:,} lines, CPU ms", "first run on 300 lines, CPU ms"
    for script, columns in ((_unpivoted, 5), (_unpivoted, 200), (_written_out, 200)):
        times = (in_new_process(_cpu_seconds, script, columns, *size) for size in ((lines, 3), (300, 1)))
        yield f"{columns} columns, {'`unpivot`' if script is _unpivoted else 'written out'}", *(1e3 * t for t in times)
