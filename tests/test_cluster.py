"""A small real cluster gives what one machine gives, or refuses before it starts."""

import socket
import subprocess
import sys
import time

import dask
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cluster_data import PART_LINES, READ, assert_close, assert_same_results, write_data
from cluster_scripts import BY_SKU, POISSON, SCRIPTS
from distributed import Client

import envdiff
from envdiff import EnvdiffError
from envdiff.cluster.connection import local_cluster

LINE = (
    "autodiff Sales {} with\n  params level auto\n  params slope auto\n  return (level + slope * Sales.X - Sales.Y)^2\n"
)


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("the cluster never got there")


@pytest.fixture(scope="module")
def client():
    with (
        dask.config.set({"envdiff.part-lines": PART_LINES}),
        local_cluster(2) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def sales(tmp_path):
    return write_data(tmp_path)


@pytest.fixture
def run(client, tmp_path, sales):
    return lambda script, **settings: envdiff.run(READ + script, data=tmp_path, dask=client, **settings)


@pytest.mark.parametrize("name", SCRIPTS)
def test_results_are_those_of_one_machine(client, tmp_path, name):
    seed = list(SCRIPTS).index(name)
    write_data(tmp_path, seed, np.random.default_rng(seed).permutation([0, 5, 190, 260]))
    found, expected = (envdiff.run(READ + SCRIPTS[name], data=tmp_path, dask=each) for each in (client, None))
    assert_same_results(found, expected)


def test_the_paths_for_large_problems_give_the_same(run, tmp_path, monkeypatch):
    for limit, small in (
        ("tasks._FAN_IN", 2),
        ("tasks._LARGEST_REPEATED", 0),
        ("fitting.objective._FEW_ENTRIES", 0),
        ("fitting.errors._LARGEST_ROOTED", 0),
    ):
        monkeypatch.setattr(f"envdiff.cluster.{limit}", small)
    script = SCRIPTS["separate problems"]
    assert_same_results(run(script), envdiff.run(READ + script, data=tmp_path))


@pytest.mark.parametrize("block", [LINE, BY_SKU])
def test_steps_come_near_least_squares(run, sales, block):
    x, y, sku = (sales[name].to_numpy() for name in ("X", "Y", "Sku"))
    levels = np.ones(len(x)) if block is LINE else sku[:, None] == np.unique(sku)
    squares = np.linalg.lstsq(np.column_stack([x, levels]), y)[1][0]
    options = "epochs: 6 learningRate: 0.03" if block is LINE else 'epochs: 8 learningRate: 0.006 optimizer: "sgd"'
    [fit] = run(block.format(options)).fits
    assert squares <= fit.loss[-1] * fit.training_lines < 1.3 * squares


def test_a_stored_model_predicts_the_exports(run, tmp_path):
    result = run(
        "Sales.Centred = Sales.X - avg(Sales.X)\nSkus.Usual = avg(Sales.Price)\n"
        "Sales.Local = avg(Sales.Price) by Sales.Shop\n"
        "autodiff Sales with\n  params a auto\n  params b auto\n"
        "  export Sales.Fitted = a * Sales.Centred + b * Skus.Usual * Sales.Local\n  return (Sales.Fitted - Sales.Y)^2"
    )
    for name in ("0", "3", "4"):
        (tmp_path / "sales" / f"{name}.parquet").unlink()
    assert_close(result.model().predict(data=tmp_path)["Sales.Fitted"], result["Sales.Fitted"][150:540])


def test_a_folder_is_written_whole_or_not_at_all(run, tmp_path, sales):
    write = 'where Sales.X > 0\n  write Sales as "out/y.parquet" with\n    Shop = Sales.Shop\n    Twice = 2 * Sales.Y\n'
    with pytest.raises(EnvdiffError, match="not finite"):
        run(write + "x = log(0)")
    assert not (tmp_path / "out").exists()
    for _ in range(2):
        assert run(write).files == [tmp_path / "out" / "y.parquet"]
    written, kept = pq.read_table(tmp_path / "out" / "y.parquet"), sales.filter(sales["X"].to_numpy() > 0)
    assert written["Shop"].to_pylist() == kept["Shop"].to_pylist()
    assert_close(written["Twice"].to_numpy(), 2 * kept["Y"].to_numpy())
    assert [each.name for each in (tmp_path / "out").iterdir()] == ["y.parquet"]
    (tmp_path / "out" / "y.parquet" / "notes.txt").touch()
    with pytest.raises(EnvdiffError, match="would lose `notes.txt`"):
        run(write)


@pytest.mark.parametrize(
    "script",
    [
        "Sales.Z = log(Sales.Y - Sales.Least)",
        "Skus.Z = sum(log(Sales.Y - Sales.Least))",
        "autodiff Sales with\n  params a auto\n  return (a - log(Sales.Y - Sales.Least))^2",
        "autodiff Sales epochs: 1 with\n  params a auto\n  return (a - log(Sales.Y - Sales.Least))^2",
    ],
)
def test_an_error_names_its_line_file_and_row(run, sales, script):
    faulty = f"Sales.Least = if Sales.Y == {sales['Y'][500].as_py()!r} then Sales.Y else -99\n"
    with pytest.raises(EnvdiffError, match=r"line 501 of `Sales` \(`sales/2.parquet`, row 351\)") as caught:
        run(faulty + script)
    assert caught.value.span.text.startswith("log(")


def test_a_bad_cell_is_named_by_its_file_and_row(run, tmp_path, sales):
    holed = sales.set_column(4, "X", pa.array(sales["X"].to_numpy(), mask=np.arange(len(sales)) == 600))
    pq.write_table(holed, tmp_path / "sales" / "5.parquet", row_group_size=100)
    with pytest.raises(EnvdiffError, match=r"`sales/5.parquet`.*row 601"):
        run("")


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("autodiff Sales with\n  params Sales.A auto\n  return Sales.A^2", "A parameter with a value for each line"),
        ("autodiff Scalar with\n  params a auto\n  return sum((a - Sales.Y)^2)", "`autodiff Scalar`"),
        (POISSON.format("") + "Sales.E = stderr(Sales.Mean)", "`stderr`"),
        (POISSON.format("") + "total = sum(Sales.Mean)\ne = stderr(total * slope)", "`stderr`"),
        ("s = 0\nSales.S = each Sales scan Sales.X\n  keep s\n  s = s + Sales.Y\n  return s", "keeps values"),
        ("table A = extend.range(2)\ntable T = cross(A, Sales)", "A `cross`"),
        ('write Sales as "out.csv" with\n  X = Sales.X', "other than Parquet"),
        ('write Sales as "out.parquet" with\n  X = Sales.X\n  order by Sales.X', "`order by`"),
    ],
)
def test_refusals_come_before_the_cluster_is_reached(tmp_path, sales, script, named):
    with dask.config.set({"envdiff.part-lines": PART_LINES}), pytest.raises(EnvdiffError, match=named) as caught:
        envdiff.run(READ + script, data=tmp_path, dask=object())
    assert "does not work on a cluster" in caught.value.message


def test_a_table_past_the_limit_stays_on_the_workers(run, monkeypatch):
    for module in ("outputs", "running"):
        monkeypatch.setattr(f"envdiff.cluster.{module}.MOST_LINES_FETCHED", 100)
    result = run("n = count(Sales.*)")
    assert result["n"] == 727 and "Sales.X" not in result
    for ask in (lambda: result["Sales.X"], lambda: result.table("Sales")):
        with pytest.raises(KeyError, match="stayed on the cluster"):
            ask()


def test_a_file_that_workers_cannot_see(run, tmp_path, monkeypatch):
    from envdiff.cluster.tasks import Tasks

    def each(*arguments, original=Tasks.each):
        (tmp_path / "sales" / "2.parquet").unlink(missing_ok=True)
        return original(*arguments)

    monkeypatch.setattr(Tasks, "each", each)
    with pytest.raises(EnvdiffError, match="A worker cannot see `sales/2.parquet`"):
        run("")


def test_a_worker_with_another_version(run, client):
    def claim(version):
        __import__("envdiff").__version__ = version

    client.run(claim, "0.0.1", workers=list(client.nthreads())[:1])
    try:
        with pytest.raises(EnvdiffError, match="The worker at .* has envdiff 0.0.1"):
            run("")
    finally:
        client.run(claim, envdiff.__version__)


def test_an_unreachable_scheduler(monkeypatch):
    monkeypatch.setattr("envdiff.cluster.connection._SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(EnvdiffError, match="No Dask scheduler answers"):
            envdiff.run("x = 1", dask=f"tcp://127.0.0.1:{closed.getsockname()[1]}")


def test_an_interrupt_leaves_no_work_on_the_cluster(run, client):
    def interrupt(progress):
        raise KeyboardInterrupt

    earlier = {key for keys in client.has_what().values() for key in keys}
    with pytest.raises(KeyboardInterrupt) as caught:  # whose traceback keeps the run's futures alive
        run(LINE.format(""), progress=interrupt)
    wait_until(lambda: {key for keys in client.has_what().values() for key in keys} <= earlier)
    assert caught.traceback and not any(client.processing().values())


def test_a_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(pid) for pid in (None, *client.run(lambda: __import__("os").getpid()).values())]
    hosts = {each.laddr.ip for process in processes for each in process.net_connections() if each.status == "LISTEN"}
    assert hosts == {"127.0.0.1"}


def test_a_run_without_a_cluster_loads_nothing_of_dask():
    code = "import sys, envdiff.interfaces.cli as cli; cli.main(['-']); assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], input=b"x = 1", check=True)


def test_the_bits_are_the_same_on_any_workers_and_after_one_dies(run, client):
    script = BY_SKU.format('optimizer: "newton" epochs: 2') + LINE.format("epochs: 2").replace("slope", "tilt")

    def bits(**settings):
        result = run(script, **settings)
        return {name: np.asarray(result[name]).tobytes() for name in ("slope", "tilt", "Skus.Level", "Sales.Fitted")}

    def kill(epoch):
        if epoch.table == "Skus" and epoch.number == 1:
            held = client.has_what()
            busiest = max(held, key=lambda address: len(held[address]))
            psutil.Process(client.run(lambda: __import__("os").getpid(), workers=[busiest])[busiest]).kill()
            killed.append(busiest)

    expected, killed = bits(), []
    for count, callback in ((3, kill), (1, None)):
        client.cluster.scale(count)
        wait_until(lambda count=count: len(client.nthreads()) == count)
        assert bits(callback=callback) == expected
    assert killed
