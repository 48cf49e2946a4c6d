"""Grouping, broadcasting and summing, against Polars."""

import numpy as np
import polars as pl

import envdiff
from benchmarks.timing import Rows, seconds

_SCRIPT = """
table Products = by Sales.Product
Products.Total = sum(Sales.Units)
Sales.Share = Sales.Units / Products.Total
check = sum(Sales.Share)"""


def against_polars() -> Rows:
    yield "lines", "keys", "envdiff, ms", "Polars", "envdiff / Polars"
    rng, program = np.random.default_rng(0), envdiff.compile(_SCRIPT)
    for lines in (1_000_000, 10_000_000):
        few, many = rng.integers(5_000, size=lines), rng.integers(lines // 10, size=lines)
        cases = {
            "5,000 integers": few,
            f"{lines // 10:,} integers": many,
            f"{lines // 10:,} long codes": 4_000_000_000_000 + many * 7_919,
            "5,000 texts": "SKU-" + pl.Series(few).cast(pl.String),
        }
        for name, keys in cases.items():
            frame = pl.DataFrame({"Product": keys, "Units": rng.uniform(1, 9, lines)})
            share = (pl.col("Units") / pl.col("Units").sum().over("Product")).sum()
            np.testing.assert_allclose(program.run(inputs={"Sales": frame})["check"], frame.select(share).item())
            ours = seconds(lambda frame=frame: program.run(inputs={"Sales": frame}))
            theirs = seconds(lambda frame=frame, share=share: frame.select(share))
            yield f"{lines:,}", name, 1e3 * ours, 1e3 * theirs, ours / theirs
