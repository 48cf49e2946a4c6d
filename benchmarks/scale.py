"""A store by product by week model on a large Parquet file, from the command line."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from benchmarks.timing import Rows, in_new_process

_COLUMNS = 4
_SALES = """
    SELECT Store, Product, Wk, (hash(i, 4) % ((1 + Store % 3) * (2 + Product % 5) + Wk % 4))::DOUBLE AS Units
    FROM (SELECT i, (hash(i, 1) % 500)::BIGINT AS Store, (hash(i, 2) % 50000)::BIGINT AS Product,
                 (hash(i, 3) % 104)::BIGINT AS Wk FROM range(?) AS lines(i))
"""
_SCRIPT = """
read "sales.parquet" as Sales with
  Store : number
  Product : number
  Wk : number
  Units : number
table Stores = by Sales.Store
table Products = by Sales.Product
table Weeks = by Sales.Wk
autodiff Sales epochs: 5 {} with
  params Stores.Size in [0.01 ..] auto
  params Products.Appeal in [0.01 ..] auto
  params Weeks.Season in [0.01 ..] auto
  return -loglikelihood.poisson(Stores.Size * Products.Appeal * Weeks.Season, Sales.Units)
show summary "Means" with avg(Stores.Size), avg(Products.Appeal), avg(Weeks.Season)
"""


def _write_sales(path: Path, lines: int) -> None:
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.sql(_SALES, params=[lines]).write_parquet(str(path))


def _seconds_and_peak_bytes(script: Path) -> tuple[float, int]:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "envdiff", script], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise ChildProcessError(f"envdiff failed on {script}")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def large_files(sizes: tuple[int, ...] = (10_000_000, 100_000_000)) -> Rows:
    yield "lines", "mode", "seconds", "ns a line", "peak GB", "peak / the columns at 8 bytes"
    for lines in sizes:
        with TemporaryDirectory() as folder:
            in_new_process(_write_sales, Path(folder, "sales.parquet"), lines)
            for mode, options in {"default": "", "parallel": 'mode: "parallel"'}.items():
                script = Path(folder, "fit.nvn")
                script.write_text(_SCRIPT.format(options))
                elapsed, peak = in_new_process(_seconds_and_peak_bytes, script)
                yield f"{lines:,}", mode, elapsed, 1e9 * elapsed / lines, peak / 1e9, peak / (8 * _COLUMNS * lines)
