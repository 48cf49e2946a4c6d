"""Fit custom models to relational data, in the differentiable part of the Envision language."""

from typing import Any

from envdiff.api import Program, Session, compile, compile_file, explain, run, run_file
from envdiff.errors import EnvdiffError
from envdiff.outputs import Epoch, Explanation, Finding, Fit, Progress, Tile
from envdiff.result import Result, ResultTable

__version__ = "0.1.0"
__all__ = [
    "EnvdiffError", "Epoch", "Explanation", "Finding", "Fit", "Program", "Progress", "Result", "ResultTable",
    "Session", "Tile", "compile", "compile_file", "explain", "run", "run_file",
]  # fmt: skip


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext envdiff` calls."""
    from envdiff.notebook import CellMagic

    shell.register_magic_function(CellMagic(shell).envdiff, "cell", "envdiff")
