"""Runs the benchmarks and prints the tables of docs/performance.md: python -m benchmarks [SUITE ...]"""

import argparse
import pkgutil

from benchmarks.timing import report

SUITES = {
    "answers": "answers:against_specialists",
    "training": "training:against_peers",
    "parallel": "training:parallel_mode",
    "whole": "training:whole_parallel_runs",
    "entries": "training:entries",
    "engines": "training:engines",
    "tables": "tables:against_polars",
    "reading": "reading:against_duckdb",
    "start": "interfaces:start_up",
    "growth": "interfaces:growth",
    "scale": "scale:large_files",
    "cluster": "cluster:against_one_process",
    "mixed": "mixed:against_lme4",
    "coverage": "coverage:of_each_kind",
    "scoring": "scoring:against_polars",
    "wide": "scoring:wide_data",
    "reorder": "decisions:reorder_points",
    "simulation": "decisions:stock_simulation",
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
chosen = parser.parse_args().suites
if unknown := set(chosen) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown)}")
for name in chosen or SUITES:
    print(f"\n## {name}\n")
    report(pkgutil.resolve_name(f"benchmarks.{SUITES[name]}")())
