"""What is said about a fit, in the terminal and on the page alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from envdiff.base.fits import Estimate, Fit
from envdiff.base.values import Array
from envdiff.display.cells import number
from envdiff.display.printing import BARS, counted

_METHODS = {"newton": "Newton", "lbfgs": "L-BFGS", "adam": "Adam", "sgd": "SGD", "gradient": "gradient only"}
_VERDICTS = {True: "converged", False: "not converged", None: "not checked"}
_ERRORS = {"likelihood": "likelihood", "robust": "robust", "cluster": "clustered"}
_SPARKLINE_WIDTH = 20
_FEW_ITERATIONS = 20  # Newton's method usually ends within these, and the way there tells nothing
_ERROR_DIGITS = 3  # a standard error is itself an estimate


class Curve(NamedTuple):
    name: str
    values: Array
    stride: int = 1  # in a very long fit, a point is the mean of so many epochs

    @property
    def steps(self) -> Array:
        return np.arange(1.0, len(self.values) + 1) * self.stride

    @property
    def change(self) -> str:
        """The first and last values."""
        last = number(self.values[-1])
        return f"{number(self.values[0])} -> {last}" if len(self.values) > 1 else last

    @property
    def sparkline(self) -> str:
        if len(self.values) < 2:
            return ""
        positions = np.linspace(0, len(self.values) - 1, min(len(self.values), _SPARKLINE_WIDTH))
        sample = self.values[positions.round().astype(int)]
        with np.errstate(all="ignore"):
            heights = np.log(sample) if needs_log_scale(sample) else sample / 2  # halves cannot overflow the range
            shares = np.nan_to_num((heights - heights.min()) / np.ptp(heights))
        return "".join(BARS[round(share * (len(BARS) - 1))] for share in shares)


def needs_log_scale(values: Array) -> bool:
    """Whether the first epochs would flatten all the others."""
    return bool(0 < values.min() < values.max() / 100)


def loss_curves(fit: Fit) -> list[Curve]:
    curves = [Curve("loss", fit.loss, fit.stride), Curve("validation loss", fit.validation_loss, fit.stride)]
    return [curve for curve in curves if len(curve.values)]


def metric_curves(fit: Fit) -> list[Curve]:
    return [Curve(name, values, fit.stride) for name, values in fit.metrics.items() if len(values)]


def has_telling_curves(fit: Fit) -> bool:
    return fit.epochs > (_FEW_ITERATIONS if fit.method == "newton" else 1)


def scores(fit: Fit) -> list[Curve]:
    """The losses, metrics and log-likelihood: whole where the way matters, and else only where they ended."""
    curves = loss_curves(fit) + metric_curves(fit)
    if not has_telling_curves(fit):
        curves = [Curve(curve.name, curve.values[-1:]) for curve in curves]
    if fit.log_likelihood is not None:
        curves.append(Curve("log-likelihood", np.array([fit.log_likelihood])))
    return curves


def estimate_rows(fit: Fit) -> list[tuple[str, ...]]:
    """A header, then a row for each scalar parameter. Nothing if there is none."""
    if not fit.estimates:
        return []
    header = ("parameter", "estimate", error_name(fit))
    rows: list[tuple[str, ...]] = [header]
    rows += [(name, number(each.value), standard_error(each)) for name, each in fit.estimates.items()]
    return rows if has_errors(fit) else [row[:2] for row in rows]


def has_errors(fit: Fit) -> bool:
    return any(each.standard_error is not None for each in fit.estimates.values())


def error_name(fit: Fit) -> str:
    return f"standard error ({_ERRORS[fit.errors]})" if fit.errors else "standard error"


def standard_error(estimate: Estimate) -> str:
    error = estimate.standard_error
    return "n/a" if error is None else number(float(f"{error:.{_ERROR_DIGITS}g}"))


def step_name(fit: Fit) -> str:
    return "round" if fit.counts_rounds else "iteration" if fit.method in ("newton", "lbfgs") else "epoch"


def heading(fit: Fit) -> str:
    return f"autodiff {fit.table} (line {fit.line})"


def verdict(fit: Fit) -> str:
    return _VERDICTS[fit.converged]


def verdicts(several: Sequence[Fit]) -> str:
    counts = Counter(map(verdict, several))
    return ", ".join(name if count == len(several) else f"{count:,} {name}" for name, count in counts.items())


def method(fit: Fit) -> str:
    return _METHODS[fit.method]


def description(fit: Fit) -> str:
    facts = [method(fit), f"{counted(fit.epochs, step_name(fit))} on {counted(fit.training_lines, 'line')}"]
    if fit.validation_lines:
        facts.append(f"{fit.validation_lines:,} held out")
    return ", ".join([*facts, verdict(fit)])
