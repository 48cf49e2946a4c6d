"""What is said about a fit, in the terminal and on the page alike."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envdiff.base.fits import Fit
from envdiff.base.values import Array
from envdiff.display.cells import number
from envdiff.display.printing import counted

_METHODS = {"adam": "Adam", "sgd": "SGD", "lbfgs": "L-BFGS", "gradient": "gradient only"}
_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 20


class Curve(NamedTuple):
    name: str
    values: Array

    @property
    def change(self) -> str:
        """The first and last values."""
        last = number(self.values[-1])
        return f"{number(self.values[0])} -> {last}" if len(self.values) > 1 else last

    @property
    def sparkline(self) -> str:
        positions = np.linspace(0, len(self.values) - 1, min(len(self.values), _SPARKLINE_WIDTH))
        sample = self.values[positions.round().astype(int)]
        with np.errstate(all="ignore"):
            heights = np.log(sample) if needs_log_scale(sample) else sample / 2  # halves cannot overflow the range
            shares = np.nan_to_num((heights - heights.min()) / np.ptp(heights))
        return "".join(_BARS[round(share * (len(_BARS) - 1))] for share in shares)


def needs_log_scale(values: Array) -> bool:
    """Whether the first epochs would flatten all the others."""
    return bool(0 < values.min() < values.max() / 100)


def loss_curves(fit: Fit) -> list[Curve]:
    curves = [Curve("loss", fit.loss), Curve("validation loss", fit.validation_loss)]
    return [curve for curve in curves if len(curve.values)]


def metric_curves(fit: Fit) -> list[Curve]:
    return [Curve(name, values) for name, values in fit.metrics.items() if len(values)]


def step_name(fit: Fit) -> str:
    return "iteration" if fit.method == "lbfgs" else "epoch"


def heading(fit: Fit) -> str:
    return f"autodiff {fit.table} (line {fit.line})"


def description(fit: Fit) -> str:
    facts = [_METHODS[fit.method], f"{counted(fit.epochs, step_name(fit))} on {counted(fit.training_lines, 'line')}"]
    if fit.validation_lines:
        facts.append(f"{fit.validation_lines:,} held out")
    if fit.converged is not None:
        facts.append("converged" if fit.converged else "did not converge")
    return ", ".join(facts)
