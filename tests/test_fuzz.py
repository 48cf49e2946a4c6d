"""A quick, seeded run of the fuzzer in fuzzing.py."""

import re
import subprocess
import sys

import fuzzing
import pytest


def test_generated_and_mutated_scripts():
    """In a process of its own, so that a crash of machine code fails this test alone."""
    run = subprocess.run([sys.executable, fuzzing.__file__, "0", "300"], capture_output=True, text=True, timeout=170)
    assert run.returncode == 0, run.stdout + run.stderr[-2000:]
    assert int(re.search(r"(\d+) ran to their end", run.stdout)[1]) > 50


def test_half_typed_scripts_in_the_language_server():
    assert not fuzzing.fuzz_editor(0, 15)


def test_a_twin_that_differs_is_caught(tmp_path):
    with pytest.raises(AssertionError):
        fuzzing.check("x = 1\nxTwin = 2", tmp_path)


def test_the_engines_draw_alike_in_a_sorted_scan(tmp_path):
    assert fuzzing.check("table T = extend.range(6)\nT.X = each T scan -T.N\n  return random.poisson(T.N)", tmp_path)
