"""How long a clean CSV takes to reach NumPy: through a script's `read`, and through DuckDB alone."""

from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

import envdiff
from benchmarks.timing import Rows, seconds

_SCRIPT = """
read "sales.csv" as Sales with
  Sku : text
  Day : date
  Qty : number
  Price : number
"""
_SALES = """
    SELECT 'SKU' || hash(i, 1) % 5000 AS Sku, DATE '2024-01-01' + (hash(i, 2) % 700)::INTEGER AS Day,
           hash(i, 3) % 50 AS Qty, hash(i, 4) % 100000 / 100 AS Price
    FROM range(?) AS lines(i)
"""


def _times(lines: int) -> tuple[float, float]:
    with TemporaryDirectory() as folder, duckdb.connect() as database:
        path = str(Path(folder, "sales.csv"))
        database.execute("SET enable_progress_bar = false")
        database.sql(_SALES, params=[lines]).write_csv(path)
        readers = (lambda: envdiff.run(_SCRIPT, data=folder), lambda: database.read_csv(path).fetchnumpy())
        turns = [[seconds(reader, 1) for reader in readers] for _ in range(3)]  # alternating: a busy moment hits both
        ours, theirs = (min(each) for each in zip(*turns, strict=True))
        return ours, theirs


def against_duckdb() -> Rows:
    yield "lines", "envdiff, s", "DuckDB", "envdiff / DuckDB"
    for lines in (1_000_000, 10_000_000):
        ours, theirs = _times(lines)
        yield f"{lines:,}", ours, theirs, ours / theirs
