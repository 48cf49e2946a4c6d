"""Starts or joins a cluster, and makes sure that it can run this envdiff."""

# mypy: allow-untyped-calls
from __future__ import annotations

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask.config
from distributed import Client, LocalCluster

from envdiff import __version__
from envdiff.base.errors import EnvdiffError
from envdiff.base.machine import available_cores
from envdiff.cluster.tasks import Tasks, other_version

_SECONDS_TO_CONNECT, _SECONDS_FOR_A_WORKER = 5, 30
_LOOPBACK = "127.0.0.1"
_LOCAL_SETTINGS = {
    # Under Dask's own setting, glibc maps fresh pages for each passing array, which doubles the time of a fit.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 32 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 4 << 20,
    "distributed.worker.profile.enabled": False,  # only the dashboard reads it
}


@contextmanager
def connected(where: Any, threads: int | None) -> Iterator[Tasks]:
    """`where` is "local", a scheduler's address, or a client, which is left open."""
    with ExitStack() as stack:
        if isinstance(where, Client):
            client = where
        elif where == "local":
            client = stack.enter_context(Client(stack.enter_context(local_cluster(threads)), set_as_default=False))
        elif isinstance(where, str):
            client = stack.enter_context(_joined(where))
        else:
            raise TypeError(f'dask must be a distributed.Client, an address or "local", not {type(where).__name__}')
        _require_ready(client)
        tasks = Tasks(client)
        try:
            yield tasks
        except BaseException:
            tasks.cancel()
            raise


def local_cluster(workers: int | None, **options: Any) -> LocalCluster:
    """Its scheduler always has a small HTTP server, so that too is told where to listen."""
    with dask.config.set(_LOCAL_SETTINGS):
        return LocalCluster(
            n_workers=workers or available_cores(),
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
            silence_logs=logging.CRITICAL,
            preload=[__name__],
            **options,
        )


def dask_setup(worker: object) -> None:
    """Dask calls this in each local worker. A terminal sends Ctrl-C to them all, and it is for the client to act."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _joined(address: str) -> Client:
    try:
        return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except OSError:
        raise EnvdiffError(f"No Dask scheduler answers at `{address}`. Start one with `dask scheduler`.") from None
    except (ValueError, TypeError, RuntimeError) as error:
        cure = "Give `local`, or an address such as `tcp://host:8786`."
        raise EnvdiffError(f"`{address}` cannot be used as a Dask scheduler's address ({error}). {cure}") from None


def _require_ready(client: Client) -> None:
    def version() -> str | None:  # a local function travels whole, so it also runs where envdiff is missing
        try:
            return __import__("envdiff").__version__
        except ImportError:
            return None

    if client.status != "running":
        raise EnvdiffError("The Dask client is closed, or has lost its scheduler.")
    try:
        client.wait_for_workers(1, _SECONDS_FOR_A_WORKER)
    except TimeoutError:
        raise EnvdiffError("The Dask cluster has no worker. Start some with `dask worker ADDRESS`.") from None
    found = {f"The worker at {address}": each for address, each in client.run(version, on_error="ignore").items()}
    for who, theirs in {"The scheduler": client.run_on_scheduler(version), **found}.items():
        if theirs != __version__:
            raise other_version(who, theirs, __version__)
