"""A linear model with two crossed random effects, against R's lme4. It needs `Rscript` and that package."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import envdiff
from benchmarks.timing import Rows, seconds

SCRIPT = """
table Products = by T.Product
table Customers = by T.Customer
autodiff T with
  params a, b auto
  params byProduct, byCustomer, noise in [0 ..] auto
  params Products.A ~ normal(0, byProduct)
  params Customers.A ~ normal(0, byCustomer)
  return -loglikelihood.normal(a + b * T.X + Products.A + Customers.A, noise, T.Y)
"""
_LME4 = """
library(lme4); d <- read.csv(commandArgs(TRUE))
t <- system.time(m <- lmer(Y ~ X + (1 | Product) + (1 | Customer), d, REML = FALSE))[3]
cat(t, sprintf("%.6f", logLik(m)))
"""
PRODUCTS, CUSTOMERS = 2000, 3000


def ratings(lines: int, products: int = PRODUCTS, customers: int = CUSTOMERS) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    product, customer, x = (
        rng.integers(products, size=lines),
        rng.integers(customers, size=lines),
        rng.normal(size=lines),
    )
    y = 3 + 0.5 * x + rng.normal(0, 0.7, products)[product] + rng.normal(0, 0.4, customers)[customer]
    return pd.DataFrame({"Product": product, "Customer": customer, "X": x, "Y": y + rng.normal(0, 1.2, lines)})


def _lme4(frame: pd.DataFrame) -> list[float]:
    """Its seconds and log-likelihood."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "ratings.csv"), index=False)
        printed = subprocess.run(["Rscript", "-e", _LME4, path], capture_output=True, text=True, check=True).stdout
    return [float(word) for word in printed.split()]


def _envdiff(frame: pd.DataFrame) -> list[float]:
    fits = []
    return [seconds(lambda: fits.extend(envdiff.run(SCRIPT, inputs={"T": frame}).fits), 1), fits[0].log_likelihood]


def against_lme4(lines: int = 50_000) -> Rows:
    """The second row shows how the time grows."""
    yield "lines", "envdiff (s)", "lme4 (s)", "times as fast"
    frame = ratings(lines)
    (ours, our_likelihood), (theirs, their_likelihood) = _envdiff(frame), _lme4(frame)
    np.testing.assert_allclose(our_likelihood, their_likelihood, rtol=1e-9)
    yield f"{lines:,}", ours, theirs, theirs / ours
    yield f"{10 * lines:,}", _envdiff(ratings(10 * lines))[0], "", ""
