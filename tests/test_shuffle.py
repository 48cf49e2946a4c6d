import numpy as np
import pytest
from scipy import stats

from envdiff.fitting.steps.shuffle import shuffle_tape
from envdiff.tape.arrays import Arrays
from envdiff.tape.engines import Kernel


def orders(count, epochs, engine="native", stream=7):
    own = Arrays()
    order = own.state("order", np.zeros(count * epochs, np.int32))
    with np.errstate(all="ignore"):
        tape, arrays, _ = shuffle_tape(order, np.array([0, count]), stream)
        Kernel(tape, engine).runner(arrays | own)(0, 1, 0, epochs)
    return own[order].reshape(epochs, count)


@pytest.mark.parametrize("count", [1, 2, 15, 16, 17, 255, 257, 1000])
def test_each_line_comes_once_and_engines_agree(count):
    shuffled = orders(count, 3)
    assert (np.sort(shuffled) == np.arange(count)).all()
    assert (shuffled == orders(count, 3, "python")).all()


@pytest.mark.parametrize("count", [3, 5, 16, 40])
def test_any_line_is_as_likely_at_any_position(count):
    shuffled = orders(count, 4000)
    for position in (0, count // 2, count - 1):
        assert stats.chisquare(np.bincount(shuffled[:, position], minlength=count)).pvalue > 1e-4


@pytest.mark.parametrize("count", [20_000, 1 << 17, 300_001])
def test_sorted_lines_are_fully_mixed(count):
    for order in orders(count, 8):
        for key in (order * 16 // count, order % 16):  # sorted data, and data with a period
            for other in (np.roll(key, 1), np.roll(key, 2), np.roll(key, 256), np.arange(count) * 16 // count):
                assert stats.chi2_contingency(np.bincount(key * 16 + other).reshape(16, 16)).pvalue > 1e-6
