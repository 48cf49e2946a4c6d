"""The runs of a block that is fitted several times, as in a backtest, told together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envdiff.base.fits import Fit
from envdiff.base.tiles import Tile
from envdiff.display import fits
from envdiff.display.cells import number
from envdiff.display.printing import counted, left_out

_MOST_WARNINGS = 10
_MOST_LISTED = 10  # of the runs that share a warning


class Repeats(NamedTuple):
    description: str
    rows: list[tuple[str, ...]]  # a header, then each run's number, verdict and figures
    warnings: list[str]  # each given once, with the runs that have it
    note: str


def gathered(outputs: Sequence[Tile | Fit]) -> Iterator[Tile | list[Fit]]:
    """The outputs in order, with all the runs of a block in the place of the first."""
    blocks = {runs[0]: runs for runs in runs_by_block([output for output in outputs if isinstance(output, Fit)])}
    for output in outputs:
        if isinstance(output, Tile):
            yield output
        elif output in blocks:
            yield blocks.pop(output)


def runs_by_block(all_fits: Sequence[Fit]) -> list[list[Fit]]:
    blocks: dict[str, list[Fit]] = {}
    for fit in all_fits:
        blocks.setdefault(fits.heading(fit), []).append(fit)
    return list(blocks.values())


def repeats_of(runs: Sequence[Fit], most: int) -> Repeats:
    figures = [_figures(fit) for fit in runs[:most]]
    names = list(dict.fromkeys(name for each in figures for name in each))
    rows = [("run", "verdict", *(name for _, name in names))]
    for position, (fit, each) in enumerate(zip(runs, figures, strict=False), 1):
        rows.append((str(position), fits.verdict(fit), *(each.get(name, "") for name in names)))
    warnings = _warnings(runs)
    notes = [
        *dict.fromkeys(f"± is the {fits.error_name(fit)}" for fit in runs if fits.has_errors(fit)),
        left_out(len(runs), most, "run"),
        left_out(len(warnings), _MOST_WARNINGS, "warning"),
    ]
    description = ", ".join([*dict.fromkeys(map(fits.method, runs)), counted(len(runs), "run"), fits.verdicts(runs)])
    return Repeats(description, rows, warnings[:_MOST_WARNINGS], "; ".join(filter(None, notes)))


def _figures(fit: Fit) -> dict[tuple[str, str], str]:
    """By kind and name, since a parameter may be named as a score is."""
    figures = {("count", "lines"): f"{fit.training_lines:,}", ("count", f"{fits.step_name(fit)}s"): f"{fit.epochs:,}"}
    figures |= {("score", curve.name): number(curve.values[-1]) for curve in fits.scores(fit)}
    for name, estimate in fit.estimates.items():
        error = "" if estimate.standard_error is None else f" ± {fits.standard_error(estimate)}"
        figures["parameter", name] = number(estimate.value) + error
    return figures


def _warnings(runs: Sequence[Fit]) -> list[str]:
    doubted: dict[str, list[int]] = {}
    for position, fit in enumerate(runs, 1):
        for message in fit.warnings:
            doubted.setdefault(message, []).append(position)
    return [f"{_which(positions, len(runs))}: {message}" for message, positions in doubted.items()]


def _which(positions: list[int], runs: int) -> str:
    if len(positions) == runs:
        return "Every run"
    more = f" and {len(positions) - _MOST_LISTED:,} more" if len(positions) > _MOST_LISTED else ""
    return f"Run{'s' * (len(positions) > 1)} {', '.join(map(str, positions[:_MOST_LISTED]))}{more}"
