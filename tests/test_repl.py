"""The REPL: through a pipe, key by key, and on a pseudo-terminal."""

import re
from pathlib import Path

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput
from test_cli import ENDLESS, FIT, ROOT, envdiff, on_terminal  # noqa: F401

from envdiff import Session, compile_file, run_file
from envdiff.check.scope import Schema
from envdiff.interfaces import reference
from envdiff.interfaces.repl import entries
from envdiff.interfaces.repl.completion import Names
from envdiff.interfaces.repl.prompt import Prompt
from envdiff.syntax.parser import parse, source_of

SHOPS = 'table Shops[shop] = with\n  [| as Shop, as Rent |]\n  [| "a", 10 |]\n\n  [| "b", 30 |]\n'


@pytest.fixture
def repl(envdiff):  # noqa: F811
    return lambda text, line="repl", script=None: envdiff(line, script, stdin=text)


def define(name, value):
    return f"def pure {name}(x: number) with\n  return {value}\n"


def cells(out):
    return [re.findall(r"[^│\s]+", line) for line in out.splitlines() if line.startswith("│")]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("1 +\n  2\n(3 *\n4)", "3\n12\n"),
        ("def pure f(x: number) with\n  if x > 0\n    return 1\n  else\n    return 2\nf(-1)", "2\n"),
        ("def pure f(x: number) with\nreturn x + 1\nf(1)", "2\n"),
        ("const c = 1\nconst c = 2\nc", "2\n"),
        ("table T = extend.range(2)\ntable T = extend.range(4)\nsum(T.N)", "10\n"),
        ("/* a\n:quit\n*/\n1\n:quit\n2", "1\n"),
        ("1\nexit\n2", "1\n"),
        ("exit = 5\nexit", "5\n"),
        ("x = 1\n:reset\n:vars", "Nothing is defined yet.\n"),
    ],
)
def test_piped_entries(repl, text, shown):
    assert repl(text, "") == (0, shown, "")


def test_a_table_and_a_column_show_their_keys(repl):
    assert cells(repl(SHOPS + "Shops")[1]) == [["Shop", "Rent"], ["a", "10"], ["b", "30"]]
    assert cells(repl(SHOPS + "Shops.Rent / 10")[1])[1:] == [["a", "1"], ["b", "3"]]


def test_a_failed_entry_changes_nothing_and_names_its_line(repl):
    code, out, err = repl("x = 1\n\nloop 2\n  x = x + 1\n  x = x / 0\nx")
    assert (code, out) == (1, "1\n")
    assert "--> <stdin>:5:" in err


def test_a_file_runs_first_with_its_settings(repl):
    code, out, _ = repl("x * 2\n:explain", "repl s.nvn --set rate=0.5", FIT)
    assert code == 0
    assert "\n6\n" in out
    assert re.search(r"x  \(parameter\) +0 +-6\n", out)


def test_load_and_vars(repl):
    _, out, _ = repl(":load s.nvn\n:load s.nvn\n:vars", script=SHOPS + "total = sum(Shops.Rent)")
    assert [" ".join(line.split()) for line in out.splitlines()] == [
        "total: number 40",
        "table Shops 2 lines; Shop: text, Rent: number",
    ]


def test_help(repl):
    assert all(name in repl(":help")[1] for name in reference.COMMANDS)
    assert re.findall(r"^\w+\.weibull", repl(":help weibull")[1], re.M)[-1] == "random.weibull"
    assert "Rent: number" in repl(SHOPS + ":help shops")[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (":hlep", "Did you mean `:help`?"),
        (":help sqr", "Did you mean `sqrt`?"),
        (":load", "needs a file"),
        (":load gone.nvn", "Cannot read"),
        (":vars x", "takes no argument"),
        (":explain", "no `autodiff` block"),
        (":explain 0", "counted from 1"),
        (":save new.nvn", "nothing to save"),
    ],
)
def test_a_wrong_command_is_survived(repl, command, message):
    code, out, err = repl(f"{command}\n7")
    assert (code, out) == (1, "7\n")
    assert message in err


@pytest.mark.parametrize(
    ("text", "total"),
    [
        ("total = 1\ntotal = nothing\ntotal = total + 1\ntotal", 2),
        (SHOPS + "old = sum(Shops.Rent)\ntable Shops[shop] = extend.range(3)\ntotal = old + sum(Shops.N)\nShops", 46),
        (f"const c = 1\n{define('f', 'x + c')}old = f(0)\nconst c = 10\ntotal = f(100) + old", 111),
        (
            f"const c = 1\n{define('f', 'c')}{define('g', 'f(x)')}{define('f', '5')}const c = 20\ntotal = f(0) + g(0)",
            25,
        ),
    ],
)
def test_a_saved_session_runs_to_the_same_values(repl, text, total):
    assert repl(f"{text}\n:save saved.nvn\ntotal")[1].split()[-1] == str(total)
    assert run_file("saved.nvn")["total"] == total


def test_save_replaces_a_file_only_when_told_to(repl):
    assert "exists" in repl("x = 2\n:save s.nvn", script="old")[2]
    assert Path("s.nvn").read_text() == "old"
    repl("x = 2\n:save! s.nvn")
    assert Path("s.nvn").read_text() == "x = 2\n"


@pytest.mark.parametrize("path", sorted(ROOT.glob("samples/*.nvn")), ids=lambda path: path.stem)
def test_a_piped_script_is_split_at_its_statements(path):
    source = compile_file(path).source
    pieces = [text for _, text in entries.split(source.text.splitlines(keepends=True), by_statement=True)]
    found = [[type(statement) for statement in parse(source_of(text, ""))] for text in pieces]
    assert found == [[type(statement)] for statement in parse(source)]


@pytest.mark.parametrize(
    ("text", "indentation"),
    [
        ("x = 1", None),
        ("x = $", None),
        ("x = 1 +", "  "),
        ("x = max(1,", "  "),
        ("autodiff T with", "  "),
        ("autodiff T with\n  params a auto", "  "),
        ("autodiff T with\n  params a auto\n  return a", None),
        ("autodiff T with\n  U.Y = each U scan U.N", "    "),
        ("autodiff T with\n  U.Y = each U scan U.N\n    return 1", "  "),
        ('show table "" with\n  T.X\n  ', None),
        ("/* a\n", ""),
    ],
)
def test_enter_runs_or_indents(text, indentation):
    assert (None if entries.is_complete(text) else entries.next_indentation(text)) == indentation


@pytest.mark.parametrize(
    ("text", "offered"),
    [
        ("autod", ["autodiff"]),
        ("x = sqr", ["sqrt"]),
        ("x = shops.r", ["Shops.Rent"]),
        ("Sho", ["Shops", "shop", "show"]),
        ("show hi", ["histogram"]),
        ("autodiff Shops lear", ["learningRate:"]),
        ("autodiff Shops with\n  params slope auto\n  return slo", ["slope"]),
        (":re", [":read", ":reset"]),
        ('x = "sqr', []),
    ],
)
def test_completion(text, offered):
    session = Session()
    session.run(SHOPS)
    completions = Names(lambda: session.schema).get_completions(Document(text), CompleteEvent())
    assert sorted(completion.text for completion in completions) == offered


@pytest.fixture
def typed(tmp_path, monkeypatch):
    """Gives the entry that a new prompt makes of these keys, which all arrive at once."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def read(keys):
        with create_pipe_input() as pipe, create_app_session(pipe, DummyOutput()):
            pipe.send_text(keys)
            pipe.close()
            return Prompt(Schema).read()

    return read


def test_a_paste_keeps_its_indentation_whether_or_not_the_terminal_marks_it(typed):
    script = "loop 2\n  x = x + 1\n\n  x = x * 2\ny = x"
    assert typed(f"\x1b[200~{script}\x1b[201~\r") == script
    assert typed(script.replace("\n", "\r") + "\r") == script


def test_on_a_terminal(tmp_path):
    (tmp_path / "envdiff").mkdir()
    (tmp_path / "envdiff" / "history").write_text("\n# earlier\n+def pure twice(x: number) with\n+  return 2 * x\n")
    with on_terminal(tmp_path) as child:

        def enter(keys, answer=""):
            child.expect_exact("\x1b[?2004h")  # a new prompt turns marked pastes on
            child.expect("envdiff>")
            child.send(keys)
            child.expect(answer or "\x1b\\[\\?2004l")

        enter("\x12twice", r"\x1b\[[\d;]*34[\d;]*mreturn")  # Ctrl-R finds an earlier session's entry, in colour
        child.send("\r\r")
        enter("w = twice(617)\r")
        enter("loop 2\r", r"2\|")
        child.send("w = w + 1\r\r")
        enter("w = 0\x03")
        enter(f"\x1b[200~w = 0\n{ENDLESS}\x1b[201~\r", r"epoch [\d,]+/10,000,000")
        child.sendintr()
        child.expect("Interrupted")
        enter("sum(T.N)\r", "There is no table")
        enter("w\r", "1236")
        enter("\x04")
        child.read()
    assert child.exitstatus == 0
    assert "+loop 2\n+  w = w + 1\n" in (tmp_path / "envdiff" / "history").read_text()


def test_a_proposed_read_loads_the_file_and_describe_sums_it_up(repl, tmp_path):
    (tmp_path / "my shop.csv").write_text(
        "Report, 2026\nZip;Unit price;On;if\n007;1,5;13/02/2026;yes\n120;;01/03/2026;no\n"
    )
    proposal = repl(":read my shop.csv", f"repl --data {tmp_path}")[1]
    declared = ["Zip : text", '"Unit price" as UnitPrice : number?', "On : date"]
    assert proposal.splitlines()[:4] == ['read "my shop.csv" as MyShop with', *(f"  {each}" for each in declared)]
    assert cells(repl(f"{proposal}\n:describe myshop", f"repl --data {tmp_path}")[1])[-4:] == [
        ["Zip", "text", "2", "007", "120"],
        ["UnitPrice", "number", "1", "2", "0", "0.75", "1.5"],
        ["On", "date", "2", "2026-02-13", "2026-03-01"],
        ["If", "boolean", "2"],
    ]


def test_a_process_defined_again_and_a_simulation_are_saved(repl, tmp_path):
    def process(factor):
        return f"def process f(x: number) with\n  keep s = 0\n  s = s + {factor} * x\n  return s\n"

    simulation = "montecarlo 3 with\n  draw = 5\n  sample m = avg(draw)\n"
    uses = "table T = extend.range(3)\nx = f(T.N) sort T.N\n" + process(2) + "y = f(T.N) sort T.N\n"
    repl(f"{process(1)}{uses}{simulation}:save {tmp_path / 'saved.nvn'}")
    result = run_file(tmp_path / "saved.nvn")
    assert (result["x"], result["y"], result["m"]) == (6, 12, 5)
