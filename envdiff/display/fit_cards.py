"""Fits in HTML: one folded section, with a card for each block however often it ran."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from envdiff.base.fits import Fit
from envdiff.display import fits, markup
from envdiff.display.cells import number
from envdiff.display.markup import escaped, note, warning
from envdiff.display.printing import counted

_MOST_RUNS, _MOST_WARNINGS = 200, 10  # of one block

Plots = Callable[[Sequence[Fit]], str]


def fit_section(all_fits: Sequence[Fit], plots: Plots) -> str:
    """Folded, unless there is a reason to doubt a fit."""
    if not all_fits:
        return ""
    verdicts = Counter(map(fits.verdict, all_fits))
    facts = [name if count == len(all_fits) else f"{count:,} {name}" for name, count in verdicts.items()]
    if findings := sum(len(fit.findings) for fit in all_fits):
        facts.append(counted(findings, "warning"))
    summary = f'<summary>{counted(len(all_fits), "fit")} <span class="note">{", ".join(facts)}</span></summary>'
    cards = "".join(f'<section class="fit">{fit_card(runs)}{plots(runs)}</section>' for runs in by_block(all_fits))
    return f'<details class="fits"{" open" if findings else ""}>{summary}{cards}</details>'


def by_block(all_fits: Sequence[Fit]) -> list[list[Fit]]:
    blocks: dict[str, list[Fit]] = {}
    for fit in all_fits:
        blocks.setdefault(fits.heading(fit), []).append(fit)
    return list(blocks.values())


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
    """A row for each run. A warning is given once, with the runs that have it."""
    doubted: dict[str, list[int]] = {}
    for position, fit in enumerate(runs, 1):
        for message in fit.warnings:
            doubted.setdefault(message, []).append(position)
    warnings = [warning(f"{_which(positions, len(runs))}: {message}") for message, positions in doubted.items()]
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [note(f"{counted(len(warnings) - _MOST_WARNINGS, 'more warning')} not shown")]
    results = [_results(fit) for fit in runs[:_MOST_RUNS]]
    names = list(dict.fromkeys(name for result in results for name in result))
    rows = [("run", "fit", *(name for _, name in names))]
    for position, (fit, result) in enumerate(zip(runs, results, strict=False), 1):
        rows.append((str(position), fits.description(fit), *(result.get(name, "") for name in names)))
    facts = [counted(len(runs), "run")]
    facts += [f"{len(runs) - _MOST_RUNS:,} not shown"] if len(runs) > _MOST_RUNS else []
    facts += dict.fromkeys(f"± one {fits.error_name(fit)}" for fit in runs if fits.has_errors(fit))
    return f"{note(', '.join(facts))}{''.join(warnings)}{_table(rows, texts=2)}"


def _results(fit: Fit) -> dict[tuple[str, str], str]:
    """By kind and name, since a parameter may be named as a score is."""
    results = {("score", curve.name): number(curve.values[-1]) for curve in fits.scores(fit)}
    for name, estimate in fit.estimates.items():
        error = "" if estimate.standard_error is None else f" ± {fits.standard_error(estimate)}"
        results["parameter", name] = number(estimate.value) + error
    return results


def _which(positions: list[int], runs: int) -> str:
    if len(positions) == runs:
        return "Every run"
    more = f" and {len(positions) - _MOST_WARNINGS:,} more" if len(positions) > _MOST_WARNINGS else ""
    return f"Run{'s' * (len(positions) > 1)} {', '.join(map(str, positions[:_MOST_WARNINGS]))}{more}"


def _table(rows: Sequence[Sequence[str]], texts: int) -> str:
    """The first row is the header. So many columns hold text, and the others numbers."""

    def cells(row: Sequence[str], tag: str) -> list[str]:
        classes = [""] * texts + [' class="number"'] * (len(row) - texts)
        return [f"<{tag}{kind}>{escaped(text)}</{tag}>" for kind, text in zip(classes, row, strict=True)]

    return markup.table(cells(rows[0], "th"), ["".join(cells(row, "td")) for row in rows[1:]]) if rows else ""
