"""Reads a fit's curves and parameters for reasons to doubt it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from envdiff.base.fits import Finding
from envdiff.base.values import Array

_NOTABLE = 0.01  # a share of the loss, or of all its progress
_NOISE_FACTOR = 2.5
_VANISHED = 1e-6  # a loss this far below its start is as good as 0
_PARTS = 5  # a curve is judged by its last fifth


def _trend(curve: Array) -> float:
    """The change over the end of the curve, or 0 if it is no more than noise."""
    length = max(2, len(curve) // _PARTS)
    tail = curve[-length - 1 :]
    if _is_steady(tail):
        return float(tail[-1] - tail[0]) if _is_steady(curve[-4:]) else 0.0
    positions = np.arange(len(tail)) - (len(tail) - 1) / 2
    slope = positions @ tail / (positions @ positions)
    scatter = np.std(tail - slope * positions)
    return float(slope * length) if len(tail) > 4 and abs(slope * length) > _NOISE_FACTOR * scatter else 0.0


def _is_steady(curve: Array) -> bool:
    return abs(np.sign(np.diff(curve)).sum()) == len(curve) - 1


def _relapse(curve: Array) -> float:
    """How far the whole end of the curve lies above a whole earlier stretch, which noise alone would not do."""
    parts = np.array_split(curve, _PARTS)
    return float(parts[-1].min() - min(part.max() for part in parts)) if len(parts[-1]) >= 4 else 0.0


def about_loss(loss: Array, penalties: Sequence[str] = (), stride: int = 1) -> Iterator[Finding]:
    """For Adam and SGD, which have no test of convergence. A point of the curve stands for `stride` epochs."""
    if len(loss) < 2:
        return
    trend, size, progress = _trend(loss), abs(loss[-1]), loss.max() - loss.min()
    if size >= _VANISHED * progress and -trend > max(_NOTABLE * min(size, progress), _VANISHED * size):
        yield Finding("still_falling", "The loss is still falling at the last epoch. Raise `epochs` or `learningRate`.")
    has_climbed = loss[-1] - loss.min() > _NOTABLE * max(progress, _NOTABLE * size)
    if has_climbed and max(trend, _relapse(loss), loss[-1] - loss[0]) > _NOTABLE * size:
        lowest, names = loss.argmin() * stride + 1, " or ".join(f"`{name}`" for name in penalties)
        cure = f"That may be the pull of {names}; if not, lower" if penalties else "Lower"
        yield Finding("rising", f"The loss is rising: it was lowest at epoch {lowest:,}. {cure} `learningRate`.")


def about_validation(loss: Array, validation: Array, stride: int = 1) -> Iterator[Finding]:
    best = int(validation.argmin()) if len(validation) else 0
    later = validation[best + 1 :]
    if len(later) < 2:
        return
    noise = 0 if _is_steady(validation[best:]) else np.median(np.abs(np.diff(later)))
    has_worsened = later[-2:].min() - validation[best] > max(_NOTABLE * abs(validation[best]), 4 * noise)
    if has_worsened and loss[-1] < loss[best]:
        epoch = best * stride + 1
        yield Finding(
            "overfitting",
            f"The model is overfitting: the validation loss was lowest at epoch {epoch:,}, while the training "
            "loss went on falling. Use fewer epochs or parameters, or a penalty.",
        )


def about_metrics(metrics: Mapping[str, Array]) -> Iterator[Finding]:
    for name, curve in metrics.items():
        if not np.isfinite(curve).all():
            message = f"The metric `{name}` is infinite or undefined on some line. Guard it with `if`, or with `/.`."
            yield Finding("metric_not_finite", message)


def about_entries(
    on_bound: Mapping[str, int], untouched: Mapping[str, int], sizes: Mapping[str, int]
) -> Iterator[Finding]:
    def some(name: str, count: int) -> str:
        return f"`{name}`" if sizes[name] == 1 else f"{count:,} of the {sizes[name]:,} entries of `{name}`"

    for name, count in on_bound.items():
        yield Finding("on_bound", f"{some(name, count)} ended at a bound.")
    for name, count in untouched.items():
        verb = "was never touched and keeps its start" if count == 1 else "were never touched and keep their start"
        yield Finding("untouched", f"{some(name, count)} {verb}.")
