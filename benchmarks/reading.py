"""How long a clean CSV takes to reach NumPy: through `read`, and through DuckDB alone.

python benchmarks/reading.py [LINES]
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from envdiff.errors import Source, Span
from envdiff.files import Field, read_table
from envdiff.values import Type

_TYPES = {"Sku": Type.TEXT, "Day": Type.DATE, "Qty": Type.NUMBER, "Price": Type.NUMBER}
_SALES = """
    SELECT 'SKU' || hash(i, 1) % 5000 AS Sku, DATE '2024-01-01' + (hash(i, 2) % 700)::INTEGER AS Day,
           hash(i, 3) % 50 AS Qty, hash(i, 4) % 100000 / 100 AS Price
    FROM range(?) AS lines(i)
"""


def measure(lines: int) -> dict[str, float]:
    """Seconds for each reader, as the best of three turns. They alternate, so that a busy moment hits both."""
    span = Span(Source(""), 0, 0)
    fields = [Field(header, type_, False, span) for header, type_ in _TYPES.items()]
    with TemporaryDirectory() as folder, duckdb.connect() as database:
        path = str(Path(folder, "sales.csv"))
        database.execute("SET enable_progress_bar = false")
        database.sql(_SALES, params=[lines]).write_csv(path)
        readers: dict[str, Callable[[], object]] = {
            "envdiff": lambda: read_table(Path(folder), "sales.csv", fields, [], span),
            "duckdb": lambda: database.read_csv(path).fetchnumpy(),
        }
        turns = [{name: _seconds(reader) for name, reader in readers.items()} for _ in range(3)]
        return {name: min(turn[name] for turn in turns) for name in readers}


def _seconds(reader: Callable[[], object]) -> float:
    start = time.perf_counter()
    reader()
    return time.perf_counter() - start


if __name__ == "__main__":
    seconds = measure(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
    print(*(f"{name} {value:.2f} s" for name, value in seconds.items()), sep=", ")
