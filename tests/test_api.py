"""Results, programs, sessions and the notebook, as a Python caller uses them."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import envdiff
from envdiff import EnvdiffError
from envdiff.tape.engines.native import compiler

DATA = {"Word": ["<b>", "007"], "Qty": [3.0, 0.5], "Ok": [True, False], "Day": [date(2026, 1, 15), date(1960, 1, 1)]}
LINE = """
autodiff T epochs: 20 learningRate: 0.05 with
  params slope auto
  gap = slope * T.x - T.y
  return (gap^2; mae: abs(gap))
"""
SQUARE = 'q = 3\nautodiff Scalar optimizer: "sgd" learningRate: 0.25 epochs: 9 with\n  params q\n  return (q - 1)^2'


def points(count, slope=2.0):
    x = np.linspace(0.5, 1.5, count)
    return {"T": {"x": x, "y": slope * x}}


@pytest.fixture
def result():
    return envdiff.run('total = sum(T.Qty)\nshow table "All" with T.Word, T.Qty', inputs={"T": DATA})


def test_a_result_is_a_mapping(result):
    assert list(result) == ["total", "T.Word", "T.Qty", "T.Ok", "T.Day"] and len(result) == 5
    assert "t.QTY" in result and "Scalar.total" in result and "T" not in result and 3 not in result
    assert result.get("other") is None and dict(result.items())["total"] == 3.5
    assert result == dict(result) and result == envdiff.run("total = 3.5", inputs={"T": DATA})
    assert result != envdiff.run("total = 4", inputs={"T": DATA}) and result != {} and result != 3
    assert result.table("T") == result.table("t") and result.table("T") != result.table("Scalar")
    assert result.table("Scalar")["total"].tolist() == [3.5]


def test_key_errors_help(result):
    with pytest.raises(KeyError, match="Did you mean `total`"):
        result["totl"]
    with pytest.raises(KeyError, match="is a table"):
        result["T"]
    with pytest.raises(KeyError, match="It has T"):
        result.table("Sales")
    with pytest.raises(KeyError, match="Did you mean `Qty`"):
        result.table("T")["Qtty"]
    with pytest.raises(KeyError, match="missing value"):
        envdiff.run("", inputs={"T": {"x": [None]}})["T.x"]


@pytest.mark.parametrize("lines", [2, 0])
def test_tables_convert(lines):
    expected = pa.table(DATA)[:lines]
    table = envdiff.run(f"table U = where T.Qty > {0 if lines else 9}", inputs={"T": DATA}).table("U")
    for frame in (pl.DataFrame(table), table.to_polars()):
        assert frame.equals(pl.DataFrame(expected)) and frame.schema == pl.DataFrame(expected).schema
    for arrow in (pa.table(table), table.to_arrow(), pa.RecordBatchReader.from_stream(table).read_all()):
        assert arrow.equals(expected)
    for frame in (pd.DataFrame(table), table.to_pandas()):
        assert list(frame) == list(DATA) and frame["Word"].tolist() == DATA["Word"][:lines]
        assert frame["Day"].dt.date.tolist() == DATA["Day"][:lines]


def test_a_table_can_be_saved_and_fed_back(result):
    table = pickle.loads(pickle.dumps(result.table("T")))
    assert envdiff.run("", inputs={"U": table}).table("U") == result.table("T")


def test_a_result_can_be_pickled(result):
    copy = pickle.loads(pickle.dumps(result))
    assert copy["total"] == 3.5 and copy["T.Qty"].tolist() == DATA["Qty"] and copy.tables == ["T"]


def test_a_path_is_not_a_script(tmp_path):
    with pytest.raises(TypeError, match="run_file"):
        envdiff.run(tmp_path)


def test_representations(result):
    assert repr(result) == "<Result: scalars total; tables T; tiles 'All'>"
    assert repr(result.table("T")) == "<ResultTable T: Word, Qty, Ok, Day; lines: 2>"
    assert repr(result.tiles[0]).startswith("<Tile table 'All'")
    for shown in (result, result.table("T"), result.tiles[0]):
        assert "&lt;b&gt;" in shown._repr_html_()
    fit = envdiff.run(SQUARE).fits[0]
    assert "SGD, 9 epochs" in repr(fit) and "loss 4 ->" in repr(fit) and "SGD" in fit._repr_html_()


def test_an_explanation_reads_as_a_graph():
    explanation = envdiff.explain(SQUARE)
    assert any(line.split()[-2:] == ["3", "4"] and "parameter" in line for line in str(explanation).splitlines())
    assert explanation.to_dot().startswith("digraph") and "\n" not in repr(explanation)


def test_a_program_reuses_its_machine_code(monkeypatch):
    monkeypatch.setattr(compiler, "_compiled", {})
    program = envdiff.compile(LINE)
    program.run(inputs=points(300), engine="native")
    count = len(compiler._compiled)
    assert count > 0
    for lines, slope in ((50, 3.0), (301, -1.0), (5000, 0.5)):
        assert program.run(inputs=points(lines, slope), engine="native")["slope"] == pytest.approx(slope, abs=0.05)
    assert len(compiler._compiled) == count


@pytest.mark.parametrize("engine", ["python", "native"])
def test_a_callback_sees_each_epoch_and_can_stop_the_fit(engine):
    seen = []

    def watch(epoch):
        seen.append((epoch.number, epoch.epochs, epoch.loss, epoch.parameters["q"]))
        return epoch.number == 3

    result = envdiff.run(SQUARE, callback=watch, engine=engine)
    assert seen == [(1, 9, 4, 2), (2, 9, 1, 1.5), (3, 9, 0.25, 1.25)]  # each step halves the way to 1
    assert result["q"] == 1.25 and result.fits[0].loss.tolist() == [4, 1, 0.25]


@pytest.mark.parametrize("engine", ["python", "native"])
def test_threads_do_not_disturb_each_other(engine):
    program = envdiff.compile(LINE)

    def run(seed):
        runner = program if seed % 2 else envdiff.compile(LINE)
        result = runner.run(inputs=points(5000 if engine == "native" else 6, seed), seed=seed, engine=engine)
        return result["slope"], result.fits[0].loss.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(8))) == list(map(run, range(8)))


@pytest.mark.parametrize("ending", ["b = (", "b = nothing", "T.z = log(T.x - 9)", LINE])
def test_a_failed_entry_leaves_a_session_as_it_was(ending):
    def interrupt(epoch):
        raise KeyboardInterrupt

    session, untouched = envdiff.Session(inputs=points(3)), envdiff.Session(inputs=points(3))
    before = session.run("a = 1")
    untouched.run("a = 1")
    with pytest.raises((EnvdiffError, KeyboardInterrupt)):
        session.run(f"a = 2\nT.x = T.x * 2\ntable U = extend.range(3)\n{ending}", inputs={"c": 1}, callback=interrupt)
    assert session.run("") == before
    assert session.run(LINE) == untouched.run(LINE) and "slope" not in before


def test_a_session_keeps_its_inputs_as_they_were_given():
    inputs = points(3)
    session = envdiff.Session(inputs=inputs)
    inputs["T"]["x"][:] = 0
    assert session.run("s = sum(T.x)")["s"] == 3


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_a_script_file_is_in_utf8(tmp_path, encoding, line):
    path, source = tmp_path / "s.nvn", 'x = 1\r\ny = "é"'
    path.write_bytes(source.encode("utf-8-sig"))
    assert envdiff.run_file(path)["y"] == "é"
    path.write_bytes(source.encode(encoding))
    with pytest.raises(EnvdiffError, match=f"s.nvn:{line}:.*not in UTF-8"):
        envdiff.run_file(path)


@pytest.mark.parametrize("engine", ["python", "native"])
def test_the_library_neither_prints_nor_warns(engine, capfd):
    unused = LINE.replace("params slope auto", "params slope auto\n  params idle auto")
    inputs = {"T": points(5)["T"] | {"odd": np.array([np.nan, np.inf, 0, 0, 0], "f2")}}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert envdiff.run(unused + 'show table "t" with T.x', inputs=inputs, engine=engine).fits[0].warnings
        for source in ("T.z = 1 / (T.x - T.x)", "T.z = exp(T.x * 1000)", LINE.replace("gap^2", "exp(1000 * gap^2)")):
            with pytest.raises(EnvdiffError):
                envdiff.run(source, inputs=inputs, engine=engine)
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def cell(tmp_path):
    shell = InteractiveShell.instance(ipython_dir=str(tmp_path), config=Config(HistoryManager={"enabled": False}))

    def run(text):
        with capture_output() as captured:
            captured.succeeded = shell.run_cell(text).success
        return captured

    run("%load_ext envdiff\nsales = {'Qty': [1, 2]}\nrate = 10")
    run.variables = shell.user_ns
    yield run
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_cells_share_a_session(cell):
    assert cell("%%envdiff T=sales rate\ntotal = rate * sum(T.Qty)").outputs == []
    (shown,) = cell('%%envdiff -> found\nshow scalar "Twice" with 2 * total').outputs
    assert shown.data["text/plain"] == "Twice: 60" and "Twice" in shown.data["text/html"]
    assert cell.variables["found"]["total"] == 30
    assert cell("%%envdiff T=sales rate\ntotal = rate * sum(T.Qty)").succeeded
    assert not cell("%%envdiff --reset\nx = total").succeeded


def test_a_cell_fails_without_a_traceback(cell):
    failed = cell("%%envdiff rate\nx = rat")
    assert not failed.succeeded and "Did you mean `rate`?" in failed.stdout and "Traceback" not in failed.stdout
    assert "Did you mean `sales`?" in cell("%%envdiff sale\nx = 1").stderr


def test_auto_compiles_a_small_fit_once_it_has_run_often():
    program = envdiff.compile("table T = extend.range(10)\nautodiff T with\n  params a auto\n  return (a - T.N)^2")
    results = [program.run() for _ in range(60)]
    assert [result.fits[0].engine for result in (results[0], results[-1])] == ["python", "native"]
    assert results[-1]["a"] == pytest.approx(results[0]["a"], rel=1e-12)
