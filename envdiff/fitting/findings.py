"""Reads a fit's curves and parameters for reasons to doubt it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from envdiff.outputs import Finding
from envdiff.values import Array

_NOTABLE = 0.01  # a share of the loss, or of all its progress
_NOISE_FACTOR = 2.5
_VANISHED = 1e-6  # a loss this far below its start is as good as 0


def _trend(curve: Array) -> float:
    """The change over the last fifth of the curve, or 0 if it is no more than noise."""
    length = max(2, len(curve) // 5)
    tail = curve[-length - 1 :]
    changes = np.diff(tail)
    if (changes < 0).all() or (changes > 0).all():
        return float(tail[-1] - tail[0]) if len(curve) < 4 or _is_steady(curve[-4:]) else 0.0
    positions = np.arange(len(tail)) - (len(tail) - 1) / 2
    slope = positions @ tail / (positions @ positions)
    scatter = np.std(tail - slope * positions)
    return float(slope * length) if len(tail) > 4 and abs(slope * length) > _NOISE_FACTOR * scatter else 0.0


def _is_steady(curve: Array) -> bool:
    return abs(np.sign(np.diff(curve)).sum()) == len(curve) - 1


def about_curves(loss: Array, validation: Array, takes_steps: bool) -> Iterator[Finding]:
    if len(loss) < 2:
        return
    trend, size, progress = _trend(loss), abs(loss[-1]), loss.max() - loss.min()
    has_vanished = size < _VANISHED * progress
    if takes_steps and not has_vanished and -trend > max(_NOTABLE * min(size, progress), _VANISHED * size):
        yield Finding("still_falling", "The loss is still falling at the last epoch. Raise `epochs` or `learningRate`.")
    has_climbed = loss[-1] - loss.min() > _NOTABLE * max(progress, _NOTABLE * size)
    if takes_steps and has_climbed and (trend > _NOTABLE * size or loss[-1] - loss[0] > _NOTABLE * size):
        yield Finding(
            "rising", f"The loss is rising: it was lowest at epoch {loss.argmin() + 1:,}. Lower `learningRate`."
        )
    if len(validation):
        best = int(validation.argmin())
        later = validation[best + 1 :]
        noise = np.median(np.abs(np.diff(later))) if len(later) > 1 and not _is_steady(validation[best:]) else 0
        has_worsened = len(later) > 1 and later[-2:].min() - validation[best] > max(
            _NOTABLE * abs(validation[best]), 4 * noise
        )
        if has_worsened and loss[-1] < loss[best]:
            yield Finding(
                "overfitting",
                f"The model is overfitting: the validation loss was lowest at epoch {best + 1:,}, while the training "
                "loss went on falling. Use fewer epochs or parameters, or a penalty.",
            )


def about_entries(
    on_bound: Mapping[str, int], untouched: Mapping[str, int], sizes: Mapping[str, int]
) -> Iterator[Finding]:
    def some(name: str, count: int) -> str:
        return f"`{name}`" if sizes[name] == 1 else f"{count:,} of the {sizes[name]:,} entries of `{name}`"

    for name, count in on_bound.items():
        yield Finding("on_bound", f"{some(name, count)} ended on a bound.")
    for name, count in untouched.items():
        verb = "was never touched and keeps its start" if count == 1 else "were never touched and keep their start"
        yield Finding("untouched", f"{some(name, count)} {verb}.")
