"""Fits in HTML: one folded section, with a card for each block however often it ran."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from envdiff.base.fits import Fit
from envdiff.display import fits, markup
from envdiff.display.markup import escaped, note, warning
from envdiff.display.printing import counted
from envdiff.display.repeats import repeats_of, runs_by_block

_MOST_RUNS = 200  # of one block

Plots = Callable[[Sequence[Fit]], str]


def fit_section(all_fits: Sequence[Fit], plots: Plots) -> str:
    """Folded, unless there is a reason to doubt a fit."""
    if not all_fits:
        return ""
    facts = [fits.verdicts(all_fits)]
    if findings := sum(len(fit.findings) for fit in all_fits):
        facts.append(counted(findings, "warning"))
    summary = f'<summary>{counted(len(all_fits), "fit")} <span class="note">{", ".join(facts)}</span></summary>'
    cards = "".join(f'<section class="fit">{fit_card(runs)}{plots(runs)}</section>' for runs in runs_by_block(all_fits))
    return f'<details class="fits"{" open" if findings else ""}>{summary}{cards}</details>'


def fit_card(runs: Sequence[Fit]) -> str:
    """The runs of one block."""
    return f"<h2>{escaped(fits.heading(runs[0]))}</h2>{_one_run(runs[0]) if len(runs) == 1 else _several_runs(runs)}"


def _one_run(fit: Fit) -> str:
    scores = "".join(
        f'<div><dt>{escaped(curve.name)}</dt><dd><span class="spark">{curve.sparkline}</span> '
        f"{curve.change.replace('->', '→')}</dd></div>"
        for curve in fits.scores(fit)
    )
    warnings = "".join(map(warning, fit.warnings))
    return f"{note(fits.description(fit))}{warnings}<dl>{scores}</dl>{_table(fits.estimate_rows(fit), texts=1)}"


def _several_runs(runs: Sequence[Fit]) -> str:
    repeats = repeats_of(runs, _MOST_RUNS)
    warnings = "".join(map(warning, repeats.warnings))
    return f"{note(repeats.description)}{warnings}{_table(repeats.rows, texts=2)}{note(repeats.note)}"


def _table(rows: Sequence[Sequence[str]], texts: int) -> str:
    """The first row is the header. So many columns hold text, and the others numbers."""

    def cells(row: Sequence[str], tag: str) -> list[str]:
        classes = [""] * texts + [' class="number"'] * (len(row) - texts)
        return [f"<{tag}{kind}>{escaped(text)}</{tag}>" for kind, text in zip(classes, row, strict=True)]

    return markup.table(cells(rows[0], "th"), ["".join(cells(row, "td")) for row in rows[1:]]) if rows else ""
