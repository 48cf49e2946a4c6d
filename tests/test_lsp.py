"""`envdiff lsp`, through its standard input and output. A `‸` marks the cursor."""

import json
import re
from pathlib import Path

import pytest
from editing import Editor

from envdiff.interfaces.lsp import textmate
from envdiff.syntax import keywords

ROOT = Path(__file__).parent.parent
SCRIPT = """\
import "lib/shared" as Lib
import "lib/shared" with rate
read "absent.csv" as Sales with
  Store : text
  Units : number
table Stores[store] = by Sales.Store
Stores.City = substr(store, 0, 2)
table Cities[city] = by Stores.City
def autodiff pure gap(x: number, y: number) with
  return x - y
autodiff Sales epochs: 20 with
  params Stores.Level auto
  miss = gap(Stores.Level, Sales.Units)
  return Lib.square(miss) * rate
total = sum(Sales.Units) // of Sales
total = total + 1
show table "Levels" with store, Stores.Level, total
"""
MODULE = "export const rate = 2\nexport def autodiff pure square(x: number) with\n  return x * x\n"


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder é")
    (folder / "lib").mkdir()
    (folder / "lib" / "shared.nvn").write_text(MODULE)
    with Editor(folder) as editor:
        yield editor


def marked(place):
    assert place.replace("‸", "") in SCRIPT
    return SCRIPT.replace(place.replace("‸", ""), place, 1)


def corners(range_):
    return [range_[end][part] for end in ("start", "end") for part in ("line", "character")]


def test_diagnostics_come_and_go(editor):
    found = editor.type('a = "😀" + nope\r\nb = (1 +\r\nc = a + b\r\n// \f \u2028\r\nd = lost')
    assert [corners(each["range"]) for each in found] == [[0, 11, 0, 15], [1, 4, 1, 5], [4, 4, 4, 8]]
    assert found[0]["message"] == "There is no variable `nope`."
    assert editor.type(SCRIPT) == []
    assert editor.type("x = nope", "untitled:1")
    editor.close("untitled:1")
    editor.outline()
    assert editor.diagnostics["untitled:1"]["diagnostics"] == []


def test_nothing_runs_and_no_data_is_read(editor):
    (editor.folder / "bad.csv").write_text("Other\nx\n")
    script = 'read "bad.csv" as T with\n  A : number\nx = 1 / 0\nwrite T as "out.csv" with\n  A = T.A'
    assert editor.type(script) == []
    assert not (editor.folder / "out.csv").exists()


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("sum(Sales.Un‸its)", ["Sales.Units : number", "column of `Sales`", "`Stores`, `Cities` (through `Stores`)"]),
        ("sum(Sa‸les.Units)", ["table Sales", "Store: text, Units: number"]),
        ("  Un‸its : number", ["Sales.Units : number"]),
        ("table Sto‸res[", ["table Stores[store]", "Downstream: `Sales`"]),
        ("substr(sto‸re", ["store : text", "dimension of `Stores`"]),
        ("params Stores.Le‸vel", ["Stores.Level : number", "A parameter."]),
        ("square(mi‸ss)", ["miss : number"]),
        ("  ‸miss = ", ["miss : number"]),
        ("gap(‸x: number", ["x : number"]),
        ("= ga‸p(", ["def autodiff pure gap(x: number, y: number)", "It gives: number."]),
        ("Lib.squ‸are", ["square(x: number)"]),
        ("L‸ib.square", ["lib/shared.nvn", "`rate`, `square`"]),
        ("* ra‸te", ["rate : number", "A constant."]),
        ("sub‸str", ["substr("]),
        ("epo‸chs", ["How many times"]),
        ("show ta‸ble", ['show table "Title"']),
        ("par‸ams", ["Declares a parameter"]),
        ("// of Sa‸les", []),
        ('"Lev‸els"', []),
    ],
)
def test_hover(editor, place, words):
    answer = editor.ask_at_mark("hover", marked(place))
    assert (answer is not None) == bool(words)
    for each in words:
        assert each in answer["contents"]["value"]


def test_hover_gives_the_type_at_that_point(editor):
    assert "x : number" in editor.ask_at_mark("hover", 'x = 1\ny = ‸x +\nx = "a"')["contents"]["value"]
    assert "x : text" in editor.ask_at_mark("hover", 'x = 1\ny = x +\n‸x = "a"')["contents"]["value"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("x = Sales.‸", ["Sales.Store", "Sales.Units"]),
        ("x = max(1, tot‸\nlater = 1\ntotally = 2", ["total"]),
        ("x = Lib.‸", ["Lib.rate", "Lib.square"]),
        ("show sca‸", ["scalar", "scatter"]),
        ("autodiff Sales learn‸", ["learningRate:"]),
        ("autodiff Sales with\n  params Stores.Lift auto\n  e = Stores.L‸", ["Stores.Level", "Stores.Lift"]),
        ("def pure f(toll: number) with\n  return tol‸", ["toll"]),
        ('x = "\\{tot‸', ["total"]),
        ('x = "tot‸', []),
        ("/* so far\ntot‸ */", []),
    ],
)
def test_completion(editor, typed, offered):
    items = editor.ask_at_mark("completion", SCRIPT + typed)
    assert sorted(item["label"] for item in items) == offered


def test_completion_replaces_the_whole_word_and_knows_locals(editor):
    [item] = editor.ask_at_mark("completion", SCRIPT + "x = stores.le‸")
    assert (item["textEdit"]["newText"], corners(item["textEdit"]["range"])) == ("Stores.Level", [17, 4, 17, 13])
    items = editor.ask_at_mark("completion", SCRIPT + "autodiff Sales with\n  params a auto\n  near = a > 1\n  ‸")
    assert {item["label"]: item.get("detail") for item in items}["near"] == "near: boolean"


@pytest.mark.parametrize(
    ("place", "file", "line", "character"),
    [
        ("sum(Sales.Un‸its)", "main.nvn", 4, 2),
        ("sum(Sal‸es.Units)", "main.nvn", 2, 21),
        ("with sto‸re", "main.nvn", 5, 13),
        ("store, Stores.Lev‸el", "main.nvn", 11, 9),
        ("square(mi‸ss)", "main.nvn", 12, 2),
        ("return x - ‸y", "main.nvn", 8, 33),
        ("= g‸ap(", "main.nvn", 8, 18),
        ("= tot‸al + 1", "main.nvn", 14, 0),
        (", tot‸al", "main.nvn", 15, 0),
        ("Lib.sq‸uare", "lib/shared.nvn", 1, 25),
        ("* ra‸te", "lib/shared.nvn", 0, 13),
        ("with ra‸te", "lib/shared.nvn", 0, 13),
        ('"lib/sh‸ared"', "lib/shared.nvn", 0, 0),
    ],
)
def test_definition(editor, place, file, line, character):
    location = editor.ask_at_mark("definition", marked(place))
    assert (location["uri"], corners(location["range"])[:2]) == (editor.uri(file), [line, character])


def test_a_local_is_not_defined_outside_its_block(editor):
    assert editor.ask_at_mark("definition", SCRIPT + "x = mi‸ss") is None


def test_a_script_follows_the_unsaved_changes_of_its_module(editor):
    editor.type(SCRIPT)
    editor.type(MODULE.replace("x * x", "x * nope"), "lib/shared.nvn")
    editor.outline()
    mistake = editor.diagnostics[editor.uri("main.nvn")]["diagnostics"]
    assert [each["message"] for each in mistake] == ["In shared.nvn, line 3: There is no variable `nope`."]
    assert mistake[0]["range"]["start"]["line"] == 0
    assert mistake[0]["relatedInformation"][0]["location"]["uri"] == editor.uri("lib/shared.nvn")
    editor.close("lib/shared.nvn")
    assert editor.type(SCRIPT) == []


def test_outline(editor):
    editor.type(SCRIPT + "broken = = 1")
    assert [(each["name"], [child["name"] for child in each.get("children", [])]) for each in editor.outline()] == [
        ('import "lib/shared"', []), ('import "lib/shared"', []), ("Sales", ["Store", "Units"]), ("Stores", []),
        ("Stores.City", []), ("Cities", []), ("gap", []), ("autodiff Sales", ["Stores.Level"]), ("total", []),
        ('show table "Levels"', []),
    ]  # fmt: skip


def test_every_beginning_of_a_script_and_places_past_its_end(editor):
    for end in range(0, len(SCRIPT), 7):
        for feature in ("hover", "definition"):
            editor.ask_at_mark(feature, SCRIPT[:end] + "‸")
            assert editor.ask(feature, 99, 99) in (None, editor.ask(feature, 99, 0))
        editor.outline()


def test_the_extension_has_the_current_grammar():
    folder = ROOT / "editors" / "vscode"
    manifest = json.loads((folder / "package.json").read_text("utf-8"))
    path = folder / manifest["contributes"]["grammars"][0]["path"]
    assert path.read_text("utf-8") == textmate.text(), "run `python -m envdiff.interfaces.lsp.textmate`"
    rules = [rule for rule in textmate.grammar()["patterns"] if rule.get("name", "").startswith(("keyword", "const"))]
    assert [word for word in keywords.RESERVED if not any(re.fullmatch(r["match"], word) for r in rules)] == []
