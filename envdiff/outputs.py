"""What a run produces besides its variables, as plain data: tiles, fits, progress and explanations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from envdiff.errors import Span
from envdiff.values import Array, Column


class Area(NamedTuple):
    """A tile's place on the page. `a1d3` is columns 1 to 4 and rows 1 to 3."""

    first_column: int
    first_row: int
    last_column: int
    last_row: int


@dataclass(frozen=True)
class TileItem:
    label: str
    column: Column  # always a vector; scalars make one line
    style: Mapping[str, str] = field(default_factory=dict)  # names in lower case


@dataclass(frozen=True, repr=False)
class Tile:
    """What one `show` produced. Items have the same length; a chart's first item is its x axis."""

    kind: str
    title: str
    items: tuple[TileItem, ...]
    area: Area | None = None
    style: Mapping[str, str] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, Array]:
        """Each item's values by label. The labels of a tile are distinct."""
        return {item.label: item.column.to_numpy() for item in self.items}

    @property
    def lines(self) -> int:
        return len(self.items[0].column) if self.items else 0

    def __repr__(self) -> str:
        return f"<Tile {self.kind} {self.title!r}: {[item.label for item in self.items]}; lines: {self.lines:,}>"

    def _repr_html_(self) -> str:
        return html_of([self])


FindingKind = Literal[
    "still_falling", "rising", "overfitting", "on_bound", "untouched", "unused", "not_converged", "stopped"
]


class Finding(NamedTuple):
    """A reason to doubt a fit."""

    kind: FindingKind
    message: str


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The record of one `autodiff` block. Curves have one value per epoch, or per L-BFGS iteration."""

    table: str
    line: int
    method: Literal["adam", "sgd", "lbfgs", "gradient"]
    engine: str
    training_lines: int
    validation_lines: int
    seconds: float
    loss: Array
    validation_loss: Array  # empty without validation
    metrics: Mapping[str, Array]
    converged: bool | None  # known for L-BFGS only
    on_bound: Mapping[str, int]  # how many entries, for each parameter that has any
    untouched: Mapping[str, int]
    findings: tuple[Finding, ...]

    @property
    def epochs(self) -> int:
        return len(self.loss)

    @property
    def warnings(self) -> list[str]:
        return [finding.message for finding in self.findings]

    def __repr__(self) -> str:
        from envdiff.display import fits

        curves = [f"{curve.name} {curve.change}" for curve in fits.loss_curves(self) + fits.metric_curves(self)]
        doubts = [f"warning: {finding.kind}" for finding in self.findings]
        return f"<Fit {fits.heading(self)}: {'; '.join([fits.description(self), *curves, *doubts])}>"

    def _repr_html_(self) -> str:
        return html_of([self])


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


class ExplainedNode(NamedTuple):
    """One expression of a step. A vector is summarised: `lines` says over what, and it has no one value."""

    text: str
    name: str | None  # the variable that it was assigned to
    span: Span
    role: Literal["parameter", "data", "constant", "operation"]
    inputs: tuple[int, ...]  # positions in `Explanation.nodes`, all earlier
    value: float | bool | str | None
    gradient: float | None  # None where no parameter has an effect
    lines: str | None = None  # such as "104 lines of Weeks"
    value_range: tuple[float, float] | None = None
    gradient_range: tuple[float, float] | None = None


class Explanation(NamedTuple):
    """One step of a block at the parameters' starting values. The last node is the loss."""

    table: str
    observation: int  # from 1
    line: int
    nodes: tuple[ExplainedNode, ...]

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        from envdiff.display.graph import explanation_dot

        return explanation_dot(self)

    def __str__(self) -> str:
        from envdiff.display.graph import explanation_text

        return explanation_text(self)

    def __repr__(self) -> str:
        place = f"autodiff {self.table} (line {self.line}), observation {self.observation}"
        return f"<Explanation {place}: {len(self.nodes)} nodes>"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))


def html_of(outputs: Sequence[Tile | Fit]) -> str:
    from envdiff.display.page import fragment

    return fragment(outputs)
