"""The three things that Dask is asked for: work on each value, a merge of them all, and a shuffle.

A script's error travels as a value. So the one that is reported is the first piece's, not the quickest worker's.
"""

# mypy: allow-untyped-calls
from __future__ import annotations

import operator
import pickle
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any
from weakref import WeakSet

import numpy as np
from distributed import Client, Future, KilledWorker

import envdiff
from envdiff.base.errors import EnvdiffError
from envdiff.cluster.memory import release_if_tight
from envdiff.cluster.parcels import Parcel, packed

_FAN_IN = 32  # values that one task merges
_LARGEST_REPEATED = 1 << 14  # bytes of a function that goes with each task. A larger one goes once
_SECONDS_UNHEARD = 0.2


def other_version(who: str, theirs: str | None, ours: str) -> EnvdiffError:
    has = f"envdiff {theirs}" if theirs else "no envdiff"
    return EnvdiffError(f"{who} has {has}, and this is envdiff {ours}. Install the same version everywhere.")


def _call(version: str, work: bytes, *parcels: Parcel) -> Parcel:
    if version != envdiff.__version__:  # a worker may have joined since the start
        return Parcel(other_version("A worker", envdiff.__version__, version))
    if failed := next((each for each in parcels if isinstance(each.value, EnvdiffError)), None):
        return failed
    release_if_tight()
    try:
        with np.errstate(all="ignore"):
            return Parcel(pickle.loads(work)(*(each.value for each in parcels)))
    except EnvdiffError as error:
        return Parcel(EnvdiffError(error.message, error.span))
    except MemoryError:
        return Parcel(EnvdiffError("A worker has not enough memory for this. Lower `envdiff.part-lines`."))


def _send(version: str, split: bytes, count: int, source: int, *parcels: Parcel) -> list[tuple[int, int, Parcel]]:
    made = _call(version, split, *parcels).value
    shares = dict.fromkeys(range(count), made) if isinstance(made, EnvdiffError) else made
    return [(destination, source, Parcel(share)) for destination, share in shares.items()]


def _receive(version: str, join: bytes, groups: list[tuple[int, list[tuple[int, int, Parcel]]]]) -> Parcel:
    arrived = sorted((each for _, group in groups for each in group), key=operator.itemgetter(1))
    return _call(version, join, *(parcel for _, _, parcel in arrived))


class Tasks:
    def __init__(self, client: Client) -> None:
        self.client, self._started = client, WeakSet[Any]()

    def _submit(self, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Future[Parcel]]:
        if self.client.status != "running":
            raise EnvdiffError("This needs the cluster, which is closed. To keep one open, pass a client as `dask`.")
        with warnings.catch_warnings():  # Dask suggests `scatter`, but what is scattered dies with its worker
            warnings.filterwarnings("ignore", "Sending large graph")
            futures: list[Future[Parcel]] = self.client.map(function, *columns, pure=False)
        self._started.update(futures)
        return futures

    def _shared(self, work: Callable[..., Any], count: int) -> list[list[Any]]:
        data = packed(work)
        sent = self._submit(bytes, [data])[0] if len(data) > _LARGEST_REPEATED and count > 1 else data
        return [[envdiff.__version__] * count, [sent] * count]

    def each(self, work: Callable[..., Any], *arguments: Sequence[Any]) -> list[Future[Parcel]]:
        """Like `map`. An argument is a future of these tasks, or a small plain value."""
        return self._submit(_call, *self._shared(work, len(arguments[0])), *map(_wrapped, arguments))

    def merged(
        self, futures: Sequence[Future[Parcel]], merge: Callable[..., Any], on_wait: Callable[[], object]
    ) -> Any:
        """`merge` takes several values in their order, and gives one like them. The tree depends on their number."""
        version, work = envdiff.__version__, packed(merge)
        while len(futures) > 1:
            groups = [list(futures[first : first + _FAN_IN]) for first in range(0, len(futures), _FAN_IN)]
            futures = self._submit(_merge, [version] * len(groups), [work] * len(groups), groups)
        return self._value(futures[0], on_wait)

    def listed(
        self, work: Callable[..., Any], *arguments: Sequence[Any], on_wait: Callable[[], object] = lambda: None
    ) -> list[Any]:
        """The work's results, which must be small."""
        futures = self.each(lambda *own: [work(*own)], *arguments)
        return self.merged(futures, lambda *lists: [each for some in lists for each in some], on_wait)

    def shuffled(
        self, split: Callable[..., dict[int, Any]], join: Callable[..., Any], count: int, *arguments: Sequence[Any]
    ) -> list[Future[Parcel]]:
        """`split` gives a share for some destinations, of `count` at most as many as there are sources.

        `join` takes the shares of one, in the order of their sources.
        """
        from dask.bag import from_delayed
        from dask.bag.core import groupby_tasks

        sources = len(arguments[0])
        sent = self._submit(
            _send, *self._shared(split, sources), [count] * sources, range(sources), *map(_wrapped, arguments)
        )
        # With a number as its own hash, each destination's shares end in the partition of that number.
        groups = groupby_tasks(from_delayed(sent), operator.itemgetter(0), hash=int).to_delayed()[:count]
        return self._submit(_receive, *self._shared(join, count), self.client.compute(groups))

    def _value(self, future: Future[Parcel], on_wait: Callable[[], object]) -> Any:
        try:
            done = threading.Event()
            future.add_done_callback(lambda _: done.set())
            while not (done.wait(_SECONDS_UNHEARD) or future.done()):
                on_wait()
            value = future.result().value
        except KilledWorker:
            cure = "Give them more memory, or lower `envdiff.part-lines`."
            raise EnvdiffError(f"Several workers died in turn on the same task. {cure}") from None
        except CancelledError:
            raise EnvdiffError("The cluster cancelled the work, or its scheduler was lost.") from None
        if isinstance(value, EnvdiffError):
            raise value
        return value

    def cancel(self) -> None:
        """Dask drops what nobody wants. `Client.cancel` fails in the scheduler on a chain with a released link."""
        for future in list(self._started):
            future.release()


def _merge(version: str, merge: bytes, parcels: list[Parcel]) -> Parcel:
    return _call(version, merge, *parcels)


def _wrapped(arguments: Sequence[Any]) -> list[Any]:
    return [each if isinstance(each, Future) else Parcel(each) for each in arguments]
