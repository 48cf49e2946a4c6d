"""The objective's loss, gradient and curvature, on random scripts and on both sides of every switch on size.

The reference is the gradient of `mode: "gradient"`, which shares none of the objective's code, and its differences.
`python tests/test_curvature.py 2000` runs many scripts, and prints each one that disagrees.
"""

import argparse
import sys
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest
from models import Model
from random_scripts import draw

import envdiff
from envdiff.fitting import fit
from envdiff.fitting.minimum import factors, solvers
from envdiff.fitting.minimum.continuation import Widths
from envdiff.fitting.minimum.method import modelled
from envdiff.fitting.objective import assembly, design, parts, total
from envdiff.fitting.step import find_inexact, record_step
from envdiff.fitting.steps.method import gradient
from envdiff.tape.engines import workers

STEP = 1e-5  # of a central difference, which then has some 9 digits
ROUNDING, TRUNCATION = 1e-9, 1e-5  # shares of a vector's largest number
SPARSE = {(total, "_LARGEST_ALL_DENSE"): 0, (assembly, "_ALWAYS_FULL"): 0}
LAYOUTS = {
    "dense": {},
    "mixed": SPARSE,
    "sparse in many parts": {**SPARSE, (design, "_DENSE_FROM_SHARE"): 9, (parts, "_ROWS_IN_A_PART"): 7},
    "shared": {(parts, "_LARGEST_BLOCKS"): 0, (parts, "_NARROW"): 0, (parts, "_OPERATIONS_IN_A_PART"): 300},
}


@contextmanager
def patched(settings):
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        for (module, name), value in settings.items():
            patch.setattr(module, name, value)
        yield


def looked_at(script, inputs, look):
    """What `look` makes of the problem of the script's block, which has `mode: "gradient"`."""
    found = []

    def instead(problem, step):
        found.append(look(problem, step))
        return gradient(problem, step)

    with patched({(fit, "gradient"): instead}):
        envdiff.run(script, inputs=inputs, engine="python")
    return found[0]


class Reference(NamedTuple):
    point: np.ndarray
    direction: np.ndarray
    loss: float
    gradient: np.ndarray
    product: np.ndarray


def first_order(problem, point):
    values = problem.by_parameter(point)
    moved = [each._replace(start=own) for each, own in zip(problem.parameters, values, strict=True)]
    problem = problem._replace(parameters=moved)
    outcome = gradient(problem, record_step(problem, values)[0])
    return outcome.history.means[0, 0] * problem.training_count, np.concatenate(outcome.values)


def reference_near_the_start(problem):
    """Off the start, where there may be ties. None if differences say nothing there."""
    rng, start = np.random.default_rng(0), np.concatenate([each.start for each in problem.parameters])
    point, direction = start + rng.uniform(-0.02, 0.02, len(start)), rng.normal(size=len(start))
    try:
        (loss, here), (_, ahead), (_, behind) = (first_order(problem, point + s * direction) for s in (0, STEP, -STEP))
    except envdiff.EnvdiffError:
        return None
    is_smooth = is_close((ahead - here) / STEP, (here - behind) / STEP, 300 * STEP)
    return Reference(point, direction, loss, here, (ahead - behind) / (2 * STEP)) if is_smooth else None


def is_close(found, right, share):
    return np.abs(found - right).max(initial=0) <= share * max(np.abs(right).max(initial=0), 1)


def comparisons(model, right):
    objective, here = model.objective, model.objective.expand(right.point)
    yield "loss", objective.losses(right.point).sum() + model.constant, right.loss, ROUNDING
    yield "loss beside the curvature", here.losses.sum() + model.constant, right.loss, ROUNDING
    yield "gradient", here.gradient, right.gradient, ROUNDING
    yield "gradient alone", objective.expand(right.point, with_curvature=False).gradient, right.gradient, ROUNDING
    yield "product", here.times(right.direction), right.product, TRUNCATION
    if objective.has_blocks:
        yield "assembled Hessian", here.hessian @ right.direction, right.product, TRUNCATION
        rows, columns = here.hessian.nonzero()
        yield "components", objective.components.labels[rows], objective.components.labels[columns], 0
    if (widths := Widths(objective)).kinks:  # rounded off, the loss must agree with its own differences
        widths.set(widths.values + 0.1)
        here, ahead, behind = (objective.expand(right.point + s * right.direction) for s in (0, STEP, -STEP))
        slope, product = (ahead.losses - behind.losses).sum() / 2, (ahead.gradient - behind.gradient) / 2
        yield "rounded gradient", here.gradient @ right.direction, slope / STEP, 100 * TRUNCATION
        yield "rounded product", here.times(right.direction), product / STEP, 100 * TRUNCATION


def disagreements(script, inputs, settings):
    """In each of these pairs of an engine and a layout. None if the script has no reference."""

    def look(problem, step):
        if find_inexact(step) or not (right := reference_near_the_start(problem)):
            return None
        found = []
        for engine, layout in settings:
            with patched(LAYOUTS[layout]), modelled(problem, step, engine) as model:
                wrong = [what for what, *compared in comparisons(model, right) if not is_close(*compared)]
            found += [f"{engine}, {layout}: {wrong}"] if wrong else []
        return found

    return looked_at(script, inputs, look)


def random_script(seed):
    """From each of the two generators in turn."""
    if seed % 2:
        model = Model(30_000 + seed)
        return model.script('mode: "gradient"'), model.inputs()
    return str(draw(seed).model), {}


def settings_for(seed):
    """Compiling is slow, so the native engine takes the layouts in turn."""
    layouts = list(LAYOUTS)
    return [("python", layouts[seed // 2 % 4]), ("python" if seed % 3 else "native", layouts[(seed // 2 + 1) % 4])]


@pytest.mark.parametrize("seed", range(12))
def test_random_scripts(seed):
    script, inputs = random_script(seed)
    assert disagreements(script, inputs, settings_for(seed)) == [], script


SHOPS = """
table Shops[shop] = extend.range(5)
table Staff = extend.range((shop * 3) mod 5)
table K[k] = extend.range(9)
table SK = cross(Shops, K)
a = 0.7
Shops.P = sin(shop)
Staff.P = cos(shop + 2 * Staff.N)
K.P = sin(2 * k)
SK.P = cos(shop * k)
autodiff Shops mode: "gradient" with
  params a
  params Shops.P
  params Staff.P
  params K.P
  params SK.P
  """
BODIES = {
    "ragged sum": "return sum(sin(a * Staff.P + Shops.P)) + exp(sum(Staff.P * Staff.N) / 9)",
    "nested sums": "K.V = each K\n    return sin(sum(Staff.P * K.P))\n  return sum(K.V * SK.P)^2",
    "lookups": "return sum(K.P * K.P[k - 1] default 0.5) * (Shops.P[shop + 1] default 1)",
    "keep": "s = Shops.P\n  K.V = each K scan auto\n    keep s\n"
    "    s = tanh(a * s + SK.P)\n    return s\n  return sum(K.V^2)",
    "peak of kinks": "return max(abs(a * K.P - SK.P))^2",
    "peaks by key": "K.V = min(a * SK.P) by (k mod 2)\n  return sum(sin(K.V)) + abs(Shops.P)",
    "running peak": "K.V = max(a * SK.P) scan k\n  return sum(sin(K.V)) + abs(Shops.P)",
    "branches": "return sum(if SK.P > a then 3 * (SK.P - a) else a - SK.P)^2",
}  # fmt: skip


@pytest.mark.parametrize("name", BODIES)
def test_constructs_in_every_layout(name):
    native = ("native", list(LAYOUTS)[list(BODIES).index(name) % len(LAYOUTS)])
    assert disagreements(SHOPS + BODIES[name], {}, [*(("python", layout) for layout in LAYOUTS), native]) == []


EFFECTS = """
table Items = by T.Item
table Shops = by T.Shop
autodiff T with
  params b auto
  params Items.A auto
  params Shops.A auto
  return -loglikelihood.poisson(exp(Items.A + Shops.A + b * T.X), T.Y)"""
BORDER = {**SPARSE, (factors, "_LARGEST_WHOLE_BLOCKS"): 0, (factors, "_LARGEST_INTERIOR_BLOCK"): 4}
FACTORISED = {(solvers, "_PRODUCTS_OF_A_FACTOR"): np.inf}
METHODS = {
    "all dense": {},
    "whole blocks": SPARSE | FACTORISED,
    "a border": BORDER | FACTORISED,
    "conjugate gradients": SPARSE | {(solvers, "seconds_to_factorise"): lambda *_: np.inf},
    "shared parts": LAYOUTS["shared"] | {(parts, "_OPERATIONS_IN_A_PART"): 5e3},
    "fused products": SPARSE | {(parts, "_FUSED_FROM"): 0, (parts, "_ROWS_IN_A_PART"): 100},
}


@pytest.mark.parametrize("name", METHODS)
def test_each_method_finds_a_slope_on_timestamps_with_the_same_bits_on_any_threads(name):
    """The counts' totals by item, by shop and along x are those of the true means, so the truth is the minimum."""
    item, shop, hour = np.indices((20, 6, 3)).reshape(3, -1)
    counts = (item + 1) * (shop + 2) * 2**hour + (hour % 2 * 3 - 1) * (-1) ** (item + shop)
    epoch = 0 if name == "shared parts" else 1.7e9  # they have no design to change the coordinates of
    inputs = {"T": {"Item": item, "Shop": shop, "X": epoch + 3600 * hour, "Y": counts}}
    with patched(METHODS[name] | {(workers, "_SECONDS_WORTH_A_THREAD"): 0}):
        alone, shared = (envdiff.run(EFFECTS, inputs=inputs, engine="native", threads=count) for count in (1, 3))
    assert [finding.kind for finding in alone.fits[0].findings] == ["not_identified"]
    assert alone["b"] * 3600 == pytest.approx(np.log(2), rel=1e-7)
    assert all(np.array_equal(alone[name], shared[name]) for name in ("b", "Items.A", "Shops.A"))


def main():
    parser = argparse.ArgumentParser(description="Holds the objective to differences of exact gradients.")
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    compared = failures = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        script, inputs = random_script(seed)
        try:
            found = disagreements(script, inputs, settings_for(seed))
        except Exception as error:  # a long run goes on to the other scripts
            found = [f"crashed: {error!r}"]
        compared, failures = compared + (found is not None), failures + bool(found)
        if found:
            print(f"// seed {seed}: {found}\n{script}\n", flush=True)
    print(f"{compared} scripts compared, {failures} disagreements")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
