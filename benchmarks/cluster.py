"""A Poisson regression on a Dask cluster: against one process, against dask-glm, and past the workers' memory.

python -m benchmarks.cluster [speed] [peer] [memory] [overhead] [--lines N]
"""

import argparse
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import envdiff
from benchmarks.timing import Rows, in_new_process, report

LINES, FILE_LINES = 100_000_000, 1_000_000
TRUTH = [0.5, 0.3, -0.2, 0.1]
SCRIPT = """
read "sales" as Sales with
  A : number
  B : number
  C : number
  Units : number
autodiff Sales with
  params base, a, b, c auto
  return -loglikelihood.poisson(exp(base + a * Sales.A + b * Sales.B + c * Sales.C), Sales.Units)
"""
# A wider table, for the job whose columns are twice the workers' memory. The script reads and adds up all of them.
WIDE_LINES, OTHERS = 16_000_000, [f"X{number}" for number in range(29)]
WIDE_SCRIPT = SCRIPT.replace("  Units :", "".join(f"  {name} : number\n" for name in OTHERS) + "  Units :")
WIDE_SCRIPT += f"total = sum({' + '.join(f'Sales.{name}' for name in OTHERS)})\n"
WIDE_BYTES = WIDE_LINES * 8 * (3 + len(OTHERS))


@contextmanager
def sales(lines: int, others: Sequence[str] = (), group_lines: int = FILE_LINES) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name) / "sales").mkdir()
        for number in range(lines // FILE_LINES):
            random = np.random.default_rng(number)
            columns = random.uniform(-1, 1, (3, FILE_LINES))
            units = random.poisson(np.exp(TRUTH[0] + TRUTH[1:] @ columns)).astype(np.int32)
            table = pa.table(
                [*columns, units, *random.random((len(others), FILE_LINES))], ["A", "B", "C", "Units", *others]
            )
            pq.write_table(
                table, folder / f"{number:04}.parquet", group_lines, compression="none", use_dictionary=False
            )
        yield folder.parent


@contextmanager
def two_workers(memory: float = 0) -> Iterator[object]:
    from distributed import Client

    from envdiff.cluster.connection import local_cluster

    with local_cluster(2, memory_limit=int(memory)) as cluster, Client(cluster) as client:
        yield client


def measured(action) -> list[float]:
    """Seconds, CPU seconds of all processes, this one's peak in MB, and the largest error of an estimate."""
    process, peak, ended = psutil.Process(), [0], threading.Event()

    def cpu() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children()))

    def watch() -> None:
        while not ended.wait(0.05):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    started, spent = time.perf_counter(), cpu()
    estimates = action()
    ended.set()
    return [time.perf_counter() - started, cpu() - spent, peak[0] / 1e6, float(np.abs(estimates - TRUTH).max())]


def fitted(folder: Path, script: str = SCRIPT, **settings: object) -> np.ndarray:
    result = envdiff.run(script, data=folder, **settings)
    assert result.fits[0].converged
    return np.array([result[name] for name in ("base", "a", "b", "c")])


def one_process(folder: Path) -> list[float]:
    return measured(lambda: fitted(folder, threads=2))


def on_cluster(folder: Path, script: str = SCRIPT, memory: float = 0) -> list[float]:
    with two_workers(memory) as client:
        return measured(lambda: fitted(folder, script, dask=client))


def with_dask_glm(folder: Path) -> list[float]:
    import dask
    import dask.array as da
    from dask_glm.algorithms import newton
    from dask_glm.families import Poisson

    def read(file: Path) -> np.ndarray:
        table = pq.read_table(file, use_threads=False)
        return np.column_stack([np.ones(len(table)), *table.columns])

    def fit() -> np.ndarray:
        files = sorted((folder / "sales").iterdir())
        table = da.concatenate([da.from_delayed(dask.delayed(read)(each), (FILE_LINES, 5), float) for each in files])
        x, y = dask.persist(table[:, :4], table[:, 4])
        return newton(x, y, family=Poisson, tol=1e-8)

    with two_workers():
        return measured(fit)


def overhead() -> Rows:
    """Of a round of tasks that do nothing, with the merge of their results."""
    from envdiff.cluster.tasks import Tasks

    yield "tasks in a round", "ms", "CPU ms of the client and scheduler"
    with two_workers() as client:
        tasks = Tasks(client)
        for count in (8, 100, 2500):
            pieces, times = tasks.each(float, range(count)), []
            for _ in range(3):
                started, spent = time.perf_counter(), time.process_time()
                tasks.merged(tasks.each(abs, pieces), lambda *values: sum(values), lambda: None)
                times.append([1e3 * (time.perf_counter() - started), 1e3 * (time.process_time() - spent)])
            yield count, *np.min(times, axis=0).tolist()


def against_one_process(lines: int = LINES, chosen: tuple[str, ...] = ("speed", "peer", "memory")) -> Rows:
    yield f"{lines:,} lines, from the files", "seconds", "CPU seconds", "MB of the client", "largest error"
    with sales(lines if {"speed", "peer"} & set(chosen) else 0) as folder:
        if "speed" in chosen:
            yield "one process, two threads", *in_new_process(one_process, folder)
            yield "two workers", *in_new_process(on_cluster, folder)
        if "peer" in chosen:
            yield "dask-glm's Newton, two workers", *in_new_process(with_dask_glm, folder)
    if "memory" in chosen:
        with sales(WIDE_LINES, OTHERS, FILE_LINES // 4) as folder:
            name = f"{WIDE_BYTES / 1e6:,.0f} MB of columns, on two workers of {WIDE_BYTES / 4e6:,.0f} MB"
            yield f"{WIDE_LINES:,} lines: {name}", *in_new_process(on_cluster, folder, WIDE_SCRIPT, WIDE_BYTES / 4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("chosen", nargs="*", default=["speed", "peer", "memory", "overhead"])
    parser.add_argument("--lines", type=int, default=LINES)
    options = parser.parse_args()
    if set(options.chosen) - {"overhead"}:
        report(against_one_process(options.lines, tuple(options.chosen)))
    if "overhead" in options.chosen:
        report(overhead())
