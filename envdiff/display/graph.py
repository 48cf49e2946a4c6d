"""One step of a fit as a graph: a tree that grows from the loss, or Graphviz's DOT."""

from __future__ import annotations

import io
import textwrap
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from envdiff.base.explanations import ExplainedNode, Explanation
from envdiff.base.spelling import spell
from envdiff.base.values import Type
from envdiff.display.cells import number
from envdiff.display.printing import printable, put, put_line, shortened

_DEEPEST = 8  # a deeper branch starts again from the margin
_LONGEST_TEXT = 160
_NARROWEST_TEXT = 24
_TEXT_STYLES = {"parameter": "bold green", "data": "cyan", "constant": "none", "operation": "none"}
_DOT_COLORS = {"parameter": "#d3f2e0", "data": "#dbe8fd", "constant": "#f1f2f4", "operation": "#ffffff"}


@dataclass(frozen=True)
class _Row:
    position: int
    guide: str  # the branches to the left of the node
    stem: str  # and to the left of what comes under it
    elsewhere: str = ""  # "above" or "below", when the node is only mentioned here


def draw_explanation(explanation: Explanation, console: Console) -> None:
    rows = list(_rows(explanation.nodes))
    mentioned = dict.fromkeys(row.position for row in rows if row.elsewhere)
    in_order = (row.position for row in rows if row.position in mentioned and not row.elsewhere)
    marks = {position: f"[{mark}]" for mark, position in enumerate(in_order, 1)}
    figures = [("value", "gradient"), *(_figures(node, console.encoding) for node in explanation.nodes)]
    value_width, gradient_width = (max(map(cell_len, column)) + 2 for column in zip(*figures, strict=True))
    room = console.width - value_width - gradient_width

    lines = [("", "expression", "dim", figures[0])]
    for row in rows:
        node = explanation.nodes[row.position]
        label = printable(_label(node, row, marks.get(row.position)), console.encoding)
        style = "dim" if row.elsewhere else _TEXT_STYLES[node.role]
        first, *rest = textwrap.wrap(label, max(room - len(row.stem) - 3, _NARROWEST_TEXT)) or [""]
        lines.append((row.guide, first, style, ("", "") if row.elsewhere else figures[row.position + 1]))
        stem = row.stem + ("│  " if node.inputs and not row.elsewhere else "   ")
        lines += [(stem, more, style, ("", "")) for more in rest]

    # Segments, not a table, which Rich would take many seconds to lay out for thousands of nodes.
    width = max(len(guide) + cell_len(text) for guide, text, _, _ in lines) + value_width
    segments = []
    for guide, text, style, (value, gradient) in lines:
        gap = " " * (width - len(guide) - cell_len(text) - cell_len(value))
        numbers = f"{gap}{value}{gradient:>{gradient_width}}".rstrip()
        segments += [Segment(guide, Style.parse("dim")), Segment(text, Style.parse(style)), Segment(f"{numbers}\n")]
    put_line(console, Text(printable(_heading(explanation), console.encoding), "bold"))
    put(console, Segments(segments))


def explanation_text(explanation: Explanation) -> str:
    stream = io.StringIO()
    draw_explanation(explanation, Console(file=stream, width=100, color_system=None, force_jupyter=False))
    return stream.getvalue()


def explanation_dot(explanation: Explanation) -> str:
    lines = [
        "digraph step {",
        f"  graph [rankdir=LR, labelloc=t, fontname=Helvetica, label={_dot_label([_heading(explanation)])}];",
        '  node [shape=box, style="rounded,filled", fontname=Helvetica];',
    ]
    for position, node in enumerate(explanation.nodes):
        value, gradient = _figures(node)
        facts = [_source(node), node.lines, value and f"value {value}", gradient and f"gradient {gradient}"]
        label = _dot_label([fact for fact in facts if fact])
        lines.append(f'  n{position} [label={label}, fillcolor="{_DOT_COLORS[node.role]}"];')
        lines += [f"  n{source} -> n{position};" for source in node.inputs]
    return "\n".join([*lines, "}", ""])


def _rows(nodes: tuple[ExplainedNode, ...]) -> Iterator[_Row]:
    """Depth first from the loss, then from whatever else nothing uses. A node is drawn once, and mentioned after."""
    uses = Counter(source for node in nodes for source in node.inputs)
    roots = deque(position for position in reversed(range(len(nodes))) if not uses[position])
    drawn: set[int] = set()
    while roots:
        root = roots.popleft()
        pending = [] if root in drawn else [_Row(root, "", "")]
        while pending:
            row = pending.pop()
            inputs = nodes[row.position].inputs
            if row.position in drawn:
                yield _Row(row.position, row.guide, row.stem, "above")
            elif inputs and len(row.stem) >= 3 * _DEEPEST:
                roots.appendleft(row.position)
                yield _Row(row.position, row.guide, row.stem, "below")
            else:
                drawn.add(row.position)
                yield row
                pending += [_Row(last, row.stem + "└─ ", row.stem + "   ") for last in inputs[-1:]]
                pending += [_Row(other, row.stem + "├─ ", row.stem + "│  ") for other in reversed(inputs[:-1])]


def _heading(explanation: Explanation) -> str:
    return f"autodiff {explanation.table} (line {explanation.line}): one step, on observation {explanation.observation}"


def _label(node: ExplainedNode, row: _Row, mark: str | None) -> str:
    if row.elsewhere:
        return f"{node.name or shortened(_source(node), _NARROWEST_TEXT)}  see {mark} {row.elsewhere}"
    notes = [note for note in (node.role if node.role in ("parameter", "data") else None, node.lines) if note]
    return "  ".join(filter(None, [_source(node), f"({', '.join(notes)})" if notes else None, mark]))


def _source(node: ExplainedNode) -> str:
    text = " ".join(shortened(node.text, _LONGEST_TEXT).split())
    return f"{node.name} = {text}" if node.name and node.name.lower() != text.lower() else text


def _figures(node: ExplainedNode, encoding: str = "utf-8") -> tuple[str, str]:
    """A node's value and gradient. Those of a vector are ranges."""
    return printable(_figure(node.value, node.value_range), encoding), _figure(node.gradient, node.gradient_range)


def _figure(value: float | bool | str | None, extremes: tuple[float, float] | None) -> str:
    match value:
        case None:
            return " .. ".join(map(number, extremes or ()))
        case bool():
            return spell(Type.BOOLEAN, value)
        case str():
            return shortened(value, _NARROWEST_TEXT)
    return number(value)


def _dot_label(lines: list[str]) -> str:
    """Graphviz reads backslash escapes and HTML entities in a quoted label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'
