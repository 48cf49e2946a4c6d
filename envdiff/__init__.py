"""Fit custom models to relational data, in the differentiable part of the Envision language."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envdiff.base.errors import EnvdiffError
    from envdiff.base.fits import Epoch, Finding, Progress
    from envdiff.interfaces.api import Program, Session, compile, compile_file, explain, run, run_file
    from envdiff.interfaces.model import Model, load
    from envdiff.interfaces.outputs import Explanation, Fit, Tile
    from envdiff.interfaces.result import Result, ResultTable

__version__ = "0.2.0"
__all__ = [
    "EnvdiffError", "Epoch", "Explanation", "Finding", "Fit", "Model", "Program", "Progress", "Result", "ResultTable",
    "Session", "Tile", "compile", "compile_file", "explain", "load", "run", "run_file",
]  # fmt: skip
_MODULES = ("base.errors", "interfaces.outputs", "base.fits", "interfaces.result", "interfaces.api", "interfaces.model")


def __getattr__(name: str) -> Any:
    """Imports at first use, so that the command can set its process up before NumPy loads."""
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"envdiff.{module}"), name, None):
            return found
    raise AttributeError(f"module 'envdiff' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext envdiff` calls."""
    from envdiff.interfaces.notebook import CellMagic

    shell.register_magic_function(CellMagic(shell).envdiff, "cell", "envdiff")
