"""The wheel carries all that a script needs, the grammar included, and runs from any folder."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent


def test_the_wheel_runs_elsewhere(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    code = "import envdiff, json, sys; print(json.dumps([envdiff.__file__, envdiff.run(sys.argv[1])['a']]))"
    script = 'autodiff Scalar optimizer: "sgd" epochs: 1 with\n  params a auto(1, 0)\n  return a^2'
    output = subprocess.run(
        [sys.executable, "-c", code, script], cwd=tmp_path / "site", capture_output=True, check=True
    )
    module, fitted = json.loads(output.stdout)
    assert Path(module).is_relative_to(tmp_path) and Path(module).with_name("py.typed").exists()
    assert fitted == pytest.approx(0.98)
