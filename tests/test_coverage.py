"""In seeded simulations, 95% intervals hold the truth 93 to 97% of the time."""

import pytest

from benchmarks import coverage


@pytest.mark.parametrize("kind", [coverage.likelihood, coverage.robust, coverage.clustered])
def test_each_kind_of_error(kind):
    assert 0.93 <= kind(1500) <= 0.97


def test_random_effects():
    assert 0.93 <= coverage.mixed(0, 3000)[1] <= 0.97


def test_the_wrong_kind_of_error_is_caught():
    assert coverage.clustered(300, option="") < 0.9
