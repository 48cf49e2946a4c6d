"""A run's outputs as Python gets them: the plain records, which now know how to print themselves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from envdiff.base import explanations, fits, tiles


class Tile(tiles.Tile):
    """What one `show` produced."""

    def _repr_html_(self) -> str:
        return html_of([self])


class Fit(fits.Fit):
    """The record of one `autodiff` block."""

    def __repr__(self) -> str:
        from envdiff.display.fits import description, heading, loss_curves, metric_curves

        curves = [f"{curve.name} {curve.change}" for curve in loss_curves(self) + metric_curves(self)]
        doubts = [f"warning: {finding.kind}" for finding in self.findings]
        return f"<Fit {heading(self)}: {'; '.join([description(self), *curves, *doubts])}>"

    def _repr_html_(self) -> str:
        return html_of([self])


class Explanation(explanations.Explanation):
    """One step of a block at the parameters' starting values."""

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


def printable(output: tiles.Tile | fits.Fit) -> Tile | Fit:
    return Tile(**vars(output)) if isinstance(output, tiles.Tile) else Fit(**vars(output))


def html_of(outputs: Sequence[tiles.Tile | fits.Fit]) -> str:
    from envdiff.display.page import fragment

    return fragment(outputs)
