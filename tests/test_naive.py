"""Both engines agree with the naive evaluator, in values and gradients, on random scripts.

The tests run a few. `python tests/test_naive.py 20000` runs many, prints each script that disagrees, and counts the
scripts that reached each construct.
"""

import argparse
import sys
from collections import Counter
from functools import cache

import numpy as np
import pytest
from naive import LOSS
from random_scripts import draw

import envdiff

TOLERANCE = 1e-8  # rounding, magnified as much as the naive evaluator allows
QUICK = range(180)
ANYWHERE = """
    each, nested each, for, nested for, if, kept scalar, kept column upstream, kept vector,
    keyed each, keyed scan, keyed cumsum, keyed rank, keyed each under two upstream tables,
    keyed scan under two upstream tables, keyed cumsum under two upstream tables, keyed rank under two upstream tables,
    cross, where table, empty table, empty cross, filter,
    lookup into data, lookup into a local, lookup into a kept vector, lookup into a kept column upstream,
    lookup from an inner loop, lookup into a where table of an empty cross, missing key with a default, lag,
    sum, avg, product, min, max, count, any, all, cumsum, rank, by, at, when, text key, empty group with a default,
    aggregate into a table upstream, full lanes, lanes with a remainder, 64 lines, 65 lines, 512 keys, 513 keys
"""
CONSTRUCTS = [
    *(f"{name.strip()}, {place} a block" for name in ANYWHERE.split(",") for place in ("in", "outside")),
    "lookup into a parameter, in a block",
    "tie in a running max, in a block",
    "tie in a running min, in a block",
    "undefined key, outside a block",
]


def comparisons(case, result):
    for name, values in case.values.items():
        if name == str(LOSS):
            yield "the loss", result.fits[0].loss * result.fits[0].training_lines, np.real(values)
        elif name in case.slopes:
            found, (direction, slope), is_hidden = np.ravel(result[name]), case.slopes[name], ~np.isnan(values)
            yield f"the hidden part of {name}", found[is_hidden], np.real(values)[is_hidden]
            yield f"the slope in {name}", found @ direction, slope
        else:
            yield name, np.ravel(result[name]), np.real(values)


def disagreement(case):
    """The first way in which an engine departs from the naive evaluator, if there is one."""
    program = envdiff.compile(str(case.model))
    for engine in ("python", "native"):
        try:
            result = program.run(engine=engine)
        except envdiff.EnvdiffError as error:
            if case.values is None and "finite" in error.message:
                continue
            return f"{engine}: refused: line {error.line}: {error.message}"
        except Exception as error:  # a long run goes on to the other scripts
            return f"{engine}: crashed: {error!r}"
        if case.values is None:
            return f"{engine}: an undefined key was accepted"
        for what, found, right in comparisons(case, result):
            if np.shape(found) != np.shape(right) or not np.allclose(found, right, TOLERANCE, TOLERANCE):
                return f"{engine}: {what} is {found}, not {right}"
    return None


@cache
def quick_cases():
    return {seed: draw(seed) for seed in QUICK}


def test_the_quick_scripts_reach_every_construct():
    assert set(CONSTRUCTS) - set().union(*(case.reached for case in quick_cases().values())) == set()


@pytest.mark.parametrize("seed", QUICK)
def test_engines_agree_with_the_naive_evaluator(seed):
    case = quick_cases()[seed]
    assert disagreement(case) is None, str(case.model)


def main():
    parser = argparse.ArgumentParser(description="Holds both engines to the naive evaluator, on random scripts.")
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    reached, failures = Counter(), 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        case = draw(seed)
        reached.update(case.reached)
        if problem := disagreement(case):
            failures += 1
            print(f"// seed {seed}: {problem}\n{case.model}\n", flush=True)
    for construct, scripts in sorted(reached.items()):
        print(f"{scripts:6} {construct}")
    print(f"{arguments.count} scripts, {failures} disagreements")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
