"""The two engines agree on random models."""

import os

import numpy as np
import pytest
from models import FRAGILE, PARAMETERS, SMOOTH, Model

import envdiff

SCALE = int(os.environ.get("ENVDIFF_TEST_SCALE", "1"))
OPTIONS = [
    "epochs: 3 learningRate: 0.02 l2: 0.1",
    'epochs: 2 optimizer: "sgd" weightDecay: 0.01',
    'epochs: 2 optimizer: "sgd" batch: 5 l2: 0.3',
    "epochs: 2 batch: 9 l1: 0.1 l2: 0.1 shuffle: false",
    'mode: "gradient"',
]


def outcome(model, options, engine):
    try:
        result = envdiff.run(model.script(options), inputs=model.inputs(), engine=engine)
    except envdiff.EnvdiffError as error:
        return error
    fit = result.fits[0]
    return np.concatenate([fit.loss, fit.metrics["extra"], *(np.ravel(result[name]) for name in PARAMETERS)])


@pytest.mark.parametrize("seed", range(50 * SCALE))
def test_engines_agree(seed):
    model, options = Model(10_000 + seed, draws=True), OPTIONS[seed % len(OPTIONS)]
    judged = outcome(model, options, "python")
    assert not isinstance(judged, Exception), judged
    np.testing.assert_allclose(outcome(model, options, "native"), judged, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("seed", range(30 * SCALE))
def test_engines_agree_where_values_are_not_finite(seed):
    model, options = Model(20_000 + seed, SMOOTH[:2] + FRAGILE), OPTIONS[seed % len(OPTIONS)]
    judged, compiled = (outcome(model, options, engine) for engine in ("python", "native"))
    if isinstance(judged, envdiff.EnvdiffError):
        assert isinstance(compiled, envdiff.EnvdiffError)
        assert (compiled.line, compiled.column) == (judged.line, judged.column)
        assert "in epoch" in judged.message
    else:
        np.testing.assert_allclose(compiled, judged, rtol=1e-6, atol=1e-8)
