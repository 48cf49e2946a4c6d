"""The benchmarks are not timed here. This only keeps their scripts valid."""

import numpy as np
import pytest

import envdiff
from benchmarks.models import MODELS


@pytest.mark.parametrize("name", MODELS)
def test_a_benchmark_model_learns(name):
    model = MODELS[name](np.random.default_rng(0))
    loss = envdiff.run(model.script.format("epochs: 2"), inputs=model.inputs).fits[0].loss
    assert loss[1] < loss[0]
