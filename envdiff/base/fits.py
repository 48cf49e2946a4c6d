"""What a fit reports, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Array

FindingKind = Literal[
    "still_falling", "rising", "overfitting", "on_bound", "untouched", "unused", "stopped",
    "not_converged", "not_identified", "runaway", "above_minimum", "metric_not_finite",
]  # fmt: skip


class Finding(NamedTuple):
    """A reason to doubt a fit."""

    kind: FindingKind
    message: str


class Estimate(NamedTuple):
    value: float
    standard_error: float | None  # None where it is undefined, or would take long to compute


class Uncertainty(Protocol):
    def covariance(self, names: Sequence[str]) -> Array: ...


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The record of one `autodiff` block. Curves have one value per epoch, or per iteration of a fit to the minimum."""

    table: str
    line: int
    method: Literal["newton", "lbfgs", "adam", "sgd", "gradient"]
    engine: str
    training_lines: int
    validation_lines: int
    seconds: float
    loss: Array
    validation_loss: Array  # empty without validation
    metrics: Mapping[str, Array]
    converged: bool | None  # None if it was not checked
    on_bound: Mapping[str, int]  # how many entries, for each parameter that has any
    untouched: Mapping[str, int]
    findings: tuple[Finding, ...]
    estimates: Mapping[str, Estimate] = field(default_factory=dict)  # the scalar parameters of a fit to the minimum
    errors: Literal["likelihood", "robust", "cluster"] | None = None  # the kind of their standard errors
    log_likelihood: float | None = None  # if the loss is a negated one
    untouched_entries: Mapping[str, Array] = field(default_factory=dict)  # masks, for the parameters that have any
    epochs_done: int | None = None  # by default, one for each point of the curves
    stride: int = 1  # the epochs whose mean one point of a very long curve is
    counts_rounds: bool = False  # the points are the rounds of an Adam that chooses its own steps
    uncertainty: Uncertainty | None = None

    def covariance(self, names: Sequence[str]) -> Array:
        """Of the entries of these parameters, in that order. An entry that has no standard error gets NaN."""
        if self.uncertainty is None:
            raise EnvdiffError("Only a fit that reached its minimum has a covariance. Drop any step options.")
        return self.uncertainty.covariance(names)

    @property
    def epochs(self) -> int:
        return len(self.loss) if self.epochs_done is None else self.epochs_done

    @property
    def warnings(self) -> list[str]:
        return [finding.message for finding in self.findings]


class Epoch(NamedTuple):
    """What a callback is told after each epoch."""

    table: str
    number: int  # from 1
    epochs: int
    loss: float
    validation_loss: float | None
    metrics: Mapping[str, float]
    parameters: Mapping[str, Any]  # read them during the call


class Progress(NamedTuple):
    """Sent several times a second during a fit, also within an epoch, and once more when it ends."""

    table: str
    epoch: int  # the one under way, from 1
    epochs: int
    share_done: float | None  # None when the end cannot be foreseen, as with L-BFGS
    loss: float | None  # the latest
    finished: bool = False
