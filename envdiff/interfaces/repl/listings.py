"""What `:help` and `:vars` print."""

from __future__ import annotations

import copy
import re

from rich.console import Console
from rich.text import Text

from envdiff.base.errors import EnvdiffError, suggest
from envdiff.base.tiles import Tile, TileItem
from envdiff.base.values import Type, text_column
from envdiff.check.files import marks_name
from envdiff.check.scope import Schema
from envdiff.display.cells import excerpt
from envdiff.display.printing import counted, literal, put_line, shortened
from envdiff.display.terminal import draw
from envdiff.interfaces import reference
from envdiff.interfaces.api import Session
from envdiff.interfaces.topics import defined_topics, typed_columns
from envdiff.tables.schema import SCALAR, Table

_INTRODUCTION = (
    "Enter a statement to run it, or an expression or a table's name to see its value. "
    "A block ends at its `return` or at an empty line."
)
_NARROWEST_TEXT = 20
_KEYS = {
    "Tab": "Complete a name, or indent.",
    "Up, Ctrl-R": "Recall or search earlier entries.",
    "Alt-Enter": "Run the entry as it stands.",
    "Ctrl-C": "Drop the entry, or stop it if it is running.",
}


def draw_help(name: str, schema: Schema, console: Console) -> None:
    if not name:
        _draw_prose(_INTRODUCTION, console)
        commands = [(topic.signature, topic.description) for topic in reference.COMMANDS.values()]
        return _draw_pairs([*commands, *_KEYS.items()], console)
    name = name.removesuffix("()")
    if name.lower() in ("functions", "keywords", "options"):
        topics = {"functions": reference.functions(), "keywords": reference.KEYWORDS, "options": reference.OPTIONS}
        return _draw_prose(", ".join(dict.fromkeys(topic.name for topic in topics[name.lower()])), console)
    known = [*reference.everything(), *defined_topics(schema)]
    key = name.lower().strip(":")
    found = [topic for topic in known if topic.name.lower().strip(":") == key]
    found = found or [topic for topic in known if key in topic.name.lower().split(".")]
    if not found:
        raise EnvdiffError(f"There is no help on `{name}`.{suggest(name, (topic.name for topic in known))}")
    for topic in found:
        put_line(console, literal(topic.signature, console, "bold"))
        _draw_prose(topic.description, console, "  ")
    return None


def draw_variables(session: Session, console: Console) -> None:
    schema = session.schema
    pairs = [
        (f"{name}: {variable.type}", shortened(_value(session, f"Scalar.{name}"), 60))
        for name, variable in schema.listed_columns(SCALAR).items()
        if not name.startswith("#")
    ]
    for table in (table for table in schema.tables.values() if table is not SCALAR):
        pairs.append(
            (f"table {table.name}", f"{counted(_lines(session, table), 'line')}; {typed_columns(schema, table)}")
        )
    pairs += [(topic.signature, "function") for topic in defined_topics(schema) if topic.signature.endswith(")")]
    if pairs:
        _draw_pairs(pairs, console)
    else:
        _draw_prose("Nothing is defined yet.", console)


def draw_description(session: Session, name: str, console: Console) -> None:
    """A line for each column, with the figures that its type allows."""
    schema = session.schema
    if (table := schema.tables.get(name.lower(), SCALAR)) is SCALAR:
        hint = suggest(name, (each.name for each in schema.tables.values())) or " See `:vars`."
        raise EnvdiffError(f"`:describe` needs the name of a table, as in `:describe Sales`.{hint}")
    lines, rows = _lines(session, table), []
    for header, variable in schema.listed_columns(table).items():
        if header.startswith("#") or (variable.key.startswith("#") and header.lower() not in schema.dimensions):
            continue
        column, traits = f"{table.name}.{header}", variable.type.traits
        figures = {
            "Missing": (variable.table, marks_name(variable.key)) in schema.variables and f"count(isMissing({column}))",
            "Distinct": traits.is_comparable and f"distinct({column})",
            "Min": traits.is_ordered and f"min({column})",
            "Mean": variable.type is Type.NUMBER and f"avg({column})",
            "Max": traits.is_ordered and f"max({column})",
        }
        values = {label: _value(session, call) if call and lines else "" for label, call in figures.items()}
        rows.append({"Column": header, "Type": str(variable.type)} | values)
    items = [TileItem(label, text_column(row[label] for row in rows)) for label in (rows[0] if rows else ())]
    title = f"{table.name}: {counted(lines, 'line')}"
    draw(Tile("table" if items else "label", title, tuple(items)), console)


def _lines(session: Session, table: Table) -> int:
    counts = copy.copy(session).run(f"count({table.name}.*)").tiles
    return int(counts[0].items[0].column.values[0]) if counts else 0


def _value(session: Session, expression: str) -> str:
    tiles = copy.copy(session).run(expression).tiles
    return "".join(text for tile in tiles for text in excerpt(tile).columns[0].texts)


def _draw_prose(text: str, console: Console, label: str = "") -> None:
    """Wraps the text beside its label."""
    head, prose = literal(label, console, "bold"), literal(text, console)
    prose.highlight_regex(re.compile("`[^`]+`"), "cyan")
    for line in prose.wrap(console, max(console.width - head.cell_len, _NARROWEST_TEXT)):
        line.rstrip()
        put_line(console, Text.assemble(head, line))
        head = Text(" " * head.cell_len)


def _draw_pairs(pairs: list[tuple[str, str]], console: Console) -> None:
    width = min(max(len(name) for name, _ in pairs), console.width // 2)
    for name, description in pairs:
        _draw_prose(description, console, f"  {name:{width}}  ")
