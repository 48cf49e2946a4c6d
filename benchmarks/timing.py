"""Clocks and reports that the suites share."""

import multiprocessing
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

Rows = Iterable[Sequence[object]]


def seconds(action: Callable[[], object], repeats: int = 3) -> float:
    """The best of a few turns, since other work on the machine only ever adds time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """So that nothing is already imported, compiled or running."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def report(rows: Rows) -> None:
    """Prints a Markdown table as its rows arrive. The first is the header."""
    for number, row in enumerate(rows):
        print("|", " | ".join(figure(cell) if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)
        if number == 0:
            print("|---" + "|--:" * (len(row) - 1) + "|")
