"""`explain` gives the values and gradients that calculus gives."""

import math

import pytest

import envdiff

PANEL = """
table T = extend.range(3)
table Parts = extend.range(T.N)
w = 2
autodiff T with
  params w
  Parts.Z = w * Parts.N
  return sum(Parts.Z)^2
"""


def by_text(explanation):
    return {node.text: node for node in explanation.nodes}


def test_a_sum_times_a_factor():
    script = (
        "x = -2\ny = 5\nz = -4\nautodiff Scalar with\n  params x\n  params y\n  params z\n  q = x + y\n  return q * z"
    )
    found = {text: (node.value, node.gradient) for text, node in by_text(envdiff.explain(script)).items()}
    assert found == {"x": (-2, -4), "y": (5, -4), "z": (-4, 3), "x + y": (3, -4), "q * z": (-12, 1)}


def test_a_function_is_one_node_and_a_reused_parameter_sums_its_gradients():
    script = "def autodiff pure f(x: number) with\n  return exp(2 * x)\n"
    nodes = by_text(envdiff.explain(script + "autodiff Scalar with\n  params a auto(0.5, 0)\n  return f(a) * a"))
    assert nodes.keys() == {"a", "f(a)", "f(a) * a"}
    assert nodes["a"].gradient == pytest.approx(2 * math.e)


@pytest.mark.parametrize("line", [1, 2, 3])
def test_the_chosen_line_with_its_inner_loop_summarised(line):
    nodes, total = by_text(envdiff.explain(PANEL, line=line)), line * (line + 1) / 2
    assert (nodes["sum(Parts.Z)"].value, nodes["w"].gradient) == (2 * total, 4 * total**2)
    assert nodes["w * Parts.N"].value_range == (2, 2 * line)


def test_a_later_block_starts_from_the_earlier_fit():
    first = 'autodiff Scalar optimizer: "lbfgs" with\n  params a auto\n  return (a - 3)^2\n'
    node = by_text(envdiff.explain(first + "autodiff Scalar with\n  params a\n  return a^2", block=2))["a"]
    assert (node.value, node.gradient) == pytest.approx((3, 6))


@pytest.mark.parametrize(("choice", "message"), [({"line": 4}, "does not exist"), ({"block": 2}, "no block 2")])
def test_what_is_not_there(choice, message):
    with pytest.raises(envdiff.EnvdiffError, match=message):
        envdiff.explain(PANEL, **choice)


def test_a_match_is_told_from_its_subject():
    script = "x = 2\nautodiff Scalar with\n  params a auto(3, 0)\n  k = match x with\n    1 -> a\n    .. -> a^2\n"
    nodes = by_text(envdiff.explain(script + "  return k"))
    assert (nodes["x"].value, nodes["match x"].value, nodes["a"].gradient) == (2, 9, 6)
