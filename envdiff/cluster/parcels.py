"""Pickles for other processes, in which tables, functions and aggregators keep the identity that they are known by."""

from __future__ import annotations

import io
import pickle
import threading
import uuid
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle
from dask.sizeof import sizeof

from envdiff.library.registry import Function, function_with
from envdiff.tables.aggregators import FORMS, Aggregator
from envdiff.tables.schema import SCALAR, Table

_TOKENS: WeakKeyDictionary[Table, str] = WeakKeyDictionary()
_TABLES: WeakValueDictionary[str, Table] = WeakValueDictionary()
_LOCK = threading.Lock()


def _table(token: str, table: Table | None = None) -> Table:
    with _LOCK:
        table = _TABLES.setdefault(token, table or Table(""))
        _TOKENS[table] = token
        return table


def _aggregator(number: int) -> Aggregator:
    return FORMS[number]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is Table and value is not SCALAR:
            token = _TOKENS.get(value) or _TOKENS[_table(uuid.uuid4().hex, value)]
            return _table, (token,), dict(vars(value))
        if type(value) is Function and function_with(value.signature) is value:
            return function_with, (value.signature,)
        if type(value) is Aggregator and value in FORMS:
            return _aggregator, (FORMS.index(value),)
        return super().reducer_override(value)


def packed(value: object) -> bytes:
    with io.BytesIO() as stream:
        _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
        return stream.getvalue()


class Parcel:
    """What a task gives. Dask moves it or spills it to disk without looking inside."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (packed(self.value),)

    def __sizeof__(self) -> int:
        return int(sizeof(self.value))


def _unpacked(data: bytes) -> Parcel:
    return Parcel(pickle.loads(data))
