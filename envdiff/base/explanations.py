"""What `explain` produces, as plain data."""

from __future__ import annotations

from typing import Literal, NamedTuple

from envdiff.base.errors import Span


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
