"""Tiles and fit summaries in the terminal. Whatever is slow to import waits for its first use."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from envdiff.base.fits import Fit
from envdiff.base.styles import style_of
from envdiff.base.tiles import Tile
from envdiff.display import fits
from envdiff.display.cells import ShownItem, excerpt
from envdiff.display.printing import literal, put, put_line
from envdiff.display.repeats import gathered, repeats_of
from envdiff.display.slices import first_few, is_sliced
from envdiff.display.tables import draw_table

_MOST_RUNS = 20


def draw_all(outputs: Sequence[Tile | Fit], console: Console) -> None:
    for each in gathered(outputs):
        if isinstance(each, Tile):
            draw(each, console)
        elif len(each) == 1:
            draw(each[0], console)
        else:
            _draw_repeats(each, console)


def draw(output: Tile | Fit, console: Console) -> None:
    """Draws one output. A blank line follows all but bare values, which have no title."""
    if isinstance(output, Fit):
        _draw_fit(output, console)
    elif is_sliced(output):
        _draw_slices(output, console)
    else:
        _draw_tile(output, console)
    _draw_warnings(output.warnings, console)
    if isinstance(output, Fit) or output.title:
        console.line()


def _draw_slices(tile: Tile, console: Console) -> None:
    tiles, note = first_few(tile)
    for position, each in enumerate(tiles):
        console.line(position > 0 and tile.kind != "scalar")
        _draw_tile(each, console)
    if note:
        put_line(console, Text(note, "dim"))


def _draw_tile(tile: Tile, console: Console) -> None:
    title = literal(tile.title, console, f"bold {style_of(tile).color or ''}")
    if tile.title and tile.kind not in ("scalar", "assert"):
        put(console, title)
    match tile.kind:
        case "label":
            pass
        case "assert":
            put_line(console, Text.assemble(("passed", "green"), ": " if tile.title else "", title))
        case "scalar":
            (cells,) = excerpt(tile).columns
            put_line(console, Text.assemble(title, ": " if tile.title else "", _value(cells, console)))
        case "summary":
            columns = excerpt(tile).columns
            values = [_value(cells, console) for cells in columns]
            _draw_pairs([cells.label for cells in columns], values, console)
        case "table":
            draw_table(tile, console)
        case "markdown":
            from envdiff.display.markdown import terminal_markdown

            put(console, terminal_markdown(tile))
        case _:
            from envdiff.display.terminal_charts import draw_chart

            draw_chart(tile, console)


def _value(item: ShownItem, console: Console) -> Text:
    return literal("".join(item.with_pictures(console.options.ascii_only)), console, item.color or "")


def _draw_fit(fit: Fit, console: Console) -> None:
    put_line(console, Text.assemble(literal(fits.heading(fit), console, "bold"), ": ", fits.description(fit)))
    scores = fits.scores(fit)
    values = [Text.assemble((curve.sparkline and f"{curve.sparkline}  ", "cyan"), curve.change) for curve in scores]
    _draw_pairs([curve.name for curve in scores], values, console)
    _draw_rows(fits.estimate_rows(fit), console, texts=1)


def _draw_repeats(runs: Sequence[Fit], console: Console) -> None:
    repeats = repeats_of(runs, _MOST_RUNS)
    put_line(console, Text.assemble(literal(fits.heading(runs[0]), console, "bold"), ": ", repeats.description))
    sign = "+/-" if console.options.ascii_only else "±"
    _draw_rows([[text.replace("±", sign) for text in row] for row in repeats.rows], console, texts=2)
    if repeats.note:
        put_line(console, Text(f"  {repeats.note}".replace("±", sign), "dim"))
    _draw_warnings(repeats.warnings, console)
    console.line()


def _draw_warnings(messages: Sequence[str], console: Console) -> None:
    for message in messages:
        put_line(console, Text.assemble("  ", ("warning", "bold yellow"), ": ", literal(message, console)))


def _draw_rows(table: Sequence[Sequence[str]], console: Console, texts: int) -> None:
    """The first row is the header. So many columns hold text, and the others numbers."""
    rows = [[literal(text, console) for text in row] for row in table]
    for column, cells in enumerate(zip(*rows, strict=True)):
        width = max(cell.cell_len for cell in cells)
        for cell in cells:
            cell.align("left" if column < texts else "right", width)
    for position, row in enumerate(rows):
        put_line(console, Text.assemble("  ", Text("  ").join(row), style="" if position else "dim"))


def _draw_pairs(names: list[str], values: list[Text], console: Console) -> None:
    labels = [literal(name, console) for name in names]
    width = max((label.cell_len for label in labels), default=0)
    for label, value in zip(labels, values, strict=True):
        put_line(console, Text.assemble("  ", label, " " * (width - label.cell_len + 2), value))
