"""What is computed ahead of the epochs, or stored in fewer bytes, gives the values that SciPy gives."""

import numpy as np
import pytest
from scipy.special import gammaln

import envdiff

RNG = np.random.default_rng(2)
COLUMNS = {
    "small counts": RNG.poisson(3, 500).astype(float),
    "integers": RNG.poisson(3, 500),
    "large counts": RNG.poisson(1e7, 500).astype(float),
    "halves": RNG.poisson(3, 500) / 2,
    "one below 0": np.append(RNG.poisson(3, 500), -0.5),
    "many counts": RNG.poisson(3, 300_000).astype(float),
    "many, the last too fine for 32 bits": np.append(RNG.poisson(3, 300_000), 2.0**24 + 1),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_dear_function_of_one_column(name):
    script = (
        "autodiff T epochs: 1 learningRate: 0 with\n  params a auto(2, 0)\n  return (a * logGamma(T.K + 1); k: T.K)"
    )
    fit = envdiff.run(script, inputs={"T": {"K": COLUMNS[name]}}, engine="native").fits[0]
    assert fit.loss[0] == pytest.approx(2 * gammaln(COLUMNS[name] + 1).mean(), rel=1e-12)
    assert fit.metrics["k"][0] == pytest.approx(COLUMNS[name].mean(), rel=1e-13)


@pytest.mark.parametrize("count", [-1, 2.5])
def test_a_domain_rule_is_dropped_only_if_every_line_obeys_it(count):
    script = "autodiff T with\n  params a auto\n  return -loglikelihood.poisson(a, T.K)"
    with pytest.raises(envdiff.EnvdiffError, match="line 501 of `T`.*whole number"):
        envdiff.run(script, inputs={"T": {"K": np.append(COLUMNS["small counts"], count)}}, engine="native")


def test_streams_of_draws_keep_all_their_bits():
    script = "table T = extend.range(6)\nT.X = each T scan -T.N\n  return random.poisson(100 * T.N)"
    assert envdiff.run(script, engine="native")["T.X"].tolist() == envdiff.run(script, engine="python")["T.X"].tolist()
