"""What is drawn from a script's own text: highlighting, errors and the graph of a step."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Error, Keyword, Name, Number, String
from rich.cells import cell_len
from test_display_data import drawn, quick

from envdiff.base.errors import EnvdiffError, Source, Span
from envdiff.base.explanations import ExplainedNode
from envdiff.display.diagnostics import draw_error
from envdiff.display.graph import draw_explanation, explanation_dot, explanation_text
from envdiff.interfaces.outputs import Explanation
from envdiff.syntax.highlight import KEYWORDS, EnvisionLexer


@pytest.mark.parametrize(
    ("code", "piece", "token"),
    [
        ("autodiff T epochs: 5 with", "autodiff", Keyword),
        ("autodiff T epochs: 5 with", "epochs", Name.Attribute),
        ("x inside", "inside", Name),
        ("T.table", "table", Name),
        ("max(1, 2)", "max", Name.Function),
        ("if(a) then", "if", Keyword),
        ("random.normal(0, 1)", "random.normal", Name.Function),
        ("1..30k", "30k", Number),
        ("Day : date", "date", Keyword.Type),
        ('"a \\{f("b")} // c"', '\\{f("b")}', String.Interpol),
        ('"open\nreturn', "return", Keyword),
        ("a /* if\nb */ c", "/* if\nb */", Comment.Multiline),
    ],
)
def test_tokens(code, piece, token):
    assert (token, piece) in list(EnvisionLexer().get_tokens(code))


@quick
@given(st.text('ab1 ."\\{}/*\n:(é$'))
def test_the_lexer_takes_any_text(code):
    tokens = list(EnvisionLexer().get_tokens_unprocessed(code))
    assert "".join(text for _, _, text in tokens) == code
    assert all(token is not Error for _, token, _ in tokens)


def test_the_lexer_knows_the_grammars_keywords():
    grammar = (Path(__file__).parents[1] / "grammar" / "envision.lark").read_text()
    declared = set(re.findall("[a-z]+", " ".join(re.findall("%declare(.*)", grammar)).lower()))
    assert declared - set(KEYWORDS) <= {"newline", "indent", "dedent", "boolean", "over", "reversed"}


def test_pygments_finds_the_lexer():
    assert isinstance(get_lexer_by_name("envision"), EnvisionLexer)
    assert isinstance(get_lexer_for_filename("model.nvn"), EnvisionLexer)


def error_at(text, fault, message="No `oops`."):
    start = text.index(fault)
    return EnvdiffError(message, Span(Source(text, "model.nvn"), start, start + len(fault)))


def test_an_error_has_its_cause_place_and_excerpt():
    assert drawn(error_at("a = 1\r\nb = oops + 1\r\n", "oops"), draw_error).splitlines() == [
        "error: No `oops`.",
        " --> model.nvn:2:5",
        "  |",
        "2 | b = oops + 1",
        "  |     ^^^^",
    ]


def test_an_error_without_a_place_stays_text():
    assert drawn(EnvdiffError("[red]:smile:\x1b[2J"), draw_error) == "error: [red]:smile:\\x1b[2J\n"


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("before", ["", "\t\tx =\t", '"日本語" + ', "e\u0301 + ", "\x1b", "日 + " * 9000], ids=len)
@pytest.mark.parametrize("after", ["", " + 1" * 9000], ids=len)
def test_carets_are_under_the_fault(before, after, encoding):
    excerpt, carets = drawn(error_at(f"{before}oops{after}", "oops"), draw_error, encoding).splitlines()[-2:]
    assert carets.index("^") == cell_len(excerpt[: excerpt.index("oops")])
    assert carets.count("^") == 4
    assert cell_len(excerpt) <= 80


@pytest.mark.parametrize(("text", "fault", "count"), [("", "", 1), ("ab\ncd", "b\nc", 1), ("x" * 999, "x" * 999, 76)])
def test_carets_stay_on_one_line(text, fault, count):
    assert drawn(error_at(text, fault), draw_error).count("^") == count


def test_colour_changes_no_character():
    error = error_at('show scalar "[b]" with oops // note', "oops")
    colored = drawn(error, draw_error, color="standard")
    assert re.search(r"\x1b\[\d+mshow", colored)
    assert re.sub(r"\x1b\[[\d;]*m", "", colored) == drawn(error, draw_error)


def node(text, name=None, inputs=(), value=1.0, gradient=1.0, role=None, **vector):
    role = role or ("operation" if inputs else "parameter")
    return ExplainedNode(text, name, Span(Source(text), 0, len(text)), role, inputs, value, gradient, **vector)


def step(*nodes):
    return Explanation("Scalar", 1, 2, nodes)


WORKED = step(
    node("x", "x", value=-2.0, gradient=-4.0),
    node("y", "y", value=5.0, gradient=-4.0),
    node("x + y", "q", (0, 1), 3.0, -4.0),
    node("z", "z", value=-4.0, gradient=3.0),
    node("q * z", "f", (2, 3), -12.0),
)


def test_the_graph_of_a_worked_example():
    assert explanation_text(WORKED).splitlines()[1:] == [
        "expression            value  gradient",
        "f = q * z               -12         1",
        "├─ q = x + y              3        -4",
        "│  ├─ x  (parameter)     -2        -4",
        "│  └─ y  (parameter)      5        -4",
        "└─ z  (parameter)        -4         3",
    ]
    assert "|  +- x  (parameter)" in drawn(WORKED, draw_explanation, "ascii")


def test_a_shared_node_is_drawn_once_and_an_unused_one_too():
    text = explanation_text(step(node("x"), node("spare"), node("exp(x)", "e", (0,)), node("e * e", None, (2, 2))))
    assert [text.count(piece) for piece in ("exp(x)", "spare", "e  see [1] above")] == [1, 1, 1]


def test_a_vector_shows_its_ranges():
    vector = node("W.Y", None, (), None, None, "data", lines="104 lines of W", value_range=(1.0, 2.5))
    assert re.search(r"W.Y  \(data, 104 lines of W\) +1 \.\. 2\.5\n", explanation_text(step(vector)))


def test_a_deep_graph_stays_narrow_and_whole():
    chain = [node("n0"), *(node(f"n{k}", None, (k - 1, k - 1)) for k in range(1, 10_000))]
    text = explanation_text(step(*chain))
    assert sorted(map(int, re.findall(r"n(\d+) .* 1$", text, re.MULTILINE))) == list(range(10_000))
    assert max(map(len, text.splitlines())) <= 100


def test_dot_has_every_edge_and_quotes_its_labels():
    dot = explanation_dot(WORKED)
    assert re.findall(r"n(\d) -> n(\d)", dot) == [("0", "2"), ("1", "2"), ("2", "4"), ("3", "4")]
    assert r'"q = x + y\nvalue 3\ngradient -4"' in dot
    assert r'"\"\\N&amp;lt;\"\nvalue true"' in explanation_dot(step(node(r'"\N&lt;"', value=True, gradient=None)))
