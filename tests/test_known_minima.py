"""Fits find minima that are known, whatever the units and offsets of the data.

The tests run a few small ones. `python tests/test_known_minima.py 2000` runs many, of up to 5,000 entries, and fails
if one is wrong while called converged, or if under 98% are solved.
"""

import argparse
import sys
from collections import Counter

import pytest
from known_minima import draw

import envdiff

SHARE_SOLVED = 0.98


def outcome(case, optimizer):
    """With the record of the fit."""
    result = envdiff.run(case.script.format(f'optimizer: "{optimizer}"'), inputs=case.inputs)
    fit, is_right = result.fits[0], case.is_right(result)
    if fit.converged:
        return ("doubted" if fit.findings else "solved") if is_right else "WRONG", fit
    return "doubted" if is_right else "admitted", fit


def optimizer_for(seed):
    return "lbfgs" if seed % 5 == 4 else "newton"


@pytest.mark.parametrize("seed", range(36))
def test_a_known_minimum_is_found(seed):
    found, fit = outcome(draw(seed, most_entries=60), optimizer_for(seed))
    assert found == "solved", fit.warnings


def main():
    parser = argparse.ArgumentParser(description="Fits random problems whose minimum is known.")
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments, counts = parser.parse_args(), Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        case = draw(seed)
        found, fit = outcome(case, optimizer_for(seed))
        counts[found] += 1
        if found != "solved" or fit.epochs > 150:
            kinds = [finding.kind for finding in fit.findings]
            print(f"seed {seed}: {found}, {case.family}, {fit.training_lines} lines, {fit.epochs} iterations {kinds}")
    print(dict(counts))
    return bool(counts["WRONG"] or counts["solved"] < SHARE_SOLVED * arguments.count)


if __name__ == "__main__":
    sys.exit(main())
