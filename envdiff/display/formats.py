"""Outputs for other programs: every line, and every digit."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import numpy as np

from envdiff.base.decisions import Zedfunc
from envdiff.base.fits import Fit
from envdiff.base.spelling import spell_all
from envdiff.base.tiles import Tile, TileItem
from envdiff.base.values import PIECEWISE_TYPES, Array, Column, Type, text_column
from envdiff.display import fits
from envdiff.display.pictures import Pictured
from envdiff.display.printing import printable

_CHUNK = 1 << 16  # lines spelled at a time, so that memory does not grow with the tile
_PICTURED_CHUNK = 64  # each line may have thousands of buckets
_SHARES = (0.05, 0.5, 0.95)
_WITHOUT_DATA = ("label", "markdown", "assert")


def write_json(outputs: Sequence[Tile | Fit], stream: TextIO) -> None:
    document = {
        "tiles": [_tile(output) for output in outputs if isinstance(output, Tile)],
        "fits": [_fit(output) for output in outputs if isinstance(output, Fit)],
    }
    stream.writelines(_json_pieces(document))
    stream.write("\n")


def write_csv(outputs: Sequence[Tile | Fit], stream: TextIO) -> None:
    """Each tile that holds data, with an empty line between two. Without any, each fit's curves."""
    from envdiff.data.files.writing import csv_pieces

    tiles = [output for output in outputs if isinstance(output, Tile) and output.kind not in _WITHOUT_DATA]
    tables = [({item.label: _spelled(item) for item in tile.items}, tile.gaps) for tile in tiles if tile.items]
    tables = tables or [(_curves(output), {}) for output in outputs if isinstance(output, Fit)]
    for position, (columns, gaps) in enumerate(tables):
        stream.write("\n" * bool(position))
        for piece in csv_pieces(columns, ",", gaps):
            stream.write(printable(piece, keep="\n") if stream.isatty() else piece)


def _tile(tile: Tile) -> dict[str, Any]:
    columns = [
        {"label": item.label, "type": str(item.column.type), "style": dict(item.style)}
        | ({} if item.role == "value" else {"role": item.role})
        | {"values": item}
        for item in tile.items
    ]
    area = tile.area._asdict() if tile.area else None
    return {"kind": tile.kind, "title": tile.title, "area": area, "style": dict(tile.style), "columns": columns}


def _fit(fit: Fit) -> dict[str, Any]:
    facts = ("table", "line", "method", "epochs", "training_lines", "validation_lines", "converged")
    return {name: getattr(fit, name) for name in facts} | {
        "loss": _numbers(fit.loss),
        "validation_loss": _numbers(fit.validation_loss),
        "metrics": {name: _numbers(values) for name, values in fit.metrics.items()},
        "log_likelihood": _finite(fit.log_likelihood),
        "estimates": {
            name: {"value": _finite(value), "standard_error": _finite(error)}
            for name, (value, error) in fit.estimates.items()
        },
        "errors": fit.errors,
        "on_bound": dict(fit.on_bound),
        "untouched": dict(fit.untouched),
        "findings": [finding._asdict() for finding in fit.findings],
    }


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _json_pieces(value: Any) -> Iterator[str]:
    """JSON in pieces, since `json.dump` would need each column whole, as a list, and is slow on it."""
    if isinstance(value, TileItem):
        yield "["
        for position, chunk in enumerate(_chunks(value)):
            yield ", " * bool(position) + json.dumps(_with_nulls(chunk))[1:-1]
        yield "]"
    elif isinstance(value, dict | list):
        named = isinstance(value, dict)
        yield "{" if named else "["
        for position, entry in enumerate(value):
            yield ", " * bool(position) + (f"{json.dumps(entry)}: " if named else "")
            yield from _json_pieces(value[entry] if named else entry)
        yield "}" if named else "]"
    else:
        yield json.dumps(value, default=np.generic.item)


def _with_nulls(item: TileItem) -> list[Any]:
    values = _json_values(item.column)
    return (
        values if item.gaps is None else [None if gap else value for value, gap in zip(values, item.gaps, strict=True)]
    )


def _json_values(column: Column) -> list[Any]:
    if column.type is Type.NUMBER:
        return [value if math.isfinite(value) else None for value in column.widened().tolist()]
    if column.type is Type.BOOLEAN:
        return column.values.tolist()
    if column.type in PIECEWISE_TYPES:
        return [_json_object(value) for value in column.to_numpy()]
    distinct, positions = np.unique(column.values, return_inverse=True)  # dates and names repeat
    return np.array(spell_all(column.holding(distinct)), object)[positions].tolist()


def _json_object(value: Pictured) -> dict[str, Any]:
    if isinstance(value, Zedfunc):
        return {"knots": value.knots.tolist(), "coefficients": value.coefficients.tolist()}
    quantiles = dict(zip(map(str, _SHARES), value.quantile(_SHARES).tolist(), strict=True))
    buckets = {"lows": value.lows.tolist(), "highs": value.highs.tolist(), "masses": value.masses.tolist()}
    return {"mean": value.mean, "variance": value.variance, "quantiles": quantiles} | buckets


def _spelled(item: TileItem) -> Column:
    """A cell holds the key figures of a ranvar or zedfunc."""
    if item.column.type not in PIECEWISE_TYPES:
        return item.column
    return text_column(text for chunk in _chunks(item) for text in spell_all(chunk.column))


def _curves(fit: Fit) -> dict[str, Column]:
    curves = {fits.step_name(fit): np.minimum(fits.Curve("loss", fit.loss, fit.stride).steps, fit.epochs)}
    curves |= {curve.name: curve.values for curve in fits.loss_curves(fit)}
    curves |= {f"metric {curve.name}": curve.values for curve in fits.metric_curves(fit)}
    return {name: Column(Type.NUMBER, values) for name, values in curves.items()}


def _chunks(item: TileItem) -> Iterator[TileItem]:
    size = _PICTURED_CHUNK if item.column.type in PIECEWISE_TYPES else _CHUNK
    return (item.take(slice(start, start + size)) for start in range(0, len(item.column), size))


def _numbers(values: Array) -> TileItem:
    return TileItem("", Column(Type.NUMBER, values))
