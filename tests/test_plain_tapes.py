"""Tapes are small plain data, and machine code can be freed at any time."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import envdiff
from envdiff.fitting import fit
from envdiff.tape.engines import Kernel

SAMPLES = sorted((Path(__file__).parent.parent / "samples").glob("*.nvn"))
POISSON = """
table Stores = by Sales.Store
autodiff Sales epochs: 3 validation: 0.2 with
  params Stores.Level auto
  return -loglikelihood.poisson(exp(Stores.Level), Sales.Units)
"""


class Measured(Exception):
    pass


def pickled_size(monkeypatch, run):
    """Of the first block's step, with its gradient."""
    record_step = fit.record_step

    def measure(*arguments):
        raise Measured(len(pickle.dumps(record_step(*arguments)[0].with_gradient().tape)))

    with monkeypatch.context() as patch, pytest.raises(Measured) as measured:
        patch.setattr(fit, "record_step", measure)
        run()
    return measured.value.args[0]


def sales(lines):
    return {"Sales": {"Store": np.arange(lines) % (lines // 10), "Units": np.arange(lines) % 7}}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_the_step_of_each_sample_is_small(monkeypatch, sample):
    assert pickled_size(monkeypatch, lambda: envdiff.run_file(sample)) < 200_000


def test_a_step_does_not_grow_with_the_data(monkeypatch):
    few = pickled_size(monkeypatch, lambda: envdiff.run(POISSON, inputs=sales(100)))
    many = pickled_size(monkeypatch, lambda: envdiff.run(POISSON, inputs=sales(300_000)))
    assert many < few + 100


@pytest.mark.parametrize("engine", ["python", "native"])
def test_a_poisson_model_runs_on_tapes_that_were_pickled(monkeypatch, engine):
    expected, runner = envdiff.run(POISSON, inputs=sales(50), engine=engine), Kernel.runner

    def on_a_copy(kernel, arrays, stop):
        copy, buffers = pickle.loads(pickle.dumps((kernel, list(arrays))))
        return runner(copy, dict(zip(buffers, arrays.values(), strict=True)), stop)

    monkeypatch.setattr(Kernel, "runner", on_a_copy)
    assert (envdiff.run(POISSON, inputs=sales(50), engine=engine)["Stores.Level"] == expected["Stores.Level"]).all()


FREED_IN_A_CYCLE = """
import gc
from envdiff.tape.builder import Builder
from envdiff.tape.engines.native.compiler import MachineCode

gc.disable()
for _ in range(20):
    code = MachineCode(Builder().finish())
    code.cycle = code
del code
gc.collect()
"""


def test_machine_code_can_be_freed_in_a_reference_cycle():
    assert subprocess.run([sys.executable, "-c", FREED_IN_A_CYCLE]).returncode == 0
