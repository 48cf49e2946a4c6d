"""The `envdiff` command: in this process, and in its own where signals, pipes or imports matter."""

import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from envdiff import __version__
from envdiff.interfaces import api, cli, reference

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "envdiff"]
# One SGD step from 0 on (x - 3)^2, whose slope there is -6.
FIT = """rate = 0.25
autodiff Scalar epochs: 1 optimizer: "sgd" learningRate: rate with
  params x auto(0, 0)
  return (x - 3)^2
show scalar "x" with x
"""
ENDLESS = """table T = extend.range(10000)
autodiff T epochs: 10000000 with
  params w auto
  return (w - T.N)^2
"""


@pytest.fixture
def envdiff(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and gives its exit code, output and remarks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(line, script=None, stdin=""):
        if script is not None:
            Path("s.nvn").write_text(script, "utf-8")
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode("utf-8", "surrogateescape"))))
        try:
            code = cli.main(line.split())
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


def on_terminal(folder, *arguments, **variables):
    pexpect = pytest.importorskip("pexpect")
    if not hasattr(pexpect, "spawn"):
        pytest.skip("no pseudo-terminals on this system")
    env = {name: value for name, value in os.environ.items() if not name.endswith("_COLOR")}
    env |= {"TERM": "xterm", "PYTHONUTF8": "1", "XDG_STATE_HOME": str(folder), "PROMPT_TOOLKIT_NO_CPR": "1"}
    command = [*COMMAND[1:], *arguments]
    return pexpect.spawn(COMMAND[0], command, cwd=folder, env=env | variables, encoding="utf-8", timeout=60)


@pytest.mark.parametrize("line", ["s.nvn", "run s.nvn", "--seed 1 run s.nvn", "-", "s.nvn --engine native --threads 1"])
def test_a_run_prints_its_fit_and_tiles(envdiff, line):
    code, out, err = envdiff(line, FIT, stdin=FIT)
    assert (code, err) == (0, "")
    assert out.startswith("autodiff Scalar (line 2): SGD, 1 epoch on 1 line, not converged\n")
    assert "\nx: 1.5\n" in out
    assert "\x1b" not in out


def test_options_reach_the_run(envdiff, monkeypatch):
    seen, run = {}, api.Program.run
    monkeypatch.setattr(api.Program, "run", lambda self, **settings: seen.update(settings) or run(self, **settings))
    envdiff("s.nvn --engine python --threads 3 --seed 7", FIT)
    assert [seen[name] for name in ("engine", "threads", "seed", "progress")] == ["python", 3, 7, None]


def test_set_takes_the_type_that_the_script_gives(envdiff):
    script = (
        'n = 1\ncode = "a"\nday = date(2020, 1, 1)\nshow summary "" with n, code, day + 1 as "next", not flag as "f"'
    )
    line = "s.nvn --format csv --set N=1 --set n=007 --set code=007 --set day=2024-02-28 --set flag=true"
    assert envdiff(line, script) == (0, "n,code,next,f\n7,007,2024-02-29,false\n", "")


def test_a_misspelt_set_is_pointed_out(envdiff):
    assert "Did you mean `rate`?" in envdiff("s.nvn --set rte=1", FIT)[2]


def test_files_are_beside_the_script_unless_data_says_otherwise(envdiff):
    for folder, value in (("a", 1), ("b", 2)):
        Path(folder).mkdir()
        Path(folder, "in.csv").write_text(f"X\n{value}\n")
    Path("a/s.nvn").write_text('read "in.csv" as T with\n  X : number\nwrite T as "out.csv" with\n  Y = T.X * 10\n')
    assert envdiff("a/s.nvn") == (0, "", f"Wrote {Path('a/out.csv')}\n")
    envdiff("a/s.nvn --data b")
    assert [Path(folder, "out.csv").read_text().split() for folder in "ab"] == [["Y", "10"], ["Y", "20"]]


def test_json_and_csv_hold_every_digit_and_nothing_else(envdiff):
    script = FIT + 'show table "Third" { precision: 1 } with 1 / 3 as "a,b"'
    document = json.loads(envdiff("--format json", stdin=script)[1])
    assert [tile["columns"][0]["values"] for tile in document["tiles"]] == [[1.5], [1 / 3]]
    assert document["fits"][0]["loss"] == [9]
    assert envdiff("--format csv", stdin=script)[1] == f'x\n1.5\n\n"a,b"\n{1 / 3}\n'


def test_html_writes_a_page_as_well(envdiff):
    Path("report.html").write_text("old")
    code, out, err = envdiff("s.nvn --html report.html", 'show scalar "Answer" with 6 * 7')
    assert (code, out, err) == (0, "Answer: 42\n\n", "Wrote report.html\n")
    assert ">42</p>" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize(("target", "script"), [("s.nvn", "x = 1"), ("sales.csv", "x = 1"), ("old.html", "x = 1 / 0")])
def test_html_loses_no_file(envdiff, tmp_path, target, script):
    files = {"s.nvn": script, "sales.csv": "X\n1\n", "old.html": "old"}
    for name, text in files.items():
        Path(name).write_text(text)
    assert envdiff(f"s.nvn --html {target}")[0] == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_an_error_shows_its_place(envdiff):
    assert envdiff("s.nvn", "price = 1\ny = 2 * prize") == (
        1,
        "",
        "error: There is no variable `prize`. Did you mean `price`?\n"
        " --> s.nvn:2:9\n"
        "  |\n"
        "2 | y = 2 * prize\n"
        "  |         ^^^^^\n",
    )


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("gone.nvn", 1, "Cannot read gone.nvn"),
        ("-", 1, "not in UTF-8"),
        ("s.nvn --set rate=fast", 1, "needs a number"),
        ("s.nvn --html gone/a.html", 1, "no folder gone"),
        ("explain s.nvn --block 2", 1, "no block 2"),
        ("chek s.nvn", 2, "Did you mean `check`?"),
        ("s.nvn --sed 1", 2, "Did you mean `--seed`?"),
        ("s.nvn s.nvn", 2, "give one FILE"),
        ("s.nvn --set rate", 2, "as in rate=0.1"),
        ("s.nvn --threads 0", 2, "from 1 up"),
        ("s.nvn --data gone", 2, "no folder"),
    ],
)
def test_refusals(envdiff, line, code, message):
    actual, out, err = envdiff(line, FIT, stdin="\udcff")
    assert (actual, out) == (code, "")
    assert message in err


def test_check_runs_nothing_and_goes_through_every_file(envdiff):
    Path("bad.nvn").write_text('x = 1 + "a"')
    script = 'read "absent.csv" as T with\n  X : number\n' + ENDLESS.replace("T", "U")
    assert envdiff("check s.nvn", script) == (0, "", "s.nvn: no mistake found\n")
    code, _, err = envdiff("check bad.nvn s.nvn")
    assert code == 1
    assert re.search(r"--> bad.nvn:1:.*s.nvn: no mistake found", err, re.DOTALL)


def test_explain_gives_the_value_and_gradient_of_a_line(envdiff):
    script = "table T = extend.range(3)\nautodiff T with\n  params w auto(5, 0)\n  return w * T.N"
    assert re.search(r"w  \(parameter\) +5 +3\n", envdiff("explain s.nvn --line 3", script)[1])
    assert r"w\nvalue 5\ngradient 1" in envdiff("explain s.nvn --dot")[1]


def test_the_manual_has_every_option_and_command(envdiff):
    assert envdiff("--version") == (0, f"envdiff {__version__}\n", "")
    options = set(re.findall(r"--\w+", envdiff("--help")[1] + envdiff("explain --help")[1]))
    manual = (ROOT / "docs" / "cli.md").read_text("utf-8")
    assert {"--html", "--dot"} < options
    assert [name for name in (*options, *reference.COMMANDS) if f"`{name}" not in manual] == []


def test_the_function_reference_is_up_to_date():
    page = (ROOT / "docs" / "functions.md").read_text("utf-8")
    assert page == reference.page(), "run `python -m envdiff.interfaces.reference`"


def test_a_small_fit_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "envdiff", ROOT / "samples" / "in_circle.nvn"]
    imports = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stderr
    loaded = set(re.findall(r"\| +(\w+)", imports))
    assert "numpy" in loaded
    assert not loaded & {"llvmlite", "duckdb", "python_calamine", "scipy", "plotext", "prompt_toolkit", "pygments"}


@pytest.mark.parametrize("format_", ["text", "json"])
def test_a_closed_pipe_ends_quietly(format_):
    command, pipe = [*COMMAND, "--format", format_], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        process.stdout.close()
        _, err = process.communicate(FIT.replace("0.25", "0.5").encode(), timeout=60)
    assert (process.returncode, err) == (141, b"")


def test_a_terminal_shows_progress_and_ctrl_c_stops_machine_code(tmp_path):
    (tmp_path / "s.nvn").write_text(ENDLESS)
    with on_terminal(tmp_path, "s.nvn", "--engine", "native", NO_COLOR="1") as child:
        child.expect(r"epoch [\d,]+/10,000,000  loss \S+  [\d:]+ left")
        styles = set(re.findall(r"\x1b\[([\d;]*)m", child.before))
        child.sendintr()
        rest = child.read()
    assert styles <= {"0", "1", "2"}  # plain, bold and dim
    assert child.exitstatus == 130
    assert "Interrupted." in rest
    assert "Traceback" not in rest
