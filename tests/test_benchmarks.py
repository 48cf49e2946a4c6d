"""The benchmarks are not timed here. This only keeps their scripts valid."""

import numpy as np
import pytest

import envdiff
from benchmarks import decisions
from benchmarks.models import MODELS


@pytest.mark.parametrize("name", MODELS)
def test_a_benchmark_model_learns(name):
    model = MODELS[name](np.random.default_rng(0))
    loss = envdiff.run(model.script.format("epochs: 2"), inputs=model.inputs).fits[0].loss
    assert loss[1] < loss[0]


def test_the_reorder_points_are_those_of_the_peer():
    parts = decisions.spare_parts(5000, 1.0)
    ours = envdiff.run(decisions.REORDER_POINTS, inputs={"Parts": parts})["Parts.Reorder"]
    assert ours.tolist() == decisions.reorder_points_in_numpy(parts).tolist()
